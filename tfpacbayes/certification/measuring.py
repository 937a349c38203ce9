"""The one loop that predicts a sample, for certifying, verifying and testing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tqdm.auto import tqdm

from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.data.sample import Batch, Inputs, Labels

# A row for each example, and a column for each prediction that was made for it. Each has the
# fields "label" and "score" of `Readout.measured`.
Predictions = NDArray[np.void]
# Predicts a batch once for each pass, and yields the passes a few at a time to bound memory.
Labeller = Callable[[Inputs], Iterable[Predictions]]
_FIELDS = np.dtype([("label", np.float32), ("score", np.float32)])


def as_predictions(measured: ArrayLike) -> Predictions:
    """Names the two values along the last axis."""
    return np.ascontiguousarray(measured, np.float32).view(_FIELDS)[..., 0]


def predict_all(labeller: Labeller, batches: Iterable[Batch]) -> tuple[Predictions, Labels]:
    """The predictions and the true labels. It reads once, however many passes are made."""
    predictions, labels = [], []
    for batch in batches:
        predictions.append(np.concatenate(list(labeller(batch.x)), axis=1))
        labels.append(batch.y)
    return np.concatenate(predictions), np.concatenate(labels)


def with_progress(census: CountedExamples, passes: int, progress: bool | None) -> Iterator[Batch]:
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
