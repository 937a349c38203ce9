"""Small models and data that many tests share."""

import numpy as np
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.sampler import Sampler


def blobs(size=300, seed=0, classes=3):
    """Well-separated Gaussian classes in four dimensions."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=size)
    return (3 * np.eye(4)[y] + rng.normal(size=(size, 4))).astype(np.float32), y


def mlp(*middle, keras=tf_keras, units=3, activation=None):
    hidden = keras.layers.Dense(8, activation="relu", name="hidden")
    output = keras.layers.Dense(units, activation=activation, name="output")
    return keras.Sequential([keras.Input((4,)), hidden, *middle, output])


def fit(model, *data, epochs=5, rate=0.05, loss=None, **options):
    model.compile(tf_keras.optimizers.Adam(rate), loss or pb.PacBayesLoss())
    return model.fit(*data, epochs=epochs, verbose=0, **options).history


def certify(model, *data, **options):
    return pb.certify(model, *data, **{"draws": 3000, **options})


def learn_prior(net, *data, **options):
    defaults = {"prior": pb.Gaussian(0.02), "epochs": 5, "learning_rate": 0.05, "seed": 0}
    return pb.learn_prior(net, *data, **{**defaults, "verbose": 0, **options})


def mean_outputs(model, x):
    return Sampler(audit(model)).mean(tf.constant(x)).numpy()


def dataset(x, y):
    return tf.data.Dataset.from_tensor_slices((x, y))
