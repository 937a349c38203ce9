"""The fixed layer that reads a text by its hashed words and runs of characters.

Stored exports depend on the patterns, the lengths and the hash.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.data import text_rows
from tfpacbayes.data.schema import CODES
from tfpacbayes.layers.fixed_layer import FixedLayer, Shape
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

# Runs of words have the codes below this, and runs of characters those from it on.
_FIRST_OF_CHARACTERS = CODES // 2
_PRIME, _FACTOR = 8_388_593, 1_000_003
_WORDS, _CHARACTERS = (1, 2), (2, 3, 4)
_SPACE = ord(" ")
_CASED_BY_LOCALE = "İÌÍĨĮ"  # In Turkish, Azerbaijani and Lithuanian, besides I and J.
# Punctuation, emoji, and the characters of scripts that put no spaces between words.
_A_WORD_BY_ITSELF = r"[^\pL\pM\pN ]|[\p{Han}\p{Hiragana}\p{Katakana}]"


class Counts(NamedTuple):
    """For each distinct n-gram of each text: the text's row, its code, and how often it occurs."""

    rows: tf.Tensor
    codes: tf.Tensor
    counts: tf.Tensor


class _NGrams(FixedLayer):
    SETTINGS = ("units", "size")
    VARIABLES = ("known", "rarity", "projection")

    def __init__(self, *, units: int, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("units", units, minimum=1)
        check_count("size", size, minimum=1)
        self.units, self.size = int(units), int(size)
        self.supports_jit = False  # XLA has no strings.

    def variable_shapes(self, example_shape: Shape) -> Sequence[Shape]:
        if example_shape != (text_rows.WIDTH,):
            raise ValueError(
                f"NGrams expects one text, received shape {example_shape}. Put a TextColumn layer "
                "before it."
            )
        return [(self.size,), (self.size,), (self.size, self.units)]

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, int]:
        return input_shape[0], self.units

    @staticmethod
    def working_floats(example_shape: Shape, settings: Mapping[str, Any]) -> int:
        return 16 * text_rows.WIDTH  # For a text of usual length.

    @staticmethod
    def compute(
        values: tf.Tensor,
        *,
        units: int,
        size: int,
        known: tf.Tensor,
        rarity: tf.Tensor,
        projection: tf.Tensor,
    ) -> tf.Tensor:
        """The TF-IDF of each text's n-grams, times `projection`. The product is a sparse one."""
        with tf.device("CPU:0"):  # A GPU has no strings, and would add in no fixed order.
            texts = tf.shape(values)[0]
            indices, weights = tf_idf(count(values), texts, known, rarity)
            features = tf.SparseTensor(indices, weights, tf.cast([texts, size], tf.int64))
            return tf.reshape(tf.sparse.sparse_dense_matmul(features, projection), [-1, units])


@keras.saving.register_keras_serializable("tfpacbayes")
class NGrams(_NGrams, keras.layers.Layer):
    """A fixed linear map, to `units` outputs, of a text's hashed word and character n-grams.

    It knows at most `size` of them. A `Vocabulary` gives its variables.
    """


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasNGrams(_NGrams, TfKerasOnly, tf_keras.layers.Layer):
    """`NGrams` for a `tf_keras` model."""


def count(values: tf.Tensor) -> Counts:
    """Hashes each word and pair of words, and each run of 2 to 4 characters within a word."""
    texts = _lower_case(text_rows.decode_tensor(values))
    texts = tf.strings.regex_replace(texts, r"[\s\p{Z}]+", " ")
    words = tf.strings.split(tf.strings.regex_replace(texts, _A_WORD_BY_ITSELF, r" \0 "))
    hashed = words.with_values(tf.strings.to_hash_bucket_fast(words.values, _PRIME))
    characters = tf.strings.unicode_decode(" " + texts + " ", "UTF-8")
    keys = [
        *_runs(hashed, _WORDS),
        *(key + _FIRST_OF_CHARACTERS for key in _runs(characters, _CHARACTERS)),
    ]
    distinct, _, counts = tf.unique_with_counts(tf.concat(keys, axis=0))
    rows, codes = tf.cast(distinct // CODES, tf.int32), tf.cast(distinct % CODES, tf.float32)
    return Counts(rows, codes, tf.cast(counts, tf.float32))


def tf_idf(
    found: Counts, texts: tf.Tensor, known: tf.Tensor, rarity: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The (row, place among the sorted `known` codes) of each known n-gram, and its weight.

    That is (1 + log count) · rarity, scaled so that a text's words have length 1, and so have its
    characters.
    """
    places = tf.minimum(tf.searchsorted(known, found.codes), tf.size(known) - 1)
    is_known = tf.equal(tf.gather(known, places), found.codes)
    rows, codes, counts, places = (tf.boolean_mask(part, is_known) for part in (*found, places))
    weights = (1 + tf.math.log(counts)) * tf.gather(rarity, places)
    halves = 2 * rows + tf.cast(codes >= _FIRST_OF_CHARACTERS, tf.int32)
    lengths = tf.sqrt(tf.math.unsorted_segment_sum(weights * weights, halves, 2 * texts))
    indices = tf.cast(tf.stack([rows, places], axis=1), tf.int64)
    return indices, tf.math.divide_no_nan(weights, tf.gather(lengths, halves))


def _lower_case(texts: tf.Tensor) -> tf.Tensor:
    """The same in every locale, where TensorFlow alone would follow that of the process."""
    texts = tf.strings.lower(texts)  # Only A to Z.
    for letter in _CASED_BY_LOCALE:
        texts = tf.strings.regex_replace(texts, letter, letter.lower())
    return tf.strings.lower(texts, "utf-8")


def _runs(symbols: tf.RaggedTensor, lengths: Sequence[int]) -> Iterator[tf.Tensor]:
    """Row · CODES + hash, for the runs of each length. A space may only start or end a run."""
    rows, size, padding = symbols.value_rowids(), tf.size(symbols.values), [[0, max(lengths)]]
    padded = tf.pad(tf.cast(symbols.values, tf.int64), padding)
    padded_rows = tf.pad(rows, padding, constant_values=-1)
    hashes, is_run = tf.ones_like(rows), tf.ones_like(rows, tf.bool)
    for step in range(max(lengths)):
        last = padded[step : step + size]
        hashes = (hashes * _FACTOR + last) % _PRIME
        is_run &= tf.equal(padded_rows[step : step + size], rows)
        if step + 1 in lengths:
            yield tf.boolean_mask(rows * CODES + hashes, is_run)
        if step:
            is_run &= tf.not_equal(last, _SPACE)
