"""Gives each text a few numbers, so that texts with nearly the same words lie near each other."""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

WIDTH = 64
_BUCKETS = 2**14
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_SPELLING = 0.01  # Keeps texts apart, just, that differ only in letter case or punctuation.


def of(texts: Sequence[bytes]) -> NDArray[np.float32]:
    """For each text, the sum of a random vector for each distinct word, scaled by their number.

    An empty text is missing, and so NaN.
    """
    vectors, sketches = _vectors(), np.empty((len(texts), WIDTH), np.float32)
    for sketch, text in zip(sketches, texts, strict=True):
        words = _WORD.findall(text.decode(errors="replace").lower())
        buckets = sorted({zlib.crc32(word.encode()) % _BUCKETS for word in words})
        sketch[:] = vectors[buckets].sum(axis=0) / max(1, len(buckets)) ** 0.5
        sketch += _SPELLING * vectors[zlib.crc32(text) % _BUCKETS] if text else np.nan
    return sketches


@functools.cache
def _vectors() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((_BUCKETS, WIDTH), np.float32)
