"""Small made-up backbones that the allow-list refuses, and a count of the rows they compute."""

import keras
import numpy as np
import tensorflow as tf

from tfpacbayes.graph.traced.encoder import TracedEncoder

LENGTH, TOKENS = 6, 12


def sequences(size=240, seed=0):
    """Tokens, padded with zeros. The class says whether most of them are small."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=size)
    x = rng.integers(1, 7, (size, LENGTH)) + 5 * y[:, None]
    x[:, -1] *= rng.integers(2, size=size)
    return x.astype(np.float32), y


def attention(k=keras):
    """It needs integers, passes a mask on, and holds Dropout."""
    k.utils.set_random_seed(1)
    tokens = k.Input((LENGTH,), dtype="int32")
    h = k.layers.Embedding(TOKENS, 8, mask_zero=True)(tokens)
    h = k.layers.LayerNormalization()(h + k.layers.MultiHeadAttention(2, 4, dropout=0.5)(h, h))
    return frozen(k.Model(tokens, k.layers.GlobalAveragePooling1D()(h), name="encoder"))


def recurrent(k=keras):
    k.utils.set_random_seed(2)
    embedding = k.layers.Embedding(TOKENS, 4, embeddings_initializer="glorot_normal")
    layers = [k.Input((LENGTH,)), embedding, k.layers.LSTM(8, dropout=0.5)]
    return frozen(k.Sequential(layers, name="reader"))


def frozen(model):
    model.trainable = False
    return model


def with_head(backbone, k=keras):
    x = k.Input(backbone.inputs[0].shape[1:], dtype=backbone.inputs[0].dtype)
    return k.Model(x, k.layers.Dense(2)(k.layers.Dropout(0.1)(backbone(x))))


class RowCounter:
    """Counts every row that enters an encoder's program, also inside a SavedModel."""

    def __init__(self, monkeypatch, log):
        self._log, apply = log, TracedEncoder.apply
        log.touch()

        def counting(encoder, rows, weights):
            tf.print(tf.shape(rows)[0], output_stream=f"file://{log}")
            return apply(encoder, rows, weights)

        monkeypatch.setattr(TracedEncoder, "apply", counting)

    def take(self):
        """The size of each call since the last time."""
        calls = [int(line) for line in self._log.read_text().split()]
        self._log.write_text("")
        return calls
