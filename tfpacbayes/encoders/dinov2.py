"""DINOv2 (Oquab et al., 2023) on images of any whole number of patches."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.encoders.transformer import (
    Attention,
    Dense,
    FeedForward,
    LayerNorm,
    Weights,
    stored,
)

if TYPE_CHECKING:
    import keras

_USUAL_ROWS = 16  # Of patches, in an image of 224 pixels.
_CUBIC = -0.75  # PyTorch's parameter of Keys's kernel. TensorFlow's is -0.5.


def is_plain_dinov2(backbone: keras.Model) -> bool:
    """Whether `Dinov2` computes it. The largest model and those with registers differ."""
    return type(backbone).__name__ == "DINOV2Backbone" and not (
        backbone.use_swiglu_ffn or backbone.num_register_tokens
    )


class Dinov2:
    """Gives the class token and the mean of the patches, as the paper's linear classifiers read."""

    def __init__(self, backbone: keras.Model, height: int, width: int) -> None:
        embeddings, epsilon = Weights(backbone.embeddings), backbone.layernorm.epsilon
        self._patch = backbone.patch_size
        self._grid = height // self._patch, width // self._patch
        self._project = Dense(embeddings, "projection", 3 * self._patch**2)
        positions = embeddings["position_embeddings"][0]
        self._class_token = stored(embeddings["cls_token"] + positions[0])
        self._positions = stored(_on_grid(positions[1:], *self._grid))
        self._blocks = [
            (
                LayerNorm(block, "norm1", epsilon),
                Attention(block, block["layer_scale1/lambda1"]),
                LayerNorm(block, "norm2", epsilon),
                FeedForward(block, "fc1", "fc2", block["layer_scale2/lambda1"]),
            )
            for block in map(Weights, backbone.encoder.layers)
        ]
        self._norm = LayerNorm(Weights(backbone.layernorm), backbone.layernorm.name, epsilon)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        (rows, columns), patch, width = self._grid, self._patch, self._norm.width
        length = 1 + rows * columns
        cut = tf.transpose(tf.reshape(images, [-1, patch, columns, 3 * patch]), [0, 2, 1, 3])
        patches = self._project(tf.reshape(cut, [-1, 3 * patch**2]))
        patches = tf.reshape(patches, [-1, length - 1, width]) + self._positions
        first = tf.tile(self._class_token, [tf.shape(patches)[0], 1, 1])
        tokens = tf.reshape(tf.concat([first, patches], 1), [-1, width])
        for first_norm, attention, second_norm, feed_forward in self._blocks:
            tokens += attention(first_norm(tokens), length)
            tokens += feed_forward(second_norm(tokens))
        tokens = tf.reshape(self._norm(tokens), [-1, length, width])
        return tf.concat([tokens[:, 0], tf.reduce_mean(tokens[:, 1:], 1)], 1)


def _on_grid(positions: NDArray[np.float32], rows: int, columns: int) -> NDArray[np.float32]:
    """The embeddings of a square grid, for a grid that is no larger than the usual one.

    The usual grid is interpolated as the transformers library does, and as in training. But the
    stored embeddings are rough between the points that training read. The library's interpolation
    to 8 or 9 rows adds half to the error on CIFAR-10, so smaller grids are smoothed from the usual.
    """
    side = math.isqrt(len(positions))
    square = positions.reshape(side, side, -1).astype(np.float64)
    usual = _resampled(_resampled(square, _USUAL_ROWS).swapaxes(0, 1), _USUAL_ROWS).swapaxes(0, 1)
    resized = tf.image.resize(usual, (rows, columns), "bicubic", antialias=True)
    return np.reshape(resized, (rows * columns, -1))


def _resampled(values: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Cubic interpolation along the first axis, without antialiasing."""
    centres = (np.arange(count) + 0.5) * len(values) / count - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
    far = _CUBIC * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d <= 1, near, far)[:, :, None, None]
    return np.sum(weights * values[taps.clip(0, len(values) - 1)], axis=1)
