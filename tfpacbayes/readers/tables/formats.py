"""Finds how each column of a table is written, and encodes its cells as float32.

Nothing is fitted. Given the formats of the columns, a row's encoding depends on that row alone.
"""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.categories import other_spellings
from tfpacbayes.data.schema import MISSING, TEXT, Column, Kind, has_text, row_width
from tfpacbayes.data.spool import Spool, chunks
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, labels, limits, texts
from tfpacbayes.readers.cells import Cells
from tfpacbayes.readers.tables import dates, quantities
from tfpacbayes.readers.tables.column_types import ColumnSurvey
from tfpacbayes.readers.tables.dates import DateSurvey
from tfpacbayes.readers.tables.quantities import QuantitySurvey
from tfpacbayes.readers.tables.table import Table

_Notation = DateSurvey | QuantitySurvey


@dataclasses.dataclass(frozen=True)
class ColumnFormat:
    """How a column is written. It is plain data, which alone decides what each cell becomes.

    Attributes:
        column: Its name and type.
        decimal_mark: For numbers and quantities.
        date_order: For dates, which of the day and the month comes first.
        unit: For quantities, their currency or unit.
        is_descriptive: Whether its cells are dates, times, quantities or prose.
        warnings: What the user should know about all that.
    """

    column: Column
    decimal_mark: str = "."
    date_order: dates.Order | None = None
    unit: str | None = None
    is_descriptive: bool = False
    warnings: Sequence[str] = ()

    def numbers(self, part: Cells) -> NDArray[np.float64]:
        """The values of a numeric column, with all their digits, and NaN for the missing ones."""
        if self.date_order:
            return dates.read_dates(part, self.date_order)
        if self.unit:
            return quantities.read_quantities(part, self.decimal_mark)
        return cells.read_numbers(part, self.decimal_mark)

    def encode(self, part: Cells) -> NDArray[np.float32]:
        """The value that a row holds for each cell, or for a text the values."""
        if self.column.is_text:
            return text_rows.encode(cells.as_text(part))
        if self.column.categorical:
            return cells.encode_categories(part)
        values = self.numbers(part)
        return np.where(np.isnan(values), MISSING, values).astype(np.float32)


def find_formats(
    table: Table,
    kinds: Mapping[int, Kind | None],
    *,
    numeric_label: int | None = None,
    detect_text: bool = False,
) -> dict[int, ColumnFormat]:
    """Checks every cell of the features, and returns their formats by position.

    Args:
        table: What to read.
        kinds: For the position of each feature, what it holds, or None if that is to be found out.
        numeric_label: The position of a regression's label, which gets a format too.
        detect_text: Whether a feature of unknown type may be free text.
    """
    if not kinds:
        raise DataError(f"{table.title} has no columns to use as features. Keep at least one.")
    remedies = {position: _remedy(table, position, kind) for position, kind in kinds.items()}
    kinds = dict(kinds)
    kinds |= {i: True for i in table.declared_categorical if kinds.get(i, False) is None}
    if numeric_label is not None:
        kinds[numeric_label], remedies[numeric_label] = False, labels.NOT_A_NUMBER

    # What each column holds.
    surveys = {
        position: ColumnSurvey(table.describe_column(position), remedies[position])
        for position, kind in kinds.items()
        if not kind
    }
    for rows, batch in table.batches(list(surveys)) if surveys else ():
        for survey, part in zip(surveys.values(), batch, strict=True):
            survey.add(part, rows)
    notations = {}
    for position, survey in surveys.items():
        kind = kinds[position]
        if kind is None and detect_text and survey.is_prose():
            kinds[position] = TEXT
            continue
        notation = _find_notation(table, position, survey, remedies[position])
        if notation:
            notations[position] = notation
        if notation and not notation.misfit:
            continue
        if kind is None and survey.is_categorical():
            kinds[position] = True
        elif notation:
            raise DataError(
                f"{table.describe_column(position)} holds {notation.kind}, such as "
                f"{notation.example}, but {notation.misfit} is not like them. Write it in the same "
                f"way, or empty it if the value is missing. {remedies[position]}"
            )
        else:
            survey.check_numbers()

    # How it is written. The columns of plain numbers may settle each other's decimal marks.
    plain = [i for i in surveys if not kinds[i] and i not in notations]
    marks = {mark for position in plain for mark in surveys[position].marks}
    formats = {}
    for position, kind in kinds.items():
        column, notation = Column(table.header[position], kind or False), notations.get(position)
        if kind == TEXT:
            formats[position] = ColumnFormat(column, warnings=_cut_warnings(table, position))
        elif position not in surveys:
            formats[position] = ColumnFormat(column)
        elif kind:
            formats[position] = _category_format(table, position, surveys[position], notation)
        elif isinstance(notation, DateSurvey):
            order, notice = notation.settle()
            formats[position] = ColumnFormat(
                column, date_order=order, is_descriptive=True, warnings=[notice]
            )
        elif notation:
            mark, warnings = notation.settle(marks, table.separator)
            formats[position] = ColumnFormat(
                column, mark, unit=notation.unit, is_descriptive=True, warnings=warnings
            )
        else:
            mark, warnings = surveys[position].decimal_mark(marks, table.separator)
            doubts = surveys[position].warnings() if kind is None else []
            formats[position] = ColumnFormat(column, mark, warnings=[*doubts, *warnings])
    return formats


def encode_rows(table: Table, formats: Mapping[int, ColumnFormat]) -> NDArray[np.float32]:
    """The columns at these positions, as float32 rows."""
    columns = [found.column for found in formats.values()]
    width = row_width(columns)
    limits.check_row_values(width, table.title)
    limits.require_disk(4 * table.row_count * width, table.title)
    spool = Spool((width,), np.float32)
    for rows, batch in table.batches(list(formats)):
        for some in chunks(len(rows), texts.TEXTS_AT_ONCE if has_text(columns) else len(rows)):
            pairs = zip(formats.values(), batch, strict=True)
            spool.append(np.column_stack([found.encode(part[some]) for found, part in pairs]))
    return spool.array()


def add_spellings(table: Table, position: int, column: Column) -> Column:
    """The column, with the other spellings of the categories that the table has at `position`."""
    if column.categorical is not True:
        return column
    distinct = (cells.factorise(part)[0] for _, (part,) in table.batches([position]))
    pairs = [other_spellings(text.strip() for text in batch) for batch in distinct]
    return Column(*column, np.unique(np.concatenate([column.spellings, *pairs]), axis=0))


def _remedy(table: Table, position: int, kind: Kind | None) -> str:
    if kind is False:
        return "The model takes numbers here."
    return table.categorical_remedy.format(shlex.quote(table.header[position][:200]))


def _find_notation(
    table: Table, position: int, survey: ColumnSurvey, remedy: str
) -> _Notation | None:
    """Looks again at a column with dates or quantities, and says so if it holds little else."""
    words = survey.some_words()
    notation: _Notation
    if words and 2 * sum(bool(dates.readings(word)) for word in words) >= len(words):
        notation = DateSurvey(table.column(position), remedy)
    elif words and 2 * sum(bool(quantities.split(word)) for word in words) >= len(words):
        notation = QuantitySurvey(table.column(position), remedy)
    else:
        return None
    is_usual = not notation.misfit or 2 * notation.count >= survey.count
    return notation if notation.count and is_usual else None


def _category_format(
    table: Table, position: int, survey: ColumnSurvey, notation: _Notation | None
) -> ColumnFormat:
    """That of a column which was found to hold categories, with a doubt if it may not."""
    name, what = table.header[position], table.describe_column(position)
    doubt = None
    if survey.is_prose():
        doubt = (
            f"{what} looks like free text, but is read as categories. To read it as text, pass "
            f"text={[name[:200]]} in Python."
        )
    elif notation:
        doubt = (
            f"{what} is read as categories, and not as {notation.kind}, because {notation.misfit} "
            f"is not like {notation.example}. If those are quantities or dates, write them all in "
            "one way."
        )
    warnings = [doubt] if doubt else survey.warnings()
    is_descriptive = survey.is_prose() or survey.holds_times()
    return ColumnFormat(Column(name, True), is_descriptive=is_descriptive, warnings=warnings)


def _cut_warnings(table: Table, position: int) -> list[str]:
    column = table.column(position)
    cut = [
        f"row {row}"
        for rows, part in column.batches
        for row, text in zip(rows, cells.as_text(part), strict=True)
        if text_rows.is_cut(text)
    ]
    return texts.cut_warnings(column.what, table.row_count, cut)
