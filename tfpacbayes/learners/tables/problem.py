"""What every member of the blend is given, and what it returns."""

from __future__ import annotations

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
)

from tfpacbayes.data.sample import Labels
from tfpacbayes.learners.labels import LabelScale, balancing_shift, equal_weights, tolerance_for
from tfpacbayes.learners.tables.blend import (
    Blend,
    calibrate,
    fit_blend,
    fit_value_blend,
    log_loss,
)
from tfpacbayes.learners.tables.features import Floats, TableFeatures
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.learners.validation import MOST_VALIDATED, Fold, HeldOut, cut_folds
from tfpacbayes.training.priors.training_side import Indices, part

_ROWS_FOR_RELEVANCE = 3000
_LEAST_CORRELATION = 0.1  # Between two rows of a group.

_RARE_ROWS_TO_VALIDATE = 400
_MOST_VALIDATED_FOR_A_RARE_CLASS = 30_000
_ROWS_ADDED_TO_A_CLASS = 10  # So that no single row of a tiny class decides the blend.
_UNSEEN_LOGIT = -1e4
_FEW_IN_A_CLASS = 10

_ROWS_FOR_THE_PILOT = 10_000
_SMALLEST_REACH = 1e-3
_HALF_WEIGHT = 2.5  # In reaches: a row that the pilot misses by this much counts half.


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
        is_fine_tuned: Whether the encoder has seen all rows but those that one `fold` validates.
        validated: The folds' validation rows, in order.
        rough: Whether a quick estimate of the error is all that is wanted.
    """

    regression: ClassVar[bool]
    forest: ClassVar[type[ExtraTreesClassifier | ExtraTreesRegressor]]
    outputs: int

    def __init__(
        self,
        features: TableFeatures,
        labels: Labels,
        groups: Indices | None,
        *,
        seed: int,
        rough: bool,
        fold: Fold | None,
        most_validated: int = MOST_VALIDATED,
    ) -> None:
        self.features, self.labels, self.groups = features, labels, groups
        self.rows, self.seed, self.rough = len(labels), seed % 2**32, rough
        self.weights = self.validation_weights = equal_weights(groups)
        folds = cut_folds(labels, groups, rough=rough, most_validated=most_validated)
        self.folds, self.is_fine_tuned = [fold] if fold else folds, fold is not None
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
    def held_out(self, scores: Floats) -> HeldOut:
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
        copy_scores: If the model is the mean of a copy for each fold, one copy's outputs for some
            rows. `attach` may then be told how many of the copies to keep.
    """

    settings: dict[str, str | float]
    scores: Floats
    attach: Callable[..., tf.Tensor]
    copy_scores: Callable[[int, Indices], Floats] | None = None

    @classmethod
    def of_copies(
        cls,
        settings: dict[str, str | float],
        problem: Problem,
        scores: Callable[[int, Indices], Floats],
        attach: Callable[..., tf.Tensor],
    ) -> Member:
        """Validates each copy on its own fold."""
        parts = [scores(copy, fold.validation) for copy, fold in enumerate(problem.folds)]
        return cls(settings, np.concatenate(parts), attach, scores)


class ClassProblem(Problem):
    """Only the classes that occur are numbered, and the members give their logits.

    So the model learns nothing of a class that only the counted rows show. Its name could get those
    very rows right, while new data brings classes that the sample lacks.

    Where the goal stresses some classes, validation weighs their rows more, and raises their logits
    by the logarithm of that weight. Calibrated logits still have the least loss, but it is now
    decided where those classes begin to be likely.

    Attributes:
        has_fixed_classes: Whether their names are known beforehand, so that all are numbered.
        seen_classes: The original number of each class. There are at least two.
        labels: The position of each row's class in `seen_classes`.
    """

    regression = False
    forest = ExtraTreesClassifier

    def __init__(
        self,
        features: TableFeatures,
        y: Labels,
        groups: Indices | None,
        task: LearningTask,
        *,
        rough: bool = False,
        fold: Fold | None = None,
    ) -> None:
        self._classes, self._goal = task.classes, task.goal
        self.has_fixed_classes = task.has_fixed_classes and features.names is not None
        self.seen_classes = np.arange(task.classes) if self.has_fixed_classes else np.unique(y)
        if len(self.seen_classes) == 1:
            self.seen_classes = np.union1d(y, [0, 1] if y[0] < 2 else [0])
        self.outputs = len(self.seen_classes)
        labels = np.searchsorted(self.seen_classes, y)
        self._counts = np.bincount(labels, equal_weights(groups), self.outputs)
        stress = self._stress()
        most = MOST_VALIDATED
        if stress is not None:
            enough = int(_RARE_ROWS_TO_VALIDATE * len(y) / self._counts[stress.argmax()].clip(1))
            most = min(max(most, enough), _MOST_VALIDATED_FOR_A_RARE_CLASS)
        super().__init__(
            features, labels, groups, seed=task.seed, rough=rough, fold=fold, most_validated=most
        )
        self._tilt: Floats | float = 0.0
        if stress is not None:
            self._tilt = np.log(stress)
            by_group = 1 if self.validation_weights is None else self.validation_weights
            self.validation_weights = by_group * stress[labels] / stress[labels].mean()

    def targets(self, rows: Indices) -> Floats:
        return (self.labels[rows, None] == np.arange(self.outputs)).astype(np.float32)

    def loss(self, scores: Floats, rows: Indices) -> float:
        weights = part(self.validation_weights, rows)
        return calibrate(scores, self.labels[rows], weights, self._tilt)[1]

    def loss_as_fitted(self, scores: Floats) -> float:
        return log_loss(scores + self._tilt, *self._truth())

    def stopping_loss(self, scores: Floats) -> float:
        if self.validation_weights is not None:
            return super().stopping_loss(scores)
        return float(np.sum((softmax(scores, axis=1) - self.targets(self.validated)) ** 2))

    def error(self, scores: NDArray[np.floating]) -> float:
        wrong = scores.argmax(axis=1) != self.labels[self.validated]
        return float(np.average(wrong, weights=self.weights_of(self.validated)))

    def held_out(self, scores: Floats) -> HeldOut:
        logits = np.full((len(scores), self._classes), _UNSEEN_LOGIT, np.float32)
        logits[:, self.seen_classes] = scores
        labels = self.seen_classes[self.labels[self.validated]]
        return HeldOut(logits, labels, part(self.groups, self.validated))

    def blend(self, scores: Sequence[Floats]) -> Blend:
        labels, weights = self._truth()
        has_few = self.features.names is not None and self.rows < _FEW_IN_A_CLASS * self.outputs
        if has_few and not self.has_fixed_classes:
            # The final model knows every class here, so a row that its fold could not get misleads.
            known = [np.isin(self.labels[f.validation], self.labels[f.train]) for f in self.folds]
            weights = (np.concatenate(known) + np.float32(1e-3)) * (
                1 if weights is None else weights
            )
        blend = fit_blend(scores, labels, weights, self._tilt, has_small_classes=has_few)
        if self._goal.balanced:
            return blend._replace(bias=blend.bias + balancing_shift(self._counts))
        return blend

    def finish(self, joined: tf.Tensor, blend: Blend) -> tf.Tensor:
        # The logits of the classes that were seen sum to zero, so one of them beats all others.
        centring = np.eye(self.outputs) - 1 / self.outputs
        kernel = np.zeros((joined.shape[1], self._classes))
        kernel[:, self.seen_classes] = np.kron(blend.weights[:, None], centring)
        bias = np.full(self._classes, -math.log(1 + self.rows))
        bias[self.seen_classes] = blend.bias @ centring
        last = tf_keras.layers.Dense(self._classes, kernel_initializer="zeros")
        logits = last(joined)
        last.set_weights([kernel, bias])
        return logits

    def _truth(self) -> tuple[Indices, Floats | None]:
        return self.labels[self.validated], part(self.validation_weights, self.validated)

    def _stress(self) -> Floats | None:
        """How much a row of each class counts in validation, unless all count alike."""
        counts = self._counts + _ROWS_ADDED_TO_A_CLASS
        is_rare = self.seen_classes == self._goal.rare_class
        if is_rare.any():
            stress = np.where(is_rare, counts[~is_rare].sum() / counts, 1)
        elif self._goal.balanced:
            stress = counts.max() / counts
        else:
            return None
        return stress.astype(np.float32)


class ValueProblem(Problem):
    """The members predict standardised labels, by weighted least squares.

    A row that is missed by far more than the tolerance is lost anyway. So a robust pilot model
    gives such rows little weight, and no member is pulled away from the others by them.

    Attributes:
        reach: About the miss that will be tolerated, in standardised units.
    """

    regression = True
    forest = ExtraTreesRegressor
    outputs = 1

    def __init__(
        self,
        features: TableFeatures,
        y: Labels,
        groups: Indices | None,
        task: LearningTask,
        *,
        rough: bool = False,
        fold: Fold | None = None,
    ) -> None:
        goal = task.goal
        self._scale, self._miss_share = LabelScale.of(y, groups), goal.miss_share
        super().__init__(
            features, self._scale.standardise(y), groups, seed=task.seed, rough=rough, fold=fold
        )
        self._tolerance = None if goal.tolerance is None else goal.tolerance / self._scale.spread
        misses = self._pilot_misses()
        if self._tolerance is None:
            reach = tolerance_for(misses, goal.miss_share, self.weights)
        else:  # A tolerance far from what can be met would leave no row to learn from, or no check.
            reach = min(
                max(self._tolerance, tolerance_for(misses, 0.4)), tolerance_for(misses, 0.02)
            )
        self.reach = max(reach, _SMALLEST_REACH)
        trust = 1 / (1 + (misses / (_HALF_WEIGHT * self.reach)) ** 2)
        self.weights = (trust if self.weights is None else trust * self.weights).astype(np.float32)

    def targets(self, rows: Indices) -> Floats:
        return self.labels[rows, None]

    def loss(self, scores: Floats, rows: Indices) -> float:
        losses = np.log1p(((scores[:, 0] - self.labels[rows]) / self.reach) ** 2, dtype=float)
        return float(np.average(losses, weights=part(self.validation_weights, rows)))

    def error(self, scores: NDArray[np.floating]) -> float:
        """Without a tolerance, a miss by more than `reach` is an error."""
        tolerance = self.reach if self._tolerance is None else self._tolerance
        wrong = np.abs(scores[:, 0] - self.labels[self.validated]) > tolerance
        return float(np.average(wrong, weights=part(self.validation_weights, self.validated)))

    def held_out(self, scores: Floats) -> HeldOut:
        values, labels = map(self._scale.restore, (scores, self.labels[self.validated]))
        return HeldOut(values, labels, part(self.groups, self.validated))

    def blend(self, scores: Sequence[Floats]) -> Blend:
        return fit_value_blend(
            scores,
            self.labels[self.validated],
            part(self.validation_weights, self.validated),
            tolerance=self._tolerance,
            miss_share=self._miss_share,
        )

    def finish(self, joined: tf.Tensor, blend: Blend) -> tf.Tensor:
        last = tf_keras.layers.Dense(1, kernel_initializer="zeros")
        value = last(joined)
        last.set_weights([blend.weights[:, None], blend.bias])
        return self._scale.restoring_layer()(value)

    def _pilot_misses(self) -> Floats:
        """Of shallow trees that fit the median, which no single label can bend."""
        raw, some = self.features.raw, np.arange(min(self.rows, _ROWS_FOR_THE_PILOT))
        if self.features.text:
            raw = np.column_stack([raw, self.features.text.rough_values(self.labels)])
        pilot = HistGradientBoostingRegressor(
            loss="absolute_error",
            max_iter=40,
            learning_rate=0.25,
            max_leaf_nodes=8,
            min_samples_leaf=int(np.clip(self.rows // 10, 3, 15)),
            max_bins=63,
            early_stopping=False,
            random_state=self.seed,
        )
        return pilot.fit(raw[some], self.labels[some]).predict(raw) - self.labels


def _worth_of_a_group(groups: Indices, labels: Labels) -> float:
    """In independent rows: 1 if all of its rows share a label."""
    means = np.bincount(groups, labels) / np.bincount(groups)
    between = means.var() / (labels.var() or 1)
    return float(1 / np.clip(between, max(_LEAST_CORRELATION, len(means) / len(groups)), 1))
