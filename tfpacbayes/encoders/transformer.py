"""A transformer's blocks in inference, on the weights that keras-hub has loaded.

keras-hub's own layers are written for XLA, which an export cannot count on, and take over half as
long again without it. Here the tokens stay one matrix, and constant factors are in the kernels.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import keras

_MASKED = -1e9


class Weights:
    """A layer's variables as arrays, by the end of their path."""

    def __init__(self, layer: keras.Layer) -> None:
        self._variables = layer.weights

    def __getitem__(self, end: str) -> np.ndarray:
        (variable,) = (one for one in self._variables if f"/{one.path}".endswith(f"/{end}"))
        return np.asarray(variable, np.float32)


def stored(values: ArrayLike) -> tf.Variable:
    """A variable, since a graph with large constants is slow to copy and has a limited size."""
    return tf.Variable(np.asarray(values, np.float32), trainable=False)


class Dense:
    """The layer `name`, with `inputs` values in a row, and its outputs multiplied by `factor`."""

    def __init__(
        self, weights: Weights, name: str, inputs: int, factor: ArrayLike = 1, before: float = 1
    ) -> None:
        factor = np.asarray(factor, np.float32)
        self._kernel = stored(weights[f"{name}/kernel"].reshape(inputs, -1) * (factor * before))
        self._bias = stored(weights[f"{name}/bias"].ravel() * factor)
        self.outputs: int = self._bias.shape[0]

    def __call__(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(tokens, self._kernel), self._bias)


class LayerNorm:
    """The layer `name`, on a matrix with a token in each row."""

    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        self._gamma, self._beta = (stored(weights[f"{name}/{part}"]) for part in ("gamma", "beta"))
        self._epsilon = epsilon
        self.width: int = self._beta.shape[0]

    def __call__(self, tokens: tf.Tensor) -> tf.Tensor:
        centred = tokens - tf.reduce_mean(tokens, 1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), 1, keepdims=True)
        scaled = centred * tf.math.rsqrt(variance + self._epsilon) * self._gamma
        return tf.nn.bias_add(scaled, self._beta)


class Attention:
    """Keras's MultiHeadAttention of a sequence with itself, times `factor`."""

    def __init__(self, weights: Weights, factor: ArrayLike = 1) -> None:
        width, self._heads, self._size = weights["query/kernel"].shape
        self._query = Dense(weights, "query", width, 1 / math.sqrt(self._size))
        self._key, self._value = Dense(weights, "key", width), Dense(weights, "value", width)
        self._output = Dense(weights, "attention_output", self._heads * self._size, factor)

    def __call__(
        self, tokens: tf.Tensor, length: tf.Tensor | int, offsets: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`tokens` holds sequences of `length`, one after another. See `offsets_of`."""

        def by_head(dense: Dense) -> tf.Tensor:
            parts = tf.reshape(dense(tokens), [-1, length, self._heads, self._size])
            return tf.transpose(parts, [0, 2, 1, 3])

        scores = tf.matmul(by_head(self._query), by_head(self._key), transpose_b=True)
        shares = tf.nn.softmax(scores if offsets is None else scores + offsets)
        mixed = tf.transpose(tf.matmul(shares, by_head(self._value)), [0, 2, 1, 3])
        return self._output(tf.reshape(mixed, [-1, self._heads * self._size]))


def offsets_of(mask: tf.Tensor) -> tf.Tensor:
    """What makes `Attention` ignore the tokens at which `mask` is false."""
    return tf.where(mask, 0.0, _MASKED)[:, None, None, :]


class FeedForward:
    """Two Dense layers around the exact GELU, times `factor`.

    With z = x / √2, GELU(x) = (z + z·erf(z)) / √2.
    """

    def __init__(self, weights: Weights, first: str, second: str, factor: ArrayLike = 1) -> None:
        width = len(weights[f"{first}/kernel"])
        self._first = Dense(weights, first, width, math.sqrt(0.5))
        self._second = Dense(weights, second, self._first.outputs, factor, before=math.sqrt(0.5))

    def __call__(self, tokens: tf.Tensor) -> tf.Tensor:
        z = self._first(tokens)
        return self._second(z * (tf.math.erf(z) + 1))
