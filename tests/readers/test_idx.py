import gzip
import shutil
import struct
import tracemalloc
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tfpacbayes.data import spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers.idx import read_idx
from tfpacbayes.readers.sources import read_data

CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
X = np.random.default_rng(0).integers(0, 100, (6, 4, 5), np.uint8)
Y = np.array([0, 1, 2, 2, 1, 0], np.uint8)

arrays = hnp.arrays(st.sampled_from(list(CODES)), hnp.array_shapes(max_dims=4, max_side=4))


def header(code, shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def encode(array, packed=False):
    body = array.astype(array.dtype.newbyteorder(">")).tobytes()
    content = header(CODES[array.dtype.name], array.shape) + body
    return gzip.compress(content, mtime=0) if packed else content


def write_folder(folder, contents=(X, Y, X[:2], Y[:2]), rename=str):
    for name, array in zip(map(rename, NAMES), contents, strict=False):
        (folder / name).write_bytes(encode(array, packed=name.lower().endswith(".gz")))
    return folder


@pytest.fixture(scope="module")
def read_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("idx") / "file"

    def read(content):
        path.write_bytes(content)
        return read_idx(path)

    return read


def test_values_are_big_endian_and_row_major(read_bytes):
    array = read_bytes(bytes.fromhex("00000b02 00000002 00000002 0001 0100 ffff 8000"))
    assert array.tolist() == [[1, 256], [-1, -32768]]


@pytest.mark.slow
@given(arrays, st.booleans())
def test_every_type_round_trips(read_bytes, array, packed):
    result = read_bytes(encode(array, packed))
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


@pytest.mark.slow
@given(arrays, st.booleans(), st.data())
def test_a_file_cut_anywhere_is_refused(read_bytes, array, packed, data):
    content = encode(array, packed)
    with pytest.raises(DataError, match="truncated"):
        read_bytes(content[: data.draw(st.integers(0, len(content) - 1))])


@pytest.mark.slow
@given(arrays, st.binary(min_size=1, max_size=8), st.booleans())
def test_extra_bytes_are_refused(read_bytes, array, extra, packed):
    content = encode(array) + extra
    with pytest.raises(DataError, match="the file has more"):
        read_bytes(gzip.compress(content) if packed else content)


@pytest.mark.slow
@given(arrays, st.data())
def test_a_changed_byte_in_a_gzip_file_never_changes_the_values(read_bytes, array, data):
    content = bytearray(encode(array, packed=True))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        result = read_bytes(content)
    except DataError:
        return
    np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Not found</html>", "not an IDX file"),
        (header(0x0A, (1,)) + b"\0", "not an IDX file"),
        (header(8, ()) + b"\0", "not an IDX file"),
        (header(8, (1,) * 200) + b"\0", "not an IDX file"),
        (header(8, (0, 28, 28)), "holds no values"),
    ],
    ids=["web page", "unknown type", "no dimensions", "200 dimensions", "no rows"],
)
def test_a_bad_header_is_refused(read_bytes, content, message):
    with pytest.raises(DataError, match=message):
        read_bytes(content)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("shape", [(60_000, 28, 28), (2**32 - 1,) * 3])
def test_what_a_lying_header_claims_is_not_allocated(read_bytes, shape, packed):
    # Enough noise that the gzip file could hold the smaller claim.
    content = header(8, shape) + np.random.default_rng(0).bytes(100_000)
    content = gzip.compress(content) if packed else content
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match="the file has fewer"):
            read_bytes(content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000


def test_a_large_file_is_mapped_from_disk_if_there_is_room(read_bytes, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 50)
    array = read_bytes(encode(X.astype(np.int16), packed=True))
    assert isinstance(array, np.memmap)
    np.testing.assert_array_equal(array, X)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=100))
    with pytest.raises(DataError, match="GiB of disk space"):
        read_bytes(encode(X))


@pytest.mark.parametrize(
    "rename",
    [
        str,
        lambda name: f"{name}.gz",
        lambda name: f"{name}.gz".upper(),
        lambda name: name.replace("-idx", ".idx"),
        lambda name: name.replace("-", "_"),
        lambda name: f"emnist-digits-{name}.gz".replace("t10k", "test"),
    ],
    ids=["plain", "gzip", "upper case", "dot", "underscores", "emnist"],
)
def test_spellings_of_the_names(tmp_path, rename):
    source = read_data(write_folder(tmp_path, rename=rename))
    np.testing.assert_array_equal(source.train.x, X, strict=True)
    np.testing.assert_array_equal(source.train.y, Y.astype(np.int64), strict=True)
    np.testing.assert_array_equal(source.test.x, X[:2])
    np.testing.assert_array_equal(source.test.y, Y[:2])
    assert (source.classes, source.image_shape, source.value_range) == (3, (4, 5, 1), 255)


def test_test_files_are_optional(tmp_path):
    assert read_data(write_folder(tmp_path, (X, Y))).test is None


def test_a_class_that_only_the_test_files_have_is_refused(tmp_path):
    with pytest.raises(DataError, match="go up to 3, but the training labels only to 2"):
        read_data(write_folder(tmp_path, (X, Y, X, Y + 1)))


def test_hidden_and_unrelated_files_are_ignored(tmp_path):
    write_folder(tmp_path)
    for name in (f"._{NAMES[0]}", f"{NAMES[0]}.gz.md5", f"{NAMES[0]}.gz.part", "README"):
        (tmp_path / name).write_bytes(b"something else")
    (tmp_path / "train-images.idx3-ubyte").mkdir()
    np.testing.assert_array_equal(read_data(tmp_path).train.x, X)


def test_copies_of_a_file_must_agree(tmp_path):
    write_folder(tmp_path)
    write_folder(tmp_path, rename="{}.gz".format)
    np.testing.assert_array_equal(read_data(tmp_path).train.x, X)
    write_folder(tmp_path, (X + 1,))
    with pytest.raises(DataError, match="contents differ"):
        read_data(tmp_path)


def test_two_data_sets_in_a_folder_are_refused(tmp_path):
    write_folder(tmp_path, rename="emnist-digits-{}".format)
    write_folder(tmp_path, rename="emnist-letters-{}".format)
    with pytest.raises(DataError, match="2 data sets: emnist-digits, emnist-letters"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "role"),
    list(zip(NAMES, ["train images", "train labels", "test images", "test labels"], strict=True)),
)
def test_a_missing_file_is_named(tmp_path, name, role):
    (write_folder(tmp_path) / name).unlink()
    with pytest.raises(DataError, match=f"has no {role}"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ((X, Y[:5]), "6 images, but .* 5 labels"),
        ((Y, X), "swapped"),
        ((Y, Y), "swapped"),
        ((X, Y, X[:, :3], Y), r"test images are uint8 of shape \(3, 5\)"),
        ((X, Y, X.astype(np.float32), Y), "test images are float32"),
        ((X, Y.astype(np.int8) - 1), "label -1 in row 0"),
        ((X, Y / 2), r"label 0\.5 in row 1"),
        ((X, np.full(6, np.nan)), "label nan"),
        ((X, np.full(6, np.inf)), "label inf"),
        ((X, np.full(6, 2**30, np.int32)), "label 1073741824"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, contents, message):
    with pytest.raises(DataError, match=message):
        read_data(write_folder(tmp_path, contents))


@pytest.mark.parametrize("dtype", CODES)
def test_labels_may_be_a_column_of_any_type(tmp_path, dtype):
    source = read_data(write_folder(tmp_path, (X, Y.astype(dtype)[:, None])))
    np.testing.assert_array_equal(source.train.y, Y.astype(np.int64), strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "image_shape", "value_range"),
    [
        ((20,), "uint8", None, 255),
        ((4, 5, 3), "int8", (4, 5, 3), 127),
        ((4, 5, 6), "int32", None, None),
        ((4, 5), "float32", (4, 5, 1), None),
    ],
)
def test_shape_and_range_come_from_the_format(tmp_path, shape, dtype, image_shape, value_range):
    source = read_data(write_folder(tmp_path, (np.ones((6, *shape), dtype), Y)))
    assert (source.image_shape, source.value_range) == (image_shape, value_range)


@pytest.mark.slow
def test_mnist(shared_folder):
    source = read_data(shared_folder / "data" / "mnist")
    assert (source.name, source.classes, source.image_shape) == ("mnist", 10, (28, 28, 1))
    assert (len(source.train.x), len(source.test.x)) == (60_000, 10_000)
    assert source.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert source.test.y[:5].tolist() == [7, 2, 1, 0, 4]
    assert source.train.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
