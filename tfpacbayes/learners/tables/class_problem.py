"""A table whose labels are classes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.learners.forecasts import Guesses, balancing_shift
from tfpacbayes.learners.tables.blend import Blend, calibrated_loss, fit_blend, log_loss
from tfpacbayes.learners.tables.features import Features, Floats, Indices
from tfpacbayes.learners.tables.problem import MOST_VALIDATED, Problem
from tfpacbayes.learners.taken import equal_weights, part

_RARE_ROWS_TO_VALIDATE = 400
_MOST_VALIDATED_FOR_A_RARE_CLASS = 30_000
_ROWS_ADDED_TO_A_CLASS = 10  # So that no single row of a tiny class decides the blend.
_UNSEEN_LOGIT = -1e4


class ClassProblem(Problem):
    """Only the classes that occur are numbered, and the members give their logits.

    Where an aim stresses some classes, validation weighs their rows more, and raises their logits
    by the logarithm of that weight. Calibrated logits still have the least loss, but it is now
    decided where those classes begin to be likely.

    Attributes:
        seen_classes: The original number of each class. There are at least two.
        labels: The position of each row's class in `seen_classes`.
    """

    regression = False
    forest = ExtraTreesClassifier

    def __init__(
        self,
        features: Features,
        y: Indices,
        groups: Indices | None = None,
        *,
        classes: int,
        aim: Aim,
        seed: int,
        rough: bool = False,
    ) -> None:
        self._classes, self._aim = classes, aim
        self.seen_classes = np.unique(y)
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
        super().__init__(features, labels, groups, seed=seed, rough=rough, most_validated=most)
        self._tilt: Floats | float = 0.0
        if stress is not None:
            self._tilt = np.log(stress)
            by_group = 1 if self.validation_weights is None else self.validation_weights
            self.validation_weights = by_group * stress[labels] / stress[labels].mean()

    def targets(self, rows: Indices) -> Floats:
        return (self.labels[rows, None] == np.arange(self.outputs)).astype(np.float32)

    def loss(self, scores: Floats, rows: Indices) -> float:
        weights = part(self.validation_weights, rows)
        return calibrated_loss(scores, self.labels[rows], weights, self._tilt)

    def loss_as_fitted(self, scores: Floats) -> float:
        return log_loss(scores + self._tilt, *self._truth())

    def stopping_loss(self, scores: Floats) -> float:
        if self.validation_weights is not None:
            return super().stopping_loss(scores)
        return float(np.sum((softmax(scores, axis=1) - self.targets(self.validated)) ** 2))

    def error(self, scores: NDArray[np.floating]) -> float:
        wrong = scores.argmax(axis=1) != self.labels[self.validated]
        return float(np.average(wrong, weights=self.weights_of(self.validated)))

    def guesses(self, scores: Floats) -> Guesses:
        logits = np.full((len(scores), self._classes), _UNSEEN_LOGIT, np.float32)
        logits[:, self.seen_classes] = scores
        labels = self.seen_classes[self.labels[self.validated]]
        return Guesses(logits, labels, part(self.groups, self.validated))

    def blend(self, scores: Sequence[Floats]) -> Blend:
        blend = fit_blend(scores, *self._truth(), self._tilt)
        if self._aim.balanced:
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
        is_rare = self.seen_classes == self._aim.rare_class
        if is_rare.any():
            stress = np.where(is_rare, counts[~is_rare].sum() / counts, 1)
        elif self._aim.balanced:
            stress = counts.max() / counts
        else:
            return None
        return stress.astype(np.float32)
