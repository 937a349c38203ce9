"""`run` and `verify` on users' files and models."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import tfpacbayes as pb
from helpers import main
from tfpacbayes.learners import own_network
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.stages import example_gen

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(own_network, "_MAX_EPOCHS", 8)
    monkeypatch.setattr("tfpacbayes.report.page.render", lambda *_: "")


def save(*stack, shape):
    keras.Sequential([keras.Input(shape), *stack]).save("net.keras")


def test_a_folder_of_images_under_a_frozen_backbone(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for split, count in (("train", 100), ("test", 5)):
        for name, low in (("dark", 0), ("light", 150)):
            (folder := tmp_path / "photos" / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = rng.integers(low, low + 100, (4 + index % 2, 6, 3), np.uint8)
                Image.fromarray(pixels).save(folder / f"{index}.PNG")
    frozen = layers.Conv2D(8, 2, kernel_initializer="ones", trainable=False)
    head = layers.Dense(2, kernel_initializer="zeros")
    save(layers.Rescaling(1 / 255, -0.5), frozen, layers.Flatten(), head, shape=(4, 4, 1))
    command = ("run", "--data=photos", "--model=net.keras")
    assert "--public_weights" in main(*command)
    assert not (tmp_path / "runs").exists()

    summary = main(*command, "--public_weights")
    assert "weights owe nothing" in summary
    assert "error on the test set is 0.00%" in summary
    served = tf.saved_model.load("runs/photos/model")
    assert served.signatures["mean"](x=tf.zeros((1, 4, 4, 1)))["label"] == "dark"
    assert "measured again" in main("verify", "runs/photos/model", "--data=photos")

    with monkeypatch.context() as patch:
        patch.setattr(example_gen, "read_data", pytest.fail)
        assert main(*command, "--public_weights") == summary[summary.index("Pushed without") :]
    (tmp_path / "photos/train/dark/0.PNG").write_bytes(b"")
    assert "0.PNG" in main(*command, "--public_weights")


@pytest.mark.usefixtures("brief_training")
def test_an_imbalanced_table_with_copies_gets_its_warnings(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{i};{rng.random():.6f};{'ab'[i % 2]};{'yes' if i < 9 else 'no'}" for i in range(200)]
    text = "\r\n".join(["id;size;kind;Sick", *rows, *rows[-4:]]).replace(".", ",")
    (tmp_path / "t.csv").write_text(text, encoding="utf-16")
    summary = main("run", "--data=t.csv", "--label=sick", "--ignore=id")
    assert "4 of the 204 rows are duplicates" in summary
    assert "no better than always guessing the commonest class, which errs on 4.41%" in summary
    assert "measured again" in main("verify", "runs/t/model", "--data=t.csv", "--label=sick")


def front_of(source, tmp_path, public_weights=False):
    return OwnModel.of(tmp_path / "net.keras", public_weights).network(source).layers[1:-1]


def test_inputs_are_scaled_only_for_a_model_that_does_not_do_so(tmp_path):
    digits = pb.read_data("digits")
    save(layers.Flatten(), layers.Dense(10), shape=(8, 8))
    scaling, reshaping = front_of(digits, tmp_path)
    assert (scaling.scale, reshaping.target_shape) == (1 / 16, (8, 8))
    assert len(front_of(digits, tmp_path, public_weights=True)) == 1
    save(layers.Rescaling(0.1), layers.Dense(10), shape=(64,))
    assert front_of(digits, tmp_path) == []


def test_a_saved_columns_layer_gets_the_spellings_of_the_data(tmp_path):
    (tmp_path / "t.csv").write_text("zip,y\n" + "02134,0\n02134,1\n" * 3)
    save(pb.Columns([("zip", True)], categories=1), layers.Dense(2), shape=(1,))
    source = pb.read_data("t.csv", categorical=["zip"])
    layer = OwnModel.of(tmp_path / "net.keras", False).network(source).layers[0]
    layer.adapt(source.train.x)
    assert np.asarray(layer(np.float32([[2134], [2135]]))).tolist() == [[1], [0]]


def test_a_table_must_suit_the_model(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,y\n1,x,0\n2,z,1\n")
    save(layers.Dense(2), shape=(1,))
    (columns,) = front_of(pb.read_data("t.csv", ignore="b"), tmp_path)
    assert (columns.standardise, columns.flag_missing) == (True, False)
    with pytest.raises(pb.DataError, match=r"shape \(1,\).*\(2,\).*--ignore"):
        front_of(pb.read_data("t.csv"), tmp_path)
    with pytest.raises(pb.DataError, match=r"\['b'\] hold categories"):
        front_of(pb.read_data("t.csv", ignore="a"), tmp_path)
