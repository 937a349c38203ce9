"""XLM-RoBERTa's tokeniser, SentencePiece's unigram model, in tensorflow-text's operations."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

import tensorflow as tf
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tfpacbayes.encoders.tokenisers.tokeniser import SPACE

_RESERVED = ("<s>", "<pad>", "</s>", "<unk>")  # XLM-RoBERTa's, for SentencePiece's own three.


class Unigrams(tf.Module):
    """Splits a text into the pieces whose scores have the largest sum.

    Args:
        scores: Each piece and its score, in the order of their ids.
        unknown: The id for characters that no piece has.
        reserved: The pieces that splitting never gives.
        character_map: SentencePiece's compiled rules of normalisation.
    """

    def __init__(
        self,
        scores: Sequence[tuple[str, float]],
        unknown: int,
        reserved: Collection[str],
        character_map: bytes,
    ) -> None:
        import tensorflow_text  # Windows lacks it, and the other tokenisers do without.

        super().__init__()
        model, kinds = ModelProto(), ModelProto.SentencePiece
        model.normalizer_spec.precompiled_charsmap = character_map
        for piece, score in scores:
            kind = kinds.CONTROL if piece in reserved else kinds.NORMAL
            model.pieces.add(piece=piece, score=score, type=kind)
        model.pieces[unknown].type = kinds.UNKNOWN
        self._model = tensorflow_text.SentencepieceTokenizer(model.SerializeToString())
        self._has_rules = bool(character_map)

    @classmethod
    def from_file(cls, path: Path) -> Unigrams:
        """From SentencePiece's own file, with the pieces numbered as XLM-RoBERTa numbers them."""
        model = ModelProto.FromString(path.read_bytes())
        scores = [(piece, 0.0) for piece in _RESERVED]
        scores += [(piece.piece, piece.score) for piece in model.pieces[3:]]
        unknown = _RESERVED.index("<unk>")
        return cls(scores, unknown, _RESERVED, model.normalizer_spec.precompiled_charsmap)

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        """SentencePiece does that as it splits, but without rules it knows only one space."""
        return texts if self._has_rules else tf.strings.regex_replace(texts, f"[{SPACE}]", " ")

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The ids of each text's tokens."""
        return self._model.tokenize(texts)
