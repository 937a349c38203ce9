"""Exports of networks that take pixels: their signature on files, and the shapes they refuse."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfpacbayes as pb
from tfpacbayes.data.schema import Schema
from tfpacbayes.serving import image_graph, manifest, served_graph
from tfpacbayes.serving.load import read_export

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A folder of colour photographs by class, and the export of a grey model of them."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for name, most in (("dark", 100), ("light", 256)):
        (root / "data" / name).mkdir(parents=True)
        for number in range(30):
            pixels = rng.integers(most, size=(20 + number, 30, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / "data" / name / f"{number:02}.jpg")
    source = pb.read_data(root / "data", schema=Schema(input_shape=(4, 6, 1)))
    net = keras.Sequential([keras.Input((4, 6, 1)), keras.layers.Flatten(), keras.layers.Dense(1)])
    net.set_weights([rng.uniform(0.5, 1.5, (24, 1)) / 24 / 20, np.array([-4.5])])
    x, y = source.train.x, source.train.y
    certificate = pb.certify_holdout(net, x, y, class_names=source.class_names)
    pb.export(net, certificate, root / "model", source=source)
    return root, x, tf.saved_model.load(root / "model")


def test_files_give_what_their_certified_pixels_give(photos):
    root, x, saved = photos
    files = [path.read_bytes() for path in sorted((root / "data").glob("*/*"))]
    served = saved.signatures["image_files"](files=tf.constant(files))
    expected = saved.signatures["serving_default"](x=tf.constant(x, tf.float32))
    np.testing.assert_array_equal(served["probabilities"], expected["probabilities"])
    assert served["label"].numpy().tolist() == [b"dark"] * 30 + [b"light"] * 30


def test_verify_notices_another_resize(photos, monkeypatch):
    root, _, saved = photos
    claim = read_export(root / "model")
    record = manifest.read_input_record(root / "model", claim.network)
    assert not list(served_graph.graph_mismatches(saved.signatures, claim, record, None))

    def other(image, height, width):
        return tf.cast(tf.image.resize(image, (height, width)), tf.uint8)

    monkeypatch.setattr(image_graph, "_resize", other)
    default = saved.signatures["serving_default"]
    faulty = {
        **saved.signatures,
        "image_files": lambda files: default(x=image_graph.pixels(files, (4, 6, 1))),
    }
    found = list(served_graph.graph_mismatches(faulty, claim, record, None))
    assert found == ["its signature 'image_files' computes another function"]


@pytest.mark.parametrize(
    ("name", "seed"),
    [("serving_default", None), ("mean", None), ("seeded", [1, 2]), ("seeded_rows", [[1, 2]])],
)
def test_a_wrong_shape_is_an_error(photos, name, seed):
    signature = photos[2].signatures[name]
    seeds = {"seed": tf.constant(seed)} if seed else {}
    assert len(signature(x=tf.zeros([1, 4, 6, 1]), **seeds)["label"]) == 1
    for shape in ([1, 4, 6, 3], [1, 6, 4, 1], [4, 6, 1]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="expected shape"):
            signature(x=tf.zeros(shape), **seeds)
    if seed:
        with pytest.raises(tf.errors.InvalidArgumentError, match="seed"):
            signature(x=tf.zeros([1, 4, 6, 1]), seed=tf.constant(seed * 2))


def test_predict_reads_folders_and_refuses_other_shapes(photos):
    root, x, _ = photos
    found = pb.predict(root / "model", root / "data", details=True)
    assert found.labels.tolist() == ["dark"] * 30 + ["light"] * 30
    assert (found.files[0], found.comparison.findings[0].observed) == ("dark/00.jpg", 0)
    with pytest.warns(UserWarning, match="pass them unscaled"):
        pb.predict(root / "model", x / 255)
    with pytest.raises(pb.CertificationError, match="Expected inputs of shape"):
        pb.predict(root / "model", np.zeros((1, 4, 6, 3)))
