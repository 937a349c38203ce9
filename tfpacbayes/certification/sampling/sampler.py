"""The randomised classifier: an independent draw of all weights for each example.

Certification measures this module and an export serves it, so they cannot differ. It shares
nothing with the training estimators, whose rows are not independent draws.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampling.diagonal import OPERATIONS
from tfpacbayes.certification.sampling.full import FullDense
from tfpacbayes.certification.sampling.operations import (
    FixedOperation,
    FrontEnd,
    Operation,
    Rows,
    Tensors,
)
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Weights

# Rows are drawn in chunks of about this many floats, to bound memory. The noise that a seed
# gives depends on these two, so `verify` needs them unchanged for stored exports.
_FLOATS_PER_CHUNK = 2**22
_MAX_CHUNK_SIZE = 2048
_MAX_DRAWS_PER_CHUNK = 2**15


class Sampler:
    """Runs a network in inference mode. One that reads cached features cannot be exported."""

    def __init__(self, network: Network, *, cached: bool = False) -> None:
        self._blueprint = blueprint = network.blueprint
        self._operations = [operation_of(network, i, cached) for i in range(len(blueprint.layers))]
        self._floats_per_row: dict[int, int] = {}
        self.x_spec = tf.TensorSpec([None, *blueprint.input_shape])
        survey = tf.function(lambda x: blueprint.run(x, self._survey), autograph=False)
        self.units = survey.get_concrete_function(self.x_spec).structured_outputs.shape[1]
        self.variables = [operation.variables for operation in self._operations]
        self._stem_length = blueprint.stem_length(lambda _: False)
        later = [node.layer for node in blueprint.nodes[self._stem_length :]]
        floats = sum(self._floats_per_row.values())
        per_draw = sum(self._floats_per_row[index] for index in set(later))
        self.chunk_size = min(_MAX_CHUNK_SIZE, max(1, _FLOATS_PER_CHUNK // floats))
        self.max_times = min(_MAX_DRAWS_PER_CHUNK, max(1, _FLOATS_PER_CHUNK // per_draw))
        # So many draws do an eighth of the stem's work. They share the next layer's products too.
        weights = sum(value.size for i in later[1:] for value in network.weights[i].values())
        stem = _FLOATS_PER_CHUNK if blueprint.front_ends else floats - per_draw
        self.cheap_times = stem // (8 * per_draw + weights)

    def assign(self, weights: Weights) -> None:
        """Takes other values for the posterior, without tracing anything again."""
        for variables, values in zip(self.variables, weights, strict=True):
            for role in filter(allow_list.is_posterior, values):
                variables[role].assign(values[role])

    def stem(self, x: tf.Tensor) -> tf.Tensor:
        """What the first layers make of `x`, as long as no random weight is involved."""
        return self._blueprint.run(
            x, lambda index, h: self._operations[index].apply(h, {}), stop=self._stem_length
        )

    def mean(
        self, x: tf.Tensor, weights: Sequence[Tensors] = (), *, after_stem: bool = False
    ) -> tf.Tensor:
        """The outputs with every weight at its mean, or else at its value in `weights`."""

        def apply(index: int, inputs: tf.Tensor) -> tf.Tensor:
            return self._operations[index].apply(inputs, weights[index] if weights else {})

        return self._blueprint.run(x, apply, start=self._stem_length if after_stem else 0)

    def sample(self, x: tf.Tensor, seed: tf.Tensor, times: tf.Tensor | None = None) -> tf.Tensor:
        """The outputs under fresh weights for each row. `seed` is int32[2].

        With `times`, at most `max_times`, it is as if each row came that often in succession,
        but whatever precedes the noise is computed only once.
        """
        size = self.chunk_size
        size = size if times is None else tf.clip_by_value(self.max_times // times, 1, size)
        chunks = tf.maximum(1, (tf.shape(x)[0] + size - 1) // size)
        # Each chunk, layer and part has 64 bits of its own.
        seeds = tf.random.stateless_uniform(
            [chunks, len(self._operations), 2, 2], seed, None, None, tf.int32, alg="philox"
        )
        scales = [operation.scales() for operation in self._operations]

        def step(chunk: tf.Tensor, outputs: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            layers = [
                operation.with_noise(scales[index], seeds[chunk, index])
                for index, operation in enumerate(self._operations)
            ]
            rows = Rows(x[chunk * size : (chunk + 1) * size], times)
            rows = self._blueprint.run(rows, lambda index, inputs: layers[index](inputs))
            return chunk + 1, outputs.write(chunk, rows.repeated())

        empty = tf.TensorArray(
            tf.float32, chunks, infer_shape=False, element_shape=[None, self.units]
        )
        _, outputs = tf.while_loop(
            lambda chunk, _: chunk < chunks, step, (0, empty), parallel_iterations=2
        )
        return outputs.concat()

    def _survey(self, index: int, inputs: tf.Tensor) -> tf.Tensor:
        """Applies a layer, and notes the memory that its first use needs."""
        operation = self._operations[index]
        outputs = operation.apply(inputs, {})
        shapes = (tuple(tensor.shape[1:]) for tensor in (tf.nest.flatten(inputs)[0], outputs))
        self._floats_per_row.setdefault(index, operation.floats_per_row(*shapes))
        return outputs


def operation_of(network: Network, index: int, cached: bool) -> Operation:
    """What computes one of the network's layers."""
    spec, values = network.blueprint.layers[index], network.weights[index]
    if spec.kind == "Frozen":
        return FrontEnd(spec, values, cached=cached)
    if not allow_list.is_bayesian(spec.kind):
        return FixedOperation(spec, values)
    cls = FullDense if "kernel_basis" in values else OPERATIONS[allow_list.PLAIN_KINDS[spec.kind]]
    return cls(spec, values, network.blueprint.uses(index))
