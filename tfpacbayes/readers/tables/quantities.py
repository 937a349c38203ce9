"""Reads a column of numbers that all have one currency, percent sign or unit, or of durations."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.readers import cells
from tfpacbayes.readers.cells import Cells, NamedColumn, PlacedCell
from tfpacbayes.readers.tables.column_types import ColumnSurvey

_CURRENCIES = re.compile(
    "AED|ARS|AUD|BDT|BGN|BRL|BTC|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|"
    "JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|"
    "ZAR|KR|RS|RP|FR|ZŁ|KČ"
)
# Any word that follows a number after a space is a unit. Elsewhere only these are, because
# "A12", "3b" and "Room 5" are names.
_KNOWN_UNITS = re.compile(
    "(?i:[kcmµμn]m|[kmµμ]g|[cdm]l|[kmgt]b|[kmg]?hz|[km]wh?|[hkm]pa|ms|sec|min|hrs?|yrs?|lbs?|oz|"
    "ft|in|mi|mph|rpm|bpm|ppm|kcal|mmhg|psi|bar|db|px|cc|hp|m2|m3|sqft|(?:day|week|month|year)s?)"
    "|[gmlLshVWk]"
)
_UNIT_SIGNS = re.compile("[%‰°℃℉²³]|[a-zA-Z]/[a-zA-Z]")
_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "USD", "GBP")  # In $1,200 the comma is no decimal.
_QUANTITY = re.compile(
    r"(?P<sign>[-+]?) ?(?P<before>[^-+\d (),.]{1,4}\.?)?(?P<gap_before> ?)"
    r"(?P<number>[-+]?[.,]?\d(?:[\d.,'’ ]*\d)?(?:[eE][-+]?\d+)?)"
    r"(?P<gap_after> ?)(?P<after>[^-+\d (),.][^-+\d (),]{0,19}[23]?)?"
)
# A duration as pandas, Python or a spreadsheet writes it, and as ISO 8601 does.
_SECONDS = r"\d{1,9}(?:[.,]\d+)?"
_DURATIONS = [
    re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d{1,9}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)"),
    re.compile(rf"P(?:(-?\d{{1,9}})D)?T(?=\d)(?:(\d{{1,9}})H)?(?:(\d{{1,9}})M)?(?:({_SECONDS})S)?"),
]
_IN_A_DAY = (1, 24, 24 * 60, 24 * 60 * 60)
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_IN_BRACKETS = re.compile(r"([^\d(]*)\(([^-+()]+)\)([^\d)]*)")


class Quantity(NamedTuple):
    """A number as a cell spells it, with its sign, and the unit, which is "" if there is none."""

    number: str
    unit: str


class QuantitySurvey:
    """Looks through a column that may hold quantities. `remedy` ends a refusal.

    Attributes:
        count: How many cells have a unit.
        example: The first of them.
        unit: Its unit.
    """

    kind = "numbers with one unit"

    def __init__(self, column: NamedColumn, remedy: str) -> None:
        self._what = column.what
        self._numbers = ColumnSurvey(column.what, remedy)
        self.count = 0
        self.example: PlacedCell | None = None
        self.unit = ""
        self._foreign: PlacedCell | None = None  # No quantity, or one in another unit.
        self._bare: PlacedCell | None = None
        for rows, batch in column.batches:
            distinct = cells.distinct_values(batch, rows)
            numbers = {cell.text: self._add(cell, count) for cell, count in distinct}
            self._numbers.add([numbers.get(text, "") for text in cells.as_text(batch)], rows)

    @property
    def misfit(self) -> PlacedCell | None:
        """A cell that keeps the column from being read so."""
        # Beside $5, a 7 is dollars. Beside 5% or 5 k, it could be a hundred times more or less.
        return self._foreign or (None if _is_currency(self.unit) else self._bare)

    def settle(
        self, marks: set[str], separator: str, known: str | None
    ) -> tuple[str | None, list[str]]:
        """As `ColumnSurvey.decimal_mark`. The first warning says how the column is read."""
        self._numbers.check_numbers()
        if not marks and self.unit in _POINT_CURRENCIES and separator != ";":
            marks = {"."}
        mark, warnings = self._numbers.decimal_mark(marks, separator, known)
        assert self.example
        notice = (
            f"{self._what} is read as numbers, and a model or an export takes them without the "
            f"unit {self.unit!r}: {self.example} becomes "
            f"{read_quantities([self.example.text], mark or '.')[0]:.7g}."
        )
        return mark, [notice, *warnings]

    def _add(self, cell: PlacedCell, count: int) -> str:
        """Returns the cell's number, or "" if it has none."""
        quantity = split(cell.text)
        if quantity is None:
            self._foreign = self._foreign or cell
            return ""
        if quantity.unit:
            self.count += count
            self.example, self.unit = self.example or cell, self.unit or quantity.unit
            if quantity.unit != self.unit:
                self._foreign = self._foreign or cell
        elif cells.number(quantity.number, ".") != 0:
            self._bare = self._bare or cell
        return quantity.number


def read_quantities(batch: Cells, mark: str) -> NDArray[np.float64]:
    """The number in each cell, without its unit, or NaN for one that is missing."""
    return cells.read_each(batch, lambda cell: cells.number((split(cell) or [""])[0], mark))


def split(cell: str) -> Quantity | None:
    """The number and the unit in a cell such as -$5, ($5), USD 5, 5% or 5 kg, or just 5."""
    cell = " ".join(cell.replace("−", "-").split())
    duration = next(filter(None, (spelling.fullmatch(cell) for spelling in _DURATIONS)), None)
    if duration:
        parts = zip(duration.groups(default="0"), _IN_A_DAY, strict=True)
        days = sum(float(part.replace(",", ".")) / in_a_day for part, in_a_day in parts)
        return Quantity(f"{days:.16e}", "day")  # So many decimals prove the decimal point.
    bracketed = _IN_BRACKETS.fullmatch(cell)
    match = _QUANTITY.fullmatch("-" + "".join(bracketed.groups()) if bracketed else cell)
    if match is None:
        return None
    before, after = match["before"] or "", match["after"] or ""
    if before and not _may_stand_before(before, spaced=bool(match["gap_before"])):
        return None
    if after and not _may_stand_after(after, spaced=bool(match["gap_after"])):
        return None
    number = match["sign"] + match["number"]
    unit = " ".join(_usual_spelling(part) for part in (before, after) if part)
    # Accountants put debts in brackets, but a bare (5) may be a footnote.
    if not cells.is_number(number) or (bracketed and not (_is_currency(unit) or unit == "%")):
        return None
    return Quantity(number, unit)


def are_one_unit(first: str, second: str) -> bool:
    """Whether two units are the same, as USD and $ are."""
    return _SIGNS.get(first, first) == _SIGNS.get(second, second)


def _may_stand_before(word: str, *, spaced: bool) -> bool:
    is_unit = spaced and len(word) > 1 and bool(_KNOWN_UNITS.fullmatch(word))
    is_currency = _is_currency(word) and (spaced or not word.isalpha() or len(word) == 3)
    return is_unit or is_currency or word == "%"


def _may_stand_after(word: str, *, spaced: bool) -> bool:
    if spaced and word[0].isalpha():
        return True
    return _is_currency(word) or bool(_KNOWN_UNITS.fullmatch(word) or _UNIT_SIGNS.search(word))


def _is_currency(unit: str) -> bool:
    has_sign = " " not in unit and any(unicodedata.category(letter) == "Sc" for letter in unit)
    return has_sign or bool(_CURRENCIES.fullmatch(unit.upper().removesuffix(".")))


def _usual_spelling(unit: str) -> str:
    """Makes "1 Year" and "2 years" agree. In a short unit, as in mW and MW, case matters."""
    unit = unit.removesuffix(".")
    if _CURRENCIES.fullmatch(unit.upper()):
        return unit.upper()
    if unit.isalpha() and len(unit) > 2 and unit[1:].islower():
        return unit.lower().removesuffix("s")
    return unit
