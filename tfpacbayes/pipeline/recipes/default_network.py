"""The network that `tfpacbayes run` trains."""

from __future__ import annotations

import functools

import tf_keras
from tf_keras import layers

from tfpacbayes.data.source import Source
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.wavelets import TfKerasWavelets

_FILTERS = 16
_HIDDEN_UNITS = 64
_SMALL_IMAGE = 12


def default_network(
    source: Source, *, width: int = 1, more_dropout: bool = False
) -> tf_keras.Model:
    """An MLP, on wavelets for images and on one convolution for tiny ones. It takes raw inputs."""
    stack = [tf_keras.Input(source.train.x.shape[1:])]
    mlp = functools.partial(_mlp, width, more_dropout, source.classes)
    if source.columns:
        return tf_keras.Sequential([*stack, TfKerasColumns(source.columns), *mlp()])
    if source.inputs:
        inputs = [tf_keras.Input(shape or (1,), name=name) for name, shape in source.inputs]
        joined = layers.Concatenate()([layers.Flatten()(x) for x in inputs])
        return tf_keras.Model(inputs, tf_keras.Sequential([layers.Normalization(), *mlp()])(joined))
    if source.image_shape and (side := min(source.image_shape[:2])) > _SMALL_IMAGE:
        finest = min(3 * max(1, side / 32), 64)
        stack += [
            layers.Reshape(source.image_shape),
            TfKerasWavelets(wavelengths=(finest, 2 * finest)),
            layers.Dense(4 * width * _HIDDEN_UNITS, activation="relu"),
            layers.Dropout(0.4 if more_dropout else 0.2),
        ]
        return tf_keras.Sequential([*stack, layers.Dense(source.classes)])
    if source.value_range:
        stack.append(layers.Rescaling(1 / source.value_range))
    if source.image_shape:
        stack.append(layers.Reshape(source.image_shape))
        if not source.value_range:
            stack.append(layers.Normalization())
        stack += [layers.Conv2D(_FILTERS, 3, padding="same", activation="relu"), layers.Flatten()]
    else:
        stack += [layers.Flatten(), layers.Normalization()]
    return tf_keras.Sequential([*stack, *mlp()])


def _mlp(width: int, more_dropout: bool, classes: int) -> list[layers.Layer]:
    hidden = layers.Dense(width * _HIDDEN_UNITS, activation="relu")
    return [hidden, *([layers.Dropout(0.3)] if more_dropout else []), layers.Dense(classes)]
