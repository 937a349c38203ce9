"""Trains a LeNet-5 of TensorFlow Probability's own Flipout layers with Keras, and certifies it.

python -m pipelines.stock_lenet --data=MNIST
"""

from __future__ import annotations

import numpy as np
import tensorflow_probability as tfp
import tf_keras
from absl import app, flags
from tf_keras import layers

import tfpacbayes as pb

_BATCH_SIZE = 250


def lenet(sample_size: int) -> tf_keras.Model:
    """Its prior is a narrow Gaussian for most weights, and a wider one for a few."""
    divergence = pb.MixtureDivergence(
        weights=[0.9, 0.1], stddevs=[0.05, 0.25], sample_size=sample_size
    )
    options = {"activation": "relu", "kernel_divergence_fn": divergence}
    return tf_keras.Sequential(
        [
            layers.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            tfp.layers.Convolution2DFlipout(6, 5, padding="same", **options),
            layers.MaxPooling2D(),
            tfp.layers.Convolution2DFlipout(16, 5, **options),
            layers.MaxPooling2D(),
            tfp.layers.Convolution2DFlipout(120, 5, **options),
            layers.Flatten(),
            tfp.layers.DenseFlipout(84, **options),
            tfp.layers.DenseFlipout(10, "softmax", kernel_divergence_fn=divergence),
        ]
    )


def run(data: str, out: str, epochs: int = 6) -> pb.Certificate:
    """`data` holds images of 28 by 28 pixels. The export goes to the folder `out`."""
    tf_keras.utils.set_random_seed(0)
    train = pb.read_data(data).train
    x, y = train.x.reshape(-1, 28, 28, 1).astype(np.float32), train.y

    net = lenet(len(x))
    rate = tf_keras.optimizers.schedules.CosineDecay(0.005, epochs * len(x) // _BATCH_SIZE)
    net.compile(tf_keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", ["accuracy"])
    net.fit(x, y, epochs=epochs, batch_size=_BATCH_SIZE, verbose=2)
    print(f"The stock model's error: {1 - net.evaluate(x, y, verbose=0)[1]:.4f}")

    model = pb.convert(net)
    certificate = pb.certify(model, x, y, draws=len(x))
    pb.export(model, certificate, out)
    return pb.verify(out)


if __name__ == "__main__":
    flags.DEFINE_string("data", None, "The data set.", required=True)
    flags.DEFINE_string("out", "runs/lenet", "The folder for the export.")
    app.run(lambda _: print(run(flags.FLAGS.data, flags.FLAGS.out)))
