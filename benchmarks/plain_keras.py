"""What a run is compared with: plain_keras.py TABLE.csv OUT reads, trains an MLP and exports."""

from __future__ import annotations

import sys


def main(path: str, out: str) -> None:
    """The last column is the label."""
    import keras
    import pandas as pd

    table = pd.read_csv(path)
    y, classes = pd.factorize(table.pop(table.columns[-1]))
    x = table.to_numpy("float32")
    scaling = keras.layers.Normalization()
    scaling.adapt(x)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    output = keras.layers.Dense(len(classes), "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), scaling, *hidden, output])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=30, verbose=0)
    model.export(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
