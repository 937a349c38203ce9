"""What every format of a table offers: named columns, whose cells are read in batches."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import match_names, quote
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.cells import Cells, NamedColumn, as_text
from tfpacbayes.readers.roles import NameFinder

LABEL_NAMES = ("label", "class", "target", "y")
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")  # What pandas calls its index on reading it back.

# The numbers by which the user knows some rows, and their cells in each of the columns asked for.
Batch = tuple[Sequence[int], list[Cells]]


@dataclasses.dataclass(frozen=True)
class Table:
    """A file or a DataFrame, as named columns of cells.

    Attributes:
        title: What messages call it.
        header: The name of each column, or "" for one that has none and is never read.
        row_count: How many rows it has.
        batches: Reads the columns at the given positions, from the first row to the last.
        separator: What parts the cells, if it is a file of text. It hints at the decimal mark.
        declared_categorical: The positions of the columns that the table itself calls categorical.
        declared_numbers: Those that it stores as numbers, so that a point is a decimal point.
        declared_shares: Those that it stores as 0.12 and shows as 12%.
        declared_text: Those that it stores as text, even if they look like numbers.
        categorical_remedy: How to make the column whose name fills the braces categorical.
        warnings: What was noticed so far. Reading may add to it.
    """

    title: str
    header: Sequence[str]
    row_count: int
    batches: Callable[[Sequence[int]], Iterator[Batch]]
    separator: str = ""
    declared_categorical: frozenset[int] = frozenset()
    declared_numbers: frozenset[int] = frozenset()
    declared_shares: frozenset[int] = frozenset()
    declared_text: frozenset[int] = frozenset()
    categorical_remedy: str = "If the column holds categories, pass --categorical={}."
    warnings: list[str] = dataclasses.field(default_factory=list)

    def finder(self) -> NameFinder:
        """Finds columns by the names that users type."""
        return NameFinder(self.header, self.title, "column")

    def column(self, position: int) -> NamedColumn:
        """One column's cells."""
        batches = ((rows, cells) for rows, (cells,) in self.batches([position]))
        return NamedColumn(self.header[position], self.describe_column(position), batches)

    def describe_column(self, position: int) -> str:
        """How a message about a column begins."""
        return f"{self.title}, column {quote(self.header[position])},"

    def data_positions(self) -> list[int]:
        """The positions of the columns that hold data."""
        return [
            i for i, name in enumerate(self.header) if name and not _SAVED_INDEX.fullmatch(name)
        ]

    def only_rows(self, kept: NDArray[np.bool_]) -> Table:
        """The same table without the rows for which `kept` is false."""
        if kept.all():
            return self

        def batches(positions: Sequence[int]) -> Iterator[Batch]:
            start = 0
            for rows, columns in self.batches(positions):
                chosen = kept[start : start + len(rows)]
                start += len(rows)
                if chosen.any():
                    yield (
                        list(itertools.compress(rows, chosen)),
                        [_chosen_cells(cells, chosen) for cells in columns],
                    )

        return dataclasses.replace(self, row_count=int(kept.sum()), batches=batches)

    def with_empty_columns(self, names: Sequence[str]) -> Table:
        """The same table, in which each of these columns is empty, or is added so."""
        if not names:
            return self
        found = match_names(names, self.header)
        header = [*self.header, *(name for name, at in zip(names, found, strict=True) if not at)]
        emptied = {at[0] for at in found if at} | set(range(len(self.header), len(header)))

        def batches(positions: Sequence[int]) -> Iterator[Batch]:
            kept = [position for position in positions if position not in emptied]
            for rows, columns in self.batches(kept or [0]):
                by_position = dict(zip(kept, columns, strict=False))
                yield rows, [by_position.get(position, [""] * len(rows)) for position in positions]

        return dataclasses.replace(self, header=header, batches=batches)

    def saved_indexes(self) -> list[str]:
        """The names of the columns that hold an index which pandas saved."""
        return [name for name in self.header if _SAVED_INDEX.fullmatch(name)]


def check_header(title: str, header: Sequence[str]) -> None:
    """Refuses too many columns, and two of one name."""
    if len(header) > limits.MAX_COLUMNS:
        raise DataError(
            f"{title} has {len(header):,} columns, past the limit of "
            f"{limits.MAX_COLUMNS:,}. Save such data as arrays, with numpy.savez."
        )
    seen: dict[str, int] = {}
    for number, name in enumerate(header, 1):
        if name and seen.setdefault(name, number) != number:
            raise DataError(
                f"The header of {title} has the name {quote(name)} in both column "
                f"{seen[name]} and column {number}. Give each column a name of its own, in a "
                "row above the data."
            )


def _chosen_cells(cells: Cells, chosen: NDArray[np.bool_]) -> Cells:
    if isinstance(cells, np.ndarray):
        return cells[chosen]
    return list(itertools.compress(as_text(cells), chosen))
