"""The operation of a dense layer whose posterior has a full covariance."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfpacbayes.certification.sampling.diagonal import Dense
from tfpacbayes.certification.sampling.operations import Rows, Tensors


class FullDense(Dense):
    """Its kernel is a basis times independent coordinates, so it turns its inputs first."""

    MEANS = "kernel_coordinates"

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        # Weights that stand in for the means are those of an ordinary kernel.
        return super().apply(inputs if "kernel_mean" in weights else self._turned(inputs), weights)

    def with_noise(self, scales: Tensors, seeds: tf.Tensor) -> Callable[[Rows], Rows]:
        draw = super().with_noise(scales, seeds)
        return lambda inputs: draw(Rows(self._turned(inputs.values), inputs.times))

    def _turned(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._linear(inputs, self.variables["kernel_basis"])
