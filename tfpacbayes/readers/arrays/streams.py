"""Reads and walks through arrays in bounded batches."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.damage import COPY_AGAIN

MAX_DEFLATE_RATIO = 1032  # The limit of the format.
BATCH_BYTES = 2**20


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def read_values(
    stream: _Stream, dtype: np.dtype, shape: tuple[int, ...], what: object, *, stored: int
) -> np.ndarray:
    """Reads the rest of a stream as the flat array that its header promised.

    Args:
        stream: The bytes after the header.
        dtype: The type of the values. They are returned in the machine's byte order.
        shape: The shape that the header gives.
        what: The file, for messages.
        stored: The bytes that the stream takes on disk, where it may be deflated.
    """
    size = math.prod(shape) * dtype.itemsize
    if size > stored * MAX_DEFLATE_RATIO:
        raise wrong_size(what, dtype, shape, "fewer")
    limits.check_ratio(size, stored, what)
    limits.check_row_values(math.prod(shape[1:]), what)
    limits.require_disk(size, what)
    # The spool grows with what the file really holds, whatever its header claims.
    spool = Spool((), dtype.newbyteorder("="))
    step = max(1, BATCH_BYTES // dtype.itemsize) * dtype.itemsize
    for start in range(0, size, step):
        wanted = min(step, size - start)
        chunk = stream.read(wanted)
        if len(chunk) < wanted:
            raise wrong_size(what, dtype, shape, "fewer")
        spool.append(np.frombuffer(chunk, dtype))
    if stream.read(1):  # Reaching the end also makes gzip and zip test their checksums.
        raise wrong_size(what, dtype, shape, "more")
    return spool.array()


def wrong_size(what: object, dtype: np.dtype, shape: tuple[int, ...], has: str) -> DataError:
    """The error for a file that `has` "more" or "fewer" bytes than its header says."""
    return DataError(
        f"{what} is truncated or damaged: its header gives the shape {shape}, which takes "
        f"{math.prod(shape) * dtype.itemsize:,} bytes, but the file has {has}. {COPY_AGAIN}"
    )


def batches(*arrays: np.ndarray) -> Iterator[slice]:
    """Slices the rows of arrays of equal length into batches of bounded size."""
    step = 1 + BATCH_BYTES // max(1, sum(array[:1].nbytes for array in arrays))
    return (slice(start, start + step) for start in range(0, len(arrays[0]), step))
