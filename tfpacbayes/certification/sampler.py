"""The randomised classifier: an independent draw of all weights for each example.

Certification measures this module and an export serves it, so they cannot differ. It shares
nothing with the training estimators, whose rows are not independent draws.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfpacbayes.certification.network import Network
from tfpacbayes.certification.row_draws import EmbeddingDraw, Rows, draw_outputs, draw_weights
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.estimators import BayesianDense, EmbeddingReparameterization
from tfpacbayes.layers.wavelet_transform import working_floats
from tfpacbayes.layers.wavelets import TfKerasWavelets

# Rows are drawn in chunks of about this many floats, to bound memory. The noise that a seed
# gives depends on these two, so `verify` needs them unchanged for stored exports.
_FLOATS_PER_CHUNK = 2**22
_MAX_CHUNK_SIZE = 2048


class Sampler:
    """Runs a network in inference mode."""

    def __init__(self, network: Network) -> None:
        self._blueprint = network.blueprint
        model = self._blueprint.build()
        self._blueprint.assign(model, network.weights)
        self._layers = [model.get_layer(spec.name) for spec in self._blueprint.layers]
        self._units = model.output_shape[1]
        self.variables = [allow_list.variables_of(layer) for layer in self._layers]
        self._stem_length = self._blueprint.stem_length(lambda _: False)
        self.chunk_size = self._rows_that_fit(range(len(self._layers)))
        after_stem = {node.layer for node in self._blueprint.nodes[self._stem_length :]}
        self.max_times = self._rows_that_fit(after_stem)

    def assign(self, weights: Weights) -> None:
        """Takes other values for the posterior, without tracing anything again."""
        for variables, values in zip(self.variables, weights, strict=True):
            for role in filter(allow_list.is_posterior, values):
                variables[role].assign(values[role])

    def stem(self, x: tf.Tensor) -> tf.Tensor:
        """What the first layers make of `x`, as long as no random weight is involved."""
        return self._blueprint.run(x, self._mean_layer, stop=self._stem_length)

    def mean(self, x: tf.Tensor, *, after_stem: bool = False) -> tf.Tensor:
        """The outputs with every weight at its mean."""
        return self._blueprint.run(x, self._mean_layer, start=self._stem_length * after_stem)

    def sample(self, x: tf.Tensor, seed: tf.Tensor, times: tf.Tensor | None = None) -> tf.Tensor:
        """The outputs under fresh weights for each row. `seed` is int32[2].

        With `times`, at most `max_times`, it is as if each row came that often in succession,
        but whatever precedes the noise is computed only once.
        """
        size = self.chunk_size if times is None else tf.maximum(1, self.chunk_size // times)
        chunks = tf.maximum(1, (tf.shape(x)[0] + size - 1) // size)
        # Each chunk, layer and part has 64 bits of its own.
        seeds = tf.random.stateless_uniform(
            [chunks, len(self._layers), 2, 2], seed, None, None, tf.int32, alg="philox"
        )
        stddevs = [_stddevs(variables) for variables in self.variables]

        def step(chunk: tf.Tensor, outputs: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            embeddings = {
                index: EmbeddingDraw(layer, stddevs[index]["kernel"], seeds[chunk, index, 0])
                for index, layer in enumerate(self._layers)
                if isinstance(layer, EmbeddingReparameterization)
            }

            def apply(index: int, inputs: Any) -> Rows:
                if index in embeddings:
                    return Rows(embeddings[index](inputs.repeated()))
                return self._sample_layer(index, inputs, stddevs[index], seeds[chunk, index])

            rows = Rows(x[chunk * size : (chunk + 1) * size], times)
            return chunk + 1, outputs.write(chunk, self._blueprint.run(rows, apply).repeated())

        empty = tf.TensorArray(
            tf.float32, chunks, infer_shape=False, element_shape=[None, self._units]
        )
        _, outputs = tf.while_loop(
            lambda chunk, _: chunk < chunks, step, (0, empty), parallel_iterations=2
        )
        return outputs.concat()

    def _mean_layer(self, index: int, inputs: Any) -> tf.Tensor:
        layer = self._layers[index]
        if not isinstance(layer, BayesianLayer):
            return layer(inputs, training=False)
        outputs = layer.apply_kernel(inputs, layer.kernel_mean)
        return layer.activation(outputs + layer.bias_mean if layer.use_bias else outputs)

    def _sample_layer(
        self, index: int, inputs: Any, stddevs: Mapping[str, tf.Tensor], seeds: tf.Tensor
    ) -> Rows:
        layer = self._layers[index]
        if isinstance(inputs, list):
            if all(part.times is not None for part in inputs):
                return Rows(layer([part.values for part in inputs]), inputs[0].times)
            return Rows(layer([part.repeated() for part in inputs]))
        if not isinstance(layer, BayesianLayer):
            return Rows(layer(inputs.values, training=False), inputs.times)
        if self._draws_outputs(index):
            return Rows(layer.activation(draw_outputs(layer, inputs, stddevs, seeds[0])))
        # A layer that is used again gets the same seeds, and so the same weights.
        return Rows(layer.activation(draw_weights(layer, inputs.repeated(), stddevs, seeds)))

    def _draws_outputs(self, index: int) -> bool:
        """Whether each weight meets each example once, so that the outputs are independent."""
        layer = self._layers[index]
        flat = isinstance(layer, BayesianDense) and len(layer.get_input_shape_at(0)) == 2
        return flat and self._blueprint.uses(index) == 1

    def _rows_that_fit(self, layers: Iterable[int]) -> int:
        floats = sum(map(self._floats_per_row, layers))
        return min(_MAX_CHUNK_SIZE, max(1, _FLOATS_PER_CHUNK // floats))

    def _floats_per_row(self, index: int) -> int:
        layer = self._layers[index]
        shape = layer.get_output_shape_at(0)[1:]
        floats = math.prod(shape)
        if isinstance(layer, TfKerasWavelets):
            floats += working_floats(layer.get_input_shape_at(0)[1:], layer.wavelengths)
        if isinstance(layer, EmbeddingReparameterization):
            return 4 * floats * self._blueprint.uses(index)
        if isinstance(layer, BayesianLayer) and not self._draws_outputs(index):
            floats += layer.fan_in * (math.prod(shape[:-1]) + shape[-1])  # Patches and a kernel.
        return int(floats)


def _stddevs(variables: Mapping[str, tf.Variable]) -> dict[str, tf.Tensor]:
    roles = {part: f"{part}_log_stddev" for part in ("kernel", "bias")}
    return {part: tf.exp(variables[role]) for part, role in roles.items() if role in variables}
