"""A table whose labels are numbers, where the aim is to miss by little on most rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.learners.forecasts import Guesses
from tfpacbayes.learners.tables.blend import Blend
from tfpacbayes.learners.tables.features import Features, Floats, Indices
from tfpacbayes.learners.tables.problem import Problem
from tfpacbayes.learners.tables.value_blend import fit_value_blend
from tfpacbayes.learners.taken import part
from tfpacbayes.learners.values import Units, tolerance_for

_ROWS_FOR_THE_PILOT = 10_000
_SMALLEST_REACH = 1e-3
_HALF_WEIGHT = 2.5  # In reaches: a row that the pilot misses by this much counts half.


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
        features: Features,
        y: Floats,
        groups: Indices | None = None,
        *,
        aim: Aim,
        seed: int,
        rough: bool = False,
    ) -> None:
        self._units, self._miss_share = Units.of(y, groups), aim.miss_share
        super().__init__(features, self._units.standardise(y), groups, seed=seed, rough=rough)
        self._tolerance = None if aim.tolerance is None else aim.tolerance / self._units.spread
        misses = self._pilot_misses()
        if self._tolerance is None:
            reach = tolerance_for(misses, aim.miss_share, self.weights)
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

    def guesses(self, scores: Floats) -> Guesses:
        values, labels = map(self._units.restore, (scores, self.labels[self.validated]))
        return Guesses(values, labels, part(self.groups, self.validated))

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
        return self._units.restoring_layer()(value)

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
