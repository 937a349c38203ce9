"""An encoder of text: from the bytes in a row to one vector."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import slices
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.backbones import load_backbone
from tfpacbayes.encoders.cut import MOST_TOKENS, Cut, thinned
from tfpacbayes.encoders.network import EncoderNetwork
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.encoders.sentence_modules import SentenceModules
from tfpacbayes.encoders.tokenisers.files import load_tokeniser

_TOKENS_AT_ONCE = 512
_MARKERS = 2  # One token starts a text, and one ends it.
_MADE_UP = (  # They are of about one length, so that little is padding.
    "We waited at the station for an hour, and then walked home.",
    "The committee will publish its report on prices in the spring.",
    "Can you tell me why this does not work on my computer?",
    "Most of these plants need little water and a lot of light.",
    "I did not expect much, but it was better than the first.",
    "She scored twice in the second half, and the crowd stood up.",
)


class TextNetwork(EncoderNetwork):
    """Tokenises, cuts, encodes and pools `text_rows` as the model's files say."""

    input_shape = (text_rows.WIDTH,)
    rows_per_call = 1024  # The more are sorted together, the less is padded.

    def __init__(self, preset: Preset) -> None:
        self.preset, self.backbone = preset, load_backbone(preset, "text")
        self._modules = SentenceModules.of(preset)
        self._tokeniser = load_tokeniser(preset, lowercase=self._modules.lowercase)
        self.holding = [self._tokeniser]
        stated = self._modules.most_tokens or self._tokeniser.most_tokens
        longest = self.backbone.max_sequence_length
        self._most_tokens = int(min(stated or longest, longest)) - _MARKERS
        spec = tf.TensorSpec([None], tf.string)
        self._lengths = tf.function(lambda texts: self._tokenise(texts).row_lengths(), [spec])

    def features(self, rows: tf.Tensor) -> tf.Tensor:
        width = len(self._modules.poolings) * self.backbone.hidden_dim
        return self._modules.finish(self._by_length(rows, self._pooled, [width]))

    def features_for_training(self, rows: tf.Tensor) -> tf.Tensor:
        ids = self._ids(rows)
        mask = tf.sequence_mask(ids.row_lengths())
        return self._modules.finish(self._pooled(ids.to_tensor(), mask))

    def count_tokens(self, rows: Inputs) -> NDArray[np.int64]:
        return np.minimum(self._whole_lengths(rows), self._most_tokens) + _MARKERS

    def made_up_rows(self) -> Inputs:
        return text_rows.encode(_MADE_UP)

    def before(self, cut: Cut, rows: tf.Tensor) -> tf.Tensor:
        """Each token has one more value, which is 0 if it is padding."""

        def states(ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
            tokens = cut.read(lambda: self._pooled(ids, mask))
            lengths = tf.math.count_nonzero(mask, 1, dtype=tf.int32)
            is_real = tf.sequence_mask(lengths, MOST_TOKENS, tf.float32)[:, :, None]
            return tf.concat([is_real * thinned(tokens, lengths, MOST_TOKENS), is_real], 2)

        return self._by_length(rows, states, [MOST_TOKENS, self.backbone.hidden_dim + 1])

    def after(self, cut: Cut, states: tf.Tensor) -> tf.Tensor:
        mask = tf.sequence_mask(tf.math.count_nonzero(states[:, :, -1], 1))
        tokens = states[:, : tf.shape(mask)[1], :-1]
        pooled = cut.resume(lambda: self._pooled(tf.zeros_like(mask, tf.int32), mask), tokens)
        return self._modules.finish(pooled)

    def warnings(self, source: Source) -> list[str]:
        """One for each column whose texts it cuts."""
        x, columns = source.train.x, source.columns or ()
        places = zip(columns, slices(columns), strict=True)
        cut = {one.name: self._count_cut(x[:, at]) for one, at in places if one.is_text}
        return [
            f"{count:,} of the {len(x):,} texts in {name!r} are cut: "
            f"{self.preset.title} reads only the first {self._most_tokens} tokens, which are words "
            "or parts of words. The export cuts new texts alike, so the bound holds."
            for name, count in cut.items()
            if count
        ]

    def _count_cut(self, rows: Inputs) -> int:
        least = self._most_tokens - len(self._modules.prompt.encode())
        return int(np.sum(self._whole_lengths(rows, least) > self._most_tokens))

    def _whole_lengths(self, rows: Inputs, least_bytes: int = 0) -> NDArray[np.int64]:
        """In tokens, before any are cut, of each text that has so many bytes."""
        found = [np.zeros(0, np.int64)]
        for start in range(0, len(rows), self.rows_per_call):
            texts = text_rows.decode(rows[start : start + self.rows_per_call])
            if long := [text for text in texts if len(text) >= least_bytes]:
                found.append(self._lengths(tf.strings.unicode_transcode(long, "UTF-8", "UTF-8")))
        return np.concatenate(found)

    def _by_length(
        self,
        rows: tf.Tensor,
        compute: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        shape: list[int],
    ) -> tf.Tensor:
        """Pads texts of like length together, and has `compute` turn their ids into this shape."""
        ids = self._ids(rows)
        lengths = tf.cast(ids.row_lengths(), tf.int32)
        longest_first, padded = tf.argsort(-lengths, stable=True), ids.to_tensor()

        def step(done: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            length = lengths[longest_first[done]]
            chosen = longest_first[done : done + tf.maximum(1, _TOKENS_AT_ONCE // length)]
            mask = tf.sequence_mask(tf.gather(lengths, chosen), length)
            computed = compute(tf.gather(padded, chosen)[:, :length], mask)
            found = tf.tensor_scatter_nd_update(found, chosen[:, None], computed)
            return done + tf.size(chosen), found

        count = tf.shape(rows)[0]
        first = 0, tf.zeros([count, *shape])
        return tf.while_loop(lambda done, _: done < count, step, first, parallel_iterations=1)[1]

    def _ids(self, rows: tf.Tensor) -> tf.RaggedTensor:
        ids = self._tokenise(text_rows.decode_tensor(rows))[:, : self._most_tokens]
        start, end = (tf.fill([tf.shape(rows)[0], 1], one) for one in self._tokeniser.markers)
        return tf.concat([start, ids, end], 1)

    def _tokenise(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self._tokeniser(self._modules.prompt + texts)

    def _pooled(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        offered = {"token_ids": ids, "padding_mask": mask, "segment_ids": tf.zeros_like(ids)}
        inputs = {name: tf.cast(offered[name], tf.int32) for name in self.backbone.input}
        found = self.backbone(inputs, training=False)
        tokens = found["sequence_output"] if isinstance(found, dict) else found
        return self._modules.pool(tokens, mask)
