"""Gathers rows into one array, which moves to a temporary file when it grows large."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfpacbayes.errors import DataError

MAX_BYTES_IN_MEMORY = 2**29
BATCH_BYTES = 2**20


class Spool:
    """Append batches of rows, then call `array` once."""

    def __init__(self, row_shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._row_shape, self._dtype = tuple(row_shape), np.dtype(dtype)
        self._buffer = bytearray()
        self._file: IO[bytes] | None = None
        self._rows = 0

    def append(self, rows: Any) -> None:
        """Adds rows at the end."""
        rows = np.ascontiguousarray(rows, self._dtype).reshape(len(rows), *self._row_shape)
        self._rows += len(rows)
        self._buffer += rows.reshape(-1).view(np.uint8).data
        if self._file or len(self._buffer) > MAX_BYTES_IN_MEMORY:
            self._write()

    def array(self) -> NDArray[Any]:
        """All rows. If they are on disk, the file lasts as long as the array does."""
        shape = (self._rows, *self._row_shape)
        if self._file is None:
            return np.frombuffer(self._buffer, self._dtype).reshape(shape)
        with self._file:
            return np.memmap(self._file, self._dtype, "r", shape=shape)

    def _write(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._buffer)
            self._file.flush()
        except OSError as error:
            raise DataError(
                f"Cannot keep large data in {tempfile.gettempdir()}: {error.strerror}. Free some "
                "space, or set TMPDIR to a folder on a larger disk."
            ) from error
        self._buffer = bytearray()


def is_large(array: Any) -> bool:
    """Whether an array should be read in batches, and never copied whole."""
    return isinstance(array, np.ndarray) and array.nbytes > MAX_BYTES_IN_MEMORY


def row_batches(*arrays: np.ndarray) -> Iterator[slice]:
    """Slices the rows of arrays of equal length into batches of bounded size."""
    row_bytes = sum(array[:1].nbytes for array in arrays)
    return chunks(len(arrays[0]), 1 + BATCH_BYTES // max(1, row_bytes))


def chunks(count: int, size: int) -> Iterator[slice]:
    """Covers `count` positions in slices of `size`, or of one."""
    size = max(1, size)
    return (slice(start, start + size) for start in range(0, count, size))
