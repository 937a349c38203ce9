"""Certifies a narrow ResNet with batch normalisation, under a prior that has seen no data.

python -m pipelines.resnet --data=FASHION
"""

from __future__ import annotations

import keras
from absl import app, flags
from keras import layers

import tfpacbayes as pb

_WIDTHS = (16, 32)
_BATCH_SIZE = 200
# It leaves room to choose on the data: each of the widths, the depth, the pooling and the kind of
# prior, between two values.
_CANDIDATES = 2**4


def convolve(h: keras.KerasTensor, filters: int, size: int, strides: int = 1) -> keras.KerasTensor:
    """A convolution and its batch normalisation."""
    h = layers.Conv2D(filters, size, strides, "same", use_bias=False)(h)
    return layers.BatchNormalization()(h)


def resnet() -> keras.Model:
    """A stem, and a residual block at each of two resolutions."""
    pixels = keras.Input((28, 28, 1))
    h = layers.ReLU()(convolve(layers.Rescaling(1 / 255)(pixels), 8, 5, strides=2))
    for width in _WIDTHS:
        change = convolve(layers.ReLU()(convolve(h, width, 3, strides=2)), width, 3)
        h = layers.ReLU()(convolve(h, width, 1, strides=2) + change)
    return keras.Model(pixels, layers.Dense(10)(layers.Flatten()(h)))


def run(data: str, out: str, epochs: int = 20) -> pb.Certificate:
    """`data` holds images of 28 by 28 pixels. The export goes to the folder `out`."""
    keras.utils.set_random_seed(0)
    train = pb.read_data(data).train
    x, y = train.x.reshape(-1, 28, 28, 1), train.y

    model = pb.convert(resnet())
    rate = keras.optimizers.schedules.CosineDecay(0.003, epochs * len(x) // _BATCH_SIZE)
    model.compile(keras.optimizers.Adam(rate), pb.PacBayesLoss())
    model.fit(x, y, epochs=epochs, batch_size=_BATCH_SIZE, verbose=2)
    pb.export(model, pb.certify(model, x, y, draws=len(x), candidates=_CANDIDATES), out)
    return pb.verify(out)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The data set.", required=True)
    flags.DEFINE_string("out", "runs/resnet", "The folder for the export.")
    app.run(lambda _: print(run(flags.FLAGS.data, flags.FLAGS.out)))
