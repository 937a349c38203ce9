"""An encoder of text: from the bytes in a row to one vector."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfpacbayes.data import text_rows
from tfpacbayes.encoders.backbones import load_backbone
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.encoders.sentence_modules import SentenceModules
from tfpacbayes.encoders.tokenisers.files import load_tokeniser
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.tracer import trace_encoder

_ROWS_PER_CALL = 1024  # The more are sorted together, the less is padded.
_TOKENS_AT_ONCE = 512
_MARKERS = 2  # One token starts a text, and one ends it.


def text_encoder(
    preset: Preset, columns: Mapping[str, np.ndarray]
) -> tuple[TracedEncoder, list[str]]:
    """The encoder of `text_rows`, and a warning for each of these columns whose texts it cuts."""
    features = _TextFeatures(preset)
    encoder = trace_encoder(
        features,
        (text_rows.WIDTH,),
        title=preset.exact_title,
        holding=[features.tokeniser],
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
    """Tokenises, cuts, encodes and pools as the model's files say.

    Attributes:
        tokeniser: From strings to the ids of all their tokens, without the markers.
        most_tokens: How many of those it reads.
    """

    def __init__(self, preset: Preset) -> None:
        self._backbone = load_backbone(preset, "text")
        self._modules = SentenceModules.of(preset)
        self.tokeniser = load_tokeniser(preset, lowercase=self._modules.lowercase)
        stated = self._modules.most_tokens or self.tokeniser.most_tokens
        longest = self._backbone.max_sequence_length
        self.most_tokens = int(min(stated or longest, longest)) - _MARKERS

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        """The features of `text_rows`. Texts of like length are padded and computed together."""
        ids = self._tokenise(text_rows.decode_tensor(rows))[:, : self.most_tokens]
        start, end = (tf.fill([tf.shape(rows)[0], 1], marker) for marker in self.tokeniser.markers)
        ids = tf.concat([start, ids, end], 1)
        lengths = tf.cast(ids.row_lengths(), tf.int32)
        longest_first, padded = tf.argsort(-lengths, stable=True), ids.to_tensor()

        def step(done: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            length = lengths[longest_first[done]]
            chosen = longest_first[done : done + tf.maximum(1, _TOKENS_AT_ONCE // length)]
            mask = tf.sequence_mask(tf.gather(lengths, chosen), length)
            tokens = self._token_vectors(tf.gather(padded, chosen)[:, :length], mask)
            pooled = self._modules.pool(tokens, mask)
            found = tf.tensor_scatter_nd_update(found, chosen[:, None], pooled)
            return done + tf.size(chosen), found

        count = tf.shape(rows)[0]
        first = 0, tf.zeros([count, len(self._modules.poolings) * self._backbone.hidden_dim])
        _, found = tf.while_loop(lambda done, _: done < count, step, first, parallel_iterations=1)
        return self._modules.finish(found)

    def count_cut(self, rows: np.ndarray) -> int:
        """How many of the `text_rows` have more tokens than it reads."""
        spec, count = tf.TensorSpec([None], tf.string), 0
        lengths_of = tf.function(lambda texts: self._tokenise(texts).row_lengths(), [spec])
        for start in range(0, len(rows), _ROWS_PER_CALL):
            texts = text_rows.decode(rows[start : start + _ROWS_PER_CALL])
            least = self.most_tokens - len(self._modules.prompt.encode())
            long = [text for text in texts if len(text) >= least]
            if long:
                strings = tf.strings.unicode_transcode(long, "UTF-8", "UTF-8")
                count += int(np.sum(lengths_of(strings) > self.most_tokens))
        return count

    def _tokenise(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.tokeniser(self._modules.prompt + texts)

    def _token_vectors(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        offered = {"token_ids": ids, "padding_mask": mask, "segment_ids": tf.zeros_like(ids)}
        inputs = {name: tf.cast(offered[name], tf.int32) for name in self._backbone.input}
        found = self._backbone(inputs, training=False)
        return found["sequence_output"] if isinstance(found, dict) else found
