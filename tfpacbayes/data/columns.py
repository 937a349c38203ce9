"""What the float32 values in a row of a table stand for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Finite, so that it passes the checks that every other input does.
MISSING = float(np.finfo(np.float32).min)
# Cells that mean "missing", in any letter case and with any spaces around them.
MISSING_MARKERS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "<na>")
CODES = 2**24  # float32 holds every integer below this.
TEXT: Final = "text"
TEXT_WIDTH = 1024  # The values that hold one text; see `text_rows`.

Kind = bool | Literal["text"]


class Column(NamedTuple):
    """One feature of a table. It is stored as this pair.

    Columns of text come last, so any other has the same position in a row as among the columns.

    Attributes:
        name: As in the table's header.
        categorical: False for numbers, True for categories, and `TEXT` for free text.
    """

    name: str
    categorical: Kind

    @property
    def is_text(self) -> bool:
        """Whether it holds free text."""
        return self.categorical == TEXT


def as_columns(pairs: Iterable[tuple[str, Kind]]) -> tuple[Column, ...]:
    """The columns that a user or a file gives as pairs."""
    columns = tuple(Column(str(name), TEXT if kind == TEXT else bool(kind)) for name, kind in pairs)
    if any(a.is_text and not b.is_text for a, b in itertools.pairwise(columns)):
        raise ValueError("Expected the columns of text after all others. Move them to the end.")
    return columns


def without_text(columns: Sequence[Column] | None) -> tuple[Column, ...]:
    """The columns of numbers and categories, which are the first values of a row."""
    return tuple(column for column in columns or () if not column.is_text)


def has_text(columns: Sequence[Column] | None) -> bool:
    """Whether any column holds free text."""
    return any(column.is_text for column in columns or ())


def slices(columns: Sequence[Column]) -> list[slice]:
    """Where each column lies in a row."""
    ends = itertools.accumulate((TEXT_WIDTH if c.is_text else 1 for c in columns), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]


def row_width(columns: Sequence[Column]) -> int:
    """How many values a row has."""
    return slices(columns)[-1].stop


def are_codes(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each value is the code of some category."""
    return (values == MISSING) | ((values % 1 == 0) & (np.abs(values) < CODES))
