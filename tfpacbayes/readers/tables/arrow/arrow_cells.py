"""Part of a column as Arrow holds it, which becomes Python strings only if it has to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfpacbayes.data.schema import MISSING_MARKERS
from tfpacbayes.readers.tables.cells import PackedCells

_MISSING = pa.array(["NaN", "Null", *MISSING_MARKERS, *map(str.upper, MISSING_MARKERS)])
_LONGEST_MARKER = max(map(len, MISSING_MARKERS))


class ArrowCells(PackedCells):
    """Text without nulls."""

    def __init__(self, cells: pa.StringArray) -> None:
        self._cells = cells
        self._by_mark: dict[str, NDArray[np.float64] | None] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells.to_numpy(zero_copy_only=False).tolist())

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> ArrowCells: ...

    def __getitem__(self, index: int | slice) -> str | ArrowCells:
        if not isinstance(index, slice):
            return str(self._cells[index].as_py())
        return self if index == slice(None) else ArrowCells(self._cells[index])

    def factorised(self) -> tuple[list[str], NDArray[np.integer]]:
        encoded = self._cells.dictionary_encode()
        return list(ArrowCells(encoded.dictionary)), encoded.indices.to_numpy()

    def plain_numbers(self, mark: str) -> NDArray[np.float64] | None:
        if self._by_mark.get("") is not None:  # Integers are the same under any mark.
            return self._by_mark[""]
        if mark not in self._by_mark:
            self._by_mark[mark] = self._parsed(mark)
        return self._by_mark[mark]

    def _parsed(self, mark: str) -> NDArray[np.float64] | None:
        starts, characters = _layout(self._cells)
        lengths = np.diff(starts)
        # Arrow would also read "nan" and "inf", and takes a point whatever the mark is.
        strangers = _strangers(self._cells, mark)
        values = _numbers(self._cells, mark) if not strangers and lengths.all() else None
        if values is not None:
            return values
        short = np.flatnonzero(lengths <= _LONGEST_MARKER)
        missing = short[pc.is_in(self._cells.take(short), _MISSING).to_numpy(zero_copy_only=False)]
        if strangers > _strangers(self._cells.take(missing), mark):
            return None
        present = np.ones(len(self), bool)
        present[missing] = False
        parts = np.packbits(present, bitorder="little"), starts, characters
        with_nulls = pa.Array.from_buffers(pa.string(), len(self), list(map(pa.py_buffer, parts)))
        return _numbers(with_nulls, mark)


def _numbers(cells: pa.StringArray, mark: str) -> NDArray[np.float64] | None:
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None


def without_leading_spaces(cells: pa.StringArray) -> pa.StringArray:
    """Looks before it copies, since most columns have none."""
    starts, characters = _layout(cells)
    firsts = characters[starts[:-1][starts[:-1] < len(characters)]]
    return pc.ascii_ltrim(cells, " ") if (firsts == ord(" ")).any() else cells


def _layout(cells: pa.StringArray) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Where each cell starts and the last one ends, and the bytes that those positions are in."""
    if not len(cells):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    _, offsets, characters = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return starts, np.frombuffer(characters or b"", np.uint8)


def _strangers(cells: pa.StringArray, mark: str) -> int:
    """How many of the cells' bytes have no place in a plain number."""
    starts, characters = _layout(cells)
    text = characters[starts[0] : starts[-1]].tobytes()
    return len(text.translate(None, f"-+0123456789eE{mark}".encode()))
