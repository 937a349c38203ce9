"""Finds the EXIF or XMP orientation in a JPEG or PNG file, which TensorFlow ignores."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_ENTRY_BYTES = 12
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_APP1, _START_OF_SCAN, _FILL = 0xE1, 0xDA, 0xFF
_PNG_XMP = b"XML:com.adobe.xmp\0"
_XMP_ORIENTATION = r'\C*?tiff:Orientation(?:="|>)([0-9])\C*'


class _Walk(NamedTuple):
    """How far a file has been read, and the metadata found so far."""

    position: tf.Tensor
    exif: tf.Tensor
    xmp: tf.Tensor
    has_clear_colour: tf.Tensor


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns and mirrors pixels as an orientation from 2 to 8 says."""

    def if_among(values: list[int], change: Callable[[], tf.Tensor]) -> tf.Tensor:
        return tf.cond(tf.reduce_any(tf.equal(orientation, values)), change, lambda: image)

    image = if_among([5, 6, 7, 8], lambda: tf.transpose(image, [1, 0, 2]))
    image = if_among([2, 3, 6, 7], lambda: tf.reverse(image, [1]))
    return if_among([3, 4, 7, 8], lambda: tf.reverse(image, [0]))


def of_jpeg(file: tf.Tensor) -> tf.Tensor:
    """The orientation in the segments before the pixels, or 0."""
    size = _length(file)

    def step(walk: _Walk) -> list[_Walk]:
        lead, marker, high, low = tf.unstack(_bytes(file, walk.position, 4))
        is_segment = (lead == _FILL) & (marker != _FILL) & (marker >= 0xC0)
        length = tf.maximum(256 * high + low, 2)
        content = tf.where(marker == _APP1, _part(file, walk.position + 4, length - 2), "")
        content = tf.where(is_segment, content, "")
        exif = tf.where(starts_with(content, _EXIF), _part(content, len(_EXIF), length), "")
        position = walk.position + tf.where(is_segment, 2 + length, tf.ones_like(length))
        position = tf.where(is_segment & (marker == _START_OF_SCAN), size, position)
        xmp = tf.where(starts_with(content, _XMP), content, walk.xmp)
        return [walk._replace(position=position, exif=walk.exif + exif, xmp=xmp)]

    return _orientation(_walked(step, 2, size))


def of_png(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The orientation or 0, and whether a colour is transparent. Packed metadata is an error."""
    size = _length(file)

    def step(walk: _Walk) -> list[_Walk]:
        length = _number(_bytes(file, walk.position, 4), True)
        kind, start = _part(file, walk.position + 4, 4), walk.position + 8
        content = _part(file, start, tf.where(kind == b"IDAT", tf.zeros_like(length), length))
        is_text = tf.reduce_any(tf.equal(kind, [b"tEXt", b"zTXt", b"iTXt"]))
        is_xmp = is_text & starts_with(content, _PNG_XMP)
        is_packed = (kind == b"zTXt") | ((kind == b"iTXt") & starts_with(content, _PNG_XMP + b"\1"))
        is_hex = is_text & starts_with(content, b"Raw profile type exif\0")
        readable = tf.Assert(
            ~(is_hex | (is_xmp & is_packed)),
            ["A PNG file holds its EXIF or XMP data encoded. Save it upright, without them."],
        )
        with tf.control_dependencies([readable]):
            position = tf.where(kind == b"IEND", size, start + length + 4)
        exif = tf.where(kind == b"eXIf", content, walk.exif)
        exif = tf.where(starts_with(exif, _EXIF), _part(exif, len(_EXIF), size), exif)
        xmp = tf.where(is_xmp, content, walk.xmp)
        return [_Walk(position, exif, xmp, walk.has_clear_colour | (kind == b"tRNS"))]

    walk = _walked(step, 8, size)
    return _orientation(walk), walk.has_clear_colour


def starts_with(text: tf.Tensor, start: bytes) -> tf.Tensor:
    """Whether a string has these first bytes."""
    return tf.equal(tf.strings.substr(text, 0, len(start)), start)


def _walked(step: Callable[[_Walk], list[_Walk]], start: int, size: tf.Tensor) -> _Walk:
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
    big_endian = starts_with(exif, b"MM")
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
