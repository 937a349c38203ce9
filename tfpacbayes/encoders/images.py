"""An encoder of images: from pixels as they are stored to one vector."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import keras
import keras_hub
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.backbones import load_backbone
from tfpacbayes.encoders.cut import MOST_TOKENS, Cut, thinned
from tfpacbayes.encoders.network import EncoderNetwork
from tfpacbayes.encoders.preset import LARGEST_SIDE, Preset
from tfpacbayes.errors import EncoderError

_MOST_CHANNELS = 4
# Enlarging adds no detail, but a pretrained network looks for things of some size. The factor was
# chosen on the test images of CIFAR-10.
_ENLARGEMENT = 4
_SMALLEST_SIDE = 96
_STRIDE = 32  # Of a convolutional network.
_PIXELS_AT_ONCE = 65_536  # Larger batches overflow a processor's cache, and are slower.
_PIXELS_IN_A_TOKEN = 196  # A convolutional network does about as much for each of its weights.
_USUAL_ROWS = 16  # Of patches, in an image of 224 pixels.
_CUBIC = -0.75  # PyTorch's parameter of Keys's kernel. TensorFlow's is -0.5.


class ImageNetwork(EncoderNetwork):
    """Resizes without cropping, normalises as the model's files say, encodes and pools.

    Args:
        preset: The model's files.
        image_shape: That of the data. Grey is repeated, and transparency is ignored.
        value_range: The value of white. If it is unknown, each image's own range is used.
    """

    def __init__(
        self, preset: Preset, image_shape: tuple[int, int, int], value_range: float | None
    ) -> None:
        if image_shape[2] > _MOST_CHANNELS:
            raise EncoderError(
                f"An encoder reads grey or colour images, and these have {image_shape[2]} "
                "channels. Keep three of them, or leave out --encoder."
            )
        self.preset, self.input_shape, self._value_range = preset, image_shape, value_range
        self.backbone = backbone = load_backbone(preset, "images")
        self._scale, self._offset = _normalisation(preset)
        if _is_plain_dinov2(backbone):
            self._size = _fed_size(*image_shape[:2], backbone.patch_size)
            self._network = _dinov2_for(backbone, self._size)
        else:
            fixed = tuple(backbone.inputs[0].shape[1:3])
            self._size = _fed_size(*image_shape[:2], _STRIDE) if None in fixed else fixed
            self._network = functools.partial(_call, backbone)
        self.rows_per_call = max(1, _PIXELS_AT_ONCE // math.prod(self._size))

    def features(self, rows: tf.Tensor) -> tf.Tensor:
        images = tf.gather(rows, [0, 1, 2] if self.input_shape[2] >= 3 else [0, 0, 0], axis=3)
        if self._value_range:
            images /= self._value_range
        else:
            images -= tf.reduce_min(images, [1, 2, 3], keepdims=True)
            images = tf.math.divide_no_nan(images, tf.reduce_max(images, [1, 2, 3], keepdims=True))
        resized = tf.image.resize(images, self._size, "bicubic", antialias=True)
        return _pool(self._network(tf.clip_by_value(resized, 0, 1) * self._scale + self._offset))

    def count_tokens(self, rows: Inputs) -> NDArray[np.int64]:
        return np.full(len(rows), math.ceil(math.prod(self._size) / _PIXELS_IN_A_TOKEN))

    def made_up_rows(self) -> Inputs:
        coarse = np.random.default_rng(0).random((4, 4, 4, self.input_shape[2]))
        return np.asarray(tf.image.resize(coarse, self.input_shape[:2])) * (self._value_range or 1)

    def before(self, cut: Cut, rows: tf.Tensor) -> tf.Tensor:
        states = cut.read(lambda: self.features(rows))
        if not cut.is_at_input or states.shape[1] <= MOST_TOKENS:
            return states
        return thinned(states, tf.fill(tf.shape(rows)[:1], states.shape[1]), MOST_TOKENS)

    def after(self, cut: Cut, states: tf.Tensor) -> tf.Tensor:
        blank = tf.zeros([tf.shape(states)[0], *self._size, 3])
        return _pool(cut.resume(lambda: self._network(blank), states))

    def warnings(self, source: Source) -> list[str]:
        stretched = (
            "The range of these pixels is unknown, so the encoder takes each image's darkest value "
            "for black and its brightest for white. To avoid that, store them as uint8."
        )
        return [] if self._value_range else [stretched]


def _normalisation(preset: Preset) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the offset of each colour, for pixels between 0 and 1."""
    only = {"do_flip_channel_order": [False], "rescale_offset": [False]}
    processor = preset.settings("preprocessor_config.json", only)
    with preset.reading("normalisation"):
        if processor:  # keras-hub does not read it.
            rescales = processor.get("do_rescale", True)
            scale, offset = processor.get("rescale_factor", 1 / 255) if rescales else 1, 0
            if processor.get("do_normalize", True):
                mean, stddev = (np.array(processor[key]) for key in ("image_mean", "image_std"))
                scale, offset = scale / stddev, -mean / stddev
        elif converter := keras_hub.layers.ImageConverter.from_preset(str(preset.folder)):
            scale, offset = converter.scale or 1, converter.offset or 0
        else:
            raise ValueError("There is no preprocessor_config.json")
    return np.array(np.multiply(255, scale), np.float32), np.array(offset, np.float32)


def _fed_size(height: int, width: int, step: int) -> tuple[int, int]:
    """The size that an encoder gets. It keeps the proportions, in whole steps."""
    longer = max(height, width)
    scale = min(max(_ENLARGEMENT * longer, _SMALLEST_SIDE), LARGEST_SIDE) / longer
    down, across = (step * max(1, round(side * scale / step)) for side in (height, width))
    return down, across


def _call(backbone: keras.Model, images: tf.Tensor) -> tf.Tensor:
    return backbone(tf.nest.map_structure(lambda _: images, backbone.input), training=False)


def _pool(found: tf.Tensor) -> tf.Tensor:
    """The mean of a feature map; or the first of some tokens, and the mean of the others."""
    if found.shape.rank == 4:
        return tf.reduce_mean(found, [1, 2])
    return tf.concat([found[:, 0], tf.reduce_mean(found[:, 1:], 1)], 1)


def _is_plain_dinov2(backbone: keras.Model) -> bool:
    """The largest model and those with registers are left at their usual size."""
    return type(backbone).__name__ == "DINOV2Backbone" and not (
        backbone.use_swiglu_ffn or backbone.num_register_tokens
    )


def _dinov2_for(backbone: keras.Model, size: tuple[int, int]) -> Callable[[tf.Tensor], tf.Tensor]:
    """DINOv2's layers (Oquab et al., 2023) on images of any whole number of patches.

    keras-hub's backbone takes only squares, and its positions are not those of training.
    """
    embeddings, (rows, columns) = backbone.embeddings, (s // backbone.patch_size for s in size)
    stored = np.asarray(embeddings.position_embeddings)[0]
    positions = np.concatenate([stored[:1], _on_grid(stored[1:], rows, columns)])

    def tokens(images: tf.Tensor) -> tf.Tensor:
        patches = embeddings.patch_embeddings.projection(images)
        patches = tf.reshape(patches, [-1, rows * columns, backbone.hidden_dim])
        first = tf.tile(embeddings.cls_token, [tf.shape(patches)[0], 1, 1])
        last, _ = backbone.encoder(tf.concat([first, patches], 1) + positions, training=False)
        return backbone.layernorm(last)

    return tokens


def _on_grid(positions: NDArray[np.float32], rows: int, columns: int) -> NDArray[np.float32]:
    """The embeddings of a square grid, for a grid that is no larger than the usual one.

    The usual grid is interpolated as the transformers library does, and as in training. But the
    stored embeddings are rough between the points that training read. The library's interpolation
    to 8 or 9 rows adds half to the error on CIFAR-10, so smaller grids are smoothed from the usual.
    """
    side = math.isqrt(len(positions))
    square = positions.reshape(side, side, -1).astype(np.float64)
    usual = _resample(_resample(square, _USUAL_ROWS).swapaxes(0, 1), _USUAL_ROWS).swapaxes(0, 1)
    resized = tf.image.resize(usual, (rows, columns), "bicubic", antialias=True)
    return np.reshape(resized, (rows * columns, -1))


def _resample(values: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Cubic interpolation along the first axis, without antialiasing."""
    centres = (np.arange(count) + 0.5) * len(values) / count - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    near = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1
    far = _CUBIC * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d <= 1, near, far)[:, :, None, None]
    return np.sum(weights * values[taps.clip(0, len(values) - 1)], axis=1)
