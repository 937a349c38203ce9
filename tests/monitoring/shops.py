"""A table, and exports whose answers on it are known exactly."""

import keras
import numpy as np
import pandas as pd

import tfpacbayes as pb

FEATURES = ["size", "age", "noise"]


def table(size, seed, flipped=0.05):
    """The label is the sign of size + age, but for a share of the rows."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(size, 3)).astype(np.float32), columns=FEATURES)
    closes = (frame["size"] + frame["age"] > 0) ^ (rng.random(size) < flipped)
    return frame.assign(
        town=rng.choice(["Bath", "<York>"], size), fate=np.where(closes, "shut", "open")
    )


def answers(frame, weights):
    return np.where(frame[FEATURES].to_numpy() @ weights > 0, "shut", "open")


def linear(weights, names=("open", "shut")):
    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, use_bias=False)])
    net.set_weights([np.outer(weights, [name == "shut" for name in names])])
    return net


def export(folder, weights, frame, names=("open", "shut"), *, with_source=True, **options):
    net = linear(weights, names)
    certificate = pb.certify_holdout(
        net, frame[FEATURES], frame["fate"], class_names=names, **options
    )
    source = pb.read_data(frame[[*FEATURES, "fate"]], label="fate") if with_source else None
    pb.export(net, certificate, folder, source=source)
    return folder
