"""Noise from a hash that is several times quicker than TensorFlow's generator.

That is good enough for gradients. No certificate ever uses it.
"""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from scipy import special

from tfpacbayes.layers.noise import Noise
from tfpacbayes.training.speed import fusion

# Chris Wellons's triple32 hash: a shift and a multiplier for each round, and a last shift.
_ROUNDS = ((17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB))
_LAST_SHIFT = 14
_LARGEST_LOG = 15.3  # Of 1 / (1 - uniform^2), with 23 random bits.
_DEGREE = 6


class HashedNoise(Noise):
    """`Noise` for the large layers of a training step."""

    def normal(self, like: tf.Tensor) -> tf.Tensor:
        if like.shape.rank == 1:  # A bias is too small to repay a kernel.
            return super().normal(like)
        return tf.reshape(_hashed_normal(tf.size(like), self._next_seed()), tf.shape(like))

    def _signs(self, shape: list[tf.Tensor | int]) -> tf.Tensor:
        return tf.reshape(_hashed_signs(shape[0] * shape[-1], self._next_seed()), shape)


def _hash(bits: tf.Tensor) -> tf.Tensor:
    for shift, multiplier in _ROUNDS:
        bits = _xor_shift(bits, shift) * tf.constant(multiplier, tf.uint32)
    return _xor_shift(bits, _LAST_SHIFT)


def _xor_shift(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return bits ^ tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))


def _uniform(count: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Values strictly between -1 and 1."""
    stream, step = tf.unstack(tf.bitcast(seed, tf.uint32))
    key = _hash(_hash(stream) + step)
    # A stride of its own keeps one draw from being a shifted copy of another.
    stride = _hash(key + stream) | tf.constant(1, tf.uint32)
    bits = _hash(tf.bitcast(tf.range(count), tf.uint32) * stride + key)
    signed_23_bits = tf.bitwise.right_shift(tf.bitcast(bits, tf.int32), 9)
    return (tf.cast(signed_23_bits, tf.float32) + 0.5) / 2**22


def _gaussian(uniform: tf.Tensor) -> tf.Tensor:
    """The normal quantile of (1 + uniform) / 2, to 0.1%. It is a third quicker than XLA's."""
    logs = np.linspace(1e-3, _LARGEST_LOG, 200)
    values = np.sqrt(-np.expm1(-logs))
    ratios = special.ndtri((1 + values) / 2) / values
    coefficients = np.polyfit(logs, ratios, _DEGREE, w=1 / ratios).astype(np.float32)
    return uniform * tf.math.polyval(
        list(coefficients), -tf.math.log((1 - uniform) * (1 + uniform))
    )


_SPECS = (tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.int32))
_hashed_normal = fusion.compiled(lambda count, seed: _gaussian(_uniform(count, seed)), *_SPECS)
_hashed_signs = fusion.compiled(lambda count, seed: tf.sign(_uniform(count, seed)), *_SPECS)
