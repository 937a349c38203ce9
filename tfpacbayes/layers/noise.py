"""Training noise that is reproducible, differs between replicas and works under XLA."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

# Within `one_draw`, the step that each layer's counter has reached.
_STEPS: contextvars.ContextVar[dict[int, tf.Tensor] | None] = contextvars.ContextVar(
    "steps", default=None
)


_AT_CENTRE = contextvars.ContextVar("at_centre", default=False)


@contextlib.contextmanager
def at_centre(active: bool) -> Iterator[None]:
    """Inside this block, if it is active, layers draw nothing and use their prior's centre."""
    token = _AT_CENTRE.set(active)
    try:
        yield
    finally:
        _AT_CENTRE.reset(token)


def is_at_centre() -> bool:
    """Whether an `at_centre` block is active."""
    return _AT_CENTRE.get()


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
    """

    _STREAMS = 4  # Flipout needs the most: the kernel, the bias and two sets of signs.

    def __init__(self, seed: int, counter: tf.Variable) -> None:
        steps = _STEPS.get()
        steps = {} if steps is None else steps
        if id(counter) not in steps:
            steps[id(counter)] = tf.cast(counter.assign_add(1), tf.int32)
        context = tf.distribute.get_replica_context()
        replica = tf.cast(context.replica_id_in_sync_group if context else 0, tf.int32)
        self._step = steps[id(counter)]
        self._key = seed + replica * self._STREAMS

    def normal(self, like: tf.Tensor) -> tf.Tensor:
        """A standard Gaussian value for each of `like`."""
        return tf.random.stateless_normal(tf.shape(like), self._next_seed())

    def signs(self, like: tf.Tensor) -> tf.Tensor:
        """A random sign for each example and channel of `like`, shared by all positions."""
        positions = [1] * (like.shape.rank - 2)
        return self._signs([tf.shape(like)[0], *positions, like.shape[-1]])

    def _signs(self, shape: list[tf.Tensor | int]) -> tf.Tensor:
        return tf.where(tf.random.stateless_uniform(shape, self._next_seed()) < 0.5, -1.0, 1.0)

    def _next_seed(self) -> tf.Tensor:
        self._key += 1
        return tf.stack([self._key, self._step])
