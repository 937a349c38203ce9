"""How a text travels in a float32 row: its own UTF-8 bytes, three to a value, then zeros.

Each text is treated alone, and the width is fixed, as one that suited the data would tell a model
about it. Readers and exports both use these rules, and stored fingerprints depend on them:

1. A zero byte counts as a space, and spaces at either end are dropped.
2. A text is cut to `MAX_BYTES`, between two characters.
3. What marks a missing cell, such as "NA", is the empty text, since pandas reads it so.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.schema import MISSING_MARKERS, TEXT_WIDTH

if TYPE_CHECKING:
    import tensorflow as tf

WIDTH = TEXT_WIDTH
MAX_BYTES = 3 * WIDTH
_PLACES = (2**16, 2**8, 1)
_MARKERS = frozenset(marker.encode() for marker in MISSING_MARKERS)
_MOST_TRAILING = 3  # The bytes of a character after its first. Each is 0b10xxxxxx.


def encode(texts: Iterable[str | bytes]) -> NDArray[np.float32]:
    """A row of `WIDTH` values for each text."""
    kept = [_cut(_trim(text)) for text in texts]
    rows = np.zeros((len(kept), WIDTH), np.float32)
    used = min(max(map(len, kept), default=0) // 3 + 1, WIDTH)
    triples = np.array(kept, f"S{3 * used}").view(np.uint8).reshape(len(kept), used, 3)
    for place, factor in enumerate(_PLACES):
        rows[:, :used] += triples[:, :, place] * np.float32(factor)
    return rows


def decode(rows: NDArray[np.float32]) -> list[bytes]:
    """The text of each row, which `encode` takes back to that row."""
    used = int(np.flatnonzero(rows.any(axis=0)).max(initial=0)) + 1
    quads = rows[:, :used].astype(">u4").view(np.uint8).reshape(len(rows), used, 4)
    return [row.tobytes().rstrip(b"\0") for row in quads[:, :, 1:]]


def is_cut(text: str | bytes) -> bool:
    """Whether a row holds only the start of this text."""
    return 4 * len(text) > MAX_BYTES and len(_trim(text)) > MAX_BYTES


def encode_tensor(strings: tf.Tensor) -> tf.Tensor:
    """`encode` in TensorFlow, for a vector of strings."""
    import tensorflow as tf

    strings = tf.strings.strip(tf.strings.regex_replace(strings, r"\x00", " "))
    first = MAX_BYTES - _MOST_TRAILING
    around_cut = tf.io.decode_raw(strings, tf.uint8, fixed_length=MAX_BYTES + 1)[:, first + 1 :]
    trails = tf.cast(tf.equal(around_cut // 64, 2), tf.int32)
    ends = MAX_BYTES - tf.reduce_sum(tf.math.cumprod(trails, axis=1, reverse=True), axis=1)
    strings = tf.strings.strip(tf.strings.substr(strings, tf.zeros_like(ends), ends))
    missing = tf.reduce_any(tf.equal(tf.strings.lower(strings)[:, None], MISSING_MARKERS), axis=1)
    kept = tf.io.decode_raw(tf.where(missing, "", strings), tf.uint8, fixed_length=MAX_BYTES)
    triples = tf.reshape(tf.cast(kept, tf.int32), [-1, WIDTH, 3])
    return tf.cast(tf.reduce_sum(triples * _PLACES, axis=2), tf.float32)


def decode_tensor(values: tf.Tensor) -> tf.Tensor:
    """`decode` in TensorFlow. Whatever the values, it gives valid UTF-8."""
    import tensorflow as tf

    in_use = tf.reduce_any(values > 0, axis=0)
    used = tf.reduce_max(tf.where(in_use, tf.range(1, WIDTH + 1), 1))
    numbers = tf.cast(tf.clip_by_value(values[:, :used], 0, 2**24 - 1), tf.int32)
    each_byte = tf.constant([b"", *(bytes([byte]) for byte in range(1, 256))])
    pieces = tf.gather(each_byte, numbers[:, :, None] // _PLACES % 256)
    strings = tf.strings.reduce_join(tf.reshape(pieces, [-1, 3 * used]), axis=1)
    return tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8")


def _trim(text: str | bytes) -> bytes:
    raw = text if isinstance(text, bytes) else text.encode("utf-8", "backslashreplace")
    return raw.replace(b"\0", b" ").strip()


def _cut(raw: bytes) -> bytes:
    if len(raw) > MAX_BYTES:
        end = MAX_BYTES
        while end > MAX_BYTES - _MOST_TRAILING and raw[end] // 64 == 2:
            end -= 1
        raw = raw[:end].strip()
    return b"" if raw.lower() in _MARKERS else raw
