"""What is measured of predictions: a loss in [0, 1], and the examples that it is averaged over."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.sample import Batch

# A row for each example, and a column for each prediction that was made for it.
Predictions = NDArray[np.int64]


class Measure(Protocol):
    """Both methods return an array of the predictions' shape."""

    def losses(self, predictions: Predictions, batch: Batch) -> NDArray[np.float64]:
        """Each prediction's loss, in [0, 1]."""

    def counted(self, predictions: Predictions, batch: Batch) -> NDArray[np.bool_]:
        """Which predictions the mean is taken over."""


class Error:
    """The share of all predictions that name the wrong class."""

    def losses(self, predictions: Predictions, batch: Batch) -> NDArray[np.float64]:
        return np.asarray(predictions != batch.y[:, None], np.float64)

    def counted(self, predictions: Predictions, batch: Batch) -> NDArray[np.bool_]:
        return np.ones(predictions.shape, bool)
