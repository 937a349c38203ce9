"""Small networks of layers that the allow-list lacks, for either Keras. All take six tokens."""

import keras
import tensorflow as tf

from tests.graph.backbones import LENGTH, TOKENS


def on_tokens(k, body, *, mask_zero=False, head=True):
    tokens = k.Input((LENGTH,), dtype="int32")
    h = body(k.layers.Embedding(TOKENS, 4, mask_zero=mask_zero, name="words")(tokens))
    return k.Model(tokens, k.layers.Dense(2, name="head")(h) if head else h)


def transformer(k, **options):
    def body(h):
        attention = k.layers.MultiHeadAttention(2, 2, dropout=0.1, name="attention")
        h = k.layers.LayerNormalization(name="norm")(h + attention(h, h, use_causal_mask=True))
        h = k.layers.EinsumDense("abc,cd->abd", (LENGTH, 3), "gelu", "d", name="mix")(h)
        return k.layers.GlobalAveragePooling1D()(h)

    return on_tokens(k, body, **options)


def masked_transformer(k):
    return transformer(k, mask_zero=True)


def lstm(k):
    return on_tokens(k, k.layers.LSTM(3, dropout=0.1, name="reader"))


def masked_gru(k):
    """Its mask comes out of a nested model."""
    tokens = k.Input((LENGTH,), dtype="int32")
    words = k.Sequential([k.Input((LENGTH,)), k.layers.Embedding(TOKENS, 4, mask_zero=True)])
    h = k.layers.Bidirectional(k.layers.GRU(2))(words(tokens))
    return k.Model(tokens, k.layers.Dense(2, "softmax")(h))


def passed_state(k):
    """One layer has several outputs, and is used twice."""

    def body(h):
        reader = k.layers.LSTM(4, return_sequences=True, return_state=True)
        h, *state = reader(h)
        return reader(h[:, ::-1], initial_state=state)[0][:, -1]

    return on_tokens(k, body)


def tied_embeddings(k):
    """A layer of its own reads the table of a known one."""

    class Readout(k.layers.Layer):
        def __init__(self, table):
            super().__init__(name="readout")
            self.table = table

        def call(self, h):
            return tf.einsum("bd,td->bt", h, tf.convert_to_tensor(self.table))

    tokens, words = k.Input((LENGTH,), dtype="int32"), k.layers.Embedding(TOKENS, 4)
    h = k.layers.GlobalAveragePooling1D()(words(tokens))
    return k.Model(tokens, k.layers.Dense(2)(Readout(words.embeddings)(h)))


def two_lengths(k):
    """One nested model reads a short text and a long one."""
    tokens = k.Input((LENGTH,), dtype="int32")
    reader = k.Sequential([k.Input((None,)), k.layers.Embedding(TOKENS, 4), k.layers.GRU(2)])
    numbers = k.layers.Rescaling(1)(tokens)
    h = k.layers.Concatenate()([reader(numbers[:, :2]), reader(numbers[:, 2:])])
    return k.Model(tokens, k.layers.Dense(2)(h))


def nested_own_mask(k):
    """Its mask comes from a `compute_mask` of its own, inside a nested model."""

    class Words(k.layers.Layer):
        def build(self, shape):
            self.words = k.layers.Embedding(TOKENS, 4)

        def call(self, tokens):
            return self.words(tokens)

        def compute_mask(self, tokens, mask=None):
            return keras.ops.not_equal(tokens, 1)

    words = k.Sequential([k.Input((LENGTH,)), Words()])
    pooling = k.layers.GlobalAveragePooling1D()
    return k.Sequential([k.Input((LENGTH,)), words, pooling, k.layers.Dense(2)])


def own_layer(k):
    """A subclass with a scalar, a table, batch normalisation and the last softmax."""

    class Block(k.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(), initializer="ones")
            self.places = k.layers.Embedding(LENGTH, 4)
            self.norm = k.layers.BatchNormalization(scale=False)
            self.out = k.layers.Dense(2)

        def call(self, h):
            h = self.norm(h + self.places(tf.range(LENGTH)))
            return tf.nn.softmax(self.scale * self.out(tf.reduce_max(h, axis=1)))

    return on_tokens(k, Block(name="block"), head=False)


def nested_normalisation(k):
    stack = [k.layers.SeparableConv1D(3, 2), k.layers.BatchNormalization(name="norm")]
    inner = k.Sequential([k.Input((LENGTH, 4)), *stack, k.layers.PReLU(), k.layers.Flatten()])
    return on_tokens(k, inner)


def with_adapters(net, *names):
    """Freezes all of a Keras 3 network but its head, and gives these layers adapters."""
    assert isinstance(net, keras.Model)
    for layer in list(net._flatten_layers())[1:]:
        layer.trainable = layer.name == "head"
    for layer in net._flatten_layers():
        if layer.name in names:
            layer.trainable = True
            layer.enable_lora(2)
    return net
