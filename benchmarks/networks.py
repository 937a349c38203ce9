"""The networks and the data that are timed. Time does not depend on the values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import tfpacbayes as pb

WIDE = (600, 600, 600)
FC_300_100 = (300, 100)
INPUTS, CLASSES = 784, 10
_PATCHES, _WIDTH, _HEADS = 16, 64, 4


def examples(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Random inputs of MNIST's size, and random labels."""
    rng = np.random.default_rng(seed)
    return rng.random((count, INPUTS), np.float32), rng.integers(CLASSES, size=count)


def mlp(widths: Sequence[int]) -> keras.Model:
    """A plain Keras 3 network."""
    hidden = [keras.layers.Dense(width, "relu") for width in widths]
    return keras.Sequential([keras.Input((INPUTS,)), *hidden, keras.layers.Dense(CLASSES)])


def stock_mlp(widths: Sequence[int], layer: Callable[..., Any]) -> tf_keras.Model:
    """The same network from one of TensorFlow Probability's layers."""
    hidden = [layer(width, activation=tf.nn.relu) for width in widths]
    return tf_keras.Sequential([tf_keras.Input((INPUTS,)), *hidden, layer(CLASSES)])


def record() -> keras.Model:
    """The network of saved_models/mnist."""
    return _on_images(pb.Wavelets(wavelengths=(6,)), keras.layers.Dense(CLASSES, use_bias=False))


def cnn() -> keras.Model:
    """Two learned convolutions and two dense layers."""
    layers = keras.layers
    return _on_images(
        layers.Conv2D(32, 3, activation="relu"),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dense(CLASSES),
    )


def transformer() -> keras.Model:
    """Two blocks of attention over patches. All but its Dense layers take the traced path."""
    layers, pixels = keras.layers, keras.Input((INPUTS,))
    h = layers.Dense(_WIDTH)(layers.Reshape((_PATCHES, -1))(pixels))
    for _ in range(2):
        normal = layers.LayerNormalization()(h)
        h += layers.MultiHeadAttention(_HEADS, _WIDTH // _HEADS)(normal, normal)
        h += layers.Dense(_WIDTH)(layers.Dense(4 * _WIDTH, "relu")(layers.LayerNormalization()(h)))
    return keras.Model(pixels, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(h)))


def _on_images(*layers: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((INPUTS,)), keras.layers.Reshape((28, 28, 1)), *layers])
