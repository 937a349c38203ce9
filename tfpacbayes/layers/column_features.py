"""What the `Columns` layer computes: it imputes, scales and encodes a table's rows."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpacbayes.data.columns import MISSING

VARIABLES = ("centre", "spread", "has_gaps", "vocabulary")
NO_CATEGORY = 0.5  # Fills a short vocabulary. Every code is an integer.
_MOST_DEVIATIONS = 10.0  # Keeps one wild value from overflowing the network.


def compute(
    rows: tf.Tensor,
    *,
    columns: Sequence[tuple[str, bool]],
    categories: int,
    standardise: bool,
    flag_missing: bool,
    **fitted: tf.Variable,
) -> tf.Tensor:
    """The numbers, then whether each was missing, then the one-hot categories."""
    numeric = [i for i, (_, categorical) in enumerate(columns) if not categorical]
    coded = [i for i, (_, categorical) in enumerate(columns) if categorical]
    rows = tf.where(tf.math.is_nan(rows), MISSING, rows)
    features = []
    if numeric:
        values = tf.gather(rows, numeric, axis=1)
        missing = tf.equal(values, MISSING)
        values = tf.where(missing, fitted["centre"], values)
        if standardise:
            values = (values - fitted["centre"]) / fitted["spread"]
            values = tf.clip_by_value(values, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        features.append(values)
        if flag_missing:
            # A flag that training never raised would meet weights that learned nothing.
            features.append(tf.where(missing, fitted["has_gaps"], 0.0))
    if coded:
        found = tf.equal(tf.gather(rows, coded, axis=1)[:, :, None], fitted["vocabulary"])
        features.append(tf.reshape(tf.cast(found, tf.float32), [-1, len(coded) * categories]))
    return tf.concat(features, axis=1)
