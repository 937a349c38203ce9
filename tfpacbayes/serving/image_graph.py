"""The graph that turns JPEG, PNG and BMP files into the pixels that the reader gives, or fails.

Each step repeats Pillow's integer arithmetic. Where TensorFlow's decoder would give other pixels,
the graph raises an error, since the certificate would not speak of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import PIL
import tensorflow as tf

from tfpacbayes.readers.images import Shape

CHANNELS = (1, 3)
_LUMA = (19595, 38470, 7471)  # The weights of red, green and blue, in 16 bits.
_REMEDY = "Convert it to 8-bit PNG, or use `tfpacbayes predict`, which reads every format."

# TensorFlow ignores the orientation in EXIF and XMP.
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_ENTRY_BYTES = 12
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_APP1, _START_OF_SCAN, _FILL = 0xE1, 0xDA, 0xFF
_PNG_XMP = b"XML:com.adobe.xmp\0"
_XMP_ORIENTATION = r'\C*?tiff:Orientation(?:="|>)([0-9])\C*'

_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
_BITS = 22
_VALUES_AT_ONCE = 2**18


def pixels(files: tf.Tensor, shape: Shape) -> tf.Tensor:
    """A float32 batch of images of this (height, width, channels), from 0 to 255."""
    height, width, channels = shape

    def one(file: tf.Tensor) -> tf.Tensor:
        image = _colours(file)
        image = _grey(image) if channels == 1 else image
        return tf.ensure_shape(_resize(image, height, width), shape)

    images = tf.map_fn(one, files, fn_output_signature=tf.TensorSpec(shape, tf.uint8))
    return tf.cast(images, tf.float32)


def _colours(file: tf.Tensor) -> tf.Tensor:
    """The upright image in red, green and blue."""
    kinds = [
        (_starts_with(file, b"\xff\xd8\xff"), lambda: _jpeg(file)),
        (_starts_with(file, b"\x89PNG\r\n\x1a\n"), lambda: _png(file)),
    ]
    image, turn = tf.case(kinds, default=lambda: _bmp(file))
    return _upright(tf.ensure_shape(image, [None, None, 3]), turn)


def _jpeg(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # The default method is quicker, and gives other pixels.
    image = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
    is_cmyk = tf.image.extract_jpeg_shape(file)[2] == 4
    return _unless(is_cmyk, "A JPEG file is in CMYK.", image), _jpeg_orientation(file)


def _png(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    turn, has_clear_colour = _png_orientation(file)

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


class _Walk(NamedTuple):
    """How far a file has been read, and the metadata found so far."""

    position: tf.Tensor
    exif: tf.Tensor
    xmp: tf.Tensor
    has_clear_colour: tf.Tensor


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns and mirrors pixels as an orientation from 2 to 8 says."""

    def if_among(values: list[int], change: Callable[[], tf.Tensor]) -> tf.Tensor:
        return tf.cond(tf.reduce_any(tf.equal(orientation, values)), change, lambda: image)

    image = if_among([5, 6, 7, 8], lambda: tf.transpose(image, [1, 0, 2]))
    image = if_among([2, 3, 6, 7], lambda: tf.reverse(image, [1]))
    return if_among([3, 4, 7, 8], lambda: tf.reverse(image, [0]))


def _jpeg_orientation(file: tf.Tensor) -> tf.Tensor:
    """The orientation in the segments before the pixels, or 0."""
    size = _length(file)

    def step(walk: _Walk) -> list[_Walk]:
        lead, marker, high, low = tf.unstack(_bytes(file, walk.position, 4))
        is_segment = (lead == _FILL) & (marker != _FILL) & (marker >= 0xC0)
        length = tf.maximum(256 * high + low, 2)
        content = tf.where(marker == _APP1, _part(file, walk.position + 4, length - 2), "")
        content = tf.where(is_segment, content, "")
        exif = tf.where(_starts_with(content, _EXIF), _part(content, len(_EXIF), length), "")
        position = walk.position + tf.where(is_segment, 2 + length, tf.ones_like(length))
        position = tf.where(is_segment & (marker == _START_OF_SCAN), size, position)
        xmp = tf.where(_starts_with(content, _XMP), content, walk.xmp)
        return [walk._replace(position=position, exif=walk.exif + exif, xmp=xmp)]

    return _orientation(_walk(step, 2, size))


def _png_orientation(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The orientation or 0, and whether a colour is transparent. Packed metadata is an error."""
    size = _length(file)

    def step(walk: _Walk) -> list[_Walk]:
        length = _number(_bytes(file, walk.position, 4), True)
        kind, start = _part(file, walk.position + 4, 4), walk.position + 8
        content = _part(file, start, tf.where(kind == b"IDAT", tf.zeros_like(length), length))
        is_text = tf.reduce_any(tf.equal(kind, [b"tEXt", b"zTXt", b"iTXt"]))
        is_xmp = is_text & _starts_with(content, _PNG_XMP)
        is_packed = (kind == b"zTXt") | (
            (kind == b"iTXt") & _starts_with(content, _PNG_XMP + b"\1")
        )
        is_hex = is_text & _starts_with(content, b"Raw profile type exif\0")
        readable = tf.Assert(
            ~(is_hex | (is_xmp & is_packed)),
            ["A PNG file holds its EXIF or XMP data encoded. Save it upright, without them."],
        )
        with tf.control_dependencies([readable]):
            position = tf.where(kind == b"IEND", size, start + length + 4)
        exif = tf.where(kind == b"eXIf", content, walk.exif)
        exif = tf.where(_starts_with(exif, _EXIF), _part(exif, len(_EXIF), size), exif)
        xmp = tf.where(is_xmp, content, walk.xmp)
        return [_Walk(position, exif, xmp, walk.has_clear_colour | (kind == b"tRNS"))]

    walk = _walk(step, 8, size)
    return _orientation(walk), walk.has_clear_colour


def _starts_with(text: tf.Tensor, start: bytes) -> tf.Tensor:
    """Whether a string has these first bytes."""
    return tf.equal(tf.strings.substr(text, 0, len(start)), start)


def _walk(step: Callable[[_Walk], list[_Walk]], start: int, size: tf.Tensor) -> _Walk:
    first = _Walk(tf.constant(start, tf.int64), *map(tf.constant, ("", "", False)))
    return _Walk(*tf.while_loop(lambda walk: walk.position < size, step, [first])[0])


def _orientation(walk: _Walk) -> tf.Tensor:
    digit = tf.where(
        tf.strings.regex_full_match(walk.xmp, _XMP_ORIENTATION),
        tf.strings.regex_replace(walk.xmp, _XMP_ORIENTATION, r"\1", replace_global=False),
        "0",
    )
    stated = _in_exif(walk.exif)
    return tf.cast(tf.concat([stated, [tf.strings.to_number(digit, tf.int64)]], 0)[0], tf.int32)


def _in_exif(exif: tf.Tensor) -> tf.Tensor:
    """The value of the tag in the first directory, as a vector that is empty without it."""
    big_endian = _starts_with(exif, b"MM")
    directory = _number(_bytes(exif, 4, 4), big_endian)
    count = _number(_bytes(exif, directory, 2), big_endian)
    entries = tf.reshape(_bytes(exif, directory + 2, count * _ENTRY_BYTES), [-1, _ENTRY_BYTES])
    tags, types = _number(entries[:, :2], big_endian), _number(entries[:, 2:4], big_endian)
    short, long = _number(entries[:, 8:10], big_endian), _number(entries[:, 8:], big_endian)
    values = tf.where(types == _SHORT, short, long * tf.cast(types == _LONG, tf.int64))
    return tf.boolean_mask(values, tags == _ORIENTATION_TAG)[-1:]


def _length(text: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(text), tf.int64)


def _part(text: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """So many bytes, or those that there are."""
    start = tf.minimum(tf.cast(start, tf.int64), _length(text))
    return tf.strings.substr(text, start, tf.cast(length, tf.int64))


def _bytes(text: tf.Tensor, start: tf.Tensor | int, length: tf.Tensor | int) -> tf.Tensor:
    """The same as numbers, with zeros past the end."""
    values = tf.cast(tf.io.decode_raw(_part(text, start, length), tf.uint8), tf.int64)
    padded = tf.pad(values, [[0, tf.cast(length, tf.int32) - tf.size(values)]])
    return tf.ensure_shape(padded, [length if isinstance(length, int) else None])


def _number(digits: tf.Tensor, big_endian: tf.Tensor | bool) -> tf.Tensor:
    powers = tf.constant([256**place for place in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(digits * tf.where(big_endian, tf.reverse(powers, [0]), powers), axis=-1)


def _resize(image: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Pillow's bilinear resize of uint8 pixels of shape (any, any, channels), to the last bit.

    `tf.image.resize` gives other pixels, even with `antialias=True`. Pillow rounds its weights to
    22 bits and its sums to a byte after each axis. float64 holds those integers exactly.
    """

    def across_first() -> tf.Tensor:
        return _with_rows(_with_columns(image, width), height)

    def down_first() -> tf.Tensor:
        return _with_columns(_with_rows(image, height), width)

    return tf.cond(_goes_down_first(tf.shape(image), height, width), down_first, across_first)


def _goes_down_first(shape: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """The two orders round differently, so this follows the Pillow that read the examples."""
    if _PILLOW >= (13, 0):
        return shape[0] - height > tf.maximum(0, 2 * (shape[1] - width))
    return (shape[0] > 100 * shape[1]) & (shape[0] > height) & (_PILLOW >= (12, 2))


def _with_columns(image: tf.Tensor, count: int) -> tf.Tensor:
    return tf.transpose(_with_rows(tf.transpose(image, [1, 0, 2]), count), [1, 0, 2])


def _with_rows(image: tf.Tensor, count: int) -> tf.Tensor:
    size = tf.shape(image)[0]
    scale = tf.cast(size, tf.float64) / count
    support = tf.maximum(scale, 1.0)
    centres = (tf.range(count, dtype=tf.float64) + 0.5) * scale
    starts = tf.maximum(tf.cast(centres - support + 0.5, tf.int32), 0)
    stops = tf.minimum(tf.cast(centres + support + 0.5, tf.int32), size)
    taps = starts[:, None] + tf.range(tf.reduce_max(stops - starts))
    distances = (tf.cast(taps, tf.float64) - centres[:, None] + 0.5) * (1 / support)
    weights = tf.maximum(1 - tf.abs(distances), 0.0) * tf.cast(taps < stops[:, None], tf.float64)
    weights /= tf.cumsum(weights, axis=1)[:, -1:]  # Summed in Pillow's order.
    weights = tf.floor(weights * 2**_BITS + 0.5)
    lines = tf.reshape(image, [size, -1])

    # A few rows at a time, so that a photograph is never held in much more than its bytes.
    step = 1 + _VALUES_AT_ONCE // (tf.shape(taps)[1] * tf.shape(lines)[1])

    def with_more(done: tf.Tensor) -> list[tf.Tensor]:
        rows = slice(tf.shape(done)[0], tf.shape(done)[0] + step)
        near = tf.cast(tf.gather(lines, tf.minimum(taps[rows], size - 1)), tf.float64)
        totals = tf.matmul(weights[rows][:, None], near)[:, 0] + 2 ** (_BITS - 1)
        return [tf.concat([done, tf.cast(tf.minimum(totals / 2**_BITS, 255), tf.uint8)], 0)]

    (result,) = tf.while_loop(
        lambda done: tf.shape(done)[0] < count,
        with_more,
        [lines[:0]],
        shape_invariants=[tf.TensorShape([None, None])],
    )
    return tf.reshape(result, [count, tf.shape(image)[1], image.shape[2]])
