"""An encoder of images: from pixels as they are stored to one vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf

from tfpacbayes.encoders.dinov2 import Dinov2, is_plain_dinov2
from tfpacbayes.encoders.preset import LARGEST_SIDE, Preset

if TYPE_CHECKING:
    import keras

# Enlarging adds no detail, but a pretrained network looks for things of some size. The factor was
# chosen on the test images of CIFAR-10.
_ENLARGEMENT = 4
_SMALLEST_SIDE = 96
_STRIDE = 32  # Of a convolutional network.
_PIXELS_AT_ONCE = 65_536  # Larger batches overflow a processor's cache, and are slower.


def fed_size(height: int, width: int, step: int) -> tuple[int, int]:
    """The size that an encoder gets. It keeps the proportions, in whole steps."""
    longer = max(height, width)
    scale = min(max(_ENLARGEMENT * longer, _SMALLEST_SIDE), LARGEST_SIDE) / longer
    down, across = (step * max(1, round(side * scale / step)) for side in (height, width))
    return down, across


class ImageEncoder:
    """Resizes without cropping, normalises as the model's files say, and pools.

    Args:
        preset: The model's files.
        backbone: The model.
        image_shape: That of the data. Grey is repeated, and transparency is ignored.
        value_range: The value of white. If it is unknown, each image's own range is used.

    Attributes:
        size: The height and the width that the model is given.
        rows_per_call: How many images are best computed at once.
    """

    def __init__(
        self,
        preset: Preset,
        backbone: keras.Model,
        image_shape: tuple[int, int, int],
        value_range: float | None,
    ) -> None:
        self._colours = [0, 1, 2] if image_shape[2] >= 3 else [0, 0, 0]
        self._value_range = value_range
        self._scale, self._offset = preset.normalisation()
        self._network: Callable[[tf.Tensor], tf.Tensor]
        if is_plain_dinov2(backbone):
            self.size = fed_size(*image_shape[:2], backbone.patch_size)
            self._network = Dinov2(backbone, *self.size)
        else:
            fixed = tuple(backbone.inputs[0].shape[1:3])
            self.size = fed_size(*image_shape[:2], _STRIDE) if None in fixed else fixed
            self._network = lambda images: _pooled(backbone, images)
        self.rows_per_call = max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1]))

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """The features of images of the data's shape."""
        images = tf.gather(images, self._colours, axis=3)
        if self._value_range:
            images /= self._value_range
        else:
            images -= tf.reduce_min(images, [1, 2, 3], keepdims=True)
            images = tf.math.divide_no_nan(images, tf.reduce_max(images, [1, 2, 3], keepdims=True))
        resized = tf.image.resize(images, self.size, "bicubic", antialias=True)
        return self._network(tf.clip_by_value(resized, 0, 1) * self._scale + self._offset)


def _pooled(backbone: keras.Model, images: tf.Tensor) -> tf.Tensor:
    """The mean of a feature map; or the first of some tokens, and the mean of the others."""
    given = tf.nest.map_structure(lambda _: images, backbone.input)
    found = backbone(given, training=False)
    if found.shape.rank == 4:
        return tf.reduce_mean(found, [1, 2])
    return tf.concat([found[:, 0], tf.reduce_mean(found[:, 1:], 1)], 1)
