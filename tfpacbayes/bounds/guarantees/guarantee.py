"""One more bound in a certificate, such as a recall. It is derived from its rates."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfpacbayes.bounds import statement
from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.theorems.evidence import Evidence

# Where a sequence of tests chooses the threshold, the rest of the guarantee's delta pays for a
# bound at every threshold, so that a missed target still leaves a figure.
SHARE_FOR_SEQUENCE = 0.95


class _Kind(NamedTuple):
    sentence: str
    at_least: bool = False


_KINDS = {
    "recall": _Kind("It finds at least {bound} of the examples of class {of!r} (recall)", True),
    "precision": _Kind("At least {bound} of its predictions of {of!r} are right (precision)", True),
    "worst_class": _Kind("It errs on at most {bound} of each class"),
    "balanced_error": _Kind("The mean of its errors on each class is at most {bound}"),
    "cost": _Kind("A prediction costs at most {bound} on average"),
    "slice_error": _Kind("Its error where {of} is at most {bound}"),
    "error_when_answering": _Kind("It errs on at most {bound} of the examples that it answers"),
    "answered": _Kind("It answers at least {bound} of the examples", True),
    "within": _Kind("At least {bound} of its predictions are within {of:.15g} of the truth", True),
    "absolute_error": _Kind("Its mean absolute error, clipped at {of:.15g}, is at most {bound}"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantee:
    """A bound on new data. It holds together with all others of its certificate.

    Attributes:
        measure: "recall", "precision", "within" and so on.
        of: The class, slice, tolerance or clip that it is about, if any.
        bound: The least that the measure can be if `at_least`, or else the most. The certificate
            derives it from the fields below.
        setting: What defines the measure: a class's number, a slice's name and value, or costs.
        scale: What a loss of 1 stands for, if the measure is no share.
        share: Its share of the certificate's delta.
        target: What the user asked for.
        sequence: If a sequence of tests of `target` was run: the share of the sequence's delta
            that reached the chosen threshold.
        rates: What was measured: one mean loss, or one for each class.
    """

    measure: str
    of: str | float | None = None
    bound: float = math.nan
    setting: Any = dataclasses.field(default=None, hash=False)
    scale: float | None = None
    share: float = 1.0
    target: float | None = None
    sequence: float | None = None
    rates: tuple[Rate, ...] = dataclasses.field(default=(), repr=False)

    @property
    def at_least(self) -> bool:
        """Whether higher is better, so that `bound` is a lower bound."""
        return _KINDS[self.measure].at_least

    @property
    def observed(self) -> float | None:
        """The measure on the counted examples, if there are any. It is no guarantee."""
        means = [rate.pessimistic_mean for rate in self.rates if rate.count]
        if not means:
            return None
        return self._value(max(means) if self.measure == "worst_class" else sum(means) / len(means))

    @property
    def count(self) -> int:
        """How many examples or groups it rests on; for several classes, those of the smallest."""
        return round(min(rate.count for rate in self.rates))

    def meets(self, wanted: float) -> bool:
        """Whether the bound is as good as that."""
        return self.bound >= wanted if self.at_least else self.bound <= wanted

    def derived(self, evidence: Evidence, delta: float, price: int, grouped: bool) -> Guarantee:
        """With its bound, if all guarantees share `delta` and the threshold costs `price`."""
        if not (0 < self.share <= 1 and 0 <= (self.sequence or 0) <= 1 + 1e-9):
            raise ValueError(f"Expected shares of delta up to 1, got {self}.")
        delta *= self.share
        paid = delta / price * (1 if self.sequence is None else 1 - SHARE_FOR_SEQUENCE)
        found = self._with_bound(evidence, paid, grouped)
        if self.sequence and self.target is not None and not found.meets(self.target):
            tested = self._with_bound(evidence, delta * SHARE_FOR_SEQUENCE * self.sequence, grouped)
            if tested.meets(self.target):  # A sequence certifies its target, and nothing better.
                return dataclasses.replace(self, bound=self.target)
        return found

    def _with_bound(self, evidence: Evidence, delta: float, grouped: bool) -> Guarantee:
        rates = self.rates
        if self.measure == "balanced_error":
            loss = sum(evidence.rate_bound(r, delta / 2 / len(rates)) for r in rates) / len(rates)
            # A group may hold several classes, and a forfeit is one more coin.
            if not (grouped or any(rate.forfeits for rate in rates)):
                loss = min(loss, evidence.mean_bound(rates, delta / 2))
        else:
            # A fixed network's worst class is fixed too, so only its own bound has to hold.
            each = delta if evidence.is_held_out else delta / len(rates)
            loss = max(evidence.rate_bound(rate, each) for rate in rates)
        return dataclasses.replace(self, bound=self._value(min(1.0, loss + 1e-15)))

    def _value(self, loss: float) -> float:
        return 1 - loss if self.at_least else loss * (self.scale or 1)

    def shown(self, value: float, *, rounded_against: bool = False) -> str:
        """A value of this measure as text."""
        if self.scale is not None:
            return statement.digits_up(value) if rounded_against else f"{value:.4g}"
        if not rounded_against:
            return f"{value:.2%}"
        return statement.percent_down(value) if self.at_least else statement.percent_up(value)

    def __str__(self) -> str:
        bound = self.shown(self.bound, rounded_against=True)
        return _KINDS[self.measure].sentence.format(bound=bound, of=self.of) + "."

    def to_config(self) -> dict[str, Any]:
        """Describes it in plain JSON."""
        return {**dataclasses.asdict(self), "observed": self.observed, "count": self.count}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Guarantee:
        """Undoes `to_config`."""
        fields = {field.name: config[field.name] for field in dataclasses.fields(cls)}
        return cls(**{**fields, "rates": tuple(Rate(**rate) for rate in config["rates"])})
