"""How a category becomes a float32, by a rule that owes nothing to the other rows.

Readers and exports both use it, and stored fingerprints and vocabularies depend on it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.columns import CODES, MISSING, MISSING_MARKERS

if TYPE_CHECKING:
    import tensorflow as tf

_SPACE = r"[\s\p{Z}]+"
# pandas spells a value by what else its column holds: 1 as 1.0 beside a missing value, and a date
# with a time beside another that has one. A row's code must not depend on the other rows.
_RESPELLINGS = (
    (r"^(-?[0-9]+)\.0+$", r"\1"),
    (r"(:[0-9][0-9])\.0+$", r"\1"),
    (r"(:[0-9][0-9]\.[0-9]*[1-9])0+$", r"\1"),
    (r" \+?00:00:00$", ""),
)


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
    hashes = tf.strings.to_hash_bucket_fast(cells, CODES)
    codes = tf.where(is_integer & (tf.abs(integers) < CODES), integers, hashes)
    return tf.where(missing, MISSING, tf.cast(codes, tf.float32))


def cells_for(codes: NDArray[np.float32]) -> list[str]:
    """Strings with these codes. With them, `verify` drives an export from encoded examples."""
    return ["" if code == MISSING else str(int(code)) for code in codes]
