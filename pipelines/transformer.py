"""Trains a small transformer from scratch on the SMS messages, and certifies it.

python -m pipelines.transformer --data=sms_spam.csv
"""

from __future__ import annotations

import re
import zlib

import keras
import numpy as np
import pandas as pd
from absl import app, flags
from keras import layers

import tfpacbayes as pb

_LENGTH, _TOKENS, _WIDTH = 32, 1024, 8
_BATCH_SIZE = 64
# It leaves room to choose on the data: each of the three sizes above, the kind of prior, the length
# of its training and its share of the data, between two values.
_CANDIDATES = 2**6


def tokenise(text: str) -> list[int]:
    """Hashes each word and sign, so no vocabulary is fitted. Zeros pad it to a fixed length."""
    words = re.findall(r"\w+|\S", re.sub(r"\d", "0", text.lower()))[:_LENGTH]
    tokens = [1 + zlib.crc32(word.encode()) % (_TOKENS - 1) for word in words]
    return tokens + [0] * (_LENGTH - len(tokens))


def transformer() -> keras.Model:
    """One block of attention, with sinusoidal positions."""
    angles = np.arange(_LENGTH)[:, None] / 100 ** np.linspace(0, 1, _WIDTH // 2)
    positions = 0.1 * np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
    tokens = keras.Input((_LENGTH,), dtype="int32")
    h = layers.Embedding(_TOKENS, _WIDTH)(tokens) + positions
    normal = layers.LayerNormalization()(h)
    h = h + layers.MultiHeadAttention(2, _WIDTH // 2)(normal, normal)
    wide = layers.Dense(2 * _WIDTH, "gelu")(layers.LayerNormalization()(h))
    h = layers.GlobalAveragePooling1D()(h + layers.Dense(_WIDTH)(wide))
    return keras.Model(tokens, layers.Dense(2)(h))


def run(data: str, out: str, prior: str = "data-free", epochs: int = 60) -> pb.Certificate:
    """`data` has the columns "text" and "label". The export goes to the folder `out`."""
    keras.utils.set_random_seed(0)
    messages = pd.read_csv(data)
    x, y = np.array([tokenise(text) for text in messages["text"]]), messages["label"].to_numpy()
    declared = {"natural_duplicates": True}  # Many people send "Ok", or get the same spam.

    if prior == "learned":
        model = pb.learn_prior(
            transformer(), x, y, prior=pb.Gaussian(0.01), epochs=10, verbose=0, **declared
        )
    else:
        model = pb.convert(transformer(), prior=pb.Gaussian(0.05))
    rate = 0.0003 if prior == "learned" else 0.003
    schedule = keras.optimizers.schedules.CosineDecay(rate, epochs * len(x) // _BATCH_SIZE)
    model.compile(keras.optimizers.Adam(schedule), pb.PacBayesLoss())
    model.fit(x, y, epochs=epochs, batch_size=_BATCH_SIZE, verbose=2)
    pb.export(model, pb.certify(model, x, y, candidates=_CANDIDATES, **declared), out)
    return pb.verify(out)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The data set.", required=True)
    flags.DEFINE_string("out", "runs/transformer", "The folder for the export.")
    flags.DEFINE_enum("prior", "data-free", ["data-free", "learned"], "What the prior may see.")
    app.run(lambda _: print(run(flags.FLAGS.data, flags.FLAGS.out, flags.FLAGS.prior)))
