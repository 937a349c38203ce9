"""`--model` takes a file with a frozen backbone of keras-hub."""

import importlib.util

import keras
import numpy as np
import pytest

import helpers
import tfpacbayes as pb
from tfpacbayes.graph.model_file import check_archive
from tfpacbayes.pipeline.methods.own_model import OwnModel

pytestmark = pytest.mark.slow


@pytest.fixture
def hub():
    return importlib.import_module("keras_hub")


def saved(path, *layers):
    x = h = keras.Input((8, 8, 3))
    for layer in (*layers, keras.layers.GlobalAveragePooling2D()):
        layer.trainable = False
        h = layer(h)
    keras.Model(x, keras.layers.Dense(2)(h)).save(path)
    return path


def test_a_run_on_a_backbone_behind_its_converter(hub, tmp_path, brief_training, monkeypatch):
    keras.utils.set_random_seed(0)
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block", name="tiny")
    converter = hub.layers.ResNetImageConverter(image_size=(12, 12), scale=1 / 16)
    model = saved(tmp_path / "net.keras", converter, backbone)
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = rng.integers(40, size=(400, 8, 8, 3), dtype=np.uint8)
    x[y == 1, :, :, 0] += 200
    np.savez(data := tmp_path / "red.npz", x=x, y=y)
    run = ["run", f"--data={data}", f"--model={model}", f"--out={tmp_path / 'run'}"]
    assert "--public_weights=frozen" in helpers.main(*run)
    printed = helpers.main(*run, "--public_weights=frozen", "--method=learned")
    assert "The front end 'tiny'" in printed
    assert pb.verify(tmp_path / "run" / "model", x, y).error_bound < 0.3

    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"keras-hub, which is not installed"):
        check_archive(model)


def test_a_fitted_file_cannot_show_that_its_backbone_stayed_frozen(hub, tmp_path):
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block", name="tiny")
    net = keras.saving.load_model(saved(tmp_path / "net.keras", backbone))
    with pytest.raises(pb.CertificationError, match="'tiny' says that it is frozen"):
        pb.convert(net, public_weights="frozen")
    x, y = np.random.default_rng(0).normal(size=(8, 8, 8, 3)), np.arange(8) % 2
    fresh_head = net.layers[-1].get_weights()
    net.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    net.fit(x, y, verbose=0)
    keras.Model(net.input, net.output).save(tmp_path / "only_the_head_tells.keras")
    net.layers[-1].set_weights(fresh_head)
    net.save(tmp_path / "only_the_optimiser_tells.keras")
    for name in ("only_the_head_tells.keras", "only_the_optimiser_tells.keras"):
        with pytest.raises(pb.CertificationError, match="which layers of 'tiny' were frozen"):
            OwnModel.of(tmp_path / name, "frozen").schema()
        with pytest.raises(pb.CertificationError, match="has been fitted"):
            OwnModel.of(tmp_path / name, True).refuse_fitted()


def test_its_other_objects_stay_refused(hub, tmp_path):
    x = keras.Input((4,), dtype="int32")
    packer = hub.layers.StartEndPacker(6, start_value=1)
    keras.Model(x, keras.layers.Embedding(9, 2)(packer(x))).save(tmp_path / "net.keras")
    with pytest.raises(ValueError, match="StartEndPacker"):
        check_archive(tmp_path / "net.keras")
