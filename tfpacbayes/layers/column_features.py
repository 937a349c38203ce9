"""What the `Columns` layer computes: it imputes, scales and encodes a table's rows."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.schema import CODES, MISSING, TEXT, Kind, as_columns, slices

VARIABLES = ("centre", "spread", "has_gaps", "vocabulary")
NO_CATEGORY = 0.5  # Fills a short vocabulary. Every code is an integer.
_MOST_DEVIATIONS = 10.0  # Keeps one wild value from overflowing the network.


def compute(
    rows: tf.Tensor,
    *,
    columns: Sequence[tuple[str, Kind]],
    categories: int,
    standardise: bool,
    flag_missing: bool,
    spellings: str = "",
    **fitted: tf.Variable,
) -> tf.Tensor:
    """The numbers, then whether each was missing, then the one-hot categories."""
    numeric = [i for i, (_, categorical) in enumerate(columns) if not categorical]
    coded = [i for i, (_, kind) in enumerate(columns) if kind and kind != TEXT]
    if len(numeric + coded) < len(columns):
        rows = rows[:, : len(numeric + coded)]  # Other layers read the text.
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
        found = matches(tf.gather(rows, coded, axis=1), fitted["vocabulary"], spellings)
        features.append(tf.reshape(tf.cast(found, tf.float32), [-1, len(coded) * categories]))
    return tf.concat(features, axis=1)


def text_column(rows: tf.Tensor, *, columns: Sequence[tuple[str, Kind]], index: int) -> tf.Tensor:
    """What `TextColumn` computes: column number `index`, as `text_rows.decode_tensor` takes it."""
    return rows[:, slices(as_columns(columns))[index]]


def matches(codes: tf.Tensor, vocabulary: tf.Tensor, spellings: str) -> tf.Tensor:
    """For each row and categorical column, whether the cell is each category of the vocabulary."""
    return tf.equal(respell(codes, vocabulary.shape[0], spellings)[:, :, None], vocabulary)


def respell(codes: tf.Tensor, columns: int, spellings: str) -> tf.Tensor:
    """Replaces each other spelling of a category by the code that it stands for."""
    if not spellings:
        return codes
    # A hash table of constants, since TFLite has no operation for a search.
    pairs = unpack_spellings(spellings, columns)
    is_pair = pairs[0] != -MISSING
    size = int(is_pair.sum() + columns) | 1
    starts = np.arange(columns) * (size // columns)  # A code has another bucket in each column.
    homes = (pairs[0].clip(-CODES, CODES).astype(int) + starts[:, None])[is_pair] % size
    order = np.argsort(homes)
    places = np.arange(len(homes)) - np.searchsorted(homes[order], homes[order])
    table = np.full((2, size, places.max(initial=0) + 1), np.nan, np.float32)
    table[:, homes[order], places] = pairs[:, is_pair][:, order]
    buckets = (tf.cast(tf.clip_by_value(codes, -CODES, CODES), tf.int32) + starts) % size
    is_written = tf.equal(tf.gather(table[0], buckets), codes[:, :, None])
    meant = tf.reduce_sum(tf.where(is_written, tf.gather(table[1], buckets), 0.0), axis=2)
    return tf.where(tf.reduce_any(is_written, axis=2), meant, codes)


def pack_spellings(respellings: Sequence[NDArray[np.float32]]) -> str:
    """The setting `spellings`, from each categorical column's sorted rows of (written, meant)."""
    table = np.full((2, len(respellings), max(map(len, respellings))), -MISSING, "<f4")
    for column, pairs in enumerate(respellings):
        table[:, column, : len(pairs)] = pairs.T
    return base64.b64encode(table.tobytes()).decode()


def unpack_spellings(spellings: str, columns: int) -> NDArray[np.float32]:
    """What is written and what is meant, by column. `-MISSING` fills the shorter ones."""
    return np.frombuffer(base64.b64decode(spellings), "<f4").reshape(2, columns, -1)
