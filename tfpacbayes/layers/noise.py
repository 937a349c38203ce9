"""Training noise that is reproducible, differs between replicas and works under XLA."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy import special

from tfpacbayes.layers import fusion

_STEPS: contextvars.ContextVar[dict[int, tf.Tensor] | None] = contextvars.ContextVar(
    "steps", default=None
)
# Chris Wellons's triple32 hash: a shift and a multiplier for each round, and a last shift.
_ROUNDS = ((17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB))
_LAST_SHIFT = 14
_LARGEST_LOG = 15.3  # Of 1 / (1 - uniform^2), with 23 random bits.
_DEGREE = 6


@contextlib.contextmanager
def one_draw() -> Iterator[None]:
    """Inside this block, a layer that is called twice uses the same weights both times."""
    token = _STEPS.set({})
    try:
        yield
    finally:
        _STEPS.reset(token)


class Noise:
    """Hands out independent noise tensors for one call of one layer.

    XLA ignores TensorFlow's global seed, so the draws are stateless and keyed by a counter.
    With `hashed`, they come from a hash that is several times quicker than TensorFlow's generator.
    That is good enough for gradients; no certificate ever uses it.
    """

    _STREAMS = 4  # Flipout needs the most: the kernel, the bias and two sets of signs.

    def __init__(self, seed: int, counter: tf.Variable, *, hashed: bool = False) -> None:
        steps = _STEPS.get()
        steps = {} if steps is None else steps
        if id(counter) not in steps:
            steps[id(counter)] = tf.cast(counter.assign_add(1), tf.int32)
        context = tf.distribute.get_replica_context()
        replica = tf.cast(context.replica_id_in_sync_group if context else 0, tf.int32)
        self._step = steps[id(counter)]
        self._key = seed + replica * self._STREAMS
        self._hashed = hashed

    def normal(self, like: tf.Tensor) -> tf.Tensor:
        """A standard Gaussian value for each of `like`."""
        shape = tf.shape(like)
        if not self._hashed or like.shape.rank == 1:
            return tf.random.stateless_normal(shape, self._next_seed())
        return tf.reshape(_hashed_normal(tf.size(like), self._next_seed()), shape)

    def signs(self, like: tf.Tensor) -> tf.Tensor:
        """A random sign for each example and channel of `like`, shared by all positions."""
        rows, channels = tf.shape(like)[0], like.shape[-1]
        shape = [rows, *[1] * (like.shape.rank - 2), channels]
        if self._hashed:
            return tf.reshape(_hashed_signs(rows * channels, self._next_seed()), shape)
        return tf.where(tf.random.stateless_uniform(shape, self._next_seed()) < 0.5, -1.0, 1.0)

    def _next_seed(self) -> tf.Tensor:
        self._key += 1
        return tf.stack([self._key, self._step])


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
    return (
        tf.cast(tf.bitwise.right_shift(tf.bitcast(bits, tf.int32), 9), tf.float32) + 0.5
    ) / 2**22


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
