"""Keras 3's optimisers, losses, metrics and callbacks, on a converted model."""

import keras
import numpy as np
import pytest
import tf_keras

import tfpacbayes as pb
from helpers import blobs, mlp
from tfpacbayes.training.fit import keras_3

pytestmark = pytest.mark.slow


class Recorder(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.losses = []

    def on_batch_end(self, batch, logs=None):
        self.losses.append(logs["loss"])


def test_they_train_like_their_namesakes():
    def history(k):
        model = pb.convert(mlp(), seed=0)
        rate = k.optimizers.schedules.CosineDecay(0.05, 30)
        model.compile(
            k.optimizers.Adam(rate, beta_1=0.8, clipnorm=1.0),
            k.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=[k.metrics.SparseTopKCategoricalAccuracy(k=2, name="top")],
        )
        return model.fit(*blobs(), epochs=2, shuffle=False, verbose=0).history

    assert history(keras) == history(tf_keras)


def test_callbacks_see_and_steer_the_model(tmp_path):
    model, recorder, callbacks = pb.convert(mlp(), seed=0), Recorder(), keras.callbacks
    model.compile(keras.optimizers.SGD(0.01), pb.PacBayesLoss(), metrics=["accuracy"])
    stopping = callbacks.EarlyStopping(
        "val_accuracy", min_delta=9, patience=2, restore_best_weights=True
    )
    given = [
        recorder,
        stopping,
        callbacks.ReduceLROnPlateau("val_error", min_delta=9, patience=1, factor=0.5),
        callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.TerminateOnNaN(),
    ]
    x, y = blobs()
    model.fit(
        {"only": x}, y, epochs=9, batch_size=120, validation_split=0.2, callbacks=given, verbose=0
    )
    assert (stopping.stopped_epoch, len(recorder.losses)) == (2, 6)
    assert (stopping.mode, given[2].mode) == ("max", "min")
    assert float(model.optimizer.learning_rate) == pytest.approx(0.0025)
    assert "bound_estimate" in (tmp_path / "log.csv").read_text()
    assert np.isfinite(tf_keras.models.load_model(tmp_path / "best.keras").kl())


class Own(keras.metrics.Mean):
    pass


@pytest.mark.parametrize(
    ("make", "replacement"),
    [
        (keras.optimizers.Lamb, "tf_keras.optimizers.AdamW"),
        (Own, "a subclass of tf_keras.metrics.Metric"),
        (
            lambda: keras.optimizers.SGD(gradient_accumulation_steps=2),
            "tf_keras.optimizers.SGD, which has no gradient_accumulation_steps",
        ),
        (keras.callbacks.TensorBoard, "tf_keras.callbacks.TensorBoard"),
    ],
)
def test_the_others_get_their_replacement_named(make, replacement):
    with pytest.raises(TypeError, match=f"Use {replacement}"):
        keras_3.adapt_callbacks(keras_3.translate([make()]))


@pytest.mark.parametrize("family", ["optimizers", "losses", "metrics"])
def test_every_class_that_both_have_is_carried_over(family):
    carried = []
    for name in set(dir(getattr(keras, family))) & set(dir(getattr(tf_keras, family))):
        try:
            original = getattr(getattr(keras, family), name)()
        except (TypeError, ValueError):  # A function, or a class that needs arguments.
            continue
        if name not in ("Loss", "Metric", "Reduction"):
            carried.append(name)
            assert type(keras_3.translate(original)) is getattr(getattr(tf_keras, family), name)
    assert len(carried) >= 10


@pytest.mark.parametrize(
    "make",
    [
        lambda k: k.metrics.AUC(curve="PR", name="prc"),
        lambda k: k.metrics.Recall(name="no_errors"),
        lambda k: k.metrics.SensitivityAtSpecificity(0.9, name="sensitivity"),
        lambda k: k.metrics.BinaryIoU(name="overlap"),
        lambda k: k.metrics.MeanSquaredError(name="inaccuracy"),
        lambda k: "mse",
        lambda k: "cosine_similarity",
    ],
)
def test_a_monitor_has_the_direction_that_keras_3_gives_it(make):
    y, outputs = np.float32([[0], [1]]), keras.ops.array([[0.2], [0.7]])
    plain = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    plain.compile(loss="mse", metrics=[make(keras)])
    name = list(plain.compute_metrics(None, y, outputs))[-1]
    model = pb.convert(plain)
    model.compile("adam", pb.PacBayesLoss(), metrics=[make(keras)])
    model.compute_metrics(None, y, outputs, None)

    def prefers_more(driven, wrap):
        stop = keras.callbacks.EarlyStopping(f"val_{name}")
        stop.set_model(driven)
        wrap(stop).on_epoch_end(0, {f"val_{name}": 0.5})
        return bool(stop.monitor_op(2.0, 1.0))

    expected = prefers_more(plain, lambda stop: stop)
    assert prefers_more(model, lambda stop: keras_3.adapt_callbacks(stop)[0]) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: pb.convert(mlp()),
        lambda: pb.layers.DenseFlipout(3),
        lambda: pb.layers.Convolution1DFlipout(3, 1),
        lambda: pb.layers.Columns([(name, False) for name in "abcd"]),
        pb.layers.Wavelets,
    ],
)
def test_a_call_on_a_keras_3_input_gives_the_cause_and_the_remedy(make):
    with pytest.raises(TypeError, match=r"input from Keras 3.*convert it last"):
        make()(keras.Input((4,)))
