"""`tfpacbayes certify`, on a model that was trained elsewhere."""

import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, main

pytestmark = pytest.mark.slow

X, Y = blobs()
MISTAKES = int(np.sum(X[:, :3].argmax(1) != Y))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_nearest_mean(k=keras, scale=1.0):
    net = k.Sequential([k.Input((4,)), k.layers.Dense(3)])
    net.set_weights([scale * np.eye(4, 3), np.zeros(3)])
    net.save("net.keras")


def save_table(name, x, y, names=("ant", "bee", "cat")):
    pd.DataFrame(x, columns=list("abcd")).assign(kind=np.array(names)[y]).to_csv(name, index=False)


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_a_table_gives_an_export_a_report_and_a_gate(k, tmp_path):
    save_nearest_mean(k)
    save_table("held.csv", X, Y)
    command = ("certify", "net.keras", "--data=held.csv", "--label=kind", "--out=out")
    bound = stats.beta.ppf(1 - 0.05 * 0.8, MISTAKES + 1, 300 - MISTAKES)
    assert "more examples would probably" in main(*command, f"--max_error={bound - 0.005}")
    assert not (tmp_path / "out" / "model").exists()
    assert "Pushed to" in main(*command, f"--max_error={bound + 0.001}")
    assert pb.verify("out/model").error_bound == pytest.approx(bound)
    assert "Exact binomial" in (tmp_path / "out" / "report.html").read_text("utf-8")
    saved_model = tf.saved_model.load("out/model")
    columns = {name: tf.constant([float(name == "b")]) for name in "abcd"}
    assert saved_model.signatures["serving_default"](**columns)["label"] == "bee"
    assert "measured again" in main("verify", "out/model", "--data=held.csv")

    save_nearest_mean(k, scale=2.0)
    assert "attempt 2" in main(*command)
    twice = stats.beta.ppf(1 - 0.05 * 0.1, MISTAKES + 1, 300 - MISTAKES)
    assert pb.load("out/model")[1].error_bound == pytest.approx(twice)


def test_of_data_with_a_test_split_only_that_is_counted():
    tokens = keras.Input((5,), dtype="int32")
    states = keras.layers.Bidirectional(keras.layers.GRU(2))(keras.layers.Embedding(99, 2)(tokens))
    keras.Model(tokens, keras.layers.Dense(3)(states)).save("net.keras")
    x = np.random.default_rng(0).integers(99, size=(300, 5))
    np.savez("data.npz", x_train=x[:200], y_train=Y[:200], x_test=x[200:], y_test=Y[200:])
    assert "only its 100 examples" in main("certify", "net.keras", "--data=data.npz")
    assert "measured again" in main("verify", "runs/data/model", "--data=data.npz")
    halves = keras.layers.Dense(3, dtype="mixed_bfloat16")(states)
    keras.Model(tokens, halves).save("halves.keras")
    assert "`tfpacbayes certify` takes it" in main("run", "--data=data.npz", "--model=halves.keras")
    np.savez("leak.npz", x_train=x[:201], y_train=Y[:201], x_test=x[200:], y_test=Y[200:])
    assert "1 of the 100 examples overlap" in main("certify", "net.keras", "--data=leak.npz")
    np.savez("fitted.npz", x_train=x[:200], y_train=Y[:200], x_val=x[200:], y_val=Y[200:])
    assert "a validation split" in main("certify", "net.keras", "--data=fitted.npz")
    with_training = ("certify", "net.keras", "--data=data.npz", "--train_data=fitted.npz")
    assert "100 of the 100 examples overlap" in main(*with_training)


def test_what_cannot_be_accounted_for_is_refused():
    def certify(*flags):
        return main("certify", "net.keras", "--data=held.csv", "--label=kind", *flags)

    save_nearest_mean()
    save_table("held.csv", X, Y)
    save_table("train.csv", X[:50], Y[:50])
    assert "50 of the 300 examples overlap" in certify("--train_data=train.csv")
    pd.read_csv("train.csv")[[*"dcba", "kind"]].to_csv("train.csv", index=False)
    assert "overlap would not show" in certify("--train_data=train.csv")
    assert "3 columns besides its label" in certify("--ignore=d")
    save_table("held.csv", X[Y > 0], Y[Y > 0])
    assert "--class_names" in certify()
    assert "Pushed to" in certify("--class_names=ant,bee,cat")
    save_table("held.csv", np.where(X > 5, np.nan, X), Y)
    assert "have empty cells" in certify()


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_code_in_a_file_is_never_run(k):
    k.Sequential([k.Input((4,)), k.layers.Lambda(lambda x: x[:, :3])]).save("net.keras")
    save_table("held.csv", X, Y)
    assert "would run code" in main("certify", "net.keras", "--data=held.csv", "--label=kind")


def rewrite_config(change):
    with zipfile.ZipFile("net.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(files["config.json"])
    change(config["config"]["layers"][1])
    with zipfile.ZipFile("net.keras", "w") as archive:
        for name, content in {**files, "config.json": json.dumps(config)}.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("registered", [None, "tfpacbayes>TfKerasColumns"])
def test_a_file_cannot_name_one_of_pythons_functions(registered):
    def print_a_marker(layer):
        function = {"class_name": "function", "module": "builtins", "config": "print"}
        layer["config"]["activation"] = {**function, "registered_name": registered}
        layer["inbound_nodes"] = [[["_CONSTANT_VALUE", -1, "MARKER", {}]]]

    x = tf_keras.Input((4,))
    tf_keras.Model(x, tf_keras.layers.Activation("relu")(x)).save("net.keras")
    rewrite_config(print_a_marker)
    save_table("held.csv", X, Y)
    output = main("certify", "net.keras", "--data=held.csv", "--label=kind")
    assert "would run code" in output
    assert "MARKER" not in output


def test_a_keras_2_file_cannot_claim_more_weights_than_it_holds():
    save_nearest_mean(tf_keras)
    rewrite_config(lambda layer: layer["config"].update(units=10**9))
    save_table("held.csv", X, Y)
    assert "more weights than" in main("certify", "net.keras", "--data=held.csv", "--label=kind")


def test_keras_2_may_add_tensors_but_call_no_other_function():
    save_table("held.csv", X, Y)
    x = tf_keras.Input((4,))
    for inner, message in ((x + x, "Pushed to"), (tf.math.exp(x), "would run code")):
        tf_keras.Model(x, tf_keras.layers.Dense(3)(inner)).save("net.keras")
        assert message in main("certify", "net.keras", "--data=held.csv", "--label=kind")
