"""Fits the means and variances of a normalisation layer."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import Owners, owners_of, pooled

_MOST_ROWS = 4096
_ROUNDING = 1e-13  # The share of a mean square that float64 sums can get wrong.


def fit_normalization(
    layer: tf_keras.layers.Normalization, inputs: NDArray[np.float32], groups: Owners | None
) -> None:
    """In place of `adapt`, whose mean and variance would give an extreme value away."""
    some = slice(None, None, math.ceil(len(inputs) / _MOST_ROWS))
    shared = np.nan_to_num(pooled(inputs[some], owners_of(inputs, groups)[some]))
    assign_moments(layer.adapt_mean, layer.adapt_variance, [shared], layer.axis)
    layer.finalize_state()


def assign_moments(
    mean: tf.Variable,
    variance: tf.Variable,
    batches: Iterable[NDArray[np.floating]],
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
