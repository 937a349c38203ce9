"""Layers of any kind in a certified network: a traced function, and the weights that it is given.

Only a certificate on such a network depends on this file, and on `graph.traced`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from tfpacbayes.certification.encoder_features import EncoderOperation
from tfpacbayes.certification.operations import Dense, LayerOperation, LayerOutputs, Tensors
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.traced.encoder import encoder_rows
from tfpacbayes.graph.traced.feature_cache import check_alone
from tfpacbayes.graph.traced.graph_defs import nodes_of

_ROWS_TO_CHECK = 32
_CONVOLUTIONS = {"Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}


class RandomWeights(Dense):
    """It gives its kernel: one draw for each row, or without noise one kernel for all rows."""

    def apply(self, inputs: tf.Tensor, weights: Tensors) -> tf.Tensor:
        return tf.expand_dims(weights.get("kernel_mean", self._kernel), 0)

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        def draw(inputs: LayerOutputs) -> LayerOutputs:
            noise = self._normal([inputs.count(), *self._kernel.shape], seeds[0])
            return LayerOutputs(self._kernel + scales["kernel"] * noise)

        return draw

    def floats_per_row(self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> int:
        return math.prod(output_shape)


class TracedOperation(EncoderOperation):
    """Its last inputs are weights. If any is random, the function is run on each row alone."""

    def apply(self, inputs: tf.Tensor | list[tf.Tensor], weights: Tensors) -> tf.Tensor:
        return self._encoder.direct(*self._encoder.arguments(tf.nest.flatten(inputs)))

    def with_noise(
        self, scales: Tensors, seeds: tf.Tensor
    ) -> Callable[[LayerOutputs], LayerOutputs]:
        return self._row_by_row  # type: ignore[return-value]

    def check_alone(self, inputs: tf.Tensor | list[tf.Tensor]) -> None:
        """Raises CertificationError if these rows have other outputs together than alone."""
        model = self._encoder.direct
        rows, *given = self._encoder.arguments(tf.nest.flatten(inputs))
        check_alone(model, rows.numpy(), model.compute(rows, *given), given, _ROWS_TO_CHECK)

    def _row_by_row(self, inputs: LayerOutputs | list[LayerOutputs]) -> LayerOutputs:
        sources, given = self._encoder.split(inputs if isinstance(inputs, list) else [inputs])
        # Only a fixed `Weights` layer gives a batch that is known to have one row.
        is_shared = [one.values.shape[0] == 1 for one in given]
        if all(is_shared):
            is_noisy = any(one.times is None for one in sources)
            batches = [one.repeated() if is_noisy else one.values for one in sources]
            outputs = self.apply([*batches, *(one.values for one in given)], {})
            return LayerOutputs(outputs, None if is_noisy else sources[0].times)
        rows = encoder_rows([one.repeated() for one in sources], self._encoder.input_shape)
        # oneDNN can take a hundred times as long to convolve one row as to convolve two.
        convolves = any(node.op in _CONVOLUTIONS for node in nodes_of(self._encoder.program))
        copies = 2 if convolves and IsMklEnabled() else 1

        def one_row(row: tf.Tensor) -> tf.Tensor:
            pairs = zip(given, is_shared, strict=True)
            weights = [one.values[0 if shared else row] for one, shared in pairs]
            return self._encoder.direct(tf.gather(rows, [row] * copies), *weights)[0]

        numbers = tf.range(tf.shape(rows)[0])
        return LayerOutputs(tf.map_fn(one_row, numbers, fn_output_signature=tf.float32))


def check_each_row_alone(
    blueprint: Blueprint, operations: Sequence[LayerOperation], x: Inputs
) -> None:
    """Raises CertificationError if a traced layer mixes the examples of a batch.

    It uses one draw of the weights, since means of zero could switch the mixing off.
    """

    def apply(index: int, inputs: tf.Tensor) -> tf.Tensor:
        operation = operations[index]
        if isinstance(operation, TracedOperation):
            operation.check_alone(inputs)
        if isinstance(operation, RandomWeights):
            draw = operation.with_noise(operation.scales(), tf.constant([[index, 0]]))
            return draw(LayerOutputs(inputs[:1])).values
        return operation.apply(inputs, {})

    blueprint.run(tf.constant(x[:_ROWS_TO_CHECK]), apply)
