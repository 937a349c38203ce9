"""How a table's cells become float32, by rules that owe nothing to the other rows.

Readers and exports both use these rules, and stored fingerprints and vocabularies depend on them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# Finite, so that it passes the checks that every other input does.
MISSING = float(np.finfo(np.float32).min)
# Cells that mean "missing", in any letter case and with any spaces around them.
MISSING_MARKERS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "<na>")
_CODES = 2**24  # float32 holds every integer below this.
_LITERAL = "\x01"  # This character and a number stand for that code itself.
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


def category_codes(cells: Any) -> Any:
    """Hashes strings, or a tensor of them, to a float32 tensor. It imports TensorFlow."""
    import tensorflow as tf

    cells = tf.strings.regex_replace(cells, f"^{_SPACE}|{_SPACE}$", "")
    for pattern, rewrite in _RESPELLINGS:
        cells = tf.strings.regex_replace(cells, pattern, rewrite)
    missing = tf.reduce_any(tf.equal(tf.strings.lower(cells)[..., None], MISSING_MARKERS), axis=-1)
    codes = tf.cast(tf.strings.to_hash_bucket_fast(cells, _CODES), tf.float32)
    literal = tf.strings.regex_full_match(cells, f"{_LITERAL}[0-9]{{1,8}}")
    digits = tf.where(literal, tf.strings.regex_replace(cells, _LITERAL, ""), "0")
    return tf.where(missing, MISSING, tf.where(literal, tf.strings.to_number(digits), codes))


def cells_for(codes: Any) -> list[str]:
    """Strings with these codes. With them, `verify` drives an export from encoded examples."""
    return ["" if code == MISSING else f"{_LITERAL}{int(code)}" for code in codes]
