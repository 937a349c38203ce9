"""The fixed first layers of a network, whose outputs training need compute only once."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.spool import Spool
from tfpacbayes.graph.allow_list import TRAINING_NOISE
from tfpacbayes.graph.tracing import Trace
from tfpacbayes.layers.full_covariance import FullCovariance

_COSTLY = (
    "Frozen",
    "Wavelets",
    "Conv1D",
    "Conv2D",
    "DepthwiseConv2D",
    "SeparableConv2D",
    "Dense",
    "Trees",
    "NGrams",
    "RadialBasis",
)
# Beyond 2 GiB, features are kept only if they are no larger than the inputs.
_MAX_FLOATS = 2**29
_ROWS_PER_CALL = 128


class Stem:
    """The longest run of constant layers whose last output is all that later layers read."""

    def __init__(self, source: Trace) -> None:
        self._blueprint, self._layers = source.blueprint, source.layers
        self._length = self._blueprint.stem_length(self._varies)
        # A full covariance's basis is fixed during training, so its product is computed once too.
        readers = [node.layer for node in self._blueprint.nodes if self._length in node.inputs]
        only = self._layers[readers[0]] if len(readers) == 1 else None
        is_full = isinstance(only, FullCovariance) and self._blueprint.uses(readers[0]) == 1
        self._turning = only if is_full else None

    def features(self, x: np.ndarray | tf.Tensor) -> NDArray[np.float32] | None:
        """The stem's outputs for an array, or None if keeping them would not pay."""
        used = (
            self._blueprint.layers[node.layer] for node in self._blueprint.nodes[: self._length]
        )
        if not any(spec.kind in _COSTLY for spec in used):
            return None
        shape = self._blueprint.input_shape
        compute = tf.function(
            self._run, input_signature=[tf.TensorSpec([None, *shape])], autograph=False
        )
        feature_shape = tuple(compute.get_concrete_function().structured_outputs.shape[1:])
        if len(x) * math.prod(feature_shape) > max(_MAX_FLOATS, len(x) * math.prod(shape)):
            return None
        features = Spool(feature_shape, np.float32)
        for start in range(0, len(x), _ROWS_PER_CALL):
            rows = slice(start, start + _ROWS_PER_CALL)
            features.append(compute(np.asarray(x[rows], np.float32).reshape(-1, *shape)))
        return features.array()

    def finish(self, features: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """The network's outputs, from the stem's."""

        def apply(index: int, h: tf.Tensor) -> tf.Tensor:
            turned = {"turned": True} if self._layers[index] is self._turning else {}
            return self._layers[index](h, training=training, **turned)

        return self._blueprint.run(features, apply, start=self._length)

    def _run(self, x: tf.Tensor) -> tf.Tensor:
        features = self._blueprint.run(
            x, lambda index, h: self._layers[index](h, training=False), stop=self._length
        )
        return self._turning.turn(features) if self._turning else features

    def _varies(self, index: int) -> bool:
        layer, kind = self._layers[index], self._blueprint.layers[index].kind
        updates_statistics = kind == "BatchNormalization" and layer.trainable
        return bool(layer.trainable_weights or updates_statistics or kind in TRAINING_NOISE)
