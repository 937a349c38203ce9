"""Settles how each column of a table is written, and so how its cells become float32."""

from __future__ import annotations

import dataclasses
import functools
import shlex
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.categories import other_spellings
from tfpacbayes.data.schema import TEXT, Column, Kind
from tfpacbayes.errors import DataError
from tfpacbayes.readers import numeric_labels
from tfpacbayes.readers.labels import Labels
from tfpacbayes.readers.tables import cells, dates, quantities
from tfpacbayes.readers.tables.cells import Cells, PlacedCell
from tfpacbayes.readers.tables.column_types import ColumnSurvey
from tfpacbayes.readers.tables.table import Table
from tfpacbayes.readers.texts.cuts import Cuts

# For the position of each feature: what it holds, or None if that is to be found out.
Types = Mapping[int, Kind | None]


@dataclasses.dataclass(frozen=True)
class ColumnFormat:
    """How one feature is read.

    Attributes:
        column: Its name and type.
        position: Where it is in the table.
        encode: Turns its cells into float32, each by itself. A text gives a row of values.
        warnings: What the user should know about that.
        is_descriptive: Whether its cells are dates, times, quantities or prose.
    """

    column: Column
    position: int
    encode: cells.Encoder
    warnings: Sequence[str] = ()
    is_descriptive: bool = False


class NotationSurvey(Protocol):
    """Looks through a column whose text may stand for numbers, as dates and prices do.

    Attributes:
        kind: What such cells are called.
        count: How many cells are of that kind.
        example: The first of them.
        misfit: A cell that keeps the column from being read so.
    """

    kind: str
    count: int
    example: PlacedCell | None

    @property
    def misfit(self) -> PlacedCell | None: ...

    def add(self, batch: Cells, rows: Sequence[int]) -> None:
        """Takes cells, and the numbers by which the user knows their rows."""

    def settle(self, marks: set[str], separator: str) -> tuple[cells.Encoder, list[str]]:
        """The encoder and what to tell the user, given the table's decimal marks and separator."""


def find_formats(
    table: Table,
    types: Types,
    label: tuple[int, Labels] | None = None,
    *,
    numeric_label: int | None = None,
    detect_text: bool = False,
) -> tuple[list[ColumnFormat], int]:
    """Checks every cell of the features, and returns their formats and the number of rows.

    Args:
        table: What to read.
        types: The features.
        label: The position of the label, and what gathers its cells on the way.
        numeric_label: The position of a regression's label. Its format comes last.
        detect_text: Whether a feature of unknown type may be free text.
    """
    if not types:
        raise DataError(f"{table.title} has no columns to use as features. Keep at least one.")
    remedies = {position: _remedy(table, position, types) for position in types}
    if numeric_label is not None:
        types = {**types, numeric_label: False}
        remedies[numeric_label] = numeric_labels.REMEDY
    surveys = {
        position: ColumnSurvey(table.describe_column(position), remedies[position])
        for position, categorical in types.items()
        if not categorical
    }
    row_count = _look_through(table, {**surveys, label[0]: label[1]} if label else surveys)
    prose = [i for i, survey in surveys.items() if types[i] is None and survey.is_prose()]
    texts = _text_formats(table, types, prose if detect_text else ())
    surveys = {position: survey for position, survey in surveys.items() if position not in texts}
    notations = _survey_notations(table, surveys, remedies)
    fitting = {position: found for position, found in notations.items() if not found.misfit}

    numeric = {}
    for position, survey in surveys.items():
        required = types[position] is False
        if position not in fitting and (required or not survey.is_categorical()):
            if position in notations:
                misfit = _misfit_message(table, position, notations[position])
                raise DataError(f"{misfit} {remedies[position]}")
            survey.check_numbers()
            numeric[position] = survey
    marks = {mark for survey in numeric.values() for mark in survey.marks}

    formats = []
    for position in types:
        if position in texts:
            formats.append(texts[position])
            continue
        name = table.header[position]
        encode: cells.Encoder = cells.encode_categories
        warnings = surveys[position].warnings() if types[position] is None else []
        if position in fitting:
            encode, warnings = fitting[position].settle(marks, table.separator)
        elif position in numeric:
            mark, doubts = numeric[position].decimal_mark(marks, table.separator)
            encode = functools.partial(cells.encode_numbers, mark=mark)
            warnings += doubts
        elif position in prose:
            warnings = [_prose_warning(table, position)]
        elif position in notations:
            warnings = [_misfit_warning(table, position, notations[position])]
        column = Column(name, position not in fitting and position not in numeric)
        is_descriptive = position in fitting or (
            position in surveys and (position in prose or surveys[position].holds_times())
        )
        formats.append(ColumnFormat(column, position, encode, warnings, is_descriptive))
    return formats, row_count


def with_spellings(table: Table, position: int, column: Column) -> Column:
    """The column, with the other spellings of the categories that the table has at `position`."""
    if column.categorical is not True:
        return column
    distinct = (cells.factorised(part)[0] for _, (part,) in table.batches([position]))
    pairs = [other_spellings(cell.strip() for cell in texts) for texts in distinct]
    return Column(*column, np.unique(np.concatenate([column.spellings, *pairs]), axis=0))


def _text_formats(table: Table, types: Types, detected: Sequence[int]) -> dict[int, ColumnFormat]:
    """Those of the columns of text, by position. It looks through them for texts that are cut."""
    positions = [i for i, kind in types.items() if kind == TEXT or i in detected]
    cuts = {i: Cuts(table.describe_column(i), "row") for i in positions}
    for rows, batch in table.batches(positions) if positions else ():
        for counter, part in zip(cuts.values(), batch, strict=True):
            counter.add(cells.as_text(part), rows)
    return {
        i: ColumnFormat(Column(table.header[i], TEXT), i, _encode_texts, cuts[i].warnings())
        for i in positions
    }


def _encode_texts(batch: Cells) -> NDArray[np.float32]:
    return text_rows.encode(cells.as_text(batch))


def _prose_warning(table: Table, position: int) -> str:
    return (
        f"{table.describe_column(position)} looks like free text, but is read as categories. To "
        f"read it as text, pass text={[table.header[position][:200]]} in Python."
    )


def _look_through(
    table: Table, takers: Mapping[int, ColumnSurvey | NotationSurvey | Labels]
) -> int:
    """Hands each column's cells to what is at its position, and counts the rows."""
    count = 0
    for rows, batch in table.batches(list(takers)):
        count += len(rows)
        for taker, part in zip(takers.values(), batch, strict=True):
            taker.add(part, rows)
    return count


def _survey_notations(
    table: Table, surveys: Mapping[int, ColumnSurvey], remedies: Mapping[int, str]
) -> dict[int, NotationSurvey]:
    """Looks again at columns with dates or quantities. Returns those that hold little else."""
    found: dict[int, NotationSurvey] = {}
    for position, survey in surveys.items():
        words = survey.some_words()
        what, remedy = table.describe_column(position), remedies[position]
        if words and 2 * sum(bool(dates.readings(word)) for word in words) >= len(words):
            found[position] = dates.DateSurvey(what, remedy)
        elif words and 2 * sum(bool(quantities.split(word)) for word in words) >= len(words):
            found[position] = quantities.QuantitySurvey(what, remedy)
    if found:
        _look_through(table, found)
    return {
        position: notation
        for position, notation in found.items()
        if notation.count and (not notation.misfit or 2 * notation.count >= surveys[position].count)
    }


def _remedy(table: Table, position: int, types: Types) -> str:
    if types[position] is False:
        return "The model takes numbers here."
    return table.categorical_remedy.format(shlex.quote(table.header[position][:200]))


def _misfit_message(table: Table, position: int, notation: NotationSurvey) -> str:
    return (
        f"{table.describe_column(position)} holds {notation.kind}, such as {notation.example}, but "
        f"{notation.misfit} is not like them. Write it in the same way, or empty it if the value "
        "is missing."
    )


def _misfit_warning(table: Table, position: int, notation: NotationSurvey) -> str:
    return (
        f"{table.describe_column(position)} is read as categories, and not as {notation.kind}, "
        f"because {notation.misfit} is not like {notation.example}. If those are quantities or "
        "dates, write them all in one way."
    )
