"""Fits the means and variances of a normalisation layer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import top_coded

_ROUNDING = 1e-13  # The share of a mean square that float64 sums can get wrong.


def fit_normalization(layer: tf_keras.layers.Normalization, inputs: NDArray[np.float32]) -> None:
    """In place of `adapt`, whose mean and variance would give an extreme value away."""
    assign_moments(layer.adapt_mean, layer.adapt_variance, [top_coded(inputs)], layer.axis)
    layer.finalize_state()


def assign_moments(
    mean: tf.Variable,
    variance: tf.Variable,
    batches: Iterable[NDArray[np.float32]],
    kept_axes: Sequence[int],
) -> None:
    """Sets the variables to the moments over all but the kept axes."""
    count, total, squares = 0, np.zeros(()), np.zeros(())
    for batch in batches:
        kept = {axis % batch.ndim for axis in kept_axes}
        others = tuple(axis for axis in range(batch.ndim) if axis not in kept)
        count += math.prod(batch.shape[axis] for axis in others)
        total = total + batch.sum(axis=others, dtype=np.float64)
        squares = squares + np.square(batch, dtype=np.float64).sum(axis=others)
    spread = squares / count - (total / count) ** 2
    # A feature that is constant in these rows would make any other value of it enormous.
    spread = np.where(spread > _ROUNDING * squares / count, spread, 1)
    mean.assign(np.reshape(total / count, mean.shape))
    variance.assign(np.reshape(spread, variance.shape))
