"""The randomised predictor on inputs that are shortened to a radius first."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.theorems.alquier import project
from tfpacbayes.certification.measuring import Labeller
from tfpacbayes.certification.predictors.predictor import Graph
from tfpacbayes.certification.predictors.randomised import Randomised


@dataclasses.dataclass(frozen=True)
class Projected(Randomised):
    """What a bound on the NLL with outside="project" is about."""

    radius: float

    @contextlib.contextmanager
    def labeller(self, passes: int, seed: int) -> Iterator[Labeller]:
        with super().labeller(passes, seed) as labels:
            yield lambda x: labels(project(x, self.radius).astype(np.float32))

    def graph(self) -> Graph:
        plain = super().graph()
        return plain._replace(
            predict=lambda x, seed: plain.predict(self._shortened(x), seed),
            mean=lambda x: plain.mean(self._shortened(x)),
        )

    def _shortened(self, x: tf.Tensor) -> tf.Tensor:
        axes = list(range(1, x.shape.rank))
        # In float64, because the square of a large float32 overflows.
        return tf.cast(tf.clip_by_norm(tf.cast(x, tf.float64), self.radius, axes), tf.float32)
