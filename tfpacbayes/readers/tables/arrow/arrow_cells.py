"""Part of a column as Arrow holds it, which becomes Python strings only if it has to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfpacbayes.data.columns import MISSING_MARKERS
from tfpacbayes.readers.tables.cells import PackedCells

_MISSING = pa.array(["NaN", "Null", *MISSING_MARKERS, *map(str.upper, MISSING_MARKERS)])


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
        values = _numbers(self._cells, mark)
        if values is not None:
            return values
        is_present = pc.invert(pc.is_in(self._cells, _MISSING))
        present = _numbers(self._cells.filter(is_present), mark)
        if present is None:
            return None
        values = np.full(len(self), np.nan)
        values[is_present.to_numpy(zero_copy_only=False)] = present
        return values


def _numbers(cells: pa.StringArray, mark: str) -> NDArray[np.float64] | None:
    """Arrow would also read "nan" and "inf", and takes a point whatever the mark is."""
    if not len(cells):
        return np.zeros(0)
    _, offsets, characters = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    if not np.diff(starts).all():  # Arrow is slow to refuse empty cells.
        return None
    start, end = starts[[0, -1]]
    text = characters[start:end].to_pybytes()
    if text.translate(None, f"-+0123456789eE{mark}".encode()):
        return None
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        return None
