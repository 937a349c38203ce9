"""What every member of the blend is given, and what it returns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.ensemble import ExtraTreesClassifier

from tfpacbayes.training.learners.tables.features import Features, Floats, Indices

_FOLDS = 5
_FOLDS_WHEN_LARGE = 3
_LARGE = 3000
_MOST_VALIDATED = 4500
_ROWS_FOR_RELEVANCE = 3000


class Fold(NamedTuple):
    """The rows that one copy of a member trains on, and those that judge it."""

    train: Indices
    validation: Indices


class Problem:
    """Shuffled rows, cut into folds. Only the classes that occur are numbered.

    Attributes:
        features: The features of the rows.
        seen_classes: The original number of each class. There are at least two.
        labels: The position of each row's class in `seen_classes`.
        folds: Their validation rows, in order, are the first rows.
        validation_labels: The labels of those rows.
        rough: Whether a quick estimate of the error is all that is wanted.
    """

    def __init__(self, features: Features, y: Indices, *, seed: int, rough: bool = False) -> None:
        self.features, self.seed, self.rough = features, seed, rough
        self.seen_classes = np.unique(y)
        if len(self.seen_classes) == 1:
            self.seen_classes = np.union1d(y, [0, 1] if y[0] < 2 else [0])
        self.labels = np.searchsorted(self.seen_classes, y)
        self.rows, self.classes = len(y), len(self.seen_classes)
        if self.rows <= _LARGE:
            count, validated = min(_FOLDS, self.rows), self.rows
        else:
            count = 1 if rough else _FOLDS_WHEN_LARGE
            validated = min(count * self.rows // _FOLDS, _MOST_VALIDATED)
        self.folds = [
            Fold(np.delete(np.arange(self.rows), validation), validation)
            for validation in np.array_split(np.arange(validated), count)
        ]
        self.validation_labels = self.labels[:validated]

    def one_hot(self, rows: Indices) -> Floats:
        """The classes of these rows."""
        return (self.labels[rows, None] == np.arange(self.classes)).astype(np.float32)

    @functools.cached_property
    def relevance(self) -> list[Floats]:
        """How much a small forest uses each feature, in each fold: validation must not see it."""
        scaled, found = self.features.scaled, []
        tried = int(np.clip(scaled.shape[1] // 3, 1, 64))
        for fold in self.folds:
            rows = fold.train[:_ROWS_FOR_RELEVANCE]
            forest = ExtraTreesClassifier(
                20, max_features=tried, min_samples_leaf=3, max_depth=16, random_state=self.seed
            )
            forest.fit(scaled[rows], self.labels[rows])
            found.append(forest.feature_importances_.astype(np.float32) + np.float32(1e-6))
        return found


@dataclasses.dataclass(frozen=True)
class Member:
    """One fitted model.

    Attributes:
        settings: What it was fitted with.
        scores: The score of each class for each validation row, by a copy that never saw the row.
        attach: Adds the model's frozen layers to the network, and returns its scores.
    """

    settings: dict[str, str | float]
    scores: Floats
    attach: Callable[[], tf.Tensor]
