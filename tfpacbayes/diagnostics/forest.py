"""A quick model that can memorise rows, and the comparison of two ways to train it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.diagnostics.rows import Rows, dense_ranks, standardise

_TREES = 24
_MOST_COLUMNS = 48
_COLUMNS_AT_A_SPLIT = 12


class Gap(NamedTuple):
    """How much worse some predictions are than others, in squared error.

    Attributes:
        ratio: Of the two errors.
        share: Their difference, as a share of the error of always predicting the mean.
        z: Their difference, in standard errors.
    """

    ratio: float
    share: float
    z: float

    def reaches(self, least: Gap) -> bool:
        """Whether it is at least as large as another in every way."""
        return self.ratio >= least.ratio and self.share >= least.share and self.z >= least.z


class Forest:
    """Predicts the `targets` of some rows from others, by the chosen columns."""

    def __init__(self, rows: Rows, columns: NDArray[np.bool_]) -> None:
        self.targets = rows.targets()
        x = standardise(rows.values[columns])
        if len(x) > _MOST_COLUMNS:
            relevance = np.square(x @ self.targets).sum(axis=1)
            x = x[np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]]
        ranks = [dense_ranks(column) for column in x] or [np.zeros(len(rows), np.intp)]
        self._x = np.stack(ranks, axis=1).astype(np.float32)

    def predict(self, train: np.ndarray, test: np.ndarray) -> NDArray[np.float64]:
        """Fits the rows that `train` chooses, and predicts those of `test`."""
        from sklearn.ensemble import ExtraTreesRegressor  # It takes a second to import.

        width = min(self._x.shape[1], _COLUMNS_AT_A_SPLIT)
        trees = ExtraTreesRegressor(_TREES, max_features=width, min_samples_split=3, random_state=0)
        targets = self.targets[train]
        trees.fit(self._x[train], targets[:, 0] if targets.shape[1] == 1 else targets)
        return trees.predict(self._x[test]).reshape(-1, targets.shape[1])

    def cross_predict(self, folds: NDArray[np.intp]) -> NDArray[np.float64]:
        """Predicts each fold from the others."""
        predictions = np.empty(self.targets.shape)
        for fold in np.unique(folds):
            predictions[folds == fold] = self.predict(folds != fold, folds == fold)
        return predictions

    def losses(self, predictions: np.ndarray, test: np.ndarray | None = None) -> np.ndarray:
        """The squared error on each row, in units of the labels' variance."""
        targets = self.targets if test is None else self.targets[test]
        variance = max(float(self.targets.var(axis=0).sum()), 1e-9)
        return np.square(predictions - targets).sum(axis=1) / variance


def gap(better: np.ndarray, worse: np.ndarray, units: NDArray[np.intp]) -> Gap:
    """Compares two losses on the same rows. Only rows of different `units` are independent."""
    difference = worse - better
    mean = float(difference.mean())
    error = math.sqrt(np.square(np.bincount(units, difference - mean)).sum()) / len(units)
    return Gap(float(worse.mean() / max(better.mean(), 1e-9)), mean, mean / max(error, 1e-9))
