"""The networks of the default learner for images: a fixed front, and a body that is trained."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import tf_keras
from tf_keras import layers

from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.sample import Inputs
from tfpacbayes.layers.wavelets import TfKerasWavelets
from tfpacbayes.learners.labels import LabelScale
from tfpacbayes.learners.task import ImageShape
from tfpacbayes.seeds import derive_seed

# Larger images are averaged down to these sides, which caps the time for each.
_SIDE_FOR_WAVELETS = 96
_SIDE_FOR_CONVOLUTIONS = 48
_WIDTHS = (24, 48, 96, 128)  # Of the three convolutions, and of the hidden layer after them.
_UNITS_AFTER_WAVELETS = 256
_VALUES_FOR_STATISTICS = 2**22


class BodySettings(NamedTuple):
    """What a search may change. The width and the rate multiply a network's usual ones."""

    width: float = 1.0
    rate: float = 1.0
    dropout: float = 0.2


def wavelets_for(image_shape: ImageShape) -> TfKerasWavelets:
    """Wavelets of the default sizes for 32 pixels, and in proportion for larger images."""
    finest = min(3 * max(1, min(image_shape[:2]) / 32), 64)
    return TfKerasWavelets(wavelengths=(finest, 2 * finest))


def wavelet_front(image_shape: ImageShape) -> tf_keras.Sequential:
    """From images on any scale to flat features."""
    front = _shrinking(image_shape, _SIDE_FOR_WAVELETS)
    front.add(wavelets_for(front.output_shape[1:]))
    return front


def pixel_front(images: Inputs, value_range: float | None) -> tf_keras.Sequential:
    """From images to small ones with values of about 1. An unknown range is measured on these."""
    _, height, width, channels = images.shape
    front = _shrinking((height, width, channels), _SIDE_FOR_CONVOLUTIONS)
    if value_range:
        front.add(layers.Rescaling(1 / value_range))
    else:
        first = images[: math.ceil(_VALUES_FOR_STATISTICS / images[0].size)]
        some = np.nan_to_num(pool_values(np.ravel(first)))
        scale = 1 / (float(some.std()) or 1)
        front.add(layers.Rescaling(scale, -float(some.mean()) * scale))
    return front


def perceptron(
    shape: tuple[int, ...], classes: int, settings: BodySettings, seed: int
) -> tf_keras.Sequential:
    """One hidden layer, for wavelets."""
    units = round(settings.width * _UNITS_AFTER_WAVELETS)
    return tf_keras.Sequential(
        [
            tf_keras.Input(shape),
            layers.Dropout(settings.dropout, seed=derive_seed(seed, "input dropout")),
            layers.Dense(units, "relu", kernel_initializer=_initializer(seed, "hidden")),
            *_head(classes, settings, seed),
        ]
    )


def convolutional(
    shape: tuple[int, ...], classes: int, settings: BodySettings, seed: int
) -> tf_keras.Sequential:
    """Three convolutions and a hidden layer, shaped to be cheap on a CPU."""
    first, second, third, units = (round(settings.width * usual) for usual in _WIDTHS)

    def convolution(name: str, filters: int, size: int, **options: int | str) -> layers.Layer:
        start = _initializer(seed, name)
        return layers.Conv2D(filters, size, use_bias=False, kernel_initializer=start, **options)

    return tf_keras.Sequential(
        [
            tf_keras.Input(shape),
            convolution("first", first, 4, strides=2, padding="same"),
            *_normalised_relu(),
            convolution("second", second, 3),
            layers.MaxPooling2D(padding="same"),
            *_normalised_relu(),
            convolution("third", third, 3),
            *_normalised_relu(),
            layers.Flatten(),
            layers.Dense(units, use_bias=False, kernel_initializer=_initializer(seed, "hidden")),
            *_normalised_relu(),
            *_head(classes, settings, seed),
        ]
    )


def assemble(
    input_shape: tuple[int, ...],
    front: tf_keras.Sequential,
    body: tf_keras.Sequential,
    scale: LabelScale | None,
) -> tf_keras.Sequential:
    """The whole network on raw inputs, without dropout, and frozen but for its last Dense."""
    stack = [layers.Reshape(front.input_shape[1:]), *front.layers]
    stack += [layer for layer in body.layers if not isinstance(layer, layers.Dropout)]
    for layer in stack[:-1]:
        layer.trainable = False
    if scale:
        stack.append(scale.restoring_layer())
    return tf_keras.Sequential([tf_keras.Input(input_shape), *stack])


def _shrinking(image_shape: ImageShape, most: int) -> tf_keras.Sequential:
    factors = [math.ceil(side / most) for side in image_shape[:2]]
    shrink = layers.AveragePooling2D(factors) if max(factors) > 1 else layers.Identity()
    return tf_keras.Sequential([tf_keras.Input(image_shape), shrink])


def _normalised_relu() -> list[layers.Layer]:
    # With the usual momentum of 0.99, the statistics would lag behind a short training.
    return [layers.BatchNormalization(momentum=0.9), layers.ReLU()]


def _head(classes: int, settings: BodySettings, seed: int) -> list[layers.Layer]:
    """Logits, or one value if there are no classes."""
    return [
        layers.Dropout(settings.dropout, seed=derive_seed(seed, "dropout")),
        layers.Dense(classes or 1, kernel_initializer=_initializer(seed, "logits")),
    ]


def _initializer(seed: int, layer: str) -> tf_keras.initializers.Initializer:
    return tf_keras.initializers.GlorotUniform(derive_seed(seed, "start", layer))
