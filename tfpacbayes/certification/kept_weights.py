"""Holds a pruned tensor as the weights that are kept, so that an export stores no zeros."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray


class KeptWeights(tf.Module):
    """Stands for a variable that is zero outside `mask`. TensorFlow reads it as the whole tensor.

    A checkpoint holds only `kept`, and only if that is `variable`. The rest is part of the graph.
    """

    def __init__(self, value: NDArray[np.float32], mask: NDArray[np.bool_], variable: bool) -> None:
        super().__init__()
        self.shape, self._mask = tf.TensorShape(value.shape), mask
        self._places = tf.constant(np.flatnonzero(mask)[:, None], tf.int32)
        self.kept = tf.Variable(value[mask], False) if variable else tf.constant(value[mask])

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        flat = tf.scatter_nd(self._places, self.kept, [math.prod(self.shape)])
        return tf.reshape(flat, self.shape)

    def assign(self, value: NDArray[np.float32]) -> None:
        """Takes other values under the same mask."""
        if isinstance(self.kept, tf.Variable):
            self.kept.assign(value[self._mask])


def as_variables(
    values: Mapping[str, NDArray[np.float32]],
    masks: Mapping[str, NDArray[np.float32]] | None = None,
) -> dict[str, tf.Variable | KeptWeights]:
    """A Bayesian layer's variables by role; or with its `masks`, one draw of its weights."""
    variables: dict[str, tf.Variable | KeptWeights] = {}
    for role, value in values.items():
        mask = (masks or values).get(f"{role.partition('_')[0]}_mask")
        # An earlier release left scales in the pruned places, and its hashes cover them.
        if mask is None or value[mask == 0].any():
            variables[role] = tf.Variable(value, False)
        else:
            is_derived = masks is not None or role.endswith("_mask")
            variables[role] = KeptWeights(value, mask > 0, variable=not is_derived)
    return variables
