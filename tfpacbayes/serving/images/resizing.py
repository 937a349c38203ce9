"""Pillow's bilinear resize, which the reader uses, to the last bit.

`tf.image.resize` gives other pixels, even with `antialias=True`. Pillow rounds its weights to 22
bits and its sums to a byte after each axis. float64 holds those integers, and repeats it exactly.
"""

from __future__ import annotations

import PIL
import tensorflow as tf

_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
_BITS = 22
_VALUES_AT_ONCE = 2**18


def resized(image: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Stretches uint8 pixels of shape (any, any, channels)."""

    def across_first() -> tf.Tensor:
        return _with_rows(_with_columns(image, width), height)

    def down_first() -> tf.Tensor:
        return _with_columns(_with_rows(image, height), width)

    return tf.cond(_goes_down_first(tf.shape(image), height, width), down_first, across_first)


def _goes_down_first(shape: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """The two orders round differently, so this follows the Pillow that read the examples."""
    if _PILLOW >= (13, 0):
        return shape[0] - height > tf.maximum(0, 2 * (shape[1] - width))
    return (shape[0] > 100 * shape[1]) & (shape[0] > height) & (_PILLOW >= (12, 2))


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
    weights = tf.floor(weights * 2**_BITS + 0.5)
    lines = tf.reshape(image, [size, -1])

    # A few rows at a time, so that a photograph is never held in much more than its bytes.
    step = 1 + _VALUES_AT_ONCE // (tf.shape(taps)[1] * tf.shape(lines)[1])

    def with_more(done: tf.Tensor) -> list[tf.Tensor]:
        rows = slice(tf.shape(done)[0], tf.shape(done)[0] + step)
        near = tf.cast(tf.gather(lines, tf.minimum(taps[rows], size - 1)), tf.float64)
        totals = tf.matmul(weights[rows][:, None], near)[:, 0] + 2 ** (_BITS - 1)
        return [tf.concat([done, tf.cast(tf.minimum(totals / 2**_BITS, 255), tf.uint8)], 0)]

    (result,) = tf.while_loop(
        lambda done: tf.shape(done)[0] < count,
        with_more,
        [lines[:0]],
        shape_invariants=[tf.TensorShape([None, None])],
    )
    return tf.reshape(result, [count, tf.shape(image)[1], image.shape[2]])
