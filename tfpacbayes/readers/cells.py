"""A column's cells, and what each says: a number in some country's spelling, or a category."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.categories import codes_of
from tfpacbayes.data.names import quote
from tfpacbayes.data.schema import MISSING_MARKERS

if TYPE_CHECKING:
    import pyarrow as pa

# Part of a column: its text, or the numbers of a DataFrame with NaN for the missing ones. A file's
# text is an Arrow array, which gives its numbers without making a Python string of each cell.
Cells: TypeAlias = "Sequence[str] | pa.StringArray | NDArray[np.number]"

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
# (71.34) and 71.34-. Without a mark, (5) may be a footnote, and 2019- an open range.
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d.*[.,]\d+)\)|(\d.*[.,]\d+)-")
# The usual spellings of a missing cell. Any other takes the slow path.
_USUAL_MISSING = ["NaN", "Null", *MISSING_MARKERS, *map(str.upper, MISSING_MARKERS)]
_ADORNMENTS = "$€£¥₹%()-− \u00a0\u202f"


class NamedColumn(NamedTuple):
    """A value for each row, from a table's column or from an array.

    Attributes:
        name: As the file spells it.
        what: How a message about it begins: "FILE, column NAME,".
        batches: The numbers by which the user knows some rows, and their `Cells`, or the values of
            any array. It is read once.
    """

    name: str
    what: str
    batches: Iterable[tuple[Sequence[int], Any]]


class PlacedCell(NamedTuple):
    """A cell, and the number by which the user knows its row."""

    row: int
    text: str

    def __str__(self) -> str:
        return f"{quote(self.text.strip())} in row {self.row}"


def factorise(cells: Cells) -> tuple[list[str], NDArray[np.integer]]:
    """The distinct texts as they first appear, and the position of each cell's among them."""
    if not isinstance(cells, Sequence | np.ndarray):
        encoded = cells.dictionary_encode()
        return list(as_text(encoded.dictionary)), encoded.indices.to_numpy()
    places: dict[str, int] = {}
    order = [places.setdefault(cell, len(places)) for cell in as_text(cells)]
    return list(places), np.array(order, np.intp)


def first_places(order: NDArray[np.integer]) -> list[int]:
    """Where each of the distinct texts first appears, given the positions from `factorise`."""
    highest = np.maximum.accumulate(order)
    return np.flatnonzero(np.diff(highest, prepend=-1)).tolist()


def read_each(cells: Cells, read: Callable[[str], float | None]) -> NDArray[np.float64]:
    """The value of each cell, with NaN for None. Equal cells are read once."""
    distinct, order = factorise(cells)
    return np.array(list(map(read, distinct)), np.float64)[order]


def distinct_values(cells: Cells, rows: Sequence[int]) -> Iterator[tuple[PlacedCell, int]]:
    """Each text that does not mean "missing", where it first appears, and how often it does."""
    distinct, order = factorise(cells)
    counts = np.bincount(order).tolist()
    for text, first, count in zip(distinct, first_places(order), counts, strict=True):
        if not is_missing(text):
            yield PlacedCell(rows[first], text), count


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that its value is unknown."""
    return cell.strip().lower() in MISSING_MARKERS


def number(cell: str, mark: str) -> float | None:
    """The number in a cell, if it holds one with `mark` as the decimal mark."""
    grammar, to_python = _GRAMMARS[mark]
    cell = cell.strip().replace("−", "-").replace("．", ".")
    if cell.endswith((")", "-")) and (negative := _ACCOUNTANTS_NEGATIVE.fullmatch(cell)):
        cell = f"-{negative[1] or negative[2]}"
    return float(cell.translate(to_python)) if grammar.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number with either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_adorned_number(cell: str) -> bool:
    """Whether a cell is like $5, 5% or (5): hardly a category, but of uncertain value."""
    return is_number(cell.strip().strip(_ADORNMENTS))


def plain_numbers(cells: Cells, mark: str) -> NDArray[np.float64] | None:
    """The fast path: all cells at once, if each is missing or a number without thousands marks."""
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64)
    if not all(is_missing(cell) or is_number(cell) for cell in as_text(cells[:2])):
        return None  # Arrow is slow to give up on a column of words.
    import pyarrow as pa  # Slow to import.
    import pyarrow.compute as pc

    try:
        texts = pa.array(cells, pa.string()) if isinstance(cells, Sequence) else cells
        if mark != "." and pc.match_substring(texts, ".").true_count:
            return None
        if mark == ",":
            texts = pc.replace_substring(texts, ",", ".")
        missing = pc.is_in(texts, pa.array(_USUAL_MISSING))
        if missing.true_count:
            texts = pc.if_else(missing, None, texts)
        values = np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))
    except ValueError:
        return None
    # Arrow also reads "inf", and "nan" in any case.
    return values if np.isfinite(values).sum() + missing.true_count == len(values) else None


def read_numbers(cells: Cells, mark: str) -> NDArray[np.float64]:
    """Reads cells that were found to be numbers, booleans or missing, which gives NaN."""
    values = plain_numbers(cells, mark)
    if values is not None:
        return values
    return read_each(cells, lambda cell: BOOLEANS.get(cell.strip().lower(), number(cell, mark)))


def encode_categories(cells: Cells) -> NDArray[np.float32]:
    """Encodes any cells as categories."""
    distinct, order = factorise(cells)
    return codes_of(text.strip() for text in distinct)[order]


def as_text(cells: Cells) -> Sequence[str]:
    """The cells as a file would hold them."""
    if isinstance(cells, np.ndarray):
        return cells.astype(str).tolist()
    return cells if isinstance(cells, Sequence) else cells.to_numpy(zero_copy_only=False).tolist()
