"""The other ways in which tools write a category: 02134 and 2134, TRUE and True, None and NaN.

A code is a hash, which cannot be undone. So where a text's other spellings do not follow from its
code, the readers note them here. The notes say only what the code stands for. Which spellings a
network accepts is decided by `respellings`, from the rows that it is fitted on.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.category_codes import category_codes
from tfpacbayes.data.columns import CODES

Codes = NDArray[np.float32]

_SYNONYMS = (
    ("True", "TRUE", "true"),
    ("False", "FALSE", "false"),
    ("", "None", "NONE", "none", "NaT", "#NA", "\\N"),
)
_WIDEST_NUMBER = 12  # Leading zeros are added up to this many digits.
_NUMBER = re.compile(r"(?P<sign>[-+]?)0*(?P<whole>[0-9]+)(?:\.(?P<decimals>[0-9]*?)0*)?")
# For each column's name, pairs of a code and the code of another spelling, as one uint64 each.
_NOTES: dict[str, NDArray[np.uint64]] = {}


def note_texts(column: str, texts: Sequence[str], codes: Codes) -> None:
    """Notes the other spellings of a column's distinct texts, which have these codes."""
    found = [(row, other) for row, text in enumerate(texts) for other in _other_spellings(text)]
    if found:
        rows, others = zip(*found, strict=True)
        note_pairs(column, np.stack([codes[list(rows)], _codes_of(others)], axis=1))


def note_pairs(column: str, pairs: ArrayLike) -> None:
    """Takes back what `noted_pairs` gave, in another process."""
    packed = np.array(pairs, np.float32).reshape(-1).view(np.uint64)
    _NOTES[_key(column)] = np.union1d(_NOTES.get(_key(column), packed[:0]), packed)


def noted_pairs(column: str, codes: Codes) -> Codes:
    """Rows of one of these codes and the code of another spelling of it."""
    pairs = _NOTES.get(_key(column), np.zeros(0, np.uint64)).view(np.float32).reshape(-1, 2)
    return pairs[np.isin(pairs[:, 0], codes)] if len(pairs) else pairs


def respellings(column: str, seen: Codes, kept: Codes) -> Codes:
    """Rows of a code that was never `seen`, and the one of the `kept` codes that it stands for.

    A spelling that was seen stays itself, and one that could mean two seen codes means neither.
    """
    # Codes that get no feature may also be what a new spelling means.
    plain = np.concatenate([np.stack([seen, seen], axis=1), noted_pairs(column, seen)])
    wanted = np.isin(plain[:, 1], plain[np.isin(plain[:, 0], kept), 1])
    pairs = np.concatenate([plain, _padded(plain[wanted]), _synonyms(seen)])
    pairs = np.unique(pairs[~np.isin(pairs[:, 1], seen)], axis=0)
    _, first, counts = np.unique(pairs[:, 1], return_index=True, return_counts=True)
    clear = pairs[first[counts == 1]]
    return clear[np.isin(clear[:, 0], kept), ::-1]


def _synonyms(seen: Codes) -> Codes:
    groups = _synonym_codes()
    pairs = [(a, b) for group in groups for a in group[np.isin(group, seen)] for b in group]
    return np.array(pairs, np.float32).reshape(-1, 2)


@functools.cache
def _synonym_codes() -> list[Codes]:
    return [_codes_of(group) for group in _SYNONYMS]


def _padded(pairs: Codes) -> Codes:
    """The same pairs, with leading zeros before the integer that the second code may be."""
    found = [
        (code, f"{int(number):0{width}}")
        for code, number in pairs[(pairs[:, 1] >= 0) & (pairs[:, 1] < CODES)].tolist()
        for width in range(len(str(int(number))) + 1, _WIDEST_NUMBER + 1)
    ]
    if not found:
        return pairs[:0]
    codes, texts = zip(*found, strict=True)
    return np.stack([np.array(codes, np.float32), _codes_of(texts)], axis=1)


def _other_spellings(text: str) -> set[str]:
    if not text.isascii():
        return {unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)} - {text}
    number = _NUMBER.fullmatch(text) if len(text) < 40 else None
    if not number:
        return set()
    whole, decimals = number["sign"].strip("+") + number["whole"], number["decimals"]
    if decimals:
        return {f"{whole}.{decimals}", f"{whole}.{decimals:0<2}"} - {text}
    # So large an integer has a hash for its code.
    widths = range(9, _WIDEST_NUMBER + 1) if int(whole) >= CODES else ()
    return {whole, *(whole.zfill(width) for width in widths)} - {text}


def _codes_of(texts: Iterable[str]) -> Codes:
    return np.asarray(category_codes([text.encode("utf-8", "backslashreplace") for text in texts]))


def _key(column: str) -> str:
    return unicodedata.normalize("NFC", column.strip()).casefold()
