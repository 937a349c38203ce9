"""Finds how each column of a table is written, and encodes its cells as float32.

Nothing is fitted. Given the formats of the columns, a row's encoding depends on that row alone.
"""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.categories import other_spellings
from tfpacbayes.data.conventions import DATE, SHARE, Notation, is_small
from tfpacbayes.data.schema import (
    MISSING,
    TEXT,
    TEXT_CODE_WIDTH,
    Column,
    Kind,
    Schema,
    TextCodes,
    has_text,
    row_width,
)
from tfpacbayes.data.spool import Spool, chunks, row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, labels, limits, texts
from tfpacbayes.readers.cells import Cells
from tfpacbayes.readers.tables import dates, quantities
from tfpacbayes.readers.tables.column_types import ColumnSurvey
from tfpacbayes.readers.tables.dates import DateSurvey
from tfpacbayes.readers.tables.quantities import QuantitySurvey
from tfpacbayes.readers.tables.table import Table

_Form = DateSurvey | QuantitySurvey
_FIRST_ROWS = 2000


@dataclasses.dataclass(frozen=True)
class ColumnFormat:
    """How a column is written. It alone decides what each cell becomes.

    Attributes:
        column: Its name and type.
        notation: Its decimal mark, order of dates and unit.
        scale: What turns its numbers into the unit that the model takes.
        offset: What is then taken off them.
        codes: For a model that takes the cells as strings, what stands for them in a row.
        is_descriptive: Whether its cells are dates, times, quantities or prose.
        warnings: What the user should know about all that.
    """

    column: Column
    notation: Notation = Notation()  # noqa: RUF009 (It is frozen.)
    scale: float = 1.0
    offset: float = 0.0
    codes: TextCodes | None = None
    is_descriptive: bool = False
    warnings: Sequence[str] = ()

    @property
    def width(self) -> int:
        """How many values of a row it takes."""
        return TEXT_CODE_WIDTH if self.codes else row_width([self.column])

    def numbers(self, part: Cells) -> NDArray[np.float64]:
        """The values of a numeric column, with all their digits, and NaN for the missing ones."""
        if self.notation.unit == DATE:
            return dates.read_dates(part, self.notation.date_order)
        is_bare = self.notation.unit in (None, SHARE)
        read = cells.read_numbers if is_bare else quantities.read_quantities
        return read(part, self.notation.decimal_mark or ".") * self.scale - self.offset

    def encode(self, part: Cells) -> NDArray[np.float32]:
        """The value that a row holds for each cell, or for a text the values."""
        if self.codes:
            return self.codes.encode(cells.as_text(part))
        if self.column.is_text:
            return text_rows.encode(cells.as_text(part))
        if self.column.categorical:
            return cells.encode_categories(part)
        values = self.numbers(part)
        return np.where(np.isnan(values), MISSING, values).astype(np.float32)


def find_formats(
    table: Table,
    kinds: Mapping[int, Kind | None],
    schema: Schema,
    *,
    numeric_label: int | None = None,
    detect_text: bool = False,
) -> dict[int, ColumnFormat]:
    """Checks every cell of the features, and returns their formats by position.

    Args:
        table: What to read.
        kinds: For the position of each feature, what it holds, or None if that is to be found out.
        schema: Of the model. Its notations settle what the cells leave open.
        numeric_label: The position of a regression's label, which gets a format too.
        detect_text: Whether a feature of unknown type may be free text.
    """
    if not kinds:
        raise DataError(f"{table.title} has no columns to use as features. Keep at least one.")
    known = _known_notations(table, kinds, schema, numeric_label)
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
    forms = {}
    for position, survey in surveys.items():
        kind = kinds[position]
        if kind is None and detect_text and survey.is_prose():
            kinds[position] = TEXT
            continue
        form = _find_form(table, position, survey, remedies[position])
        if form:
            forms[position] = form
        if form and not form.misfit:
            continue
        if kind is None and survey.is_categorical():
            kinds[position] = True
        elif form:
            raise DataError(
                f"{table.describe_column(position)} holds {form.kind}, such as "
                f"{form.example}, but {form.misfit} is not like them. Write it in the same "
                f"way, or empty it if the value is missing. {remedies[position]}"
            )
        else:
            survey.check_numbers()

    # How it is written. The columns of plain numbers may settle each other's decimal marks.
    proofs = {i: surveys[i].marks for i in surveys if not kinds[i] and i not in forms}
    marks = _DecimalMarks(table, proofs, known)
    formats = {}
    for position, kind in kinds.items():
        column, form = Column(table.header[position], kind or False), forms.get(position)
        if kind == TEXT:
            formats[position] = ColumnFormat(column, warnings=_cut_warnings(table, position))
        elif position not in surveys:
            formats[position] = ColumnFormat(column, codes=schema.text)
        elif kind:
            formats[position] = _category_format(table, position, surveys[position], form)
        elif isinstance(form, DateSurvey):
            order, notice = form.settle(known.get(position, Notation()).date_order)
            notation = Notation(date_order=order, unit=DATE)
            formats[position] = ColumnFormat(
                column, notation, is_descriptive=True, warnings=[notice]
            )
        elif form:
            notation, warnings = marks.settle(position, form.settle, form.unit)
            formats[position] = ColumnFormat(
                column, notation, is_descriptive=True, warnings=warnings
            )
        else:
            unit = SHARE if position in table.declared_shares else None
            notation, warnings = marks.settle(position, surveys[position].decimal_mark, unit)
            doubts = surveys[position].warnings() if kind is None else []
            formats[position] = ColumnFormat(column, notation, warnings=[*doubts, *warnings])
        if position in known and not kind:
            formats[position] = _in_known_unit(table, position, formats[position], known[position])
    return formats


def notations_of(formats: Collection[ColumnFormat], x: np.ndarray) -> list[Notation]:
    """The notation of each column, with what the rows that it was encoded to show."""
    starts = np.cumsum([0, *(found.width for found in formats)])[:-1]
    gap = [0 if found.column.is_text else MISSING for found in formats]
    counts = np.zeros(len(formats), np.int64)
    for rows in row_batches(x):
        counts += (x[rows][:, starts] == gap).sum(axis=0)
    notations = []
    for found, start, count in zip(formats, starts, counts, strict=True):
        notation, values = found.notation, x[:_FIRST_ROWS, start]
        if found.scale != 1:  # The model takes another unit.
            notation = notation._replace(unit=None)
        if not found.codes:
            notation = notation._replace(
                gaps="all" if count == len(x) else "some" if count else "none"
            )
        if not (found.column.categorical or notation.unit):
            notation = notation._replace(is_small=is_small(values[values != MISSING]))
        if notation.unit == DATE:
            notation = notation._replace(dates_end=dates.end_of(values[values != MISSING]))
        notations.append(notation)
    return notations


def _known_notations(
    table: Table, kinds: Mapping[int, Kind | None], schema: Schema, numeric_label: int | None
) -> dict[int, Notation]:
    """Those of the training data, by their positions in this table."""
    known, names = schema.conventions.notations, {}
    if known:
        # Where the model has columns, `kinds` is in their order.
        wanted = [column.name for column in schema.table_columns or ()]
        names = dict(zip(kinds, wanted or map(table.header.__getitem__, kinds), strict=True))
    if numeric_label is not None and schema.conventions.label:
        names[numeric_label] = schema.conventions.label
    return {position: known[name] for position, name in names.items() if name in known}


class _DecimalMarks:
    """Settles a column's mark: by its own cells, by the training data, or by the other columns."""

    def __init__(
        self, table: Table, proofs: Mapping[int, set[str]], known: Mapping[int, Notation]
    ) -> None:
        self._table, self._known = table, known
        self._separator = table.separator if len(table.header) > 1 else ""
        self._proved = {mark for marks in proofs.values() for mark in marks}
        # The marks of columns that had another, or none, in training.
        self._new = {
            mark
            for position, marks in proofs.items()
            for mark in marks - {known.get(position, Notation()).decimal_mark}
            if position not in table.declared_numbers
        }

    def settle(
        self,
        position: int,
        decide: Callable[[set[str], str, str | None], tuple[str | None, list[str]]],
        unit: str | None,
    ) -> tuple[Notation, list[str]]:
        """A column's notation and warnings. `decide` is a method of its survey."""
        if position in self._table.declared_numbers:  # Its points say nothing of any other file.
            mark, warnings = decide(self._proved, self._separator, ".")
            return Notation(None if mark == "." else mark, unit=unit), warnings
        mark, warnings = decide(self._proved, self._separator, self._still_known(position))
        return Notation(mark, (mark and self._separator) or None, unit=unit), warnings

    def _still_known(self, position: int) -> str | None:
        """The mark of the training data, unless this table was saved in another country's way."""
        known = self._known.get(position, Notation())
        usual = "," if self._separator == ";" else "."
        has_moved = {known.separator, self._separator} == {",", ";"} and known.decimal_mark != usual
        return None if has_moved or self._new - {known.decimal_mark} else known.decimal_mark


def _in_known_unit(
    table: Table, position: int, found: ColumnFormat, known: Notation
) -> ColumnFormat:
    """The format that gives the numbers which the model was trained on."""
    what, units = table.describe_column(position), (known.unit, found.notation.unit)
    if set(units) == {"%", SHARE}:
        scale = 100 if known.unit == "%" else 0.01
        return dataclasses.replace(found, scale=scale, warnings=())
    if known.unit and found.notation.unit:
        if not quantities.are_one_unit(known.unit, found.notation.unit):
            raise DataError(
                f"{what} has the unit {found.notation.unit!r}, but the model was trained on "
                f"{known.unit!r}. Convert it."
            )
        return dataclasses.replace(found, warnings=found.warnings[1:])  # That is no news.
    if units == (DATE, None) and known.dates_end is not None:
        offset = dates.days_before(_first_numbers(table, position, found), known.dates_end, what)
        notice = f"{what} is read as a spreadsheet's numbers for dates: 45292 is 2024-01-01."
        return dataclasses.replace(found, offset=offset, warnings=[notice]) if offset else found
    # A bare number may be a percentage or a share. Only those beyond 1 are hardly shares.
    was_bare = (*units, known.is_small) in ((None, "%", True), (None, SHARE, False))
    if not (was_bare or units == ("%", None)):
        return found
    if is_small(_first_numbers(table, position, found)):
        remedy = "with a percent sign" if known.unit else "as bare numbers on the scale of training"
        raise DataError(
            f"{what} was written {'with' if known.unit else 'without'} a percent sign in training, "
            f"and nothing shows whether a bare 0.5 means 0.5% or 50%. Write its values {remedy}."
        )
    if found.notation.unit != "%":
        return found
    notice = f"{what} is read as shares, 0.12 for 12%, like the numbers that it had in training."
    return dataclasses.replace(found, scale=0.01, warnings=[notice])


def _first_numbers(table: Table, position: int, found: ColumnFormat) -> NDArray[np.float64]:
    """The first values that the column has."""
    batches = (found.numbers(part) for _, (part,) in table.batches([position]))
    filled = (values[~np.isnan(values)] for values in batches)
    return next(filter(len, filled), np.zeros(0))


def encode_rows(table: Table, formats: Mapping[int, ColumnFormat]) -> NDArray[np.float32]:
    """The columns at these positions, as float32 rows."""
    columns = [found.column for found in formats.values()]
    width = sum(found.width for found in formats.values())
    limits.check_row_values(width, table.title)
    limits.require_disk(4 * table.row_count * width, table.title)
    spool = Spool((width,), np.float32)
    for rows, batch in table.batches(list(formats)):
        for some in chunks(len(rows), texts.TEXTS_AT_ONCE if has_text(columns) else len(rows)):
            pairs = zip(formats.values(), batch, strict=True)
            spool.append(np.column_stack([found.encode(part[some]) for found, part in pairs]))
    return spool.array()


def spellings_at(table: Table, position: int, column: Column) -> NDArray[np.float32]:
    """The column's spellings, with those of the categories that the table has at `position`."""
    if column.categorical is not True:
        return column.spellings
    distinct = (cells.factorise(part)[0] for _, (part,) in table.batches([position]))
    pairs = [other_spellings(text.strip() for text in batch) for batch in distinct]
    return np.unique(np.concatenate([column.spellings, *pairs]), axis=0)


def _remedy(table: Table, position: int, kind: Kind | None) -> str:
    if kind is False:
        return "The model takes numbers here."
    return table.categorical_remedy.format(shlex.quote(table.header[position][:200]))


def _find_form(table: Table, position: int, survey: ColumnSurvey, remedy: str) -> _Form | None:
    """Looks again at a column with dates or quantities, and says so if it holds little else."""
    words = survey.some_words()
    form: _Form
    if words and 2 * sum(bool(dates.readings(word)) for word in words) >= len(words):
        form = DateSurvey(table.column(position), remedy)
    elif words and 2 * sum(bool(quantities.split(word)) for word in words) >= len(words):
        form = QuantitySurvey(table.column(position), remedy)
    else:
        return None
    is_usual = not form.misfit or 2 * form.count >= survey.count
    return form if form.count and is_usual else None


def _category_format(
    table: Table, position: int, survey: ColumnSurvey, form: _Form | None
) -> ColumnFormat:
    """That of a column which was found to hold categories, with a doubt if it may not."""
    name, what = table.header[position], table.describe_column(position)
    doubt = None
    if survey.is_prose():
        doubt = (
            f"{what} looks like free text, but is read as categories. To read it as text, pass "
            f"text={[name[:200]]} in Python."
        )
    elif form:
        doubt = (
            f"{what} is read as categories, and not as {form.kind}, because {form.misfit} "
            f"is not like {form.example}. If those are quantities or dates, write them all in "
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
