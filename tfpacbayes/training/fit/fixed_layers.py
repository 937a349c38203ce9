"""The outputs of layers that never train, computed once and not again in each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike, NDArray

from tfpacbayes.data import tf_data
from tfpacbayes.data.sample import Inputs, is_dataset
from tfpacbayes.data.spool import Spool
from tfpacbayes.graph.allow_list import PROGRAMS, TRAINING_NOISE
from tfpacbayes.graph.traced import feature_cache
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.layers.fixed_layer import FixedLayer
from tfpacbayes.layers.full_covariance import FullCovariance
from tfpacbayes.training.fit.arguments import IndexedBatches

Layers = Callable[[Inputs], tf.Tensor]

_COSTLY = (*PROGRAMS, "Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2D", "SeparableConv2D", "Dense")
# Beyond 2 GiB, features are kept only if they are no larger than the inputs.
_MAX_FLOATS = 2**29
_ROWS_PER_CALL = 128


def outputs_of(
    layers: Layers,
    x: np.ndarray | tf.Tensor,
    *,
    rows_per_call: int = _ROWS_PER_CALL,
    dtype: DTypeLike = np.float32,
) -> NDArray[Any]:
    """What `layers` gives for at least one row, computed a few at a time. If large, on disk."""
    batches = output_batches(layers, x, rows_per_call)
    first = next(batches)
    outputs = Spool(first.shape[1:], dtype)
    outputs.append(first)
    for batch in batches:
        outputs.append(batch)
    return outputs.array()


def output_batches(
    layers: Layers, x: np.ndarray | tf.Tensor, rows_per_call: int = _ROWS_PER_CALL
) -> Iterator[NDArray[np.float32]]:
    """The same one call at a time, for outputs that need not be kept."""
    for start in range(0, len(x), rows_per_call):
        yield np.asarray(layers(np.ascontiguousarray(x[start : start + rows_per_call], np.float32)))


class FixedLayers:
    """A network's longest first run of constant layers whose last output is all the rest reads."""

    def __init__(self, source: Trace) -> None:
        self._blueprint, self._layers = source.blueprint, source.layers
        self._length = self._blueprint.fixed_length(self._varies)
        # A full covariance's basis is fixed during training, so its product is computed once too.
        readers = [node.layer for node in self._blueprint.nodes if self._length in node.inputs]
        only = self._layers[readers[0]] if len(readers) == 1 else None
        is_full = isinstance(only, FullCovariance) and self._blueprint.uses(readers[0]) == 1
        self._turning = only if is_full else None

    def features(self, x: np.ndarray | tf.Tensor) -> NDArray[np.float32] | None:
        """Their outputs for an array, or None if keeping those would not pay."""
        if not any(self._is_costly(node.layer) for node in self._blueprint.nodes[: self._length]):
            return None
        shape = self._blueprint.input_shape
        compute = tf.function(
            self._run, input_signature=[tf.TensorSpec([None, *shape])], autograph=False
        )
        feature_shape = tuple(compute.get_concrete_function().structured_outputs.shape[1:])
        if len(x) * math.prod(feature_shape) > max(_MAX_FLOATS, len(x) * math.prod(shape)):
            return None
        return outputs_of(lambda rows: compute(rows.reshape(-1, *shape)), x)

    def finish(self, features: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """The network's outputs, from those features."""

        def apply(index: int, h: tf.Tensor) -> tf.Tensor:
            turned = {"turned": True} if self._layers[index] is self._turning else {}
            return self._layers[index](h, training=training, **turned)

        return self._blueprint.run(features, apply, start=self._length)

    def _run(self, x: tf.Tensor) -> tf.Tensor:
        features = self._blueprint.run(
            x, lambda index, h: self._layers[index](h, training=False), stop=self._length
        )
        return self._turning.turn(features) if self._turning else features

    def _is_costly(self, index: int) -> bool:
        layer, kind = self._layers[index], self._blueprint.layers[index].kind
        return layer.IS_COSTLY if isinstance(layer, FixedLayer) else kind in _COSTLY

    def _varies(self, index: int) -> bool:
        layer, kind = self._layers[index], self._blueprint.layers[index].kind
        updates_statistics = kind == "BatchNormalization" and layer.trainable
        return bool(layer.trainable_weights or updates_statistics or kind in TRAINING_NOISE)


def cache_features(
    source: Trace, x: Any, *, steps: int | None = None, verbose: object = "auto"
) -> None:
    """Fills the cache of each of the network's encoders, so that training only looks rows up.

    It reads an array, or an epoch of prepared batches. A generator would be spent, so it is not.
    """
    shape = source.blueprint.input_shape
    is_array = isinstance(x, np.ndarray | tf.Tensor)
    if is_dataset(x) and steps and not tf_data.has_known_length(x):
        x = x.take(steps)
    is_finite = is_dataset(x) and x.cardinality() != tf.data.INFINITE_CARDINALITY
    if not (is_array or is_finite or isinstance(x, IndexedBatches)):
        return

    def batches() -> Iterator[Inputs]:
        for part in [x] if is_array else (batch[0] for batch in x):
            yield from feature_cache.batches_of(part, shape)

    def apply(index: int, inputs: tf.Tensor) -> tf.Tensor:
        return source.layers[index](inputs, training=False)

    total, progress = len(x) if is_array else None, False if verbose == 0 else None
    for encoder, rows_of in feature_cache.inputs_of_encoders(source.blueprint, apply):
        feature_cache.fill_cache(encoder, map(rows_of, batches()), total, progress)
