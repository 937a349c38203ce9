"""What every member of the blend is given, and what it returns."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from tfpacbayes.data.sample import Labels
from tfpacbayes.learners.forecasts import Guesses
from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.features import Features, Floats, Indices
from tfpacbayes.learners.taken import equal_weights, part

_FOLDS = 5
_FOLDS_WHEN_LARGE = 3
_LARGE = 3000
_MANY_GROUPS = 200
MOST_VALIDATED = 4500
_ROWS_FOR_RELEVANCE = 3000
_LEAST_CORRELATION = 0.1  # Between two rows of a group.


class Fold(NamedTuple):
    """The rows that one copy of a member trains on, and those that judge it."""

    train: Indices
    validation: Indices


class Problem(abc.ABC):
    """Shuffled rows, cut into folds. A subclass says what the labels mean.

    Attributes:
        features: The features of the rows.
        labels: What the members are fitted to.
        outputs: The number of scores that a member gives for a row.
        groups: The group of each row, if there are groups. No fold parts one.
        weights: How much each row counts in training, unless all count alike.
        validation_weights: The same in validation. They sum to what the rows are worth as
            independent ones.
        folds: The ways to train and validate.
        validated: The folds' validation rows, in order.
        rough: Whether a quick estimate of the error is all that is wanted.
    """

    regression: ClassVar[bool]
    forest: ClassVar[type[ExtraTreesClassifier | ExtraTreesRegressor]]
    outputs: int

    def __init__(
        self,
        features: Features,
        labels: Labels,
        groups: Indices | None,
        *,
        seed: int,
        rough: bool,
        most_validated: int = MOST_VALIDATED,
    ) -> None:
        self.features, self.labels, self.groups = features, labels, groups
        self.rows, self.seed, self.rough = len(labels), seed, rough
        self.weights = self.validation_weights = equal_weights(groups)
        if groups is None or groups.max() == 0:
            self.folds = _folds_of_rows(self.rows, rough, most_validated)
        else:
            self.folds = _folds_of_groups(groups, labels, rough, most_validated)
        self.validated = np.concatenate([fold.validation for fold in self.folds])
        if groups is not None:
            sizes = np.bincount(groups[self.validated], minlength=groups.max() + 1)
            worth = _worth_of_a_group(groups, labels)
            self.validation_weights = (worth / sizes.clip(min=1)[groups]).astype(np.float32)

    @abc.abstractmethod
    def targets(self, rows: Indices) -> Floats:
        """The outputs that would be right for these rows."""

    @abc.abstractmethod
    def loss(self, scores: Floats, rows: Indices) -> float:
        """Ranks the scores of held-out rows by their use to the blend."""

    def loss_as_fitted(self, scores: Floats) -> float:
        """Ranks the penalties of a linear model, by the scores of the validated rows."""
        return self.loss(scores, self.validated)

    def stopping_loss(self, scores: Floats) -> float:
        """Ranks the checkpoints of a network, by the scores of the validated rows."""
        return self.loss(scores, self.validated)

    @abc.abstractmethod
    def error(self, scores: NDArray[np.floating]) -> float:
        """The share of the validated rows that these scores get wrong."""

    @abc.abstractmethod
    def guesses(self, scores: Floats) -> Guesses:
        """The scores of the validated rows, in the terms of the original labels."""

    @abc.abstractmethod
    def blend(self, scores: Sequence[Floats]) -> Blend:
        """Weighs the members, by their scores of the validated rows."""

    @abc.abstractmethod
    def finish(self, joined: tf.Tensor, blend: Blend) -> tf.Tensor:
        """Adds the one trainable layer to the members' joined scores, and returns the output."""

    def weights_of(self, rows: Indices) -> Floats | None:
        """The training weights of these rows."""
        return part(self.weights, rows)

    @functools.cached_property
    def relevance(self) -> list[Floats]:
        """How much a small forest uses each feature, in each fold: validation must not see it."""
        scaled, found = self.features.scaled, []
        tried = int(np.clip(scaled.shape[1] // 3, 1, 64))
        for fold in self.folds:
            rows = fold.train[:_ROWS_FOR_RELEVANCE]
            forest = self.forest(
                20, max_features=tried, min_samples_leaf=3, max_depth=16, random_state=self.seed
            )
            forest.fit(scaled[rows], self.labels[rows], self.weights_of(rows))
            found.append(forest.feature_importances_.astype(np.float32) + np.float32(1e-6))
        return found


@dataclasses.dataclass(frozen=True)
class Member:
    """One fitted model.

    Attributes:
        settings: What it was fitted with.
        scores: Its outputs for each validation row, by a copy that never saw the row or its group.
        attach: Adds the model's frozen layers to the network, and returns its scores.
    """

    settings: dict[str, str | float]
    scores: Floats
    attach: Callable[[], tf.Tensor]


def _worth_of_a_group(groups: Indices, labels: Labels) -> float:
    """In independent rows: 1 if all of its rows share a label."""
    means = np.bincount(groups, labels) / np.bincount(groups)
    between = means.var() / (labels.var() or 1)
    return float(1 / np.clip(between, max(_LEAST_CORRELATION, len(means) / len(groups)), 1))


def _folds_of_rows(rows: int, rough: bool, most_validated: int) -> list[Fold]:
    if rows == 1:
        return [Fold(np.arange(1), np.arange(1))]
    if rows <= _LARGE:
        count, validated = min(_FOLDS, rows), rows
    else:
        count = 1 if rough else _FOLDS_WHEN_LARGE
        validated = min(count * rows // _FOLDS, most_validated)
    return [
        Fold(np.delete(np.arange(rows), validation), validation)
        for validation in np.array_split(np.arange(validated), count)
    ]


def _folds_of_groups(
    groups: Indices, labels: Labels, rough: bool, most_validated: int
) -> list[Fold]:
    """Groups are dealt by their mean label, or a fold would tend to have what the others lack."""
    parts = count = min(_FOLDS, int(groups.max()) + 1)
    if len(groups) > _LARGE and groups.max() >= _MANY_GROUPS:
        count = 1 if rough else _FOLDS_WHEN_LARGE
    means = np.bincount(groups, labels) / np.bincount(groups)
    places = np.argsort(np.argsort(means, kind="stable"))
    held = [places[groups] % parts == fold for fold in range(count)]
    return [
        Fold(np.flatnonzero(~rows), np.flatnonzero(rows)[: most_validated // count])
        for rows in held
    ]
