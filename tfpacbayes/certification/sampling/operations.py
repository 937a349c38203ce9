"""What the sampler needs of a layer, and the operation of a layer without noise."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.frozen import features
from tfpacbayes.graph.tokens import checked_tokens
from tfpacbayes.layers.text.computations import WORKING_FLOATS
from tfpacbayes.layers.wavelet_transform import working_floats

Tensors = Mapping[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Rows:
    """A layer's outputs. With `times`, no noise has reached them, and each stands for so many."""

    values: tf.Tensor
    times: tf.Tensor | None = None

    def repeated(self) -> tf.Tensor:
        if self.times is None:
            return self.values
        return tf.gather(self.values, tf.range(tf.shape(self.values)[0] * self.times) // self.times)


class Operation(Protocol):
    """One layer in inference. Each family of posteriors has its own."""

    variables: dict[str, tf.Variable]

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        """The outputs without noise. `weights` may stand in for the posterior's means."""

    def scales(self) -> Tensors:
        """What all draws share, so that it is computed once."""

    def with_noise(self, scales: Tensors, seeds: tf.Tensor) -> Callable[[Rows], Rows]:
        """The layer under one draw for each row. Called again, it has the same weights."""

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        """About how much memory one row needs."""


class FixedOperation:
    """A layer whose variables, if any, are constants."""

    def __init__(self, spec: LayerSpec, values: Mapping[str, NDArray[np.float32]]) -> None:
        self._spec, self._values = spec, values
        self._function = allow_list.function_of(spec.kind)
        self._layer: tf_keras.layers.Layer | None = None
        self.variables: dict[str, tf.Variable] = {}
        if self._function:
            self.variables = {role: tf.Variable(value, False) for role, value in values.items()}

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        if self._function:
            return self._function(inputs, **self._spec.settings, **self.variables)
        if self._spec.kind == "Embedding":
            inputs = checked_tokens(inputs, self._spec.settings["input_dim"])
        if self._layer is None:  # Keras makes the variables once it knows the input's shape.
            self._layer = allow_list.create(self._spec.kind, self._spec.settings, self._spec.name)
            self._layer(inputs, training=False)
            with tf.init_scope():
                allow_list.assign(self._layer, self._values)
            self.variables = allow_list.variables_of(self._layer)
        return self._layer(inputs, training=False)

    def scales(self) -> Tensors:
        return {}

    def with_noise(self, scales: Tensors, seeds: tf.Tensor) -> Callable[[Rows], Rows]:
        return self._on_rows

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        if self._spec.kind == "NGrams":
            return math.prod(output_shape) + WORKING_FLOATS
        wavelengths = self._spec.settings.get("wavelengths", ())
        return math.prod(output_shape) + working_floats(input_shape, wavelengths)

    def _on_rows(self, inputs: Rows | list[Rows]) -> Rows:
        if isinstance(inputs, Rows):
            return Rows(self.apply(inputs.values, {}), inputs.times)
        if all(part.times is not None for part in inputs):
            return Rows(self.apply([part.values for part in inputs], {}), inputs[0].times)
        return Rows(self.apply([part.repeated() for part in inputs], {}))


class FrontEnd(FixedOperation):
    """A frozen model. An export stores its variables by their numbers, and its tables."""

    def __init__(
        self, spec: LayerSpec, values: Mapping[str, NDArray[np.float32]], *, cached: bool
    ) -> None:
        super().__init__(spec, values)
        self._graph, self._cached = features.graph_of(spec), cached
        self.variables = {
            "identity": tf.Variable(values["identity"], False),
            **{f"variable_{i}": one for i, one in enumerate(self._graph.variables)},
            **{f"table_{i}": one for i, one in enumerate(self._graph.tables.values())},
        }

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        rows = features.rows_of(inputs, self._graph.input_shape, self._spec.settings["part"])
        return features.applied(self._graph, rows, cached=self._cached)
