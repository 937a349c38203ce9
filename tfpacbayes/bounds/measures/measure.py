"""The two halves of a measure: what the user asks for, and what a certificate then holds.

A `Measure`, such as `Recall("fraud")`, turns into one or more `Guarantee`s before anything is
predicted. A guarantee names losses in [0, 1], and the examples that they are averaged over. From
then on it is plain data: `certify` and `verify` measure its rates, and the theorem bounds them.
"""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part, Rate, Rule
from tfpacbayes.bounds.theorems.evidence import Evidence

# Where a sequence of tests chooses the threshold, the rest of the guarantee's delta pays for a
# bound at every threshold, so that a missed target still leaves a figure.
SHARE_FOR_SEQUENCE = 0.95
_LARGEST_GROWTH = 1e6

# From a class as the user names it to its number.
ClassNumber = Callable[[object], int]
# Derives a guarantee's bound from its rates.
Derive = Callable[["Guarantee"], "Guarantee"]
# Measures a guarantee on some outcomes, and derives its bound.
Judge = Callable[["Guarantee", Outcomes], "Guarantee"]


class Rival(NamedTuple):
    """A model that ignores its input: its `score` on a measure, and both in `words`."""

    score: float
    words: str


def commonest_class(shares: NDArray[np.float64], data: str) -> Rival:
    """The rival on the error."""
    error = max(0.0, 1 - float(shares.max()))
    return Rival(error, f"always guessing the commonest class, which errs on {error:.2%} of {data}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantee(abc.ABC):
    """A bound on new data. It holds together with all others of its certificate.

    A subclass defines `measure`, `name`, `sentence` and `parts`, and adds no field.

    Attributes:
        of: The class, slice, tolerance or clip that it is about, if any.
        bound: The least that the measure can be if `at_least`, or else the most. The certificate
            derives it from the fields below.
        setting: What defines the measure, in plain JSON: a class's number, say, or costs.
        scale: What a loss of 1 stands for, if the measure is no share.
        share: Its share of the certificate's delta.
        target: What the user asked for.
        sequence: If a sequence of tests of `target` was run: the share of the sequence's delta
            that reached the chosen threshold.
        rates: What was measured: one mean loss for each of its `parts`.
    """

    measure: ClassVar[str]  # The name under which it is stored.
    name: ClassVar[str]  # In a few words, which may hold {of}.
    sentence: ClassVar[str]  # With {bound}, and perhaps {of}.
    at_least: ClassVar[bool] = False  # Whether it is 1 minus the loss, so that higher is better.
    # Under these rules its losses are the same at every threshold, so it pays for no choice of one.
    unaffected_by: ClassVar[tuple[Rule, ...]] = ()
    likes_low_thresholds: ClassVar[bool] = False  # Whether it improves as the threshold falls.
    is_the_error: ClassVar[bool] = False  # Whether it restates a regression's `error_bound`.
    is_about_a_class: ClassVar[bool] = False  # Then `setting` is the class's number.
    is_a_slice: ClassVar[bool] = False  # Then `setting` is the slice's name and value.

    of: str | float | None = None
    bound: float = math.nan
    setting: Any = dataclasses.field(default=None, hash=False)
    scale: float | None = None
    share: float = 1.0
    target: float | None = None
    sequence: float | None = None
    rates: tuple[Rate, ...] = dataclasses.field(default=(), repr=False)

    # Measuring.

    @abc.abstractmethod
    def parts(self, outcomes: Outcomes) -> list[Part]:
        """The losses whose means it bounds. With several, it is about the worst."""

    def with_rates(self, outcomes: Outcomes) -> Guarantee:
        """The same guarantee, measured on these outcomes."""
        return dataclasses.replace(self, rates=tuple(map(outcomes.rate, self.parts(outcomes))))

    def can_be_tested(self, outcomes: Outcomes) -> bool:
        """Whether these new examples could contradict it, by the mean of one of its `parts`."""
        return True

    @property
    def observed(self) -> float | None:
        """The measure on the counted examples, if there are any. It is no guarantee."""
        means = [rate.pessimistic_mean for rate in self.rates if rate.count]
        return self._value(self._observed_loss(means)) if means else None

    def _observed_loss(self, means: Sequence[float]) -> float:
        return max(means)

    @property
    def count(self) -> int:
        """How many examples or groups it rests on; for several classes, those of the smallest."""
        return round(min((rate.count for rate in self.rates), default=0))

    # The bound.

    def with_bound(
        self, evidence: Evidence, delta: float, decision: Decision, grouped: bool
    ) -> Guarantee:
        """With the bound that follows from its rates, if all guarantees share `delta`."""
        if not (0 < self.share <= 1 and 0 <= (self.sequence or 0) <= 1 + 1e-9):
            raise ValueError(f"Expected shares of delta up to 1, got {self}.")

        def spending(delta: float) -> Guarantee:
            loss = min(1.0, self._loss_bound(evidence, delta, grouped) + 1e-15)
            return dataclasses.replace(self, bound=self._value(loss))

        delta *= self.share
        thresholds = 1 if decision.rule in self.unaffected_by else decision.candidates
        left = 1 if self.sequence is None else 1 - SHARE_FOR_SEQUENCE
        found = spending(delta / thresholds * left)
        if self.sequence and self.target is not None and not found.meets(self.target):
            tested = spending(delta * SHARE_FOR_SEQUENCE * self.sequence)
            if tested.meets(self.target):  # A sequence certifies its target, and nothing better.
                return dataclasses.replace(self, bound=self.target)
        return found

    def _loss_bound(self, evidence: Evidence, delta: float, grouped: bool) -> float:
        # A fixed network's worst part is fixed too, so only its own bound has to hold.
        each = delta if evidence.is_held_out else delta / len(self.rates)
        return max(evidence.rate_bound(rate, each) for rate in self.rates)

    def _value(self, loss: float) -> float:
        return 1 - loss if self.at_least else loss * (self.scale or 1)

    def meets(self, wanted: float) -> bool:
        """Whether the bound is as good as that."""
        return self.bound >= wanted if self.at_least else self.bound <= wanted

    def class_error(self, number: int | None) -> float | None:
        """Any bound that it implies on the error within a class. None may be any class."""
        return None

    # In words.

    def rival(self, shares: NDArray[np.float64], decision: Decision, data: str) -> Rival | None:
        """The constant answer to beat, if the model aims at this measure. No bound rests on it.

        `shares` are those of the classes in the examples, which `data` names.
        """
        return None

    @property
    def title(self) -> str:
        """Such as "recall of 'fraud'"."""
        return self.name.format(of=self.of)

    def shown(self, value: float, *, rounded_against: bool = False) -> str:
        """A value of this measure as text."""
        if self.scale is not None:
            return statement.digits_up(value) if rounded_against else f"{value:.4g}"
        if not rounded_against:
            return f"{value:.2%}"
        return statement.percent_down(value) if self.at_least else statement.percent_up(value)

    def remark(self, unit: str, derive: Derive) -> str:
        """What was observed, and any advice. `unit` is "examples" or "groups"."""
        if self.observed is None:
            return f"No {unit} of this kind were counted."
        text = f"Observed: {self.shown(self.observed)}, on {self.count:,} {unit}"
        return text + (" of the rarest class." if len(self.rates) > 1 else ".")

    def __str__(self) -> str:
        bound = self.shown(self.bound, rounded_against=True)
        return self.sentence.format(bound=bound, of=self.of) + "."

    # In JSON.

    def to_config(self) -> dict[str, Any]:
        """Describes it in plain JSON."""
        stored = {**vars(self), "rates": [rate.to_config() for rate in self.rates]}
        return {"measure": self.measure, **stored, "observed": self.observed, "count": self.count}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Guarantee:
        """Undoes `to_config`."""
        fields = {field.name: config[field.name] for field in dataclasses.fields(cls)}
        return cls(**{**fields, "rates": tuple(map(Rate.from_config, config["rates"]))})


def growth_needed(guarantee: Guarantee, wanted: float, derive: Derive) -> float | None:
    """How many times the examples would give the `wanted` bound, if the same were observed."""
    factor = 1.0
    while factor < _LARGEST_GROWTH:
        rates = tuple(
            dataclasses.replace(
                rate,
                count=math.floor(rate.count * factor),
                trials=math.ceil(rate.trials * factor),
                training_copies=math.floor(rate.training_copies * factor),
            )
            for rate in guarantee.rates
        )
        if derive(dataclasses.replace(guarantee, rates=rates)).meets(wanted):
            return factor
        factor *= 1.05
    return None


class SliceValues(NamedTuple):
    """The values that one column has in a sample.

    Attributes:
        distinct: How many there are.
        common: Those that may be named, sorted. A rarer one could identify a person.
        fewest: How many rows, or groups, make a value common.
    """

    distinct: int
    common: Sequence[str]
    fewest: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleOutline:
    """All that a measure may know of the examples when it chooses its guarantees.

    Attributes:
        classes: How many there are, or 0 for a regression.
        class_number: It refuses a class that is not there.
        class_names: In the order of their numbers, if they have names.
        grouped: Whether groups are counted, and not rows.
        slices: By the column's name.
    """

    classes: int
    class_number: ClassNumber
    class_names: Sequence[str] | None = None
    grouped: bool = False
    slices: Mapping[str, SliceValues] = dataclasses.field(default_factory=dict)

    def class_name(self, number: int) -> str | int:
        """What the statement calls a class."""
        return self.class_names[number] if self.class_names else number


class Measure(abc.ABC):
    """Something to certify, for the `measures` of a `certify` function.

    One that has a hint for training inherits from `training_goal.SteersTraining`.
    """

    for_regression: ClassVar[bool] = False
    for_any_label: ClassVar[bool] = False
    # Whether it is an error on examples that are chosen without their predictions.
    suits_a_vote: ClassVar[bool] = False

    @abc.abstractmethod
    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        """Its guarantees, without rates.

        Their shares of delta are still relative: the overall error has 1. The sum of the shares
        must not depend on the examples.
        """

    def slices(self) -> Mapping[str, ArrayLike | None]:
        """What it needs to know of each example besides its label. None is a column of `x`."""
        return {}

    def decision(self, sample: SampleOutline) -> Decision | None:
        """The rule that it wants. With several `candidates`, `choose` sets the threshold."""
        return None

    def choose(
        self, outcomes: Outcomes, guarantees: Sequence[Guarantee], judge: Judge
    ) -> tuple[Outcomes, list[Guarantee]]:
        """The outcomes at the best threshold, and the guarantees with any sequence of tests."""
        raise NotImplementedError
