"""Tables, several inputs, named labels and backbones, from `fit` to what a server is asked."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, mean_outputs, mlp
from tfpacbayes.data import spool
from tfpacbayes.data.schema import Column, Schema
from tfpacbayes.seeds import derive_seed
from tfpacbayes.serving import interface
from tfpacbayes.training.fit import feeding
from tfpacbayes.training.fit.fixed_layers import FixedLayers
from tfpacbayes.training.priors.training_side import shuffled_places

pytestmark = pytest.mark.slow

FOR_PRIOR = shuffled_places(400, derive_seed(0, "split")) < 200


def signatures(model, certificate, folder):
    pb.export(model, certificate, folder)
    return tf.saved_model.load(str(folder)).signatures


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    size, colour = rng.normal(1000, 50, 400), rng.choice(["red", "grün", "7", None], 400)
    labels = np.where((size > 1000) & (colour != "red"), "big", "other")
    size[:20] = np.nan
    frame = pd.DataFrame({"Size (mm)": size, "seed": colour, "flag": rng.random(400) < 0.5})
    frame["Size (mm)"] = frame["Size (mm)"].where(frame.index % 40 > 0)
    frame["noise"] = rng.random(400)
    frame.loc[np.flatnonzero(~FOR_PRIOR)[:3], "seed"] = "unseen"
    hidden = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "sigmoid")]
    net = keras.Sequential([keras.Input((4,)), pb.Columns(frame, categories=5), *hidden])
    return frame, labels, learn_prior(net, frame, labels, epochs=20)


def test_columns_are_fitted_on_the_priors_split_alone(table):
    frame, _, model = table
    layer, seen = model.layers[1], frame[FOR_PRIOR][["Size (mm)", "flag", "noise"]].astype(float)
    seen = seen.apply(lambda column: column.clip(*np.sort(column.dropna())[[6, -7]]))
    np.testing.assert_allclose(layer.centre, seen.mean(), rtol=2e-3)
    np.testing.assert_allclose(layer.spread, seen.std(ddof=0), rtol=1e-2)
    assert layer.has_gaps.numpy().tolist() == [1, 0, 0]
    assert (layer.vocabulary.numpy() % 1 == 0).sum() == 4  # With "missing", without "unseen".
    unfitted = keras.Sequential([keras.Input((4,)), pb.Columns(frame), keras.layers.Dense(2)])
    with pytest.raises(pb.CertificationError, match=r"Columns.*not fitted"):
        pb.convert(unfitted, public_weights=True)


def test_numbered_categories_mean_the_same_in_an_array_a_frame_and_an_export(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"class": rng.random(400), "zone": rng.integers(-1, 3, 400)})
    x, y = frame.to_numpy(), frame["zone"].isin([-1, 1])
    frame["zone"] = frame["zone"].astype("category")
    net = keras.Sequential([keras.Input((2,)), pb.Columns(frame), keras.layers.Dense(2)])
    network, certificate = pb.certify_draw(learn_prior(net, x, y), frame, y, tries=1, use=["zone"])
    assert certificate.empirical_error == 0
    assert np.array_equal(network.predict(frame, verbose=0).argmax(axis=1), y)
    served = signatures(network, certificate, tmp_path)["serving_default"]
    columns = {"class_": tf.zeros(400), "zone": tf.constant(frame["zone"].astype(str).tolist())}
    assert np.array_equal(served(**columns)["label"], y)
    with pytest.raises(pb.CertificationError, match="no integer in its categorical column 1"):
        learn_prior(net, x / 2, y)

    # A layer that was fitted on other data stays as the layers above it know it.
    net.layers[0].adapt(np.float32([[5, 2], [7, 2]] * 5))
    assert learn_prior(net, x, y, public_weights=True, epochs=1).layers[1].centre == 6


def test_a_frame_gives_several_inputs_by_name():
    first, second, a, b = (keras.Input((1,)) for _ in range(4))
    inner = keras.Model([a, b], keras.layers.Concatenate()([keras.layers.Dense(1)(a), b]))
    head = keras.layers.Dense(1, use_bias=False)
    net = keras.Model({"income": second, "age": first}, head(inner([first, second])))
    head.set_weights([np.float32([[0], [1]])])
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["income", "age"])
    model = pb.convert(net, prior=pb.Gaussian(1e-6), public_weights=True)
    assert certify(model, frame, frame["income"] > 0).empirical_error == 0


def test_arguments_are_valid_distinct_names():
    names = ["a b", "a_b", "From", "2nd", "Größe", "重量", "seed"]
    found = interface.argument_names(Schema(columns=tuple(Column(name, False) for name in names)))
    expected = ["a_b_", "a_b", "from_", "column_2nd", "gr_e", "column_5", "seed_"]
    assert found == dict(zip(expected, names, strict=True))


def test_an_export_takes_raw_columns_and_returns_names(table, tmp_path):
    frame, labels, model = table
    fit(model, frame, pd.Series(labels), epochs=1, rate=1e-4, validation_data=(frame, labels))
    certificate = certify(model, frame[frame.columns[::-1]], labels)
    served = signatures(model, certificate, tmp_path)
    cells = frame["seed"].fillna("N/A").replace({"7": " 7.0 "}).tolist()
    raw = {"size_mm": "Size (mm)", "flag": "flag", "noise": "noise"}
    raw = {argument: tf.constant(frame[name], tf.float32) for argument, name in raw.items()}
    outputs = served["mean"](**raw, seed_=tf.constant(cells))
    rows = pb.read_data(frame.assign(label=labels)).train.x
    np.testing.assert_allclose(outputs["probabilities"][:, 1:], mean_outputs(model, rows), 1e-5)
    assert np.mean(outputs["label"].numpy().astype(str) != labels) < certificate.error_bound < 0.35
    assert np.array_equal(outputs["class_id"] == 0, outputs["label"] == b"big")
    assert pb.verify(tmp_path, frame, labels) == certificate
    assert pb.load(tmp_path)[0].predict(frame, verbose=0).shape == (400, 1)

    manifest = tmp_path / "assets.extra" / "model.json"
    stored = json.loads(manifest.read_text())
    assert stored["arguments"]["size_mm"] == "Size (mm)"
    manifest.write_text(json.dumps({**stored, "class_names": ["other", "big"]}))
    with pytest.raises(pb.CertificationError, match="architecture differs"):
        pb.load(tmp_path)


def test_a_keras_file_keeps_columns_and_names(table, tmp_path):
    frame, labels, model = table
    model.save(tmp_path / "model.keras")
    loaded = tf_keras.models.load_model(tmp_path / "model.keras")
    assert certify(loaded, frame, labels, seed=0) == certify(model, frame, labels, seed=0)


def two_inputs(k):
    words, size = k.Input((5,), dtype="int32", name="a"), k.Input((1,), name="b")
    text = k.layers.GlobalMaxPooling1D()(k.layers.Conv1D(4, 2)(k.layers.Embedding(7, 3)(words)))
    outputs = k.layers.Dense(2)(k.layers.Concatenate()([size, text]))
    return k.Model({"words": words, "size": size}, outputs)


def words_and_sizes():
    rng = np.random.default_rng(0)
    x = {"words": rng.integers(7, size=(300, 5)), "size": rng.normal(size=(300, 1))}
    return x, np.where(x["size"][:, 0] > 0, "yes", "no")


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_several_inputs_keep_the_function_in_every_form(k):
    net, (x, _) = two_inputs(k), words_and_sizes()
    model = pb.convert(net, prior=pb.Gaussian(1e-6), public_weights=True)
    np.testing.assert_allclose(model(x), net(x), atol=1e-4)
    np.testing.assert_allclose(model([x["size"][:, 0], x["words"]]), net(x), atol=1e-4)
    with pytest.raises(pb.CertificationError, match=r"'size'.*order of the inputs"):
        model([x["words"], x["size"]])


def test_several_inputs_are_certified_and_served_by_name(tmp_path):
    (x, y), model = words_and_sizes(), pb.convert(two_inputs(keras), seed=0)
    stream = tf.data.Dataset.from_tensor_slices((x, y))
    fit(model, stream.batch(30), rate=0.1)
    assert model.class_names == ("no", "yes")
    certificate = certify(model, x, y, seed=0)
    assert certify(model, stream, seed=0) == certificate
    served = signatures(model, certificate, tmp_path / "model")["serving_default"]
    labels = served(**{name: tf.constant(part, tf.float32) for name, part in x.items()})["label"]
    assert np.mean(labels.numpy().astype(str) != y) < 0.25
    assert pb.verify(tmp_path / "model", x, y) == certificate

    network, drawn = pb.certify_draw(model, x, y, tries=1)
    wrong = np.argmax(network([x["size"], x["words"]]), axis=1) != (y == "yes")
    assert wrong.mean() == pytest.approx(drawn.empirical_error)
    with pytest.raises(pb.CertificationError, match="7 tokens was given the token 7"):
        certify(model, {**x, "words": x["words"] + 1}, y)
    with pytest.raises(pb.CertificationError, match="Example 0 has the label 'maybe'"):
        certify(model, x, np.r_[["maybe"], y[1:]])


def test_names_follow_the_given_order_and_must_fit_the_model():
    x, y = blobs()
    model = pb.convert(mlp(), class_names=["c", "a", "b"])
    assert certify(model, x, np.array(list("cab"))[y], seed=0) == certify(model, x, y, seed=0)
    with pytest.raises(pb.CertificationError, match="has 3 classes, but the labels name 2"):
        learn_prior(mlp(), x, np.where(y, "a", "b"))
    with pytest.raises(pb.CertificationError, match="knows its classes only by number"):
        certify(pb.convert(mlp()), x, y.astype(str))


def test_a_frozen_backbone_runs_once_in_training_and_is_inside_the_export(tmp_path, monkeypatch):
    stack = [keras.layers.Dense(16, "tanh"), keras.layers.Dropout(0.5), keras.layers.Dense(8)]
    backbone = keras.Sequential([keras.Input((4,)), *stack, keras.layers.BatchNormalization()])
    backbone.trainable = False
    net = keras.Sequential([keras.Input((4,)), backbone, keras.layers.Dense(3)])
    (x, y), model = blobs(), pb.convert(net, public_weights=True, seed=0)
    computed, features = [], FixedLayers.features
    monkeypatch.setattr(
        FixedLayers, "features", lambda *a: computed.append(features(*a)) or computed[-1]
    )
    fit(model, x, y)
    np.testing.assert_allclose(np.concatenate(computed), backbone(x), atol=1e-5)
    certificate = certify(model, x, y)
    assert "original network's weights owe nothing" in " ".join(certificate.assumptions)
    head = model.layers[-1]
    expected = tf.nn.softmax(backbone(x) @ head.kernel_mean + head.bias_mean)
    served = signatures(model, certificate, tmp_path)["mean"](x=tf.constant(x))
    np.testing.assert_allclose(served["probabilities"], expected, atol=1e-5)


def test_arrays_too_large_for_memory_are_streamed_to_the_same_result(monkeypatch):
    x, y = blobs()
    net = mlp(tf_keras.layers.Dense(8, name="head"))
    net.get_layer("hidden").trainable = False

    def history():
        model = pb.convert(net, public_weights=True, seed=0)
        return fit(model, x, y, epochs=2, shuffle=False, validation_split=0.2, batch_size=50)

    expected = history()
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 100)
    streams, batches = [], feeding.batches
    monkeypatch.setattr(feeding, "batches", lambda x, *a: streams.append(x) or batches(x, *a))
    for name, values in history().items():
        assert values == pytest.approx(expected[name], rel=1e-4)
    assert certify(learn_prior(mlp(), x, y), x, y).empirical_error < 0.1
    assert [(type(x), len(x)) for x in streams] == [(np.memmap, n) for n in (60, 240, 150)]


def test_a_bound_that_a_constant_guess_reaches_is_warned_of():
    x, y = blobs(1000)
    y = (y == 0) & (x[:, 0] > 4.5)
    with pytest.warns(UserWarning, match=f"commonest class, which errs on {y.mean():.2%}"):
        certify(learn_prior(mlp(units=2), x, y), x, y)
