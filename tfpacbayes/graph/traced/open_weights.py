"""The weights that a traced part takes as inputs, and how its layers are made to read them there.

That needs no knowledge of a layer, except that batch normalisation's statistics are folded away.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.graph import allow_list
from tfpacbayes.graph.either_keras import KerasLayer, KerasVariable, own_weights, tf_variables

_ADAPTER = re.compile(r"lora_\w+_[ab]")
ADAPTERS_B = re.compile(r"\blora_\w+_b$")
_SCALES, _OFFSETS = ("gamma", "scale", "gain"), re.compile(r".*bias|beta|alpha|lora_\w+_b")


class OpenWeight(NamedTuple):
    """A tensor of weights that can be random. It stands for `variable`, which `layer` owns."""

    layer: KerasLayer
    variable: KerasVariable
    name: str
    value: NDArray[np.float32]

    @property
    def fill(self) -> int | None:
        """As for `Weights`. It centres a prior, so it must not depend on the values."""
        if self.name in _SCALES or (self.name == "weight" and self.value.ndim == 1):
            return 1
        return 0 if self.value.ndim < 2 or _OFFSETS.fullmatch(self.name) else None


def short_name(variable: KerasVariable) -> str:
    """Without the layers that hold it."""
    return str(variable.name).rpartition("/")[2].removesuffix(":0")


def is_adapter(variable: KerasVariable) -> bool:
    """Whether it is the A or the B that `enable_lora` adds."""
    return bool(_ADAPTER.fullmatch(short_name(variable)))


def has_adapter(layer: KerasLayer) -> bool:
    """Whether `enable_lora` was called on it. Its other weights then count as frozen."""
    return bool(getattr(layer, "lora_enabled", False))


def open_weights(layer: KerasLayer) -> tuple[list[OpenWeight], list[KerasVariable]]:
    """A trainable layer's own weights: those that can be random, and those that are left."""
    if _is_batch_normalization(layer):
        scale = _value(layer.gamma, 1) / np.sqrt(_value(layer.moving_variance) + layer.epsilon)
        offset = _value(layer.beta) - scale * _value(layer.moving_mean)
        return [
            OpenWeight(layer, layer.moving_variance, "gamma", scale),
            OpenWeight(layer, layer.moving_mean, "beta", offset),
        ], []
    found, left = [], []
    for variable in own_weights(layer):
        if variable.trainable and (is_adapter(variable) or not has_adapter(layer)):
            found.append(OpenWeight(layer, variable, short_name(variable), _value(variable)))
        else:
            left.append(variable)
    return found, left


@contextlib.contextmanager
def reading(weights: Sequence[OpenWeight], tensors: Sequence[tf.Tensor]) -> Iterator[None]:
    """While a function is traced, these tensors stand for the weights."""
    values = {id(one.variable): tensor for one, tensor in zip(weights, tensors, strict=True)}
    replaced: list[tuple[object, str]] = []

    def replace(owner: object, name: str, function: object) -> None:
        vars(owner)[name] = function
        replaced.append((owner, name))

    try:
        for one in weights:
            if _is_batch_normalization(one.layer):
                replace(one.layer, "call", _Affine(one.layer, values))
                continue
            value = _Value(tf.reshape(values[id(one.variable)], one.variable.shape))
            for copy in tf_variables(one.variable):
                tf.compat.v1.get_default_graph().watch_variable(copy)  # Its handle may be captured.
                replace(copy, "_read_variable_op", value.read)
                replace(copy, "sparse_read", value.gather)
        yield
    finally:
        for owner, name in replaced:
            vars(owner).pop(name, None)


class _Value(NamedTuple):
    """TensorFlow's two ways to read a variable."""

    tensor: tf.Tensor

    def read(self, *args: object, **kwargs: object) -> tf.Tensor:
        return self.tensor

    def gather(self, indices: tf.Tensor, name: str | None = None) -> tf.Tensor:
        return tf.gather(self.tensor, indices)


class _Affine(NamedTuple):
    """Batch normalisation in inference is a scale and an offset."""

    layer: KerasLayer
    values: dict[int, tf.Tensor]

    def __call__(self, inputs: tf.Tensor, *args: object, **kwargs: object) -> tf.Tensor:
        axes = np.ravel(self.layer.axis) % inputs.shape.rank
        shape = [size if axis in axes else 1 for axis, size in enumerate(inputs.shape)]
        scale = tf.reshape(self.values[id(self.layer.moving_variance)], shape)
        return inputs * scale + tf.reshape(self.values[id(self.layer.moving_mean)], shape)


def _is_batch_normalization(layer: KerasLayer) -> bool:
    return allow_list.kind_of(layer) == "BatchNormalization"


def _value(variable: KerasVariable | None, default: float = 0) -> NDArray[np.float32]:
    return np.array(default if variable is None else variable.numpy(), np.float32, ndmin=1)
