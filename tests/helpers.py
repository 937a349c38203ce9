"""Small models and data that many tests share."""

import contextlib
import dataclasses
import io
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from tfpacbayes import cli
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.graph import allow_list
from tfpacbayes.layers import activations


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


def with_evidence(certificate, **changes):
    """The certificate that other evidence would give."""
    evidence = dataclasses.replace(certificate.evidence, **changes)
    return dataclasses.replace(certificate, evidence=evidence)


def learn_prior(net, *data, **options):
    defaults = {"prior": pb.Gaussian(0.02), "epochs": 5, "learning_rate": 0.05, "seed": 0}
    return pb.learn_prior(net, *data, **{**defaults, "verbose": 0, **options})


def main(*arguments):
    """Runs a command in this process, and returns its summary or its refusal."""
    with (
        contextlib.redirect_stdout(printed := io.StringIO()),
        contextlib.redirect_stderr(printed),
        mock.patch.object(cli.commands.quiet, "silence"),
        contextlib.suppress(SystemExit),
    ):
        cli.main(["tfpacbayes", *map(str, arguments)])
    return printed.getvalue()


def mean_outputs(model, x):
    return Sampler(audit(model)).mean(tf.constant(x)).numpy()


def dataset(x, y):
    return tf.data.Dataset.from_tensor_slices((x, y))


def every_layer(k):
    """A functional model with skips, a nested model, a shared layer and all allowed layers."""
    L = k.layers  # noqa: N806
    x = k.Input((9, 8, 2))
    h = L.Normalization(mean=[0.1, 0.2], variance=[2.0, 0.5])(L.Rescaling(0.5, offset=-1)(x))
    h = L.Cropping2D(((1, 0), (0, 1)))(L.ZeroPadding2D(2)(L.Normalization(name="adapted")(h)))
    h = L.Conv2D(4, (3, 2), strides=2, padding="same")(L.Permute((2, 1, 3))(h))
    h = L.SpatialDropout2D(0.5)(L.LeakyReLU(0.17)(L.BatchNormalization(epsilon=0.01)(h)))
    block = k.Sequential(
        [k.Input(h.shape[1:]), L.Conv2D(4, 2, dilation_rate=2, padding="same"), L.ELU(0.7)]
    )
    h = L.Dense(4, use_bias=False)(L.Add()([h, block(block(h))]))
    wavelets = (pb.layers if k is tf_keras else pb).Wavelets(wavelengths=[3], cells=1)(x)
    a, b = L.MaxPooling2D(3, 2, "same")(h), L.AveragePooling2D(3, 2, "same")(h)
    a, b = L.GlobalMaxPooling2D()(a), L.Flatten()(L.GlobalAveragePooling2D(keepdims=True)(b))
    s = L.Reshape((-1, 4))(L.PReLU(shared_axes=[1, 2])(L.Resizing(3, 5)(h)))
    s = L.Cropping1D((1, 0))(L.ZeroPadding1D(1)(L.GaussianNoise(0.1)(L.SpatialDropout1D(0.5)(s))))
    s = L.Conv1D(4, 2, strides=2)(L.Conv1D(3, 3, padding="causal", dilation_rate=2)(s))
    s = L.GaussianDropout(0.5)(L.MaxPooling1D(2)(s) - 0.5 * L.AveragePooling1D(2)(s))
    a = a + L.GlobalMaxPooling1D()(s) / 4 + (1 - L.GlobalAveragePooling1D()(s)) * 0.1
    frozen = L.SeparableConv2D(4, 2, depth_multiplier=2)(L.DepthwiseConv2D(2, padding="same")(h))
    b = b * L.GlobalAveragePooling2D()(frozen)
    v = L.Cropping3D(((1, 0), (0, 1), (1, 1)))(L.ZeroPadding3D(1)(L.Reshape((3, 3, 8, 2))(x)))
    v = L.SpatialDropout3D(0.5)(L.Conv3D(4, 2, strides=(1, 1, 2), padding="same")(v))
    b = b + L.GlobalMaxPooling3D()(L.AveragePooling3D(2)(v))
    b = b - L.GlobalAveragePooling3D()(L.MaxPooling3D(2)(v))
    merged = [getattr(L, name)()([a, b]) for name in allow_list.MERGES]
    activated = [L.Activation(name)(a) for name in activations.NAMES]
    h = L.Concatenate()([*merged, *activated, L.ReLU(0.4, 0.1, 0.05)(b)])
    h = L.Flatten()(L.Softmax(axis=1)(L.Reshape((-1, 2))(L.LayerNormalization()(h))))
    model = k.Model(x, L.Dense(3)(L.Identity()(L.Dropout(0.5)(L.Concatenate()([h, a, wavelets])))))
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(rng.uniform(0.5, 1.5, weight.shape).astype(np.float32))
    model.get_layer("adapted").finalize_state()
    return model


def stored_table():
    """The data of tests/serving/format_1/table. It must never change."""
    rng = np.random.RandomState(0)
    size, kind = rng.randint(10**4, size=300) / 8, rng.choice(["oak", "Föhre", "7", ""], 300)
    frame = pd.DataFrame({"Size (mm)": size, "kind": kind, "old": rng.rand(300) < 0.5})
    frame.loc[::50, "Size (mm)"] = np.nan
    frame = pd.concat([frame, frame[1:7]])
    return frame, np.where((frame["Size (mm)"] > 600) | (frame["kind"] == "oak"), "keep", "fell")


def stored_inputs():
    """The data of tests/serving/format_1/two_inputs. It must never change."""
    rng = np.random.RandomState(0)
    x = {"words": rng.randint(5, size=(300, 4)), "size": rng.randint(-(10**4), 10**4, 300) / 2**12}
    return x, x["size"] > 0
