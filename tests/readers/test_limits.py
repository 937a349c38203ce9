"""Oversized, lying and mangled files get a DataError, and take little memory."""

import contextlib
import gzip
import io
import random
import re
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tfpacbayes.data import spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import headers

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (4, 6, 3), np.uint8)


@contextlib.contextmanager
def memory_below(size):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size


def npy(array, shape=None):
    file = io.BytesIO()
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape or array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + array.tobytes()


def npz(x, y, method=zipfile.ZIP_DEFLATED, claims=None):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("x.npy", x)
        archive.writestr("y.npy", y)
        for field, size in (claims or {}).items():
            setattr(archive.getinfo("x.npy"), field, size)
    return file.getvalue()


def picture(kind):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, kind)
    return file.getvalue()


def png_claiming(side):
    content = picture("PNG")
    chunk = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]


def write(folder, name, content):
    """Returns the path to read, which for an image is a folder of two classes."""
    if name.endswith(".png"):
        for label, image in ("a", picture("PNG")), ("b", content):
            (folder / label).mkdir(exist_ok=True)
            (folder / label / name).write_bytes(image)
        return folder
    (folder / name).write_bytes(content)
    return folder / name


Y = npy(np.arange(2))
LIAR = npy(PIXELS, (2, 10**7))
CLAIM = len(LIAR) - PIXELS.size + 2 * 10**7
HOSTILE = {
    "long line.csv": (lambda: b"a,y\n" + b"1" * 2**25, "past the limit of .* characters"),
    "long cell.csv": (lambda: b'a,y\n"' + b"1" * 2**18, "has a cell past the limit"),
    "long row.csv": (lambda: b"a,y\n" + b'"%s\n",' % (b"1" * 999) * 2**15, "line 4.* is past"),
    "wide.csv": (lambda: b"ab," * 2**20, "limit of 100,000 columns"),
    "bomb.csv.gz": (lambda: gzip.compress(b"\n" * 2**22) * 64, "500 times"),
    "header.npz": (lambda: npz(LIAR, Y), "the file has fewer"),
    "size.npz": (lambda: npz(LIAR, Y, claims={"file_size": CLAIM}), "truncated, damaged"),
    "ratio.npz": (lambda: npz(LIAR, Y, claims={"file_size": 2**40}), "500 times"),
    "overlap.npz": (lambda: npz(LIAR, Y, claims={"compress_size": 2**40}), "more bytes than it"),
    "long header.npz": (lambda: npz(b"\x93NUMPY\2\0\xff\xff\xff\xff{", Y), "damaged"),
    "long rows.npz": (lambda: npz(npy(np.zeros((2, 2**24 + 1), bool)), Y, 0), "values in each"),
    "bzip2.npz": (lambda: npz(Y, Y, zipfile.ZIP_BZIP2), "another method than Deflate"),
    "cut.npz": (lambda: npz(Y, Y)[:-30], "truncated"),
    "large.png": (lambda: png_claiming(10_000), "500 times"),
    "huge.png": (lambda: png_claiming(12_000), "limit of 134,217,728 pixels"),
    "vast.png": (lambda: png_claiming(2**30), "limit of 134,217,728 pixels"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HOSTILE)
def test_a_refusal_takes_little_memory(tmp_path, name):
    make, message = HOSTILE[name]
    path = write(tmp_path, name, make())
    with memory_below(2**24 + 2**23), pytest.raises(DataError, match=message):
        read_data(path)


def test_too_many_classes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CLASSES", 2)
    with pytest.raises(DataError, match="limit of 2 classes in row 4"):
        read_data(write(tmp_path, "a.csv", b"x,y\n1,a\n1,b\n1,c\n"))


@pytest.mark.slow
def test_a_table_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 2**12)
    monkeypatch.setattr(headers, "_BATCH_BYTES", 2**18)
    rows = (f"{i}.{'0' * 400},{i % 2}\n" for i in range(5000))
    path = write(tmp_path, "a.csv", "".join(["x,y\n", *rows]).encode())
    with memory_below(path.stat().st_size / 2):
        x = read_data(path).train.x
    np.testing.assert_array_equal(x[:, 0], np.arange(5000))


# For each limit, words of the row that states it.
STATED = {
    "MAX_COLUMNS": "Columns of a table",
    "MAX_ROW_CHARACTERS": "Characters in a row",
    "MAX_CELL_CHARACTERS": "Characters in a cell",
    "MAX_SHEET_ROWS": "Rows in a workbook",
    "MAX_CLASSES": "| Classes",
    "MAX_ARRAYS": "Arrays in an",
    "MAX_ROW_VALUES": "Values in one example",
    "MAX_IMAGE_PIXELS": "Pixels in an image",
    "MAX_FILES": "Files in a folder",
    "MAX_TEXT_FILE_BYTES": "Bytes in a text file",
    "MAX_COMPRESSION_RATIO": "Compression of a file",
    "MAX_BYTES_AT_ANY_RATIO": "Compression of a file",
    "MAX_PIXELS_AT_ANY_RATIO": "Compression of a file",
}


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.startswith("MAX_")])
def test_the_docs_state_each_limit_in_its_own_row(name):
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")
    (row,) = [line for line in page.partition("## Limits")[2].splitlines() if STATED[name] in line]
    value = getattr(limits, name)
    assert {f"{value:,}", f"{value >> 20} MiB"} & set(re.findall(r"\d(?:[\d,]*\d)?(?: MiB)?", row))


def mangle(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        new = rng.choice([b"", rng.randbytes(1), *(bytes([c]) for c in b'\0\xff\n\r",;.-9(')])
        content[start : start + rng.choice([0, 1, 1, 1, 9, 999])] = new
    return bytes(content)


TABLE = 'Title\n,a,"b, c",y\n0,1.5,"1,200",é\n1,,3,b\n\n2,-2e3,4,b\n'
FLOATS, NAMES = npy(np.float32([[1, np.nan], [2, 3]])), npy(np.array(["a", "b"]))
MANGLED = {
    "utf-8.csv": lambda rng: mangle(TABLE.encode(), rng),
    "utf-16.csv": lambda rng: mangle(TABLE.encode("utf-16"), rng),
    "packed.csv.gz": lambda rng: mangle(gzip.compress(TABLE.encode(), mtime=0), rng),
    "zip.npz": lambda rng: mangle(npz(FLOATS, NAMES), rng),
    "inputs.npz": lambda rng: npz(mangle(FLOATS, rng), NAMES),
    "labels.npz": lambda rng: npz(FLOATS, mangle(NAMES, rng)),
    **{
        f"{kind}.png": lambda rng, kind=kind: mangle(picture(kind), rng)
        for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
    },
}


def check_mangled(folder, name, seed):
    """Returns whether the file was read."""
    try:
        source = read_data(write(folder, name, MANGLED[name](random.Random(seed))))
    except DataError:
        return False
    assert len(source.train.x) == len(source.train.y) > 0
    assert np.isfinite(source.train.x).all()
    assert 0 <= source.train.y.min() <= source.train.y.max() < source.classes
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", MANGLED)
def test_a_mangled_file_is_read_or_refused(tmp_path, name):
    assert not all([check_mangled(tmp_path, name, seed) for seed in range(100)])  # noqa: C419
