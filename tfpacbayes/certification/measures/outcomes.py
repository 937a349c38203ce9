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
from tfpacbayes.certification.census import Census
from tfpacbayes.certification.measuring import Labeller, Predictions, predict_all, with_progress
from tfpacbayes.data.fingerprints import Fingerprints, fingerprints
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import Batch, Labels

Mask = NDArray[np.bool_]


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
    return np.abs(predictions["label"].astype(np.float64) - y[:, None])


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
        if self.groups is not None:
            losses[forfeited] = counted[forfeited] = passes
            return self._by_group(self.groups[rows], losses / passes, counted / passes, is_selected)
        first = np.ones(len(losses), bool)
        if self.prints is not None:
            first[:] = False
            first[np.unique(self.prints[rows], return_index=True)[1]] = True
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
        is_selected: bool,
    ) -> Rate:
        lost, selected = np.bincount(groups, losses), np.bincount(groups, counted)
        # A posterior's selection is random, so it cannot decide which groups there are.
        sizes = selected if self.held_out else np.bincount(groups)
        present = sizes > 0
        if not present.any():
            return Rate(count=0, mean=1.0, trials=0, selected=is_selected)
        rates = np.minimum(lost[present] / sizes[present], 1)
        count = min(float((selected[present] / sizes[present]).sum()), len(rates))
        return Rate(
            count=count,
            mean=min(1.0, float(rates.sum()) / count) if count else 1.0,
            trials=len(rates),
            draws=int(sizes[present].min()) * self.predictions.shape[1],
            selected=is_selected,
            histogram=histogram(rates) if self.held_out else (),
        )


def observe(
    census: Census,
    labeller: Labeller,
    decision: Decision,
    *,
    held_out: bool,
    passes: int = 1,
    progress: bool | None = False,
) -> Outcomes:
    """Predicts the examples of a census."""
    has_copies = not census.natural_duplicates and bool(census.copies or len(census.forfeited))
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
