"""What a model tells its Bayesian layers during one call, and the noise that they draw in it.

Keras passes no argument of ours through a functional model. So the model states a `CallMode` for
the length of a `with` block, and nothing is left of it afterwards.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf
from tf_keras.layers import Layer

# From the weights' means and standard deviations, and perhaps noise, to what an estimator needs.
Form = Callable[..., tuple[tf.Tensor, ...]]
# From the outputs of a second linear map, and noise, to what is added to the mean outputs.
Scatter = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


@dataclasses.dataclass(frozen=True)
class CallMode:
    """How the layers work during a call. By default, each draws by its own mathematics.

    Attributes:
        at_centre: They draw nothing, and use their prior's centre.
        steps: If given, each notes its counter here, and so reuses its weights if called again.
        shortcuts: Quicker ways to do their mathematics, which a training step lends them.
    """

    at_centre: bool = False
    steps: dict[int, tf.Tensor] | None = None
    shortcuts: Shortcuts | None = None


_MODE = contextvars.ContextVar("call_mode", default=CallMode())  # noqa: B039 (it is frozen)


@contextlib.contextmanager
def calling_with(**changes: Any) -> Iterator[None]:
    """Inside this block, those attributes of the mode are changed."""
    token = _MODE.set(dataclasses.replace(call_mode(), **changes))
    try:
        yield
    finally:
        _MODE.reset(token)


def call_mode() -> CallMode:
    """The mode of the call that is under way."""
    return _MODE.get()


class Shortcuts(Protocol):
    """Each method stands in for the layer's own, but `tied_moments` may decline with None."""

    def new_noise(self, layer: Layer) -> Noise: ...

    def weights_as(
        self, layer: Layer, part: str, form: Form, **noise: tf.Tensor
    ) -> tuple[tf.Tensor, ...]: ...

    def noisy_outputs(
        self, layer: Layer, scatter: Scatter, mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor: ...

    def tied_moments(self, layer: Layer, inputs: tf.Tensor) -> list[tf.Tensor] | None: ...

    def kl_of(self, layer: Layer, part: str) -> tf.Tensor: ...


class Noise:
    """Independent noise for one call of one layer. It is reproducible, and differs by replica.

    XLA ignores TensorFlow's global seed, so the draws are stateless and keyed by a counter.
    """

    _STREAMS = 4  # Flipout needs the most: the kernel, the bias and two sets of signs.

    def __init__(self, seed: int, counter: tf.Variable) -> None:
        steps = call_mode().steps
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
