import gzip
import importlib
import itertools
import shutil
import socket
import struct
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums

from tfpacbayes.data import spool
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

IMAGES = np.random.default_rng(0).integers(0, 200, (12, 4, 5, 3), np.uint8)
ROWS = [(image, row % 3) for row, image in enumerate(IMAGES)]
UNLABELLED = [(image, -1) for image in IMAGES[:2]]
SERIAL = itertools.count()


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    """Keeps data sets in a fresh folder, and fails the test if tfds reaches for the network."""
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("The tests run offline.")

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.community, "community_register", refuse)
    monkeypatch.setattr(tfds.download.DownloadManager, "download", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts


def define(splits=None, *, x=None, y=None, keys=("x", "y"), configs=()):
    """Registers a real builder under a new name. Without `splits`, it tries to download."""
    features = {
        "x": tfds.features.Image(shape=IMAGES.shape[1:]) if x is None else x,
        "y": tfds.features.ClassLabel(num_classes=4) if y is None else y,
    }

    class Builder(tfds.core.GeneratorBasedBuilder):
        name = f"tiny{next(SERIAL)}"
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=config) for config in configs)

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=keys
            )

        def _split_generators(self, dl_manager):
            if splits is None:
                dl_manager.download("archive.zip")
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            for key, (value, label) in enumerate(rows):
                yield key, {"x": value, "y": label}

    return Builder


def read(builder):
    return read_data(f"tfds:{builder.name}")


def assert_holds(examples, rows):
    # tfds stores examples in an order of its own.
    found = sorted(zip(examples.x.tolist(), examples.y.tolist(), strict=True))
    assert found == sorted((np.asarray(x).tolist(), y) for x, y in rows)


@pytest.mark.slow
def test_a_data_set_is_prepared_in_the_data_dir_and_read(tmp_path, monkeypatch):
    monkeypatch.setattr("tfpacbayes.readers.tfds._BATCH_BYTES", 150)  # Three rows a batch.
    builder = define({"train": ROWS[:8], "test": ROWS[8:], "validation": ROWS[:1]})
    source = read(builder)
    assert_holds(source.train, ROWS[:8])
    assert_holds(source.test, ROWS[8:])
    assert (source.train.x.dtype, source.train.y.dtype) == (np.uint8, np.int64)
    assert (source.name, source.classes) == (builder.name, 4)
    assert (source.image_shape, source.value_range) == ((4, 5, 3), 255)
    assert (tmp_path / builder.name / "1.0.0").is_dir()


@pytest.mark.slow
def test_the_stock_builder_of_mnist_on_local_files(tmp_path, monkeypatch):
    """The files are tiny stand-ins, so the builder is told their sizes and checksums."""
    mnist = importlib.import_module("tensorflow_datasets.image_classification.mnist")
    images = np.random.default_rng(0).integers(0, 255, (9, 28, 28, 1), np.uint8)
    manual, infos = tmp_path / "downloads" / "manual", {}
    manual.mkdir(parents=True)
    for split, rows in (("train", slice(6)), ("t10k", slice(6, 9))):
        for kind, array in (
            ("images-idx3", images[rows, ..., 0]),
            ("labels-idx1", np.r_[:9][rows]),
        ):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            path = manual / f"{split}-{kind}-ubyte.gz"
            path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))
            infos[mnist.MNIST.URL + path.name] = checksums.compute_url_info(path)
    monkeypatch.setattr(mnist.MNIST, "url_infos", infos)
    monkeypatch.setattr(mnist, "_TRAIN_EXAMPLES", 6)
    monkeypatch.setattr(mnist, "_TEST_EXAMPLES", 3)
    source = read_data("tfds:mnist")
    assert_holds(source.train, list(zip(images[:6], range(6), strict=True)))
    assert_holds(source.test, list(zip(images[6:], range(6, 9), strict=True)))
    assert (source.classes, source.labels_are_names) == (10, False)


@pytest.mark.slow
def test_a_prepared_data_set_needs_no_download_and_no_code(monkeypatch):
    with tfds.core.registered.skip_registration():
        builder = define({"train": ROWS})
    builder(data_dir=tfds.core.constants.get_default_data_dir()).download_and_prepare()
    monkeypatch.delattr(tfds.core.DatasetBuilder, "download_and_prepare")
    first, second = read(builder), read(builder)
    assert_holds(first.train, ROWS)
    np.testing.assert_array_equal(first.train.x, second.train.x)
    assert first.test is None


@pytest.mark.slow
def test_validation_stands_in_for_a_test_split_without_labels():
    source = read(define({"train": ROWS[:8], "test": UNLABELLED, "validation": ROWS[8:]}))
    assert_holds(source.test, ROWS[8:])
    assert "test split is not used" in source.warnings[0]


def test_unlabelled_examples_are_skipped_and_counted():
    builder = define({"train": ROWS[:8] + UNLABELLED, "test": ROWS[8:] + UNLABELLED[:1]})
    source = read_data(f"tfds:{builder.name}", skip_unlabelled=True)
    assert_holds(source.train, ROWS[:8])
    assert_holds(source.test, ROWS[8:])
    assert (source.skipped_unlabelled, source.skipped_in_test) == (2, 1)
    assert "Skipped 3 row(s)" in source.warnings[0]


def test_vectors_with_a_configuration_and_a_version():
    rows = [([0.5, -2.0], 0), ([300.0, 1.0], 1)]
    vector = tfds.features.Tensor(shape=(2,), dtype=np.float32)
    builder = define({"train": rows}, x=vector, configs=["small", "large"])
    source = read_data(f"tfds:{builder.name}/large:1.0.0")
    assert_holds(source.train, rows)
    assert source.name == f"{builder.name}-large"
    assert (source.image_shape, source.value_range) == (None, None)
    with pytest.raises(DataError, match=r"configurations of .* are: small, large"):
        read_data(f"tfds:{builder.name}/huge")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashion_mnst", "Did you mean tfds:fashion_mnist"),
        ("qqqqqqqq", "no data set called 'qqqqqqqq'"),
        ("", "not the name of a data set"),
        ("two words", "not the name of a data set"),
        ("someone:mnist", "community data set"),
    ],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(DataError, match=message):
        read_data(f"tfds:{name}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": None}, "no supervised keys"),
        ({"keys": ({"a": "x"}, "y")}, "not one input and one label"),
        ({"y": np.float32}, "not a ClassLabel"),
        ({"y": tfds.features.ClassLabel()}, "known number of classes"),
        ({"x": tfds.features.Text()}, "not one array of numbers"),
        ({"x": {"age": np.float32}}, "not one array of numbers"),
        ({"x": tfds.features.Image()}, "varies in shape"),
        ({"x": tfds.features.Sequence(np.float32)}, "varies in shape"),
    ],
)
def test_an_unsuitable_data_set_is_refused_before_its_download(options, message):
    with pytest.raises(DataError, match=message):
        read(define(**options))


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"test": ROWS}, "no train split. Its splits are: test"),
        ({"train": ROWS + UNLABELLED}, "train split .* has 2 examples without a label"),
        ({"train": ROWS, "test": ROWS + UNLABELLED}, "test split .* --skip_unlabelled"),
        ({"train": UNLABELLED}, "has no labels"),
    ],
)
def test_labelled_training_examples_are_required(splits, message):
    with pytest.raises(DataError, match=message):
        read(define(splits))


def test_a_failed_download_gives_its_cause_and_the_remedy(monkeypatch):
    def fail(*_):
        raise ConnectionError("Network is unreachable")

    monkeypatch.setattr(tfds.download.DownloadManager, "download", fail)
    with pytest.raises(DataError, match=r"Network is unreachable.*TFDS_DATA_DIR"):
        read(define())


def test_a_large_data_set_is_mapped_from_disk_if_there_is_room(monkeypatch):
    builder = define({"train": ROWS})
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 200)
    source = read(builder)
    assert isinstance(source.train.x, np.memmap)
    assert_holds(source.train, ROWS)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=500))
    with pytest.raises(DataError, match=r"train split .* GiB of disk space"):
        read(builder)


@pytest.mark.slow
def test_classes_are_matched_to_a_models_by_name():
    builder = define({"train": ROWS}, y=tfds.features.ClassLabel(names=["c", "a", "b"]))
    assert not read(builder).labels_are_names
    source = read_data(f"tfds:{builder.name}", schema=Schema(class_names=("a", "b", "c")))
    assert_holds(source.train, [(x, [2, 0, 1][y]) for x, y in ROWS])


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*.tfrecord*", "dataset_info.json"])
@pytest.mark.parametrize("size", [0, 100])
def test_damaged_files_are_refused(tmp_path, pattern, size):
    builder = define({"train": ROWS})
    read(builder)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(DataError, match="to prepare it again"):
        read(builder)
