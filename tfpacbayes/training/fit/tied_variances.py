"""Trains a large Dense layer's variances as a product: one factor per input, and one per unit.

Local reparameterisation needs a second matrix product, of the squared inputs and the variances.
If variance[i, j] = a[i] * b[j] (Swiatkowski et al. 2020, "The k-tied Normal Distribution"), that
is a product with the vector a, and the KL's sums over the variances are sums over a and b.

Only the step knows of this. It reads the factors from `kernel_log_stddev`, and gives the optimiser
their gradient in place of that variable's. So the model, the optimiser and their files have the
same variables whether or not a layer is tied, and every posterior is an ordinary diagonal one.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.estimators import DenseLocalReparameterization
from tfpacbayes.training.fit.fusion import MIN_SIZE, compiled

_LEAST_WIDTH = 64  # With fewer inputs or units, the second product takes little of a step.
_ROUNDING = 1e-4  # Of a log standard deviation.
_VECTOR = tf.TensorSpec([None])
_outer_sum = compiled(lambda rows, columns: rows[:, None] + columns, _VECTOR, _VECTOR)


class Factors(NamedTuple):
    """Two vectors whose outer sum is a matrix of log standard deviations."""

    per_input: tf.Tensor
    per_unit: tf.Tensor

    @classmethod
    def of(cls, log_stddev: tf.Variable) -> Factors:
        """Those that agree with the matrix in its first column and its first row."""
        matrix = tf.stop_gradient(log_stddev)
        return cls(matrix[:, 0], matrix[0] - matrix[0, 0])


def can_be_tied(layer: BayesianLayer) -> bool:
    """Whether tying is quicker, costs next to no KL, and keeps the posterior that the layer has."""
    # Under other priors, the weights that are off need other variances than those that are on.
    if type(layer) is not DenseLocalReparameterization or type(layer.prior) is not Gaussian:
        return False
    matrix = layer.kernel_log_stddev
    is_large = matrix.shape.num_elements() >= MIN_SIZE and min(matrix.shape) >= _LEAST_WIDTH
    if not (is_large and layer.trainable):
        return False
    return bool(tf.reduce_max(abs(matrix - _outer_sum(*Factors.of(matrix)))) < _ROUNDING)


def packed(gradient: Factors, by_weight: tf.Tensor | None) -> tf.Tensor:
    """The factors' gradient as a few rows, whose state an optimiser keeps in the matrix's first.

    A factor gets the mean over its weights, so that SGD's rate means what it does for one weight.
    `by_weight` is from whatever read the matrix itself, such as a penalty.
    """
    (inputs,), (units,) = gradient.per_input.shape, gradient.per_unit.shape
    per_input, per_unit = gradient.per_input / units, gradient.per_unit / inputs
    if by_weight is not None:
        per_input += tf.reduce_mean(by_weight, 1)
        per_unit += tf.reduce_mean(by_weight, 0)
    return tf.reshape(tf.concat([per_unit, per_input, tf.zeros(-inputs % units)], 0), [-1, units])


def add_packed(matrix: tf.Variable, change: tf.Tensor) -> None:
    """Moves the factors by a `packed` change. The matrix is made anew, so no rounding adds up."""
    per_input, per_unit = Factors.of(matrix)
    per_input += tf.reshape(change[1:], [-1])[: matrix.shape[0]]
    matrix.assign(_outer_sum(per_input, per_unit + change[0]), read_value=False)
