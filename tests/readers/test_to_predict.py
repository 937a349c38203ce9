"""Data that is to be predicted: every row is read, in order, with a label or without."""

import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfpacbayes as pb
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.readers.labels import NO_LABEL, OTHER_CLASS
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.sources import read_source

NAMES = ("cat", "train")
TABLE = Schema(
    input_shape=(2,), columns=(Column("a", False), Column("b", False)), class_names=NAMES
)
PIXELS = Schema(input_shape=(2, 2, 1), class_names=NAMES)
FRAME = pd.DataFrame({"b": [1.5, None, 3.5], "a": [4.0, None, None]})
ROWS = np.float32([[4, 1.5], [MISSING, MISSING], [MISSING, 3.5]])


def read(data, schema, label=None, **options):
    return read_source(data, ReadOptions(label, schema=schema, to_predict=True, **options))


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "xlsx"])
def test_a_row_of_missing_cells_keeps_its_place(kind, tmp_path):
    path = tmp_path / f"new.{kind}"
    if kind != "frame":
        getattr(FRAME, f"to_{kind.replace('xlsx', 'excel')}")(path, index=False)
    examples = read(FRAME if kind == "frame" else path, TABLE).train
    np.testing.assert_array_equal(examples.x, ROWS)
    assert examples.y.tolist() == [NO_LABEL] * 3


def test_a_file_may_have_a_single_column(tmp_path):
    FRAME[["b"]].to_csv(tmp_path / "new.csv", index=False)
    schema = Schema(input_shape=(1,), columns=(Column("b", False),), class_names=NAMES)
    np.testing.assert_array_equal(read(tmp_path / "new.csv", schema).train.x, ROWS[:, 1:])


def test_a_single_column_may_follow_a_line_that_names_the_separator(tmp_path):
    (tmp_path / "new.csv").write_text("sep=;\nb\n1,5\n2\n")
    schema = Schema(input_shape=(1,), columns=(Column("b", False),), class_names=NAMES)
    assert read(tmp_path / "new.csv", schema).train.x.tolist() == [[1.5], [2]]


def test_an_empty_cell_of_the_only_column_is_never_the_header(tmp_path):
    (tmp_path / "new.csv").write_text('other\n1\n""\n')
    with pytest.raises(pb.DataError, match="'other', has no value for example 1"):
        read(tmp_path / "new.csv", Schema(input_shape=(1,), class_names=NAMES))


def test_labels_may_be_missing_or_new():
    y = read(FRAME.assign(id=[7, 8, 9], label=["train", None, "dog"]), TABLE).train.y
    assert y.tolist() == [1, NO_LABEL, OTHER_CLASS]
    values = read(FRAME.assign(rent=[2.5, None, 7]), TABLE, "rent", regression=True).train.y
    np.testing.assert_array_equal(values, [2.5, np.nan, 7])


def test_a_spare_column_is_the_label_only_if_it_holds_classes():
    assert read(FRAME.assign(animal=["cat", "train", "cat"]), TABLE).train.y.tolist() == [0, 1, 0]
    source = read(FRAME.assign(id=["cat", "x1", "x2"]), TABLE)
    assert source.train.y.tolist() == [NO_LABEL] * 3
    assert "Did not use the columns 'id'" in source.warnings[0]


def test_a_model_without_a_columns_layer_takes_names_or_else_the_order():
    frame = pd.DataFrame({"y": [1.0], "x": [2.0]})
    named = Schema(input_shape=(2,), frame_columns=("x", "y"), class_names=NAMES)
    plain = Schema(input_shape=(2,), class_names=NAMES)
    assert read(frame, named).train.x.tolist() == [[2, 1]]
    assert read(frame, plain).train.x.tolist() == [[1, 2]]
    with pytest.raises(pb.DataError, match="no column 'x'"):
        read(frame.rename(columns={"x": "z"}), named)
    with pytest.raises(pb.DataError, match="has the 3 features"):
        read(frame.assign(id=1, z=2).drop(columns="y"), plain)
    with pytest.raises(pb.DataError, match="'b', has no value for example 1"):
        read(FRAME, plain)


def test_arrays_need_no_labels_and_no_training_split(tmp_path):
    x = np.arange(12).reshape(3, 2, 2, 1)
    np.savez(tmp_path / "a.npz", x)
    np.savez(tmp_path / "b.npz", x_test=x, y_test=np.eye(2)[[1, 0, 1]], note=np.array(["v1"]))
    np.savez(tmp_path / "c.npz", x_train=x[:1], y_train=["cat"], x_test=x[1:])
    assert read(tmp_path / "a.npz", PIXELS).train.y.tolist() == [NO_LABEL] * 3
    assert read(tmp_path / "b.npz", PIXELS).train.y.tolist() == [1, 0, 1]
    both = read(tmp_path / "c.npz", PIXELS)
    np.testing.assert_array_equal(np.concatenate([both.train.x, both.test.x]), x)


def test_idx_images_need_no_labels(tmp_path):
    content = b"\0\0\x08\x03" + struct.pack(">3I", 2, 2, 2) + bytes(range(8))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
    examples = read(tmp_path, PIXELS).train
    assert examples.x.ravel().tolist() == list(range(8))
    assert examples.y.tolist() == [NO_LABEL] * 2


def test_images_have_the_label_of_a_folder_that_is_named_as_a_class(tmp_path):
    root = tmp_path / "images"
    files = ["loose.png", "train/cat/1.png", "train/train/2.png", "test/cat/sub/3.png"]
    for shade, name in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5, 3), (shade,) * 3).save(root / name)
    source = read(root, PIXELS)
    assert [*source.train.files, *source.test.files] == files
    assert source.train.x[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert (source.train.y.tolist(), source.test.y.tolist()) == ([NO_LABEL, 0, 1], [0])
    assert read(root / "test", PIXELS).train.y.tolist() == [0]
    assert read(root / files[1], PIXELS).train.x.tolist() == [[[[1]] * 2] * 2]
    with zipfile.ZipFile(tmp_path / "flat.zip", "w") as archive:
        archive.write(root / files[0], files[0])
    assert read(tmp_path / "flat.zip", PIXELS).train.files == ["loose.png"]
    with pytest.raises(pb.DataError, match="takes a table, and not images"):
        read(root, TABLE)
