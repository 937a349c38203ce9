"""The one loop that sums a measure over a sample, for certifying, verifying and testing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from tfpacbayes.certification.census import Census
from tfpacbayes.certification.measures import Measure, Predictions
from tfpacbayes.data.sample import Batch, Inputs

# Predicts a batch once for each pass, and yields the passes a few at a time to bound memory.
Labeller = Callable[[Inputs], Iterable[Predictions]]


@dataclasses.dataclass(frozen=True)
class Tally:
    """For each pass over the sample: the sum of the losses, and how many were counted."""

    losses: NDArray[np.float64]
    counts: NDArray[np.int64]

    @property
    def mean(self) -> float:
        """The mean loss over all passes."""
        return float(self.losses.sum() / self.counts.sum())


def tally(measure: Measure, labeller: Labeller, batches: Iterable[Batch]) -> Tally:
    """Reads the batches once, however many passes the labeller makes."""
    total = Tally(np.zeros(1), np.zeros(1, np.int64))
    for batch in batches:
        losses, counts = [], []
        for predictions in labeller(batch.x):
            counted = measure.counted(predictions, batch)
            losses.append(measure.losses(predictions, batch).sum(axis=0, where=counted))
            counts.append(counted.sum(axis=0))
        total = Tally(total.losses + np.concatenate(losses), total.counts + np.concatenate(counts))
    return total


def with_progress(census: Census, passes: int, progress: bool | None) -> Iterator[Batch]:
    """The census's batches, with a bar that counts `passes` predictions for each example."""
    with tqdm(
        desc="Measuring",
        total=census.rows * passes,
        unit=" predictions",
        unit_scale=True,
        leave=False,
        disable=None if progress is None else not progress,
    ) as bar:
        for batch in census.batches():
            yield batch
            bar.update(len(batch.y) * passes)
