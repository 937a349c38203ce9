"""How a category becomes a float32, and the other ways in which tools spell it.

A category's code owes nothing to the other rows. Readers and exports both use it, and stored
fingerprints and vocabularies depend on it.

Tools write 02134 as 2134, TRUE as True, and None as NaN. A code is a hash, which cannot be undone,
so a reader lists the codes of each text's other spellings in `Column.spellings`. That list says
only what a code stands for. Which spellings a network accepts is decided by `respellings`, from
the rows that it is fitted on.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import farmhash
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.schema import CODES, MISSING, MISSING_MARKERS

if TYPE_CHECKING:
    import tensorflow as tf

Codes = NDArray[np.float32]

# The module is cityhash's or pyfarmhash's, as setup.py says.
_fingerprint = getattr(farmhash, "Fingerprint64", None) or farmhash.fingerprint64
_SPACES = "\t\n\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000"
_SPACES += "".join(map(chr, range(0x2000, 0x200B)))
_INTEGER = re.compile("0|-?[1-9][0-9]{0,7}")
# pandas spells a value by what else its column holds: 1 as 1.0 beside a missing value, and a date
# with a time beside another that has one. A row's code must not depend on the other rows.
_RESPELLINGS = (
    (r"^(-?[0-9]+)\.0+$", r"\1"),
    (r"(:[0-9][0-9])\.0+$", r"\1"),
    (r"(:[0-9][0-9]\.[0-9]*[1-9])0+$", r"\1"),
    (r" \+?00:00:00$", ""),
)
_SYNONYMS = (
    ("True", "TRUE", "true"),
    ("False", "FALSE", "false"),
    ("", "None", "NONE", "none", "NaT", "#NA", "\\N"),
)
_TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--")
_WIDEST_NUMBER = 12  # Leading zeros are added up to this many digits.
_WIDEST_GUESS = 5  # A word's hash is that of such a number once in 1,500 times.
_NUMBER = re.compile(r"(?P<sign>[-+]?)0*(?P<whole>[0-9]+)(?:\.(?P<decimals>[0-9]*?)0*)?")


def codes_of(texts: Iterable[str]) -> Codes:
    """The code of each text."""
    return np.fromiter(map(_code, texts), np.float32)


def _code(text: str) -> float:
    text = text.strip(_SPACES)
    for pattern, rewrite in _RESPELLINGS if text.endswith("0") else ():
        text = re.sub(pattern, rewrite, text)
    if text.lower() in MISSING_MARKERS:
        return MISSING
    # An integer is its own code, so an array of such categories needs no encoding.
    if _INTEGER.fullmatch(text) and abs(int(text)) < CODES:
        return int(text)
    return int(_fingerprint(text.encode("utf-8", "backslashreplace")) % CODES)


def category_codes(cells: ArrayLike | tf.Tensor) -> tf.Tensor:
    """`codes_of` in TensorFlow, for an export's graph."""
    import tensorflow as tf

    for pattern, rewrite in ((f"^[{_SPACES}]+|[{_SPACES}]+$", ""), *_RESPELLINGS):
        cells = tf.strings.regex_replace(cells, pattern, rewrite)
    missing = tf.reduce_any(tf.equal(tf.strings.lower(cells)[..., None], MISSING_MARKERS), axis=-1)
    is_integer = tf.strings.regex_full_match(cells, _INTEGER.pattern)
    integers = tf.strings.to_number(tf.where(is_integer, cells, "0"), tf.int64)
    hashes = tf.strings.to_hash_bucket_fast(cells, CODES)  # This is FarmHash's fingerprint.
    codes = tf.where(is_integer & (tf.abs(integers) < CODES), integers, hashes)
    return tf.where(missing, MISSING, tf.cast(codes, tf.float32))


def cells_for(codes: NDArray[np.float32]) -> list[str]:
    """Strings with these codes. With them, `verify` drives an export from encoded examples."""
    return ["" if code == MISSING else str(int(code)) for code in codes]


def other_spellings(texts: Iterable[str]) -> Codes:
    """Rows of a text's code and the code of another spelling of it, where it has any."""
    found = [(text, other) for text in texts for other in _other_spellings(text)]
    if not found:
        return np.zeros((0, 2), np.float32)
    return np.stack([codes_of(side) for side in zip(*found, strict=True)], axis=1)


@functools.cache
def spellings_of_short_codes() -> Codes:
    """`other_spellings` of 00 to 09999, for a column whose texts nobody has seen."""
    widths = range(2, _WIDEST_GUESS + 1)
    return other_spellings(f"{n:0{width}}" for width in widths for n in range(10 ** (width - 1)))


def plain_typography(text: str) -> str:
    """Undoes what word processors and web pages do: curly quotes, dashes, wide letters, spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).split())


def similar_names(names: Iterable[str]) -> list[str]:
    """Those of some distinct names that differ from another only in case or in typography."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(plain_typography(name).casefold(), []).append(name)
    return [name for group in spellings.values() if len(group) > 1 for name in group]


def respellings(spellings: Codes, seen: Codes, kept: Codes) -> Codes:
    """Rows of a code that was never `seen`, and the one of the `kept` codes that it stands for.

    A spelling that was seen stays itself, and one that could mean two seen codes means neither.

    Args:
        spellings: What `other_spellings` gave for the column's texts.
        seen: The codes of the rows that the network is fitted on.
        kept: Those of them that get a feature.
    """
    of_seen = spellings[np.isin(spellings[:, 0], seen)]
    # Codes that get no feature may also be what a new spelling means.
    plain = np.concatenate([np.stack([seen, seen], axis=1), of_seen])
    wanted = np.isin(plain[:, 1], plain[np.isin(plain[:, 0], kept), 1])
    pairs = np.concatenate([plain, _with_leading_zeros(plain[wanted]), _synonyms(seen)])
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
    return [codes_of(group) for group in _SYNONYMS]


def _with_leading_zeros(pairs: Codes) -> Codes:
    """The same pairs, with leading zeros before the integer that the second code may be."""
    found = [
        (code, f"{int(number):0{width}}")
        for code, number in pairs[(pairs[:, 1] >= 0) & (pairs[:, 1] < CODES)].tolist()
        for width in range(len(str(int(number))) + 1, _WIDEST_NUMBER + 1)
    ]
    if not found:
        return pairs[:0]
    codes, texts = zip(*found, strict=True)
    return np.stack([np.array(codes, np.float32), codes_of(texts)], axis=1)


def _other_spellings(text: str) -> set[str]:
    if not text.isascii():
        forms = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
        return {*forms, plain_typography(text)} - {text}
    number = _NUMBER.fullmatch(text) if len(text) < 40 else None
    if not number:
        return set()
    whole, decimals = number["sign"].strip("+") + number["whole"], number["decimals"]
    if decimals:
        return {f"{whole}.{decimals}", f"{whole}.{decimals:0<2}"} - {text}
    # So large an integer has a hash for its code.
    widths = range(9, _WIDEST_NUMBER + 1) if int(whole) >= CODES else ()
    return {whole, *(whole.zfill(width) for width in widths)} - {text}
