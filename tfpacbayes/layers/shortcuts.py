"""How a training step lends the Bayesian layers quicker ways to do their mathematics."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Protocol

import tensorflow as tf
from tf_keras.layers import Layer

from tfpacbayes.layers.noise import Noise

# From the weights' means and standard deviations, and perhaps noise, to what an estimator needs.
Form = Callable[..., tuple[tf.Tensor, ...]]
# From the outputs of a second linear map, and noise, to what is added to the mean outputs.
Scatter = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Shortcuts(Protocol):
    """Each method stands in for the layer's own method of that name."""

    def new_noise(self, layer: Layer) -> Noise: ...

    def weights_as(
        self, layer: Layer, part: str, form: Form, **noise: tf.Tensor
    ) -> tuple[tf.Tensor, ...]: ...

    def noisy_outputs(
        self, layer: Layer, scatter: Scatter, mean: tf.Tensor, spread: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor: ...

    def kl_of(self, layer: Layer, part: str) -> tf.Tensor: ...


_LENT: contextvars.ContextVar[Shortcuts | None] = contextvars.ContextVar("lent", default=None)


@contextlib.contextmanager
def lend(shortcuts: Shortcuts | None) -> Iterator[None]:
    """Inside this block, all Bayesian layers use `shortcuts`; with None, their own mathematics."""
    token = _LENT.set(shortcuts)
    try:
        yield
    finally:
        _LENT.reset(token)


def lent() -> Shortcuts | None:
    """The shortcuts that are on loan, if any."""
    return _LENT.get()
