"""What the frozen layers for tables compute. Each treats every row alone.

Positions are stored as float32, like every other variable, which is exact up to 2²⁴.
"""

from __future__ import annotations

import tensorflow as tf

SCALING_VARIABLES = ("kept", "centre", "spread", "offset", "scale")
NODE_VARIABLES = ("feature", "threshold", "left", "right", "value")
# Keeps the square root from magnifying rounding errors at a distance of zero.
SMOOTHING = 1e-3
_MOST_SPREADS = 1e6
_LARGEST_FEATURE = 10.0


def robust_scaling(
    inputs: tf.Tensor,
    *,
    units: int,
    kept: tf.Tensor,
    centre: tf.Tensor,
    spread: tf.Tensor,
    offset: tf.Tensor,
    scale: tf.Tensor,
) -> tf.Tensor:
    """(asinh((x - centre) / spread) - offset) · scale for the kept features, clipped to ±10."""
    values = tf.gather(inputs, tf.cast(kept, tf.int32), axis=1)
    values = tf.clip_by_value((values - centre) / spread, -_MOST_SPREADS, _MOST_SPREADS)
    # TensorFlow Lite has no asinh.
    values = tf.sign(values) * tf.math.log(tf.abs(values) + tf.sqrt(values * values + 1))
    values = tf.clip_by_value((values - offset) * scale, -_LARGEST_FEATURE, _LARGEST_FEATURE)
    return tf.reshape(values, [-1, units])


def radial_basis(
    inputs: tf.Tensor, *, units: int, power: float, scale: tf.Tensor, centres: tf.Tensor
) -> tf.Tensor:
    """exp(-(‖x · scale - centre‖² + SMOOTHING) ^ power), for each centre."""
    points = inputs * scale
    squares = tf.reduce_sum(points * points, axis=1, keepdims=True)
    squares += tf.reduce_sum(centres * centres, axis=1)
    distances = tf.nn.relu(squares - 2 * tf.matmul(points, centres, transpose_b=True))
    return tf.reshape(tf.exp(-((distances + SMOOTHING) ** power)), [-1, units])


def trees(
    inputs: tf.Tensor,
    *,
    units: int,
    nodes: int,
    depth: int,
    roots: tf.Tensor,
    feature: tf.Tensor,
    threshold: tf.Tensor,
    left: tf.Tensor,
    right: tf.Tensor,
    value: tf.Tensor,
) -> tf.Tensor:
    """The value of the leaf that a row reaches in each tree. A leaf is its own child."""
    feature = tf.cast(feature, tf.int32)
    children = tf.cast(tf.concat([left, right], axis=0), tf.int32)
    node = tf.tile(tf.reshape(tf.cast(roots, tf.int32), [1, units]), [tf.shape(inputs)[0], 1])
    for _ in range(depth):
        tested = tf.gather(inputs, tf.gather(feature, node), batch_dims=1)
        goes_right = tf.cast(tested > tf.gather(threshold, node), tf.int32)
        node = tf.gather(children, node + nodes * goes_right)
    return tf.gather(value, node)
