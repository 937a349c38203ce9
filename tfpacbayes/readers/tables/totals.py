"""Finds the rows of a table that sum up the others, and the notes at its foot.

A row is left out only if its numbers show that it is a total: "Total" may be a category.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tfpacbayes.data.names import quote
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells
from tfpacbayes.readers.cells import Cells, PlacedCell
from tfpacbayes.readers.tables.table import Table

_CAPTION = re.compile(
    r"all|(.{0,40} )?((sub-?)?totals?|sum|overall|average|avg|mean|totale|totaal|summe|gesamt\w*|"
    r"somme|suma|итого|всего|合計|合计|总计|小计)\W*( .{0,40})?",
    re.IGNORECASE,
)
_SUMMING_FORMULA = re.compile(r"=(SUM|SUBTOTAL|AVERAGE)\(([A-Z]+)\d+:\2\d+\)|=SUBTOTAL\(", re.I)
# A number with any currency or unit.
_AMOUNT = re.compile(r"[^-−(\d.,]{0,4}([-−(\d.,][-+)\deE.,'’\s]*)[^-)\d]{0,12}")
_CAPTION_COLUMNS = 4  # A caption stands at the left.
_COLUMNS = 16  # The others would only take time.
_LONGEST_CAPTION = 100
_MOST_CAPTIONS = 10_000
_FEWEST_TERMS = 5  # Without a caption, a sum of fewer may be chance.
_FOOT_ROWS = 20
_ROUNDING = 2e-3  # The cells may be shown with fewer digits than were added up.
_ROUNDED_MEAN = 0.03  # In standard deviations.
_MOST_NESTED = 32
# A large sum is one that no single row comes up to. Any other sum, or the mean, merely fits.
_MISFIT, _NO_NUMBER, _FITS, _LARGE_SUM = range(4)
_Captions = dict[int, PlacedCell]  # By their places in the table.


class _Foot(NamedTuple):
    """The last rows of a table: their numbers, and their cells in each column."""

    rows: list[int]
    columns: list[list[str]]


def without_totals(table: Table, *, to_predict: bool) -> Table:
    """The table without such rows, and with a warning that names them.

    Rows `to_predict` keep their places, so only those at the end are left out.
    """
    foot, captions = _survey(table)
    kept = np.ones(table.row_count, bool)
    notes = _count_notes(foot)
    if notes and not to_predict:
        kept[-notes:] = False
        text = next(filter(None, (column[-notes] for column in foot.columns)))
        table.warnings.append(
            f"Skipped the notes under the table, from {quote(text)} in row {foot.rows[-notes]}."
        )
    end = table.row_count - notes
    totals = _captioned_totals(table, captions, end) or _last_total(table, foot, captions, end)
    places = np.array(sorted(totals), np.intp)
    at_the_end = places + len(places) - np.arange(len(places)) == table.row_count
    stays = ~at_the_end & to_predict
    kept[places[~stays]] = False
    for done, some in (("Left out", places[~stays]), ("Disregard the answers for", places[stays])):
        if len(some):
            shown = ", ".join(str(totals[place]) for place in some[:8])
            table.warnings.append(
                f"{done} {len(some):,} row(s) of totals, which sum up other rows: row {shown}"
                f"{', ...' if len(some) > 8 else '.'}"
            )
    return table.only_rows(kept)


def _batches(table: Table, position: int) -> Iterator[tuple[Sequence[int], Cells]]:
    with contextlib.suppress(DataError):  # It is refused later, unless it is ignored.
        yield from table.column(position).batches


def _survey(table: Table) -> tuple[_Foot, list[_Captions]]:
    """The foot, and for each of the first columns its captions."""
    foot, captions = _Foot([], []), []
    for position in range(min(len(table.header), _COLUMNS)):
        found: _Captions = {}
        start, last = 0, list[tuple[int, str]]()
        for rows, part in _batches(table, position):
            if position < _CAPTION_COLUMNS and len(found) <= _MOST_CAPTIONS:
                found |= {start + at: PlacedCell(rows[at], text) for at, text in _captions(part)}
            start += len(rows)
            last = [*last, *zip(rows[-_FOOT_ROWS:], cells.as_text(part[-_FOOT_ROWS:]), strict=True)]
            last = last[-_FOOT_ROWS:]
        if start == table.row_count:
            foot.rows[:] = [row for row, _ in last]
            foot.columns.append([text.strip() for _, text in last])
        if 0 < len(found) <= min(_MOST_CAPTIONS, table.row_count // 2):
            captions.append(found)
    return foot, captions


def _captions(part: Cells) -> Iterator[tuple[int, str]]:
    if cells.plain_numbers(part, ".") is None:
        distinct, order = cells.factorise(part)
        is_caption = np.array(
            [len(t) < _LONGEST_CAPTION and bool(_CAPTION.fullmatch(t.strip())) for t in distinct]
        )
        for at in np.flatnonzero(is_caption[order]).tolist():
            yield at, distinct[order[at]]


def _count_notes(foot: _Foot) -> int:
    """How many rows at the end have one cell of words each, and follow an empty row."""
    count = 0
    for at in reversed(range(1, len(foot.rows) if len(foot.columns) > 2 else 0)):
        filled = [column[at] for column in foot.columns if column[at]]
        if len(filled) != 1 or cells.is_number(filled[0]):
            break
        if foot.rows[at] > foot.rows[at - 1] + 1:
            count = len(foot.rows) - at
    return count


def _captioned_totals(table: Table, captions: Sequence[_Captions], end: int) -> dict[int, int]:
    """The place of each total before `end`, and the number by which the user knows its row."""
    for found in captions:
        places = np.array(sorted(place for place in found if place < end), np.intp)
        if not len(places):
            continue
        fits = np.array([_fit(values[:end], places) for values in _numbers(table)])
        # If one of a column's captions is a category, the others are taken for categories too.
        all_fit = 2 * (fits >= _FITS).sum(0) >= np.maximum(1, (fits != _NO_NUMBER).sum(0))
        are_last = places[0] == end - len(places) >= _FEWEST_TERMS
        if all_fit.all() and (are_last or (fits == _LARGE_SUM).any()):
            return {place: found[place].row for place in places.tolist()}
    return {}


def _last_total(
    table: Table, foot: _Foot, captions: Sequence[_Captions], end: int
) -> dict[int, int]:
    """Likewise for the row before `end`, which may have any caption or none."""
    last = end - 1 - (table.row_count - len(foot.rows))  # Its place in the foot.
    if last < 1:
        return {}
    if any(_SUMMING_FORMULA.match(column[last]) for column in foot.columns):
        return {end - 1: foot.rows[last]}
    caption = next((found[end - 1] for found in captions if [*found] == [end - 1]), None)
    # The foot alone rules out nearly every ordinary row.
    sizes = np.nan_to_num(np.abs([_parse(column[: last + 1]) for column in foot.columns]))
    largest = np.count_nonzero(sizes[:, -1] > sizes[:, :-1].max(axis=1))
    if not largest or (not caption and 2 * largest < np.count_nonzero(sizes[:, -1])):
        return {}
    fits, is_extreme = [], False
    for values in (np.nan_to_num(values[:end]) for values in _numbers(table)):
        if values[-1] and np.count_nonzero(values[:-1]) >= _FEWEST_TERMS:
            fits.append(_fit(values, np.array([end - 1]))[0])
            is_extreme |= values[-1] > 3 * np.abs(values[:-1]).max()
    if fits and 2 * fits.count(_LARGE_SUM) >= len(fits):
        return {end - 1: foot.rows[last]}
    if caption and is_extreme:
        raise DataError(
            f"{table.title} ends with {caption}, which looks like a row of totals, though its "
            "numbers are not the sums of those above. Remove it. If it is an example, move it up."
        )
    return {}


def _fit(values: NDArray[np.float64], places: NDArray[np.intp]) -> NDArray[np.int64]:
    """How well the value at each of these places sums up the other values."""
    terms = values.copy()
    terms[places] = np.nan
    if np.isnan(terms).all():
        return np.full(len(places), _NO_NUMBER)
    own, so_far = values[places], np.nancumsum(terms)[places]
    # A subtotal starts after an earlier one, which need not be the last, since they may be nested.
    starts = sliding_window_view(np.pad(so_far, (_MOST_NESTED, 0))[:-1], _MOST_NESTED)
    sums = np.column_stack([so_far[:, None] - starts, np.full(len(own), np.nansum(terms))])
    is_sum = np.isclose(own[:, None], sums, _ROUNDING, 0).any(axis=1)
    is_mean = np.isclose(own, np.nanmean(terms), _ROUNDING, _ROUNDED_MEAN * np.nanstd(terms))
    is_large = np.abs(own) > np.nanmax(np.abs(terms))
    cases = [np.isnan(own), is_sum & is_large, is_sum | is_mean]
    return np.select(cases, [_NO_NUMBER, _LARGE_SUM, _FITS], _MISFIT)


def _numbers(table: Table) -> Iterator[NDArray[np.float64]]:
    """The numbers of each of the first columns, with NaN for any other cell."""
    for position in range(min(len(table.header), _COLUMNS)):
        found = np.concatenate([[], *(_parse(part) for _, part in _batches(table, position))])
        yield found if len(found) == table.row_count else np.full(table.row_count, np.nan)


def _parse(part: Cells) -> NDArray[np.float64]:
    """By the decimal mark that explains more cells, since it is not settled yet."""
    found = cells.plain_numbers(part, ".")
    if found is None:
        distinct, order = cells.factorise(part)
        bare = [match[1] if (match := _AMOUNT.fullmatch(text)) else "" for text in distinct]
        readings = (cells.read_numbers(bare, mark) for mark in ".,")
        found = min(readings, key=lambda values: np.isnan(values).sum())[order]
    return np.where(np.abs(found) <= np.finfo(np.float32).max, found, np.nan)
