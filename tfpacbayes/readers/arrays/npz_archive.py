"""Reads the arrays in an .npz archive, trusting no header and never unpickling."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfpacbayes.data.names import quote, tidy
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.arrays import streams
from tfpacbayes.readers.damage import COPY_AGAIN, damage_reported

_EXPECTED = "from numpy.savez"
_MAX_HEADER_BYTES = 2**14
_MAX_DIMENSIONS = 32  # The limit of NumPy 1.


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """One array of an open archive, of which only the header was read."""

    name: str
    what: str
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool
    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    offset: int

    def read(self) -> np.ndarray:
        """The values, which are mapped from a temporary file if there are many."""
        if self.dtype.hasobject:
            raise DataError(
                f"{self.what} holds Python objects, and loading them could run code. Convert it "
                "with .astype(str) or .astype('float32'), and save it again."
            )
        if self.dtype.kind not in "biufSU" or self.dtype.itemsize > 4 * limits.MAX_CELL_CHARACTERS:
            raise DataError(
                f"{self.what} has the type {quote(str(self.dtype))}. Save plain numbers, or "
                "a table of mixed types as CSV."
            )
        size = math.prod(self.shape) * self.dtype.itemsize
        if not size or not self.shape:
            raise DataError(f"{self.what} holds no examples: its shape is {self.shape}.")
        stored = self.entry.file_size - self.offset
        if size != stored:
            has = "fewer" if stored < size else "more"
            raise streams.wrong_size(self.what, self.dtype, self.shape, has)
        with damage_reported(self.what, _EXPECTED), self.archive.open(self.entry) as stream:
            stream.read(self.offset)
            flat = streams.read_values(
                stream, self.dtype, self.shape, self.what, stored=self.entry.compress_size
            )
        if self.dtype.kind == "U" and flat.view(np.uint32).max() > 0x10FFFF:
            raise DataError(f"{self.what} is damaged: its text is not Unicode. {COPY_AGAIN}")
        return flat.reshape(self.shape, order="F" if self.fortran_order else "C")


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[list[StoredArray]]:
    """Yields the arrays of an archive, in the order in which they were saved."""
    with path.open("rb") as file:
        with damage_reported(path, _EXPECTED):
            archive = zipfile.ZipFile(file)
        entries = [
            entry
            for entry in archive.infolist()
            if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/")
        ]
        if not 0 < len(entries) <= limits.MAX_ARRAYS:
            raise DataError(
                f"{path} holds {len(entries):,} arrays, where the limit is {limits.MAX_ARRAYS:,}. "
                "Save all examples together: numpy.savez(FILE, x=x, y=y)."
            )
        # This also catches entries that share their bytes.
        if sum(entry.compress_size for entry in entries) > path.stat().st_size:
            raise DataError(
                f"{path} is truncated or damaged: it lists more bytes than it has. {COPY_AGAIN}"
            )
        limits.check_ratio(sum(entry.file_size for entry in entries), path.stat().st_size, path)
        yield [_read_header(path, archive, entry) for entry in entries]


def _read_header(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> StoredArray:
    name = tidy(entry.filename.removesuffix(".npy"))
    what = f"{path}, array {quote(name)},"
    # zipfile unpacks the other methods without a bound on memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{what} is not compressed as NumPy does it. Save it with numpy.savez.")
    with damage_reported(what, _EXPECTED), archive.open(entry) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of headers that Python 2 wrote.
        start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
        if np.lib.format.read_magic(start) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(start)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(start)
        if len(shape) > _MAX_DIMENSIONS or not all(0 <= size < 2**63 for size in shape):
            raise ValueError("its shape is impossible")
    shape = tuple(map(int, shape))
    return StoredArray(name, what, dtype, shape, fortran_order, archive, entry, start.tell())
