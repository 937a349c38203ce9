import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfpacbayes
from tfpacbayes.data.sources import read_source
from tfpacbayes.errors import DataError

ACCEPTED = "'digits', 'tfds:NAME' .* or a folder of IDX files"


def write_folder(folder):
    folder.mkdir()
    (folder / "train-images-idx2-ubyte").write_bytes(bytes.fromhex("00000802 00000001 00000001 07"))
    (folder / "train-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 00000001 01"))
    return folder


def test_digits():
    source = read_source("digits")
    assert (source.name, source.test, source.classes) == ("digits", None, 10)
    assert (source.image_shape, source.value_range) == ((8, 8, 1), 16)
    assert source.train.x.shape == (1797, 64)
    assert (source.train.x.min(), source.train.x.max()) == (0, 16)
    np.testing.assert_array_equal(source.train.y[:10], np.arange(10, dtype=np.int64), strict=True)


def test_only_tfds_names_import_tensorflow(tmp_path):
    script = """
import sys
from tfpacbayes.data.sources import read_source
read_source("digits")
read_source(sys.argv[1])
print([name for name in sys.modules if name.startswith(("tensorflow", "keras", "tf_keras"))])
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script, write_folder(tmp_path / "idx")],
        cwd=Path(tfpacbayes.__file__).parents[1],
        text=True,
    )
    assert output.strip() == "[]"


def test_a_folder_called_digits_is_reached_by_its_path(tmp_path, monkeypatch):
    write_folder(tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    assert len(read_source("digits").train.y) == 1797
    assert len(read_source("./digits").train.y) == 1
    assert len(read_source(Path("digits")).train.y) == 1


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    write_folder(tmp_path / "mine")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_source("~/mine/").train.x.tolist() == [[7]]


@pytest.mark.parametrize(
    ("folder", "name"), [("my data (v1.2)", "my-data-v1.2"), (".cache", "cache"), ("+", "data")]
)
def test_the_name_is_usable_as_a_folder_name(tmp_path, monkeypatch, folder, name):
    monkeypatch.chdir(write_folder(tmp_path / folder))
    assert read_source(".").name == name


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "is empty"),
        ("mnist", "no data set or folder called 'mnist'"),
        ("table.csv", "is a file"),
        ("arrays.npz", "is a file"),
        ("images", "holds no IDX files"),
    ],
)
def test_anything_else_is_told_what_is_accepted(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("a,label\n1,0\n")
    np.savez("arrays.npz", x=np.zeros(2))
    Path("images/cats").mkdir(parents=True)
    with pytest.raises(DataError, match=f"{cause}.*{ACCEPTED}"):
        read_source(name)


def test_an_unreadable_file_is_named(tmp_path, monkeypatch):
    def refuse(path, *_):
        raise PermissionError(13, "Permission denied", str(path))

    folder = write_folder(tmp_path / "idx")
    monkeypatch.setattr(Path, "open", refuse)  # File modes do not stop root.
    with pytest.raises(DataError, match="idx1-ubyte: Permission denied"):
        read_source(folder)
