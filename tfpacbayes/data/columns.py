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
_SPACE = r"[\s\p{Z}]+"


class Column(NamedTuple):
    """One feature of a table: numbers, or else categories."""

    name: str
    categorical: bool


def category_codes(cells: Any) -> Any:
    """Hashes strings, or a tensor of them, to a float32 tensor. It imports TensorFlow."""
    import tensorflow as tf

    cells = tf.strings.regex_replace(cells, f"^{_SPACE}|{_SPACE}$", "")
    missing = tf.reduce_any(tf.equal(tf.strings.lower(cells)[..., None], MISSING_MARKERS), axis=-1)
    codes = tf.cast(tf.strings.to_hash_bucket_fast(cells, _CODES), tf.float32)
    return tf.where(missing, MISSING, codes)
