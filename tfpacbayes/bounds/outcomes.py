"""A predictor's answers on the counted examples, and the rates that a theorem may take of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.bounds.betting import histogram
from tfpacbayes.checks import check_count, check_rate

Rule = Literal["largest", "threshold", "abstain", "least_cost", "tolerance"]
_SENTENCES = {
    "largest": "",
    "threshold": "It predicts class {of!r} exactly where that class's probability is above {at}.",
    "abstain": (
        "It abstains unless its best guess has a probability above {at}. Any guarantee that "
        "does not speak of answering is about that guess, on all examples."
    ),
    "least_cost": "It predicts the class with the least expected cost.",
    "tolerance": "",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decision:
    """How a network's outputs become an answer, in an export too. By default, the largest wins.

    Attributes:
        rule: Its kind. For a regression it is "tolerance", which changes no prediction.
        threshold: The probability to exceed, or the largest miss that is no error.
        favoured: For "threshold", the number of the class that it is about.
        of: That class's name.
        costs: For "least_cost", a row for each true class and a column for each prediction.
        candidates: How many thresholds it was chosen among with the counted examples.
    """

    rule: Rule = "largest"
    threshold: float = 0.0
    favoured: int | None = None
    of: str | int | None = None
    costs: tuple[tuple[float, ...], ...] = ()
    candidates: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", tuple(map(tuple, self.costs)))
        # NumPy compares Python's float in the scores' own precision, as whoever serves them will.
        object.__setattr__(self, "threshold", float(self.threshold))
        check_count("candidates", self.candidates, minimum=1)
        if self.rule not in _SENTENCES:
            raise ValueError(f"Expected a rule among {list(_SENTENCES)}, got {self.rule!r}.")

    def __str__(self) -> str:
        return _SENTENCES[self.rule].format(of=self.of, at=f"{self.threshold:.15g}")

    def labels(self, shares: Any, library: Any = np) -> Any:
        """The answers by the least cost or a threshold. `library` is NumPy or TensorFlow."""
        if self.rule == "least_cost":
            return library.argmin(shares @ np.array(self.costs), 1)
        others = shares - np.where(np.arange(shares.shape[1]) == self.favoured, 2, 0)
        is_other = ~(shares[:, self.favoured] > self.threshold)
        return library.where(is_other, library.argmax(others, 1), self.favoured)


# The fields that certificate.json, and so a certificate's attributes, call otherwise.
_STORED_NAMES = {"training_copies": "forfeits", "may_have_copies": "may_forfeit"}


def to_stored_names(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The same values, under the keys of certificate.json."""
    return {_STORED_NAMES.get(name, name): value for name, value in fields.items()}


def from_stored_names(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `to_stored_names`."""
    names = {key: name for name, key in _STORED_NAMES.items()}
    return {names.get(key, key): value for key, value in stored.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rate:
    """A mean loss in [0, 1] on a part of the sample. Its units are groups, or else rows.

    Attributes:
        count: The units that count. If random predictions select them, it is their mean number.
        mean: The losses, with those of copies, divided by `count`.
        trials: The units that were measured, with copies and those that were not selected.
        draws: How many independent draws each unit's loss is worth.
        training_copies: The units that equal one which the model has seen. Each counts as a
            mistake, and not in `count`.
        selected: Whether the predictions choose the part, as they do for a precision.
        histogram: For a fixed network, unless each loss is 0 or 1: see `betting.histogram`.
    """

    count: float
    mean: float
    trials: int
    draws: int = 1
    training_copies: int = 0
    selected: bool = False
    histogram: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "histogram", tuple(self.histogram))
        check_rate("a mean loss", self.mean)
        check_count("draws", self.draws, minimum=1)
        check_count("training_copies", self.training_copies, minimum=0)
        if not 0 <= self.count <= self.trials or min(self.histogram, default=0) < 0:
            raise ValueError(f"Expected counts from 0 to {self.trials}, got {self}.")

    @property
    def pessimistic_mean(self) -> float:
        """The mean with each training copy as one more mistake."""
        return min(1.0, self.mean + self.training_copies / self.count) if self.count else 1.0

    def to_config(self) -> dict[str, Any]:
        """Describes it in plain JSON."""
        return to_stored_names(vars(self))

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Rate:
        """Undoes `to_config`."""
        return cls(**from_stored_names(config))


Mask = NDArray[np.bool_]
Labels = NDArray[Any]  # Class numbers, or a regression's values.
_EXACT_INTEGERS = 2**53  # From here on, float64 may have rounded a label that was an integer.
# A row for each example, and a column for each prediction that was made for it. Each has the
# fields "label" and "score" of `Readout.measured`.
Predictions = NDArray[np.void]
_FIELDS = np.dtype([("label", np.float32), ("score", np.float32)])


def as_predictions(measured: ArrayLike) -> Predictions:
    """Names the two values along the last axis."""
    return np.ascontiguousarray(measured, np.float32).view(_FIELDS)[..., 0]


class Part(NamedTuple):
    """What a mean is taken over.

    Attributes:
        losses: For each prediction: whether it is a mistake, or else a float in [0, 1].
        rows: The examples that belong, by something other than their predictions; by default all.
        selected: For each prediction, whether it belongs; by default all do.
    """

    losses: NDArray[Any]
    rows: Mask | None = None
    selected: Mask | None = None


def mistakes(predictions: Predictions, y: Labels, decision: Decision) -> Mask:
    """Which predictions name the wrong class, or miss by more than the tolerance."""
    if decision.rule == "tolerance":
        return misses(predictions, y) > decision.threshold
    return np.asarray(predictions["label"] != y[:, None])


def misses(predictions: Predictions, y: Labels) -> NDArray[np.float64]:
    """How far each value lies from the truth."""
    size = np.abs(y.astype(np.float64))
    rounding = np.where(size >= _EXACT_INTEGERS, np.spacing(size) / 2, 0)
    return np.abs(predictions["label"].astype(np.float64) - y[:, None]) + rounding[:, None]


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """One row for each measured example.

    Attributes:
        predictions: What the predictor answered.
        y: The true labels.
        decision: The rule that it answered by.
        held_out: Whether it was fixed before it met these examples.
        groups: The number of each example's group.
        slices: By name, each example's value.
        prints: The fingerprints, if some examples are undeclared copies.
        is_training_copy: Which examples equal one that the model has seen, and so count as
            mistakes. With groups, those that occur in several.
    """

    predictions: Predictions
    y: Labels
    decision: Decision
    held_out: bool
    groups: NDArray[np.int64] | None = None
    slices: Mapping[str, NDArray[np.str_]] = dataclasses.field(default_factory=dict)
    prints: NDArray[np.uint64] | None = None
    is_training_copy: Mask | None = None

    @property
    def mistakes(self) -> Mask:
        """Which predictions count as errors."""
        return mistakes(self.predictions, self.y, self.decision)

    @property
    def error(self) -> Rate:
        """The overall error."""
        return self.rate(Part(self.mistakes))

    def rate(self, part: Part) -> Rate:
        """The part's mean loss, with each group weighing the same, and no credit for copies."""
        rows = slice(None) if part.rows is None else part.rows
        is_selected, passes = part.selected is not None, part.losses.shape[1]
        chosen = np.ones(part.losses.shape, bool) if part.selected is None else part.selected
        losses = part.losses[rows].sum(axis=1, where=chosen[rows], dtype=np.float64)
        counted = chosen[rows].sum(axis=1, dtype=np.float64)
        seen = np.zeros(len(losses), bool)
        if self.is_training_copy is not None:
            seen = self.is_training_copy[rows]
        groups = None if self.groups is None else self.groups[rows]
        first = np.ones(len(losses), bool)  # Whether a row is the first of those equal to it.
        if self.prints is not None:
            pairs = self.prints[rows] if groups is None else self.prints[rows] ^ groups.astype("u8")
            first[:] = False
            first[np.unique(pairs, return_index=True)[1]] = True
        if groups is not None:
            losses[seen] = counted[seen] = passes
            return self._by_group(groups, losses / passes, counted / passes, first, is_selected)
        counts = first & ~seen
        count = float(counted[counts].sum())
        takes_bets = self.held_out and part.losses.dtype != bool
        return Rate(
            count=count / passes,
            mean=min(1.0, float(losses.sum()) / count) if count else 1.0,
            trials=len(losses),
            draws=passes,
            training_copies=int((first & seen).sum()),
            selected=is_selected,
            histogram=histogram(losses[counts], losses[~counts].sum()) if takes_bets else (),
        )

    def _by_group(
        self,
        groups: NDArray[np.int64],
        losses: NDArray[np.float64],
        counted: NDArray[np.float64],
        first: Mask,
        is_selected: bool,
    ) -> Rate:
        # A posterior's selection is random, so it cannot decide which groups there are.
        belongs = counted if self.held_out else np.ones(len(groups))
        present = np.bincount(groups, belongs) > 0
        if not present.any():
            return Rate(count=0, mean=1.0, trials=0, selected=is_selected)

        def sums(values: NDArray[np.float64]) -> NDArray[np.float64]:
            """Equal rows of a group may be coincidences or copies, so this is with and without."""
            return np.stack([np.bincount(groups, v)[present] for v in (values, values * first)])

        sizes = np.maximum(sums(belongs), 1)
        wrong, right = np.minimum(sums(losses) / sizes, 1), sums(counted - losses) / sizes
        rates, trials = wrong.max(axis=0), int(present.sum())
        # Random losses are compared in total, where their noise is small.
        lost = float(rates.sum() if self.held_out else wrong.sum(axis=1).max())
        count = float(trials)
        if is_selected and not self.held_out:
            count = min(count, lost + float(right.sum(axis=1).min()))
        return Rate(
            count=count,
            mean=min(1.0, lost / count) if count else 1.0,
            trials=trials,
            draws=int(sizes.min()) * self.predictions.shape[1],
            selected=is_selected,
            histogram=histogram(rates) if self.held_out else (),
        )
