"""BERT's tokeniser in TensorFlow's own operations.

With keras-hub's, an export would load only beside tensorflow-text. It also keeps the accents that
uncased models were trained without, which makes "café" an unknown word.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping

import tensorflow as tf

from tfpacbayes.encoders.tokenisers.tokeniser import split_words, table

_CONTINUED = "##"
_LONGEST_WORD = 100  # Characters. A longer word is unknown.
_SPACE = r"[\t\n\r\p{Z}]"
_DROPPED = r"[\p{C}\x{FFFD}]"
_CHINESE = (
    r"[\x{4E00}-\x{9FFF}\x{3400}-\x{4DBF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}"
    r"\x{2F800}-\x{2FA1F}]"
)
_PUNCTUATION = r"[\p{P}[:punct:]]"
_CODE_POINTS = 0x30000  # No later one has a case or an accent.


class WordPieces(tf.Module):
    """Splits each word into the longest pieces that the vocabulary has, from the left."""

    def __init__(
        self,
        ids: Mapping[str, int],
        unknown: str,
        *,
        lowercase: bool,
        strip_accents: bool,
        split_chinese: bool,
    ) -> None:
        super().__init__()
        self._unknown, self._longest = ids[unknown], max(len(piece.encode()) for piece in ids)
        self._ids = table(ids, -1)
        self._strips_accents, self._splits_chinese = strip_accents, split_chinese
        # "a" keeps the table from being empty.
        self._plain = table({"a": "a", **_plain_forms(lowercase, strip_accents)}, "")

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        """The texts without control characters, and with the case and accents that it knows."""
        replace = tf.strings.regex_replace
        texts = replace(replace(texts, _SPACE, " "), _DROPPED, "")
        if self._splits_chinese:
            texts = replace(texts, _CHINESE, r" \0 ")
        characters = tf.strings.unicode_split(texts, "UTF-8")
        plain = self._plain.lookup(characters.flat_values)
        plain = tf.where(plain == "", characters.flat_values, plain)
        texts = tf.strings.reduce_join(characters.with_values(plain), axis=1)
        return replace(texts, r"\p{Mn}", "") if self._strips_accents else texts

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids of each text's tokens."""
        words = tf.strings.split(tf.strings.regex_replace(texts, _PUNCTUATION, r" \0 "))
        return split_words(words, self._pieces)

    def _pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Each step takes one piece from every word that has something left."""
        sizes = tf.range(1, self._longest + 1)
        count = tf.size(words)

        def step(ids: tf.Tensor, left: tf.Tensor, rests: tf.Tensor) -> tuple[tf.Tensor, ...]:
            marker = tf.where(tf.shape(ids)[1] > 0, len(_CONTINUED), 0)
            lengths = tf.strings.length(rests)
            tried = tf.tile(sizes[None], [tf.size(rests), 1])
            starts = tf.tile(rests[:, None], [1, self._longest])
            found = self._ids.lookup(tf.strings.substr(starts, tf.zeros_like(tried), tried))
            fits = (found >= 0) & (tried > marker) & (tried <= lengths[:, None])
            size = tf.reduce_max(tf.where(fits, tried, 0), axis=1)
            taken = tf.reduce_max(tf.where(tried == size[:, None], found + 1, -1), axis=1)
            ids = tf.concat([ids, tf.scatter_nd(left[:, None], taken, [count])[:, None]], 1)
            rests = tf.strings.join([_CONTINUED, tf.strings.substr(rests, size, lengths)])
            goes_on = tf.where((size > 0) & (size < lengths))[:, 0]
            return ids, tf.gather(left, goes_on), tf.gather(rests, goes_on)

        is_long = tf.strings.length(words, "UTF8_CHAR") > _LONGEST_WORD
        # It holds each id plus 1, then zeros; and -1 where no piece fits, as none fits a space.
        ids, _, _ = tf.while_loop(
            lambda ids, left, rests: tf.size(left) > 0,
            step,
            (tf.zeros([count, 0], tf.int32), tf.range(count), tf.where(is_long, " ", words)),
            (tf.TensorShape([None, None]), tf.TensorShape([None]), tf.TensorShape([None])),
        )
        only_unknown = tf.where(tf.range(tf.shape(ids)[1]) == 0, self._unknown + 1, 0)
        ids = tf.where(tf.reduce_any(ids < 0, axis=1, keepdims=True), only_unknown, ids)
        return tf.ragged.boolean_mask(ids - 1, ids > 0)


def _plain_forms(lowercase: bool, strip_accents: bool) -> dict[str, str]:
    """The characters that change: to small letters, and to a letter followed by its accents."""
    forms = {}
    for character in map(chr, range(_CODE_POINTS)):
        plain = character.lower() if lowercase else character
        plain = unicodedata.normalize("NFD", plain) if strip_accents else plain
        if plain != character:
            forms[character] = plain
    return forms
