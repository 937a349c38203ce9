"""A sampler's predictions from traced graphs, which the next certificate of its kind reuses."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfpacbayes.certification.measuring import Predictions, as_predictions
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampling.operations import Tensors
from tfpacbayes.certification.sampling.sampler import Sampler
from tfpacbayes.data.sample import Inputs
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import DivergedError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.graph.precision import true_float32
from tfpacbayes.graph.provenance import weights_digest
from tfpacbayes.graph.tokens import refusing_unknown_tokens

_Graph: TypeAlias = tf.types.experimental.ConcreteFunction
ROWS_PER_FORWARD_PASS = 512
_FLOATS_AT_ONCE = 2**24
# At most one, as it holds a copy of a model's variables.
_idle: dict[str, TracedSampler] = {}


class TracedSampler:
    """Predicts labels. Get one from `traced_sampler`."""

    def __init__(self, network: Network) -> None:
        self._sampler, self._readout = Sampler(network, cached=network.reads_cache), network.readout
        self._x = self._sampler.x_spec
        self.cheap_times = self._sampler.cheap_times
        self.assign = self._sampler.assign
        self._means_spec: list[dict[str, tf.TensorSpec]] = [{} for _ in network.weights]
        for layer in network.random_layers():
            for name, tensor in layer.tensors.items():
                spec = tf.TensorSpec(tensor.log_stddev.shape)
                self._means_spec[layer.position][f"{name}_mean"] = spec

    def sample(self, x: Inputs, passes: int, seeds: np.random.Generator) -> Iterator[Predictions]:
        """Each example's labels under draws of its own. Those made at once share the stem."""
        fitting = _FLOATS_AT_ONCE // (len(x) * self._sampler.units)
        at_once = max(1, min(self._sampler.max_times, fitting))
        for done in range(0, passes, at_once):
            seed = seeds.integers(-(2**31), 2**31, 2, np.int32)
            yield _checked(self._sample, x, seed, min(at_once, passes - done)).reshape(len(x), -1)

    def means(self, x: Inputs, posteriors: Sequence[Weights]) -> Predictions:
        """For each example, its label with the means of each posterior as the weights."""
        floats = self._stem.structured_outputs.shape[1:].num_elements()
        blocks = []
        for block in split_rows(x, max(1, _FLOATS_AT_ONCE // floats)):
            features = [_run(self._stem, part) for part in split_rows(block, ROWS_PER_FORWARD_PASS)]
            columns = []
            for weights in posteriors:
                given = tf.nest.map_structure(tf.constant, list(weights))
                labels = [_checked(self._mean, part, given) for part in features]
                columns.append(np.concatenate(labels))
            blocks.append(np.stack(columns, axis=1))
        return np.concatenate(blocks)

    @functools.cached_property
    def _sample(self) -> _Graph:
        def sample(x: tf.Tensor, seed: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return self._labels(self._sampler.sample(x, seed, times))

        return _traced(sample, self._x, tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.int32))

    @functools.cached_property
    def _stem(self) -> _Graph:
        return _traced(self._sampler.stem, self._x)

    @functools.cached_property
    def _mean(self) -> _Graph:
        def mean(h: tf.Tensor, weights: Sequence[Tensors]) -> tuple[tf.Tensor, tf.Tensor]:
            return self._labels(self._sampler.mean(h, weights, after_stem=True))

        return _traced(mean, tf.TensorSpec(self._stem.structured_outputs.shape), self._means_spec)

    def _labels(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        finite = tf.reduce_all(tf.math.is_finite(outputs))
        return self._readout.measured(outputs), finite


@contextlib.contextmanager
def traced_sampler(network: Network) -> Iterator[TracedSampler]:
    """Lends a sampler with this network's variables. No other thread gets it meanwhile."""
    key = _all_but_the_posterior(network)
    sampler = _idle.pop(key, None) or TracedSampler(network)
    _idle.clear()
    sampler.assign(network.weights)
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
    roles = [sorted(values) for values in network.weights]  # Masks, say, are read if present.
    return json_digest([architecture, roles, vars(network.decision), fixed, network.reads_cache])


def _traced(function: Callable[..., object], *specs: object) -> _Graph:
    return tf.function(function, specs, autograph=False).get_concrete_function()


def split_rows(x: Inputs, rows: int) -> list[Inputs]:
    """Cuts a batch into parts of at most so many rows."""
    return np.split(x, range(rows, len(x), rows))


def _run(graph: _Graph, *arguments: object) -> tf.Tensor:
    with true_float32(), refusing_unknown_tokens():
        return graph(*arguments)


def _checked(graph: _Graph, *arguments: object) -> Predictions:
    labels, finite = _run(graph, *arguments)
    if not finite:
        raise DivergedError(
            "The model's outputs overflow to NaN or infinity on this data. Scale the inputs, "
            "for example with a Rescaling layer, and train again."
        )
    return as_predictions(labels)
