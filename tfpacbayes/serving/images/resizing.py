"""Pillow's bilinear resize, which the reader uses, to the last bit.

`tf.image.resize` gives other pixels, even with `antialias=True`. Pillow rounds its weights to 22
bits and its sums to a byte after each axis, so integers repeat it exactly.
"""

from __future__ import annotations

import tensorflow as tf

_BITS = 22


def resized(image: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Stretches uint8 pixels of shape (any, any, channels)."""

    def across_first() -> tf.Tensor:
        return _with_rows(_with_columns(image, width), height)

    def down_first() -> tf.Tensor:
        return _with_columns(_with_rows(image, height), width)

    # The two orders round differently. This is the choice of Pillow 13.
    lost_rows, lost_columns = tf.shape(image)[0] - height, tf.shape(image)[1] - width
    return tf.cond(lost_rows > tf.maximum(0, 2 * lost_columns), down_first, across_first)


def _with_columns(image: tf.Tensor, count: int) -> tf.Tensor:
    return tf.transpose(_with_rows(tf.transpose(image, [1, 0, 2]), count), [1, 0, 2])


def _with_rows(image: tf.Tensor, count: int) -> tf.Tensor:
    size = tf.shape(image)[0]
    scale = tf.cast(size, tf.float64) / count
    support = tf.maximum(scale, 1.0)
    centres = (tf.range(count, dtype=tf.float64) + 0.5) * scale
    starts = tf.maximum(tf.cast(centres - support + 0.5, tf.int32), 0)
    stops = tf.minimum(tf.cast(centres + support + 0.5, tf.int32), size)
    taps = starts[:, None] + tf.range(tf.reduce_max(stops - starts))
    distances = (tf.cast(taps, tf.float64) - centres[:, None] + 0.5) * (1 / support)
    weights = tf.maximum(1 - tf.abs(distances), 0.0) * tf.cast(taps < stops[:, None], tf.float64)
    weights /= tf.cumsum(weights, axis=1)[:, -1:]  # Summed in Pillow's order.
    weights = tf.cast(weights * 2**_BITS + 0.5, tf.int32)

    # One row at a time, so that a photograph is never held in more than its bytes.
    def row(index: tf.Tensor) -> tf.Tensor:
        near = tf.cast(tf.gather(image, tf.minimum(taps[index], size - 1)), tf.int32)
        total = tf.reduce_sum(near * weights[index][:, None, None], axis=0) + 2 ** (_BITS - 1)
        return tf.cast(tf.minimum(total // 2**_BITS, 255), tf.uint8)

    def rows() -> tf.Tensor:
        return tf.map_fn(row, tf.range(count), fn_output_signature=tf.uint8)

    return tf.cond(size == count, lambda: image, rows)
