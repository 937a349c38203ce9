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


def _on_images(*layers: keras.Layer) -> keras.Model:
    return keras.Sequential([keras.Input((INPUTS,)), keras.layers.Reshape((28, 28, 1)), *layers])
