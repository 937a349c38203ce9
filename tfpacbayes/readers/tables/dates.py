"""Reads a column of dates, in any usual spelling, as days since 1970."""

from __future__ import annotations

import datetime
import math
import re

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.conventions import DateOrder
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells
from tfpacbayes.readers.cells import Cells, NamedColumn, PlacedCell

_ORDERS: tuple[DateOrder, ...] = ("day first", "month first")
_EPOCH = datetime.datetime(1970, 1, 1)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_FIRST_SHORT_YEAR = 1969  # As in POSIX, 69 is 1969 and 68 is 2068.
_SERIAL_OF_1970, _LAST_SERIAL = 25_569, 2_958_465  # In a spreadsheet, the last is 9999-12-31.
_DECADE = 3650

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? | at )(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?|[a-z]{3,9})(?P=mark)(?P<day>\d\d?)",
        # Only with these marks may either the day or the month come first.
        rf"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark){_YEAR}",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",  # 1.2.10 is a version number.
        rf"{_DAY}(?:[-/ ]| of )?{_MONTH_NAME},?[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
    )
]


class DateSurvey:
    """Looks through a column that may hold dates. `remedy` ends a refusal.

    Attributes:
        count: How many cells are dates.
        example: The first of them.
        misfit: The first cell that is none.
    """

    kind = "dates"

    def __init__(self, column: NamedColumn, remedy: str) -> None:
        self._what, self._remedy = column.what, remedy
        self.count = 0
        self.example: PlacedCell | None = None
        self.misfit: PlacedCell | None = None
        self._ambiguous: PlacedCell | None = None
        self._proofs: dict[DateOrder, PlacedCell] = {}  # Dates that exist in one order alone.
        for rows, batch in column.batches:
            for cell, count in cells.distinct_values(batch, rows):
                self._add(cell, count)

    def settle(self, known: DateOrder | None) -> tuple[DateOrder | None, str]:
        """The order that the dates prove, or else the `known` one, and what to tell the user."""
        order = self._order(known)
        assert self.example
        text = self.example.text
        notice = (
            f"{self._what} is read as dates, and a model or an export takes them as days since "
            f"1970-01-01: {self.example} is {readings(text)[order or _ORDERS[0]].date()}, and "
            f"becomes {read_dates([text], order)[0]:.8g}."
        )
        return order, notice

    def _add(self, cell: PlacedCell, count: int) -> None:
        found = readings(cell.text)
        if not found:
            self.misfit = self.misfit or cell
            return
        self.count += count
        self.example = self.example or cell
        if len(found) == 1:
            self._proofs.setdefault(next(iter(found)), cell)
        elif len(set(found.values())) > 1:
            self._ambiguous = self._ambiguous or cell

    def _order(self, known: DateOrder | None) -> DateOrder | None:
        advice = f"Write the dates as year-month-day, such as 2024-03-01. {self._remedy}"
        if len(self._proofs) == 2:
            raise DataError(
                f"{self._what} mixes dates that have the day first, as {self._proofs['day first']}"
                f", with ones that have the month first, as {self._proofs['month first']}. {advice}"
            )
        if self._ambiguous and not (self._proofs or known):
            raise DataError(
                f"{self._what} has the date {self._ambiguous}, which is ambiguous: nothing in the "
                f"column shows whether the day or the month comes first. {advice}"
            )
        return next(iter(self._proofs), known)


def read_dates(batch: Cells, order: DateOrder | None) -> NDArray[np.float64]:
    """The days since 1970 of each cell, or NaN for one that is missing."""

    def days(cell: str) -> float | None:
        moment = readings(cell).get(order or _ORDERS[0])
        return None if moment is None else (moment - _EPOCH) / datetime.timedelta(days=1)

    return cells.read_each(batch, days)


def end_of(days: np.ndarray) -> int | None:
    """See `Notation.dates_end`. It is too coarse to tell of any one row."""
    return _DECADE * math.ceil(np.quantile(days, 0.9) / _DECADE) if len(days) else None


def days_before(numbers: NDArray[np.float64], end: int, what: str) -> int:
    """How long before 1970 the count begins, where bare numbers stand for dates up to `end`.

    An export takes days since 1970. A spreadsheet's own count is seventy years ahead of that.
    """
    usual = np.median(numbers) if len(numbers) else end
    if usual > _LAST_SERIAL:
        raise DataError(
            f"{what} held dates in training, but has numbers such as {usual:.0f}. Write the dates "
            "as year-month-day, such as 2024-03-01."
        )
    return _SERIAL_OF_1970 if usual > end + 2 * _DECADE else 0


def readings(cell: str) -> dict[DateOrder, datetime.datetime]:
    """The moment that a cell names in each order in which it names one. Zones become UTC."""
    cell = " ".join(cell.lower().split())
    matches = (spelling.fullmatch(cell) for spelling in _SPELLINGS)
    match = next(filter(None, matches), None)
    if match is None:
        return {}
    parts = match.groupdict(default="")
    if "first" not in parts:
        moment = _moment(parts, parts["day"], parts["month"])
        return dict.fromkeys(_ORDERS, moment) if moment else {}
    first, second = parts["first"], parts["next"]
    moments = _moment(parts, first, second), _moment(parts, second, first)
    return {order: moment for order, moment in zip(_ORDERS, moments, strict=True) if moment}


def _moment(parts: dict[str, str], day: str, month: str) -> datetime.datetime | None:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    seconds = float(parts["second"].replace(",", ".") or 0)
    zone = 60 * int(parts["zone_hours"] or 0) + int(parts["zone_minutes"] or 0)
    minutes = int(parts["minute"] or 0) + (zone if parts["zone_sign"] == "-" else -zone)
    try:
        start = datetime.datetime(year, _month_number(month), int(day), hour)
        return start + datetime.timedelta(minutes=minutes, seconds=seconds)
    except (ValueError, OverflowError):
        return None


def _month_number(month: str) -> int:
    """From 1 to 12 for a month's name or its beginning, and 0 for any other word."""
    if month.isdigit():
        return int(month)
    return next((i for i, name in enumerate(_MONTHS, 1) if name.startswith(month)), 0)
