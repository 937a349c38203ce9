"""RoBERTa's tokeniser, byte-level byte-pair encoding, in TensorFlow's own operations.

keras-hub's writes to a cache as it runs, so it is no fixed function and cannot be certified.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfpacbayes.encoders.tokenisers.tokeniser import CUT, SPACE, split_words, table

_WORD = rf"'(?:[stmd]|re|ve|ll)| ?\p{{L}}+| ?\p{{N}}+| ?[^{SPACE}\p{{L}}\p{{N}}\x00]+|[{SPACE}]+"
_LAST_SPACE = rf"[{SPACE}][^{SPACE}]"  # Of several spaces, the last goes with the next word.
_PRINTABLE = frozenset([*range(33, 127), *range(161, 173), *range(174, 256)])


class BytePairs(tf.Module):
    """Starts from a word's bytes, and joins neighbours in the order of the `merges`."""

    def __init__(
        self, ids: Mapping[str, int], merges: Sequence[Sequence[str]], *, add_prefix_space: bool
    ) -> None:
        super().__init__()
        # A vocabulary writes the other bytes as the characters from 256 on.
        spare = iter(range(256, 512))
        letters = (chr(byte if byte in _PRINTABLE else next(spare)) for byte in range(256))
        self._of_byte = tf.constant([ids.get(letter, -1) for letter in letters])
        self._ranks = table(
            {f"{ids[left]} {ids[right]}": rank for rank, (left, right) in enumerate(merges)},
            len(merges),
        )
        self._merged = tf.constant([ids[left + right] for left, right in merges])
        self._never, self._adds_prefix_space = len(merges), add_prefix_space

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        """It changes nothing."""
        return texts

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids of each text's tokens."""
        replace = tf.strings.regex_replace
        if self._adds_prefix_space:
            texts = replace(texts, "^[^ ]", r" \0")
        marked = replace(replace(texts, _LAST_SPACE, rf"{CUT}\0"), _WORD, rf"\0{CUT}")
        return split_words(tf.strings.split(marked, CUT), self._pieces)

    def _pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Each step makes the best merge of every word. `owner` is the word of each piece."""

        def step(ids: tf.Tensor, owner: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
            place, names = tf.range(tf.size(ids)), tf.strings.as_string(ids)
            rank = self._ranks.lookup(names + " " + tf.roll(names, -1, 0))
            has_next = tf.concat([owner[1:], [-1]], 0)[: tf.size(ids)] == owner
            rank = tf.where(has_next, rank, self._never)
            is_best = (rank == _least(rank, owner)) & (rank < self._never)
            joins = is_best & (place == _least(tf.where(is_best, place, tf.size(ids)), owner))
            ids = tf.where(joins, tf.gather(self._merged, tf.where(joins, rank, 0)), ids)
            kept = ~tf.roll(joins, 1, 0)
            return ids[kept], owner[kept], tf.reduce_any(joins)

        ids = tf.gather(self._of_byte, tf.strings.unicode_decode(words, "ISO-8859-1"))
        ids = tf.ragged.boolean_mask(ids, ids >= 0)
        vector = tf.TensorShape([None])
        merged, owner, _ = tf.while_loop(
            lambda ids, owner, changed: changed,
            step,
            (ids.flat_values, ids.value_rowids(), True),
            (vector, vector, tf.TensorShape([])),
        )
        return tf.RaggedTensor.from_value_rowids(merged, owner, ids.nrows(), validate=False)


def _least(values: tf.Tensor, owner: tf.Tensor) -> tf.Tensor:
    """For each value, the least of its word."""
    return tf.gather(tf.math.segment_min(values, owner), owner)
