"""The randomised classifier: an independent draw of all weights for each example.

Certification measures this module and an export serves it, so only their pseudo-random numbers
differ. It shares nothing with the training estimators, whose rows are not independent draws.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.outcomes import Predictions, as_predictions
from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.certification.encoder_features import EncoderOperation, fill_and_check
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.operations import (
    OPERATIONS,
    FixedOperation,
    FullDense,
    LayerOperation,
    LayerOutputs,
    Tensors,
)
from tfpacbayes.certification.traced_layers import (
    RandomWeights,
    TracedOperation,
    check_each_row_alone,
)
from tfpacbayes.data.sample import Inputs
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.graph.gpu_guards import refusing_unknown_tokens, true_float32
from tfpacbayes.graph.provenance import weights_digest

# Rows are drawn in chunks of about this many floats, to bound memory. The noise that a seed
# gives depends on these two, so `verify` needs them unchanged for stored exports.
_FLOATS_PER_CHUNK = 2**22
_MAX_CHUNK_SIZE = 2048
_ENOUGH_ROWS, _MAX_DRAWS_PER_CHUNK = 128, 2**15

_Graph: TypeAlias = tf.types.experimental.ConcreteFunction
ROWS_PER_FORWARD_PASS = 512
_FLOATS_AT_ONCE = 2**24
_FEW_FEATURES = 64
# A cache, which changes no result: on a small sample, tracing is nine tenths of a certificate's
# time. It keeps at most one sampler, as that holds a copy of a model's variables.
_idle: dict[str, TracedSampler] = {}
_OPERATIONS = {**OPERATIONS, "Weights": RandomWeights}


class Sampler:
    """Runs a network in inference mode. With `cached` or `for_cpu`, it cannot be exported.

    Attributes:
        fixed_layers: What the first layers make of `x`, as long as no random weight is involved.
            They are traced once, for every graph that needs them.
        chunk_size: How many rows are drawn at once.
        max_times: The most draws of one row that are made at once.
        cheap_times: How many draws of one row add only about an eighth to the fixed layers' work.
    """

    def __init__(self, network: Network, *, cached: bool = False, for_cpu: bool = False) -> None:
        self._blueprint = blueprint = network.blueprint
        indexes = range(len(blueprint.layers))
        self._operations = [operation_of(network, i, cached, for_cpu) for i in indexes]
        self._floats_per_row: dict[int, int] = {}
        self.x_spec = tf.TensorSpec([None, *blueprint.input_shape])
        self._fixed_length = fixed = blueprint.fixed_length(lambda _: False)
        self.fixed_layers = _trace(
            lambda x: blueprint.run(x, self._survey, stop=fixed), self.x_spec
        )
        self.features_spec = tf.TensorSpec(self.fixed_layers.structured_outputs.shape)
        rest = _trace(lambda h: blueprint.run(h, self._survey, start=fixed), self.features_spec)
        self.units = rest.structured_outputs.shape[1]
        self.variables = [operation.variables for operation in self._operations]
        later = [node.layer for node in blueprint.nodes[fixed:]]
        floats_in_all = sum(self._floats_per_row.values())
        floats_per_draw = sum(self._floats_per_row[index] for index in set(later))
        self.chunk_size = min(_MAX_CHUNK_SIZE, max(1, _FLOATS_PER_CHUNK // floats_in_all))
        fitting = max(1, _FLOATS_PER_CHUNK // floats_per_draw)
        # A product with few rows spends its time on reading the kernel, so those get more memory.
        self.max_times = min(_MAX_DRAWS_PER_CHUNK, max(fitting, min(2 * fitting, _ENOUGH_ROWS)))
        # The draws for one row share the fixed layers, and the products of the layer after them.
        shared_work = _FLOATS_PER_CHUNK if blueprint.encoders else floats_in_all - floats_per_draw
        unshared = sum(value.size for i in later[1:] for value in network.weights[i].values())
        is_traced = any(blueprint.layers[index].kind == "Traced" for index in later)
        self.cheap_times = 0 if is_traced else shared_work // (8 * floats_per_draw + unshared)

    def mean(
        self, x: tf.Tensor, weights: Sequence[Tensors] = (), *, after_fixed: bool = False
    ) -> tf.Tensor:
        """The outputs with every weight at its mean, or else at its value in `weights`."""

        def apply(index: int, inputs: tf.Tensor) -> tf.Tensor:
            return self._operations[index].apply(inputs, weights[index] if weights else {})

        features = x if after_fixed else self.fixed_layers(x)
        return self._blueprint.run(features, apply, start=self._fixed_length)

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
            rows = LayerOutputs(x[chunk * size : (chunk + 1) * size], times)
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


def operation_of(network: Network, index: int, cached: bool, for_cpu: bool) -> LayerOperation:
    """What computes one of the network's layers."""
    spec, values = network.blueprint.layers[index], network.weights[index]
    if spec.kind == "Frozen":
        return EncoderOperation(spec, values, cached=cached)
    if spec.kind == "Traced":
        return TracedOperation(spec, values, cached=False)
    if not allow_list.is_bayesian(spec.kind):
        return FixedOperation(spec, values)
    cls = FullDense if "kernel_basis" in values else _OPERATIONS[allow_list.PLAIN_KINDS[spec.kind]]
    return cls(spec, values, network.blueprint.uses(index), for_cpu)


def with_features(
    network: Network, counted: CountedExamples, progress: bool | None = None
) -> Network:
    """The same network, once its traced parts are checked. Any encoder then reads its cache."""
    blueprint = network.blueprint
    if not blueprint.programs:
        return network
    operations = [operation_of(network, i, True, False) for i in range(len(network.weights))]
    fill_and_check(blueprint, operations, counted, progress)
    if blueprint.programs != blueprint.encoders:
        with refusing_unknown_tokens():
            check_each_row_alone(blueprint, operations, next(counted.batches()).x)
    return dataclasses.replace(network, reads_cache=bool(blueprint.encoders))


class TracedSampler:
    """Predicts labels. Get one from `traced_sampler`."""

    def __init__(self, network: Network) -> None:
        for_cpu = not tf.config.list_logical_devices("GPU")
        self._sampler = Sampler(network, cached=network.reads_cache, for_cpu=for_cpu)
        self._readout, self.cheap_times = network.readout, self._sampler.cheap_times
        self._means_spec = network.means_of(lambda tensor: tf.TensorSpec(tensor.log_stddev.shape))
        self._kept: dict[bytes, tf.Tensor] = {}

    def assign(self, network: Network) -> None:
        """Takes its posterior and its decision. Only a new decision needs any tracing."""
        for variables, values in zip(self._sampler.variables, network.weights, strict=True):
            for role in filter(allow_list.is_posterior, values):
                variables[role].assign(values[role])
        if network.readout != self._readout:
            self._readout = network.readout
            for graph in ("_sample", "_mean"):
                vars(self).pop(graph, None)

    def sample(self, x: Inputs, passes: int, seeds: np.random.Generator) -> Iterator[Predictions]:
        """Each example's labels under its own draws. Those made at once share the fixed layers."""
        fitting = _FLOATS_AT_ONCE // (len(x) * self._sampler.units)
        at_once = max(1, min(self._sampler.max_times, fitting))
        for done in range(0, passes, at_once):
            seed = seeds.integers(-(2**31), 2**31, 2, np.int32)
            yield _predict(self._sample, x, seed, min(at_once, passes - done)).reshape(len(x), -1)

    def means(self, x: Inputs, posteriors: Sequence[Weights]) -> Predictions:
        """For each example, its label with the means of each posterior as the weights."""
        floats, blocks = self._sampler.features_spec.shape[1:].num_elements(), []
        for block in split_rows(x, max(1, _FLOATS_AT_ONCE // floats)):
            features = [self._features(b, floats) for b in split_rows(block, ROWS_PER_FORWARD_PASS)]
            columns = []
            for weights in posteriors:
                given = tf.nest.map_structure(tf.constant, list(weights))
                labels = [_predict(self._mean, part, given) for part in features]
                columns.append(np.concatenate(labels))
            blocks.append(np.stack(columns, axis=1))
        return np.concatenate(blocks)

    def _features(self, x: Inputs, floats: int) -> tf.Tensor:
        """A run asks four times for those of its counted rows, so they are kept if they are few."""
        if floats > _FEW_FEATURES:
            return _run(self._sampler.fixed_layers, x)
        key = hashlib.sha256(np.ascontiguousarray(x, np.float32).data).digest()
        found = self._kept[key] if key in self._kept else _run(self._sampler.fixed_layers, x)
        if len(self._kept) * ROWS_PER_FORWARD_PASS * floats < _FLOATS_AT_ONCE:
            self._kept[key] = found
        return found

    @functools.cached_property
    def _sample(self) -> _Graph:
        def sample(x: tf.Tensor, seed: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return self._labels(self._sampler.sample(x, seed, times))

        specs = tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.int32)
        return _trace(sample, self._sampler.x_spec, *specs)

    @functools.cached_property
    def _mean(self) -> _Graph:
        def mean(h: tf.Tensor, weights: Sequence[Tensors]) -> tuple[tf.Tensor, tf.Tensor]:
            return self._labels(self._sampler.mean(h, weights, after_fixed=True))

        return _trace(mean, self._sampler.features_spec, self._means_spec)

    def _labels(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        finite = tf.reduce_all(tf.math.is_finite(outputs))
        return self._readout.for_measuring(outputs), finite


@contextlib.contextmanager
def traced_sampler(network: Network) -> Iterator[TracedSampler]:
    """Lends a sampler with this network's variables. No other thread gets it meanwhile."""
    key = _all_but_the_posterior(network)
    sampler = _idle.pop(key, None) or TracedSampler(network)
    _idle.clear()
    sampler.assign(network)
    yield sampler
    _idle[key] = sampler


def _all_but_the_posterior(network: Network) -> str:
    """What a graph may hold as constants. A prior takes no part in predicting."""
    constants = [
        {} if allow_list.is_bayesian(spec.kind) else values
        for spec, values in zip(network.blueprint.layers, network.weights, strict=True)
    ]
    architecture = dataclasses.replace(network, weights=[]).hashes(data="").architecture
    fixed = weights_digest(constants, posterior=False)
    roles = [sorted(values) for values in network.weights]
    return json_digest([architecture, roles, network.kept_places(), fixed, network.reads_cache])


def _trace(function: Callable[..., object], *specs: object) -> _Graph:
    return tf.function(function, specs, autograph=False).get_concrete_function()


def split_rows(x: Inputs, rows: int) -> list[Inputs]:
    """Cuts a batch into parts of at most so many rows."""
    return np.split(x, range(rows, len(x), rows))


def _run(graph: _Graph, *arguments: object) -> tf.Tensor:
    with true_float32(), refusing_unknown_tokens():
        return graph(*arguments)


def _predict(graph: _Graph, *arguments: object) -> Predictions:
    labels, finite = _run(graph, *arguments)
    if not finite:
        raise DivergedError(
            "The model's outputs overflow to NaN or infinity on this data. Scale the inputs, "
            "for example with a Rescaling layer, and train again."
        )
    return as_predictions(labels)
