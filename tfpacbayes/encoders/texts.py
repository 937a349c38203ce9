"""An encoder of text: from the bytes in a row to one vector."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import keras
import numpy as np
import tensorflow as tf

from tfpacbayes.data import text_rows
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.encoders.word_pieces import WordPieces
from tfpacbayes.graph.either_keras import layers_within
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.tracer import trace_encoder

_ROWS_PER_CALL = 1024  # The more are sorted together, the less is padded.
_TOKENS_AT_ONCE = 512
_MARKERS = 2  # One token starts a text, and one ends it.
_POOLINGS = {"pooling_mode_cls_token": "first", "pooling_mode_max_tokens": "max"}


def text_encoder(
    preset: Preset, columns: Mapping[str, np.ndarray]
) -> tuple[TracedEncoder, list[str]]:
    """The encoder of `text_rows`, and a warning for each of these columns whose texts it cuts."""
    features = _TextFeatures(preset)
    encoder = trace_encoder(
        features,
        (text_rows.WIDTH,),
        title=preset.title,
        holding=[features.tokenise],
        rows_per_call=_ROWS_PER_CALL,
    )
    cut = {name: features.count_cut(rows) for name, rows in columns.items()}
    warnings = [
        f"{count:,} of the {len(columns[name]):,} texts in {name!r} are cut: {preset.title} reads "
        f"only the first {features.most_tokens} tokens, which are words or parts of words. The "
        "export cuts new texts alike, so the bound holds."
        for name, count in cut.items()
        if count
    ]
    return encoder, warnings


class _TextFeatures:
    """Pools and normalises as a sentence-transformers model says, or else takes the mean token.

    Attributes:
        tokenise: From strings to the ids of all their tokens, without the markers.
        most_tokens: How many of those it reads.
    """

    def __init__(self, preset: Preset) -> None:
        self._backbone, tokenizer = preset.backbone("text"), preset.tokenizer()
        for layer in layers_within(self._backbone):
            # keras-hub's BERT approximates the GELU that these models were trained with.
            if getattr(getattr(layer, "activation", None), "__name__", "") == "gelu_approximate":
                layer.activation = keras.activations.gelu
        self._markers = tokenizer.start_token_id, tokenizer.end_token_id
        self.tokenise: Callable[[tf.Tensor], tf.RaggedTensor] = tokenizer
        if hasattr(tokenizer, "suffix_indicator"):
            strips = preset.settings("tokenizer_config.json").get("strip_accents")
            self.tokenise = WordPieces(
                tokenizer.get_vocabulary(),
                tokenizer.oov_token,
                lowercase=tokenizer.lowercase,
                strip_accents=tokenizer.lowercase if strips is None else strips,
            )
        trained_on = preset.settings("sentence_bert_config.json").get("max_seq_length")
        longest = self._backbone.max_sequence_length
        self.most_tokens: int = min(trained_on or longest, longest) - _MARKERS
        pooling = preset.settings("1_Pooling/config.json")
        self._pooling = next((way for key, way in _POOLINGS.items() if pooling.get(key)), "mean")
        self._normalises = any("Normalize" in m["type"] for m in preset.settings("modules.json"))

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        """The features of `text_rows`. Texts of like length are padded and computed together."""
        ids = self.tokenise(text_rows.decode_tensor(rows))[:, : self.most_tokens]
        start, end = (tf.fill([tf.shape(rows)[0], 1], marker) for marker in self._markers)
        ids = tf.concat([start, ids, end], 1)
        lengths = tf.cast(ids.row_lengths(), tf.int32)
        longest_first, padded = tf.argsort(-lengths, stable=True), ids.to_tensor()

        def step(done: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            length = lengths[longest_first[done]]
            chosen = longest_first[done : done + tf.maximum(1, _TOKENS_AT_ONCE // length)]
            mask = tf.sequence_mask(tf.gather(lengths, chosen), length)
            tokens = self._token_vectors(tf.gather(padded, chosen)[:, :length], mask)
            pooled = self._pool(tokens, mask[:, :, None])
            found = tf.tensor_scatter_nd_update(found, chosen[:, None], pooled)
            return done + tf.size(chosen), found

        count = tf.shape(rows)[0]
        first = 0, tf.zeros([count, self._backbone.hidden_dim])
        _, found = tf.while_loop(lambda done, _: done < count, step, first, parallel_iterations=1)
        return tf.math.l2_normalize(found, 1) if self._normalises else found

    def count_cut(self, rows: np.ndarray) -> int:
        """How many of the `text_rows` have more tokens than it reads."""
        spec, count = tf.TensorSpec([None], tf.string), 0
        lengths_of = tf.function(lambda texts: self.tokenise(texts).row_lengths(), [spec])
        for start in range(0, len(rows), _ROWS_PER_CALL):
            texts = text_rows.decode(rows[start : start + _ROWS_PER_CALL])
            long = [text for text in texts if len(text) >= self.most_tokens]
            if long:
                strings = tf.strings.unicode_transcode(long, "UTF-8", "UTF-8")
                count += int(np.sum(lengths_of(strings) > self.most_tokens))
        return count

    def _token_vectors(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        offered = {"token_ids": ids, "padding_mask": mask, "segment_ids": tf.zeros_like(ids)}
        inputs = {name: tf.cast(offered[name], tf.int32) for name in self._backbone.input}
        found = self._backbone(inputs, training=False)
        return found["sequence_output"] if isinstance(found, dict) else found

    def _pool(self, tokens: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        if self._pooling == "first":
            return tokens[:, 0]
        if self._pooling == "max":
            return tf.reduce_max(tf.where(mask, tokens, tokens.dtype.min), 1)
        weights = tf.cast(mask, tf.float32)
        return tf.reduce_sum(tokens * weights, 1) / tf.reduce_sum(weights, 1)
