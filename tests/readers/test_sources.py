import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfpacbayes
from tfpacbayes.data.schema import Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

ACCEPTED = "'digits', 'tfds:NAME' .* or a folder of IDX files"


def write_folder(folder):
    folder.mkdir()
    (folder / "train-images-idx2-ubyte").write_bytes(bytes.fromhex("00000802 00000001 00000001 07"))
    (folder / "train-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 00000001 01"))
    return folder


def test_digits():
    source = read_data("digits")
    assert (source.name, source.test, source.classes) == ("digits", None, 10)
    assert (source.image_shape, source.value_range) == ((8, 8, 1), 16)
    assert source.train.x.shape == (1797, 64)
    assert (source.train.x.min(), source.train.x.max()) == (0, 16)
    np.testing.assert_array_equal(source.train.y[:10], np.arange(10, dtype=np.int64), strict=True)


@pytest.mark.slow
def test_only_tfds_imports_tensorflow(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,label\n1,red,cat\n2,07,dog\n")
    script = """
import sys
from tfpacbayes.readers.sources import read_data
read_data("digits")
read_data(sys.argv[1])
read_data(sys.argv[2])
print([name for name in sys.modules if name.startswith(("tensorflow", "keras", "tf_keras"))])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, write_folder(tmp_path / "idx"), tmp_path / "table.csv"],
        cwd=Path(tfpacbayes.__file__).parents[1],
        text=True,
    )
    assert output.strip() == "[]"


def test_a_folder_called_digits_is_reached_by_its_path(tmp_path, monkeypatch):
    write_folder(tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    assert len(read_data("digits").train.y) == 1797
    assert len(read_data("./digits").train.y) == 1
    assert len(read_data(Path("digits")).train.y) == 1


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    write_folder(tmp_path / "mine")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_data("~/mine/").train.x.tolist() == [[7]]


@pytest.mark.parametrize(
    ("folder", "name"), [("my data (v1.2)", "my-data-v1.2"), (".cache", "cache"), ("+", "data")]
)
def test_the_name_is_usable_as_a_folder_name(tmp_path, monkeypatch, folder, name):
    monkeypatch.chdir(write_folder(tmp_path / folder))
    assert read_data(".").name == name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", f"is empty.*{ACCEPTED}"),
        ("mnist", f"no data set, file or folder called 'mnist'.*{ACCEPTED}"),
        ("a.doc", f"type that is not read.*{ACCEPTED}"),
        ("images", f"holds no IDX files and no images.*{ACCEPTED}"),
        (".", "Give one file, such as .*a.csv"),
        ("a.XLS", "Save the sheet as CSV"),
        ("a.feather", "Load it with pandas"),
        ("a.pkl", "pickle can run any code"),
        ("a.npy", "numpy.savez"),
        ("a.tar.gz", "Unpack it"),
        ("pipe.csv", "pipe or a device"),
        ([[1, 2]], "received a list"),
    ],
)
def test_anything_else_is_told_what_to_do(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    for suffix in ("doc", "csv", "XLS", "feather", "pkl", "npy", "tar.gz"):
        Path(f"a.{suffix}").touch()
    Path("images/cats").mkdir(parents=True)
    os.mkfifo("pipe.csv")
    with pytest.raises(DataError, match=message):
        read_data(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "y"}, "--label does not apply to digits"),
        ({"categorical": ["a"]}, "--categorical does not apply"),
        ({"ignore": "a"}, "--ignore does not apply"),
        ({"schema": Schema(columns=(Column("a", False),))}, "takes a table with the columns 'a'"),
        ({"schema": Schema(inputs=(("a", (1,)),))}, "Give an .npz file"),
        ({"schema": Schema(class_names=("0", "1"))}, "has the label '2'"),
    ],
)
def test_what_does_not_apply_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        read_data("digits", **options)


def test_any_source_follows_a_models_shape_and_classes():
    plain = read_data("digits").train
    schema = Schema(input_shape=(8, 8, 1), class_names=tuple("9876543210"))
    source = read_data("digits", schema=schema)
    np.testing.assert_array_equal(source.train.x, plain.x.reshape(-1, 8, 8, 1))
    np.testing.assert_array_equal(source.train.y, 9 - plain.y)


def test_an_unreadable_file_is_named(tmp_path, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    folder = write_folder(tmp_path / "idx")
    monkeypatch.setattr(Path, "open", refuse)  # File modes do not stop root.
    with pytest.raises(DataError, match="idx1-ubyte: Permission denied"):
        read_data(folder)
