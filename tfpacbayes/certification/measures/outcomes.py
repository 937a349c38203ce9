"""A predictor's answers on the counted examples, and the rates that a theorem may take of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.guarantees.decision import Decision
from tfpacbayes.bounds.theorems.rate import Rate
from tfpacbayes.bounds.theorems.wealth import histogram
from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.measuring import Labeller, Predictions, predict_all, with_progress
from tfpacbayes.data.fingerprints import Fingerprints, fingerprints, in_groups
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import Batch, Labels

Mask = NDArray[np.bool_]
_EXACT_INTEGERS = 2**53  # From here on, float64 may have rounded a label that was an integer.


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
        forfeited: Those among them that count as mistakes.
    """

    predictions: Predictions
    y: Labels
    decision: Decision
    held_out: bool
    groups: NDArray[np.int64] | None = None
    slices: Mapping[str, NDArray[np.str_]] = dataclasses.field(default_factory=dict)
    prints: Fingerprints | None = None
    forfeited: Mask | None = None

    @property
    def mistakes(self) -> Mask:
        """Which predictions count as errors."""
        return mistakes(self.predictions, self.y, self.decision)

    def rate(self, part: Part) -> Rate:
        """The part's mean loss, with each group weighing the same, and no credit for copies."""
        rows = slice(None) if part.rows is None else part.rows
        is_selected, passes = part.selected is not None, part.losses.shape[1]
        chosen = np.ones(part.losses.shape, bool) if part.selected is None else part.selected
        losses = part.losses[rows].sum(axis=1, where=chosen[rows], dtype=np.float64)
        counted = chosen[rows].sum(axis=1, dtype=np.float64)
        forfeited = np.zeros(len(losses), bool) if self.forfeited is None else self.forfeited[rows]
        groups = None if self.groups is None else self.groups[rows]
        first = np.ones(len(losses), bool)
        if self.prints is not None:
            pairs = in_groups(self.prints[rows], None if groups is None else groups.astype("u8"))
            first[:] = False
            first[np.unique(pairs, return_index=True)[1]] = True
        if groups is not None:
            losses[forfeited] = counted[forfeited] = passes
            return self._by_group(groups, losses / passes, counted / passes, first, is_selected)
        counts = first & ~forfeited
        count = float(counted[counts].sum())
        takes_bets = self.held_out and part.losses.dtype != bool
        return Rate(
            count=count / passes,
            mean=min(1.0, float(losses.sum()) / count) if count else 1.0,
            trials=len(losses),
            draws=passes,
            forfeits=int((first & forfeited).sum()),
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


def observe(
    census: CountedExamples,
    labeller: Labeller,
    decision: Decision,
    *,
    held_out: bool,
    passes: int = 1,
    progress: bool | None = False,
) -> Outcomes:
    """Predicts the examples of a census."""
    repeats = len(np.unique(census.measured)) < census.rows
    has_copies = not census.natural_duplicates and (repeats or len(census.forfeited) > 0)
    found = []

    def batches() -> Iterator[Batch]:
        for batch in with_progress(census, passes, progress):
            if has_copies:
                found.append(fingerprints(batch.x, batch.y))
            yield batch

    predictions, y = predict_all(labeller, batches())
    sample, prints = census.sample, np.concatenate(found) if has_copies else None
    return Outcomes(
        predictions,
        y,
        decision,
        held_out,
        None if sample.groups is None else unit_numbers(sample.groups[census.kept], len(y)),
        {name: values[census.kept] for name, values in sample.slices.items()},
        prints,
        None if prints is None else np.isin(prints, census.forfeited),
    )
