"""Puts prior draws into a network's own variables, so that nothing is rebuilt or retraced."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.priors import Prior
from tfpacbayes.complexity import keras_internals
from tfpacbayes.graph.keras_types import KerasLayer, KerasModel

# By name, because Keras 3 and tf_keras each have their own classes.
_NORMALISATIONS = {
    "BatchNormalization",
    "GroupNormalization",
    "LayerNormalization",
    "RMSNormalization",
}


class WeightSampler:
    """Draws every trainable variable except the scale and shift of normalisation layers.

    A batch normalisation's stored statistics belong to the old weights. After each draw they are
    set to those of `calibration`, and then stay fixed, so examples do not affect each other.
    """

    def __init__(self, net: KerasModel, calibration: tf.Tensor, *, centered: bool) -> None:
        layers = keras_internals.all_layers(net)
        kept = {id(v) for layer in layers if _is(layer, _NORMALISATIONS) for v in layer.weights}
        self._variables = [v for v in net.trainable_weights if id(v) not in kept]
        if not self._variables:
            raise ValueError(
                "The network has no trainable weights to draw. Set net.trainable = True."
            )
        self._centres = [np.array(v.numpy()) if centered else 0.0 for v in self._variables]
        self._fan_ins = {
            id(variable): math.prod(layer.kernel.shape[:-1])
            for layer in layers
            if getattr(layer, "kernel", None) is not None
            for variable in (layer.kernel, getattr(layer, "bias", None))
        }
        fitted = [
            layer for layer in layers if _is(layer, {"BatchNormalization"}) and layer.trainable
        ]
        self._calibrate = _trace_calibration(net, fitted, calibration) if fitted else lambda: None

    def draw(self, prior: Prior, rng: np.random.Generator) -> None:
        """Overwrites the network's weights with one draw."""
        for variable, centre in zip(self._variables, self._centres, strict=True):
            try:
                offsets = prior.draw(rng, tuple(variable.shape), self._fan_ins.get(id(variable)))
            except ValueError as error:
                name = getattr(variable, "path", variable.name)
                raise ValueError(f"Cannot draw {name}. {error}") from None
            variable.assign((centre + offsets).astype(tf.as_dtype(variable.dtype).as_numpy_dtype))
        self._calibrate()


def _is(layer: KerasLayer, names: set[str]) -> bool:
    return any(cls.__name__ in names for cls in type(layer).__mro__)


def _trace_calibration(
    net: KerasModel, layers: list[KerasLayer], batch: tf.Tensor
) -> Callable[[], object]:
    """One inference pass in which each of `layers` first adopts the statistics of its input.

    A training pass would switch dropout on too, and move the statistics only by their momentum.
    """

    def adopting(layer: KerasLayer) -> keras_internals.Method:
        original = layer.call

        def call(inputs: tf.Tensor, *args: object, **kwargs: object) -> tf.Tensor:
            rank = len(inputs.shape)
            channels = [axis % rank for axis in tf.nest.flatten(layer.axis)]
            others = [axis for axis in range(rank) if axis not in channels]
            mean, variance = tf.nn.moments(tf.cast(inputs, layer.variable_dtype), others)
            layer.moving_mean.assign(tf.reshape(mean, layer.moving_mean.shape))
            layer.moving_variance.assign(tf.reshape(variance, layer.moving_variance.shape))
            return original(inputs, *args, **kwargs)

        return call

    with keras_internals.replacing("call", layers, adopting):
        traced = tf.function(lambda x: net(x, training=False)).get_concrete_function(batch)
    return lambda: traced(batch)
