"""Asks charset-normalizer which encoding a table's text has."""

from __future__ import annotations

import math
import re
from typing import BinaryIO

import charset_normalizer

WINDOWS = "cp1252"
BYTEWISE = ("utf_8", WINDOWS)
_ENCODINGS = [*BYTEWISE, "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_BLOCK_BYTES = 2**14
# After these two bytes, neither UTF-8 nor UTF-16 is in the middle of a character.
_END_OF_CHARACTER = re.compile(rb"[^\xd8-\xdb][\x00-\x7f]")


def encoding_of(file: BinaryIO) -> str | None:
    """The encoding in which a file reads as a table, or None if there is none."""
    sample = _sample(file)
    # The library's own ranking is made for prose, and takes a column of "é" or "°C" for noise.
    readings = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    best = max(
        readings,
        key=lambda reading: (_table_likeness(str(reading)), reading.encoding == "utf_8"),
        default=None,
    )
    if best and (sample.isascii() or _table_likeness(str(best)) > 0):
        return best.encoding
    return None


def _table_likeness(text: str) -> int:
    """A table has separators and line breaks, and no NUL characters."""
    return sum(map(text.count, ",;\t|\r\n")) - text.count("\0")


def _sample(file: BinaryIO) -> bytes:
    """The first block of a file, and the first that is not ASCII. The whole may not fit memory."""
    sample = file.read(_BLOCK_BYTES)
    if sample.isascii():
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        sample += next((block for block in blocks if not block.isascii()), b"")
    for _ in range(_BLOCK_BYTES):
        if _END_OF_CHARACTER.fullmatch(sample[-2:]):
            break
        sample += file.read(4)
    return sample
