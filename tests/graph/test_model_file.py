"""A .keras file loads, or is refused without running code or taking the memory that it claims."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import every_layer, mlp
from tfpacbayes.graph.model_file import check_archive, load_network

pytestmark = pytest.mark.slow


def own_loss(labels, outputs):
    return outputs


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "net.keras"
    net = mlp(keras=keras)
    net.compile("adam", own_loss, metrics=["accuracy"])
    net.save(path)
    return path


def altered(saved, name, change):
    path = saved.with_name("altered.keras")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return path


def with_layer(**changes):
    def change(text):
        config = json.loads(text)
        layer = config["config"]["layers"][1]
        for key, value in changes.items():
            (layer if key in layer else layer["config"])[key] = value
        return json.dumps(config)

    return change


def with_weights(edit):
    def change(content):
        with h5py.File(stream := io.BytesIO(content), "r+") as file:
            edit(file)
        return stream.getvalue()

    return change


def test_every_allowed_layer_loads(tmp_path):
    net = every_layer(keras)
    net.save(tmp_path / "net.keras")
    x = np.ones((1, *net.input_shape[1:]), np.float32)
    np.testing.assert_allclose(load_network(tmp_path / "net.keras")(x), net(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", with_layer(module="collections", class_name="Counter"), "would run code"),
        ("config.json", with_layer(class_name="Lambda"), r"'hidden' \(Lambda\)"),
        ("config.json", with_layer(module="keras", class_name="utils.normalize"), "would run code"),
        ("config.json", with_layer(units=10**11), "need 500,000,000,027 weights|is incompatible"),
        ("config.json", lambda _: b" " * 2**26, "above the limit"),
        ("config.json", lambda _: b"[" * 10**5, "damaged"),
        ("metadata.json", lambda _: b'{"keras_version": "2.15.0"}', "from Keras 2"),
        (
            "model.weights.h5",
            with_weights(lambda file: file.create_dataset("a", (10**12,), "f4", chunks=(10,))),
            "its weights claim",
        ),
        (
            "model.weights.h5",
            with_weights(lambda file: file.update(a=h5py.ExternalLink("absent.h5", "a"))),
            "link to other data",
        ),
    ],
)
def test_refusals(saved, name, change, message):
    with pytest.raises(ValueError, match=message):
        load_network(altered(saved, name, change))
    assert mlp(keras=keras)(np.ones((1, 4))).shape == (1, 3)


def test_other_formats_are_not_opened(tmp_path):
    (tmp_path / "net.h5").write_bytes(b"")
    with pytest.raises(ValueError, match=r"not a \.keras file"):
        load_network(tmp_path / "net.h5")


@settings(max_examples=60)
@given(st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_whole_or_refused(saved, place, damage, truncate):
    content = saved.read_bytes()
    start = int(place * len(content))
    rest = b"" if truncate else content[start + len(damage) :]
    (path := saved.with_name("damaged.keras")).write_bytes(content[:start] + damage + rest)
    try:
        found = check_archive(path)
    except ValueError as error:
        found = str(error)
    assert found == check_archive(saved) or str(path) in found


@pytest.mark.parametrize("scales_its_loss", [False, True])
def test_a_fit_shows_through_mixed_precision_and_nesting(tmp_path, scales_its_loss):
    net, optimiser = mlp(keras=keras), keras.optimizers.SGD()
    if scales_its_loss:
        optimiser = keras.optimizers.LossScaleOptimizer(optimiser)
    net.compile(optimiser, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    outer = keras.Sequential([keras.Input((4,)), net, keras.layers.Softmax()])
    x = np.ones((2, 4), "float32")
    for was_fitted in (False, True):
        if was_fitted:
            net.fit(x, np.arange(2), verbose=0)
        for model in (net, outer):
            model.save(path := tmp_path / "net.keras")
            assert check_archive(path).was_fitted == was_fitted
            np.testing.assert_allclose(load_network(path)(x), model(x))


def test_code_in_the_settings_of_a_nested_compile_is_refused(tmp_path):
    net = mlp(keras=keras)
    net.compile("sgd", own_loss)
    keras.Sequential([keras.Input((4,)), net]).save(tmp_path / "net.keras")
    with pytest.raises(ValueError, match=r"own_loss.*would run code"):
        check_archive(tmp_path / "net.keras")
