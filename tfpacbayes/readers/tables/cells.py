"""What one cell of a table says: a number in some country's spelling, or a category."""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import schema as columns
from tfpacbayes.data.categories import codes_of
from tfpacbayes.data.names import quote

# Part of a column: its text, or the numbers of a DataFrame with NaN for the missing ones.
Cells = Sequence[str] | NDArray[np.number]
Encoder = Callable[[Cells], NDArray[np.floating]]

BOOLEANS = {"false": 0.0, "true": 1.0}
_GROUPING = " \u00a0\u2009\u202f'’"
_GRAMMARS = {
    mark: (
        re.compile(
            rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+)(?:[{mark}]\d*)?"
            rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?|[-+]?(?ai:inf(?:inity)?)"
        ),
        str.maketrans(mark, ".", other + _GROUPING),
    )
    for mark, other in (".,", ",.")
}
_NOT_PLAIN = {mark: re.compile(rf"[^-+0-9eE {mark}]") for mark in ("", ".", ",")}
_ADORNMENTS = "$€£¥₹%()-− \u00a0\u202f"


class PackedCells(Sequence[str]):
    """Text in a form that gives its numbers without making a Python string of each cell."""

    @abc.abstractmethod
    def plain_numbers(self, mark: str) -> NDArray[np.float64] | None:
        """As the function of this name. It may give up on more, or take more cells for missing."""

    @abc.abstractmethod
    def factorised(self) -> tuple[list[str], NDArray[np.integer]]:
        """As the function of this name."""


class PlacedCell(NamedTuple):
    """A cell, and the number by which the user knows its row."""

    row: int
    text: str

    def __str__(self) -> str:
        return f"{quote(self.text.strip())} in row {self.row}"


def distinct_values(cells: Sequence[str], rows: Sequence[int]) -> list[PlacedCell]:
    """Each text that does not mean "missing", where it first appears."""
    first_rows: dict[str, int] = {}
    for cell, row in zip(cells, rows, strict=True):
        first_rows.setdefault(cell, row)
    return [PlacedCell(row, cell) for cell, row in first_rows.items() if not is_missing(cell)]


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that its value is unknown."""
    return cell.strip().lower() in columns.MISSING_MARKERS


def number(cell: str, mark: str) -> float | None:
    """The number in a cell, if it holds one with `mark` as the decimal mark."""
    grammar, to_python = _GRAMMARS[mark]
    cell = cell.strip().replace("−", "-").replace("．", ".")
    return float(cell.translate(to_python)) if grammar.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number with either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_adorned_number(cell: str) -> bool:
    """Whether a cell is like $5, 5% or (5): hardly a category, but of uncertain value."""
    return is_number(cell.strip().strip(_ADORNMENTS))


def plain_numbers(cells: Cells, mark: str) -> NDArray[np.float64] | None:
    """The fast path: all cells at once, if each is empty or a number without thousands marks."""
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64)
    values = cells.plain_numbers(mark) if isinstance(cells, PackedCells) else None
    if values is not None:
        return values
    # A column of words shows itself in its first few cells.
    if any(_NOT_PLAIN[mark].search("".join(part)) for part in (cells[:16], cells)):
        return None
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        return None


def encode_numbers(cells: Cells, mark: str) -> NDArray[np.float64]:
    """Encodes cells that were found to be numbers, booleans or missing. Labels keep all digits."""
    values = plain_numbers(cells, mark)
    if values is None:
        found = {
            cell: BOOLEANS.get(cell.strip().lower(), number(cell, mark)) for cell in set(cells)
        }
        values = np.array([found[cell] for cell in cells], np.float64)  # None becomes NaN.
    return np.where(np.isnan(values), columns.MISSING, values)


def encode_categories(cells: Cells) -> NDArray[np.float32]:
    """Encodes any cells as categories. It imports TensorFlow."""
    distinct, order = factorised(cells)
    return codes_of(cell.strip() for cell in distinct)[order]


def factorised(cells: Cells) -> tuple[list[str], NDArray[np.integer]]:
    """The distinct texts as they first appear, and the position of each cell's among them."""
    if isinstance(cells, PackedCells):
        return cells.factorised()
    places: dict[str, int] = {}
    order = [places.setdefault(cell, len(places)) for cell in as_text(cells)]
    return list(places), np.array(order, np.intp)


def as_text(cells: Cells) -> Sequence[str]:
    """The cells as a file would hold them."""
    return cells.astype(str).tolist() if isinstance(cells, np.ndarray) else cells
