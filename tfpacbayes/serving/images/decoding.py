"""Turns JPEG, PNG and BMP files into the pixels that `readers/images` gives, or fails.

Each step repeats Pillow's integer arithmetic. Where TensorFlow's decoder would give other pixels,
the graph raises an error, since the certificate would not speak of them.
"""

from __future__ import annotations

import tensorflow as tf

from tfpacbayes.readers.images import Shape
from tfpacbayes.serving.images import orientation, resizing
from tfpacbayes.serving.images.orientation import starts_with

CHANNELS = (1, 3)
_LUMA = (19595, 38470, 7471)  # The weights of red, green and blue, in 16 bits.
_REMEDY = "Convert it to 8-bit PNG, or use `tfpacbayes predict`, which reads every format."


def pixels(files: tf.Tensor, shape: Shape) -> tf.Tensor:
    """A float32 batch of images of this (height, width, channels), from 0 to 255."""
    height, width, channels = shape

    def one(file: tf.Tensor) -> tf.Tensor:
        image = _colours(file)
        image = _grey(image) if channels == 1 else image
        return tf.ensure_shape(resizing.resized(image, height, width), shape)

    images = tf.map_fn(one, files, fn_output_signature=tf.TensorSpec(shape, tf.uint8))
    return tf.cast(images, tf.float32)


def _colours(file: tf.Tensor) -> tf.Tensor:
    """The upright image in red, green and blue."""
    kinds = [
        (starts_with(file, b"\xff\xd8\xff"), lambda: _jpeg(file)),
        (starts_with(file, b"\x89PNG\r\n\x1a\n"), lambda: _png(file)),
    ]
    image, turn = tf.case(kinds, default=lambda: _bmp(file))
    return orientation.upright(tf.ensure_shape(image, [None, None, 3]), turn)


def _jpeg(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # The default method is quicker, and gives other pixels.
    image = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
    is_cmyk = tf.image.extract_jpeg_shape(file)[2] == 4
    return _unless(is_cmyk, "A JPEG file is in CMYK.", image), orientation.of_jpeg(file)


def _png(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    turn, has_clear_colour = orientation.of_png(file)

    def is_layout(depth_and_type: str) -> tf.Tensor:
        return tf.strings.regex_full_match(file, rf"\C{{24}}(?:{depth_and_type})\C*")

    # The two decoders match a clear colour differently in 16-bit RGB, and in 2- and 4-bit grey.
    is_unclear = has_clear_colour & is_layout(r"\x10\x02|[\x02\x04]\x00")
    file = _unless(is_unclear, "A PNG file has a transparent colour at an unusual depth.", file)
    image = tf.cond(
        has_clear_colour | is_layout(r"\C[\x04\x06]"),
        lambda: _over_white(tf.io.decode_png(file, 4)),
        lambda: tf.io.decode_png(file, 3),
    )
    return image, turn


def _bmp(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # TensorFlow ignores a palette, masks and compression.
    is_plain = tf.strings.regex_full_match(file, r"BM\C{26}\x18\x00{5}\C*")
    file = _unless(~is_plain, "A file is not JPEG, PNG or 24-bit BMP.", file)
    return tf.io.decode_bmp(file, 3), tf.constant(0)


def _unless(is_wrong: tf.Tensor, cause: str, value: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([tf.Assert(~is_wrong, [f"{cause} {_REMEDY}"])]):
        return tf.identity(value)


def _over_white(image: tf.Tensor) -> tf.Tensor:
    colours, alpha = tf.cast(image[..., :3], tf.int32), tf.cast(image[..., 3:], tf.int32)
    blend = 128 * (colours * alpha + 255 * (255 - alpha) + 128)
    return tf.cast((blend // 256 + blend) // 2**15, tf.uint8)


def _grey(image: tf.Tensor) -> tf.Tensor:
    luma = sum(tf.cast(image[..., i : i + 1], tf.int32) * part for i, part in enumerate(_LUMA))
    return tf.cast((luma + 2**15) // 2**16, tf.uint8)
