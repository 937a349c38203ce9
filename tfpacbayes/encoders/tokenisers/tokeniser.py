"""What all tokenisers share: tokens that are matched whole, and the markers around a text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import tensorflow as tf

SPACE = r"\t-\r\x85\p{Z}"  # Unicode's, for use within brackets.
CUT = "\0"  # Marks where to split. No text holds it.
Split = Callable[[tf.Tensor], tf.RaggedTensor]


class Pieces(Protocol):
    """A way of splitting text into the pieces of a vocabulary."""

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        """The texts as the vocabulary spells them."""

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The int32 ids of the pieces of each normalised text."""


class Tokeniser(tf.Module):
    """Follows the tokenizers library: the added tokens are found first, and the rest is split.

    Args:
        pieces: How the rest is split.
        added: Tokens such as [MASK], and those of `add_tokens`, as tokenizer.json lists them.
        markers: The ids that start and end a text.
        most_tokens: The longest input, with its markers, if the files state one.
        lowercase: Whether to put the text in small letters before it is normalised.
    """

    def __init__(
        self,
        pieces: Pieces,
        added: Sequence[Mapping[str, Any]],
        *,
        markers: Sequence[int],
        most_tokens: float | None,
        lowercase: bool,
    ) -> None:
        super().__init__()
        self._pieces, self._lowercase = pieces, lowercase
        self.markers, self.most_tokens = markers, most_tokens
        normalised = [token for token in added if token.get("normalized")]
        spelled = self._normalise(tf.constant([t["content"] for t in normalised], tf.string))
        self._raw = _AddedTokens({t["content"]: t for t in added if not t.get("normalized")})
        self._normalised = _AddedTokens(
            {text.decode().strip(): t for text, t in zip(spelled.numpy(), normalised, strict=True)}
        )

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids of each text's tokens, without the markers."""
        return self._raw(texts, lambda rest: self._normalised(self._normalise(rest), self._pieces))

    def _normalise(self, texts: tf.Tensor) -> tf.Tensor:
        return self._pieces.normalise(
            tf.strings.lower(texts, "utf-8") if self._lowercase else texts
        )


class _AddedTokens(tf.Module):
    def __init__(self, tokens: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__()
        spaces = {True: f"[{SPACE}]*", False: ""}
        self._pattern = "|".join(
            spaces[token.get("lstrip", False)]
            + re.escape(text)
            + spaces[token.get("rstrip", False)]
            for text, token in sorted(tokens.items(), key=lambda pair: -len(pair[0]))
        )
        self._ids = table({text: token["id"] for text, token in tokens.items()} | {CUT: -1}, -1)

    def __call__(self, texts: tf.Tensor, split_rest: Split) -> tf.RaggedTensor:
        if not self._pattern:
            return split_rest(texts)
        marked = tf.strings.regex_replace(texts, self._pattern, rf"{CUT}\0{CUT}")
        parts = tf.strings.split(marked, CUT)
        bare = tf.strings.regex_replace(parts.flat_values, f"^[{SPACE}]+|[{SPACE}]+$", "")
        # A token that is itself a space or a line break would be stripped away.
        added = tf.maximum(self._ids.lookup(parts.flat_values), self._ids.lookup(bare))[:, None]
        rest = split_rest(tf.where(added[:, 0] < 0, parts.flat_values, ""))
        ids = tf.concat([rest, tf.ragged.boolean_mask(added, added >= 0)], 1)
        return parts.with_values(ids).merge_dims(1, 2)


def split_words(words: tf.RaggedTensor, split: Split) -> tf.RaggedTensor:
    """The ids of each text's pieces, with each distinct word split only once."""
    distinct, which = tf.unique(words.flat_values)
    return words.with_values(tf.gather(split(distinct), which)).merge_dims(1, 2)


def table(content: Mapping[str, int | str], default: int | str) -> tf.lookup.StaticHashTable:
    """A lookup table."""
    pairs = tf.lookup.KeyValueTensorInitializer(list(content), list(content.values()))
    return tf.lookup.StaticHashTable(pairs, default)
