"""Reads what is known of a row besides its inputs and its label: its group, and its slices."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_order import as_list
from tfpacbayes.data.names import listed, name_of, quote
from tfpacbayes.data.schema import MISSING_MARKERS
from tfpacbayes.data.source import MISSING_SLICE, Examples
from tfpacbayes.errors import DataError

MOST_IGNORED = 16  # So many of the columns that are left out are still looked at for groups.
_LONGEST_NAME = 80  # Every cell of an array of text takes the room of the longest.


class Annotation:
    """Gathers a column in batches, as text. `what` names it: "FILE, column NAME,"."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._codes: dict[str, int] = {}  # Names, numbered as they first appear.
        self._first_rows: list[int] = []
        self._batches: list[NDArray[np.int32]] = []

    def add(self, values: Iterable[Hashable], rows: Sequence[int]) -> None:
        """Takes cells, and the numbers by which the user knows their rows."""
        values = as_list(values)
        codes: dict[Hashable, int] = {}
        for value, row in zip(values, rows, strict=True):
            if value not in codes:
                codes[value] = self._codes.setdefault(_shortened(name_of(value)), len(self._codes))
                if codes[value] == len(self._first_rows):
                    self._first_rows.append(row)
        self._batches.append(np.array([codes[value] for value in values], np.int32))

    def groups(self) -> NDArray[np.str_]:
        """The group of each row, which must have one."""
        for name, row in zip(self._codes, self._first_rows, strict=True):
            if name.lower() in MISSING_MARKERS:
                raise DataError(
                    f"{self._what} has a missing group, {quote(name)}, in row {row}. Without it, "
                    "the row could be counted apart from others of its group. Fill it in, or "
                    "remove the row. If that is a group, give it another name."
                )
        return np.array(list(self._codes), str)[np.concatenate(self._batches)]

    def slices(self) -> NDArray[np.str_]:
        """The slice of each row. All missing cells are one slice."""
        found = [MISSING_SLICE if name.lower() in MISSING_MARKERS else name for name in self._codes]
        return np.array(found, str)[np.concatenate(self._batches)]


def group_warnings(train: Examples, test: Examples | None = None) -> list[str]:
    """Points out groups that are in both splits."""
    if train.groups is None:
        return []
    distinct, warnings = np.unique(train.groups), []
    shared = () if test is None or test.groups is None else np.intersect1d(distinct, test.groups)
    if len(shared):
        warnings.append(
            f"{len(shared):,} group(s) of the test split are also in the training split: "
            f"{listed(map(str, shared), 5)}. So the test error does not speak of new groups. Keep "
            "each group in one split."
        )
    return warnings


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:50]}...{hashlib.sha256(name.encode()).hexdigest()[:24]}"
