"""How a table's cells become float32, by rules that owe nothing to the other rows.

Readers and exports both use these rules, and stored fingerprints and vocabularies depend on them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import tensorflow as tf

# Finite, so that it passes the checks that every other input does.
MISSING = float(np.finfo(np.float32).min)
# Cells that mean "missing", in any letter case and with any spaces around them.
MISSING_MARKERS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "<na>")
_CODES = 2**24  # float32 holds every integer below this.
_SPACE = r"[\s\p{Z}]+"
# pandas spells a value by what else its column holds: 1 as 1.0 beside a missing value, and a date
# with a time beside another that has one. A row's code must not depend on the other rows.
_RESPELLINGS = (
    (r"^(-?[0-9]+)\.0+$", r"\1"),
    (r"(:[0-9][0-9])\.0+$", r"\1"),
    (r"(:[0-9][0-9]\.[0-9]*[1-9])0+$", r"\1"),
    (r" \+?00:00:00$", ""),
)


class Column(NamedTuple):
    """One feature of a table: numbers, or else categories."""

    name: str
    categorical: bool


def category_codes(cells: ArrayLike | tf.Tensor) -> tf.Tensor:
    """Maps strings, or a tensor of them, to a float32 tensor. It imports TensorFlow."""
    import tensorflow as tf

    cells = tf.strings.regex_replace(cells, f"^{_SPACE}|{_SPACE}$", "")
    for pattern, rewrite in _RESPELLINGS:
        cells = tf.strings.regex_replace(cells, pattern, rewrite)
    missing = tf.reduce_any(tf.equal(tf.strings.lower(cells)[..., None], MISSING_MARKERS), axis=-1)
    # An integer is its own code, so an array of such categories needs no encoding.
    is_integer = tf.strings.regex_full_match(cells, "0|-?[1-9][0-9]{0,7}")
    integers = tf.strings.to_number(tf.where(is_integer, cells, "0"), tf.int64)
    hashes = tf.strings.to_hash_bucket_fast(cells, _CODES)
    codes = tf.where(is_integer & (tf.abs(integers) < _CODES), integers, hashes)
    return tf.where(missing, MISSING, tf.cast(codes, tf.float32))


def cells_for(codes: NDArray[np.float32]) -> list[str]:
    """Strings with these codes. With them, `verify` drives an export from encoded examples."""
    return ["" if code == MISSING else str(int(code)) for code in codes]


def are_codes(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each value is the code of some category."""
    return (values == MISSING) | ((values % 1 == 0) & (np.abs(values) < _CODES))
