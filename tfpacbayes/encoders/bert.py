"""BERT and its relatives, of which MiniLM is one: from token ids to a vector for each token."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorflow as tf

from tfpacbayes.encoders.transformer import (
    Attention,
    FeedForward,
    LayerNorm,
    Weights,
    offsets_of,
    stored,
)

if TYPE_CHECKING:
    import keras

BACKBONES = ("BertBackbone", "DistilBertBackbone", "RobertaBackbone", "XLMRobertaBackbone")


class Bert:
    """Computes what one of the `BACKBONES` does, with the exact GELU that it was trained with."""

    def __init__(self, backbone: keras.Model) -> None:
        weights = Weights(backbone)
        self._tokens = stored(backbone.token_embedding.embeddings)
        positions = weights["position_embedding/embeddings"]
        if hasattr(backbone, "segment_embedding"):
            positions = positions + weights["segment_embedding/embeddings"][0]
        self._positions = stored(positions)
        epsilon = backbone.embeddings_layer_norm.epsilon
        self._norm = LayerNorm(weights, "embeddings_layer_norm", epsilon)
        self._blocks = [
            (
                Attention(block),
                LayerNorm(block, "self_attention_layer_norm", epsilon),
                FeedForward(block, "feedforward_intermediate_dense", "feedforward_output_dense"),
                LayerNorm(block, "feedforward_layer_norm", epsilon),
            )
            for block in map(Weights, backbone.transformer_layers)
        ]
        self.width = self._norm.width
        self.most_tokens = len(positions)

    def __call__(self, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Both are [texts, length], and the result [texts, length, width]."""
        length, offsets = tf.shape(ids)[1], offsets_of(mask)
        embedded = tf.gather(self._tokens, ids) + tf.gather(self._positions, tf.range(length))
        tokens = self._norm(tf.reshape(embedded, [-1, self.width]))
        for attention, first_norm, feed_forward, second_norm in self._blocks:
            tokens = first_norm(tokens + attention(tokens, length, offsets))
            tokens = second_norm(tokens + feed_forward(tokens))
        return tf.reshape(tokens, [-1, length, self.width])
