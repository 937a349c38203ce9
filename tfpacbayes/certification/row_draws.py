"""Applies one Bayesian layer under an independent draw of its weights for each row."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.estimators import BayesianConvolution


@dataclasses.dataclass(frozen=True)
class Rows:
    """A layer's outputs. With `times`, no noise has reached them, and each stands for so many."""

    values: tf.Tensor
    times: tf.Tensor | None = None

    def repeated(self) -> tf.Tensor:
        if self.times is None:
            return self.values
        return tf.gather(self.values, tf.range(tf.shape(self.values)[0] * self.times) // self.times)


def _normal(shape: Any, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_normal(shape, seed, alg="philox")


def draw_outputs(
    layer: BayesianLayer, inputs: Rows, stddevs: Mapping[str, tf.Tensor], seed: tf.Tensor
) -> tf.Tensor:
    """Draws each row's outputs from the Gaussian that its own draw of the weights would give."""
    mean = tf.matmul(inputs.values, layer.kernel_mean)
    variance = tf.matmul(tf.square(inputs.values), tf.square(stddevs["kernel"]))
    if layer.use_bias:
        mean = tf.nn.bias_add(mean, layer.bias_mean)
        variance = tf.nn.bias_add(variance, tf.square(stddevs["bias"]))
    mean, stddev = (Rows(part, inputs.times).repeated() for part in (mean, tf.sqrt(variance)))
    return mean + stddev * _normal(tf.shape(mean), seed)


def draw_weights(
    layer: BayesianLayer,
    inputs: tf.Tensor,
    stddevs: Mapping[str, tf.Tensor],
    seeds: tf.Tensor,
) -> tf.Tensor:
    """Draws a kernel and a bias for each row, and applies them at all of its positions."""
    if isinstance(layer, BayesianConvolution):
        inputs = _patches(layer, inputs)
    rows, positions = tf.shape(inputs)[0], tuple(inputs.shape[1:-1])
    shape = layer.kernel_mean.shape
    kernels = layer.kernel_mean + stddevs["kernel"] * _normal([rows, *shape], seeds[0])
    outputs = tf.matmul(
        tf.reshape(inputs, [rows, math.prod(positions), layer.fan_in]),
        tf.reshape(kernels, [rows, layer.fan_in, shape[-1]]),
    )
    if layer.use_bias:
        outputs += layer.bias_mean + stddevs["bias"] * _normal([rows, 1, shape[-1]], seeds[1])
    return tf.reshape(outputs, [rows, *positions, shape[-1]])


class EmbeddingDraw:
    """Draws only the vectors that a row looks up: each once, however often the row needs it."""

    def __init__(self, layer: BayesianLayer, stddev: tf.Tensor, seed: tf.Tensor) -> None:
        self._layer, self._stddev, self._seed = layer, stddev, seed
        self._uses = 0
        self._keys = tf.zeros([0], tf.int64)  # A key stands for one row's draw of one token.
        self._noise = tf.zeros([0, layer.output_dim])

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        """The vectors for one use of the layer."""
        layer, known = self._layer, tf.size(self._keys)
        tokens = tf.cast(tf.reshape(inputs, [-1, math.prod(inputs.shape[1:])]), tf.int64)
        keys = tf.range(tf.shape(tokens, tf.int64)[0])[:, None] * layer.input_dim + tokens
        # Keys stay in the order of their first appearance, so the known ones keep their places.
        self._keys, places = tf.unique(tf.concat([self._keys, tf.reshape(keys, [-1])], 0))
        self._uses += 1
        seed = tf.random.experimental.stateless_fold_in(self._seed, self._uses, alg="philox")
        fresh = _normal([tf.size(self._keys) - known, layer.output_dim], seed)
        self._noise = tf.concat([self._noise, fresh], 0)
        mean, stddev = (layer.apply_kernel(inputs, t) for t in (layer.kernel_mean, self._stddev))
        return mean + stddev * tf.reshape(tf.gather(self._noise, places[known:]), tf.shape(mean))


def _patches(layer: BayesianConvolution, inputs: tf.Tensor) -> tf.Tensor:
    """For each position of the output, the values under the kernel."""
    inputs, padding = layer.padded(inputs)
    rank = len(layer.kernel_size)
    windows = (layer.kernel_size, layer.strides, layer.dilation_rate)
    sizes = ([1] * (3 - rank) + [*window, 1] for window in windows)
    if rank == 1:
        return tf.image.extract_patches(inputs[:, None], *sizes, padding=padding)[:, 0]
    return tf.image.extract_patches(inputs, *sizes, padding=padding)
