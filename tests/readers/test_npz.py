import os

import numpy as np
import pytest

from tfpacbayes.data import spool
from tfpacbayes.data.schema import MISSING, Column, Schema
from tfpacbayes.errors import DataError
from tfpacbayes.readers.sources import read_data

X = np.random.default_rng(0).integers(0, 256, (6, 4, 5), np.uint8)
Y = np.array([0, 1, 2, 2, 1, 0])
TABLE = np.arange(12.0).reshape(6, 2)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BATCH_BYTES", 40)

    def read(contents, **options):
        np.savez_compressed(tmp_path / "mine.npz", **contents)
        return read_data(tmp_path / "mine.npz", **options)

    return read


@pytest.mark.parametrize(
    "keys", ["x y", "X y", "images labels", "data target", "arr_0 arr_1", "trainX trainY"]
)
def test_usual_names(read, keys):
    source = read(dict(zip(keys.split(), (X, Y), strict=True)))
    np.testing.assert_array_equal(source.train.x, X, strict=True)
    np.testing.assert_array_equal(source.train.y, Y, strict=True)
    assert (source.name, source.image_shape, source.value_range) == ("mine", (4, 5, 1), 255)
    assert (source.classes, source.labels_are_names, source.warnings) == (3, False, ())


def test_test_arrays_come_before_validation_arrays(read):
    contents = {"x_train": X, "y_train": Y, "val_x": X[:1], "val_y": Y[:1]}
    assert read(contents).test.y.tolist() == [0]
    source = read(contents | {"X_test": X[2:], "y_test": Y[2:]}, label="y_train")
    np.testing.assert_array_equal(source.test.x, X[2:])
    assert source.warnings == ("These arrays are not used: 'val_x', 'val_y'.",)


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (np.eye(3)[Y], None),
        (Y[:, None].astype(">f4"), None),
        (np.array(["a", "b", "ç"])[Y], ("a", "b", "ç")),
        (np.array([b"a", b"b", b"cd"])[Y], ("a", "b", "cd")),
    ],
)
def test_labels_of_any_type(read, y, names):
    source = read({"x": X, "kind": y}, label="Kind")
    assert (source.train.y.tolist(), source.class_names) == (Y.tolist(), names)


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">i4")])
def test_large_arrays_are_mapped_from_disk(read, monkeypatch, x):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 50)
    found = read({"x": x, "y": Y}).train.x
    assert isinstance(found, np.memmap)
    np.testing.assert_array_equal(found, X)


def test_several_arrays_are_packed(read):
    contents = {"photo": X, "age": Y + 30, "y": Y, "names": np.array(["a", None]), "id": Y}
    source = read(contents, ignore=["id"])
    assert source.inputs == (("photo", (4, 5)), ("age", (1,)))
    expected = np.column_stack([X.reshape(6, -1), Y + 30]).astype(np.float32)
    np.testing.assert_array_equal(source.train.x, expected, strict=True)
    assert source.warnings == ("These arrays are not used: 'names'.",)
    source = read(contents, schema=Schema(inputs=(("age", (1,)), ("photo", (4, 5, 1)))))
    np.testing.assert_array_equal(source.train.x, np.roll(expected, 1, axis=1))


def test_an_array_with_gaps_is_a_table(read):
    source = read({"x": np.where(TABLE == 9, np.nan, TABLE), "y": Y})
    assert source.columns == (Column("x0", False), Column("x1", False))
    assert source.train.x[3:].tolist() == [[6, 7], [8, MISSING], [10, 11]]
    assert read({"x": TABLE, "y": Y}).columns is None
    schema = Schema(columns=source.columns)
    assert read({"x": TABLE, "y": Y}, schema=schema).columns == source.columns


def test_objects_are_never_unpickled(read, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with pytest.raises(DataError, match=r"Python objects.*astype\(str\)"):
        read({"x": X, "y": np.array([Trap()] * 6)})
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ({"a": X, "b": Y}, {}, "--label=NAME. Its arrays are: 'a', 'b'"),
        ({"y": Y}, {}, "no array of inputs"),
        ({"x": X[:5], "y": Y}, {}, r"shape \(5, 4, 5\), but the labels have \(6,\)"),
        ({"x": X, "X": X, "y": Y}, {}, "both 'x' and 'X'"),
        ({"x": X[:0], "y": Y[:0]}, {}, "no examples"),
        ({"x": X, "y": TABLE}, {}, "not one-hot in row 1"),
        ({"x": X.astype(str), "y": Y}, {}, "holds text"),
        ({"x": X.astype(complex), "y": Y}, {}, "complex128"),
        ({"x": np.where(TABLE == 9, 1e39, TABLE), "y": Y}, {}, r"1e\+39 in row 4, at \[1\]"),
        ({"x": X * np.nan, "y": Y}, {}, r"nan in row 0, at \[0, 0\]"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 1}, {}, "'y_test', row 2, has the label '3'"),
        ({"x": X, "y": Y, "x_test": X / 255, "y_test": Y}, {}, "Save both splits alike"),
        ({"x": X, "y": Y}, {"categorical": ["x"]}, "--categorical does not apply"),
        ({"x": X, "y": Y}, {"schema": Schema(inputs=(("a", (1,)),))}, "no array 'a'"),
        ({"x": X, "y": Y}, {"schema": Schema(inputs=(("x", (5, 4)),))}, r"takes \(5, 4\)"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(read, contents, options, message):
    with pytest.raises(DataError, match=message):
        read(contents, **options)
