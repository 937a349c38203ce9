"""Turns labels of any type into class numbers, by one rule for every reader."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_order import as_list, in_order
from tfpacbayes.data.names import as_number, listed, name_of, quote
from tfpacbayes.data.schema import MISSING_MARKERS
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits, names

_FEW_CLASSES = 20  # Up to this many distinct numbers are believed to be classes.
_COMMON = 10  # Beside a class of this many examples, a class of one stands out.
_NOT_CLASSES = "To predict a number, pass --regression. Otherwise choose another --label."


class _SourceFields(TypedDict):
    classes: int
    class_names: tuple[str, ...] | None
    labels_are_names: bool


@dataclasses.dataclass(frozen=True)
class Classes:
    """The classes of a data set, in the order of their numbers."""

    names: tuple[str, ...]
    are_names: bool

    @classmethod
    def called(cls, class_names: Iterable[str]) -> Classes:
        """Classes in this order, which count as names unless they are 0, 1, 2 and so on."""
        found = tuple(class_names)
        return cls(found, any(name != str(number) for number, name in enumerate(found)))

    def source_fields(self) -> _SourceFields:
        """What a `Source` says of its classes."""
        return {
            "classes": len(self.names),
            "class_names": self.names if self.are_names else None,
            "labels_are_names": self.are_names,
        }

    def warnings(self, y: NDArray[np.int64]) -> list[str]:
        """Points out classes that may be slips of the pen, given the training labels."""
        found = []
        alike = names.spelled_alike(self.names)
        if alike:
            found.append(
                f"The labels {listed(alike, 8)} differ only in letter case, and are kept as "
                "separate classes. If they mean the same, spell them alike."
            )
        counts = np.bincount(y)
        lone = [self.names[number] for number in np.flatnonzero(counts == 1)]
        if lone and counts.max() >= _COMMON:
            found.append(
                f"These labels occur only once: {listed(lone, 8)}. Each is a class of its "
                "own, so check their spelling."
            )
        return found

    def regression_hint(self) -> list[str]:
        """Points out that the classes are many numbers, if they are."""
        if len(self.names) <= _FEW_CLASSES or None in map(as_number, self.names):
            return []
        hint = (
            f"The labels are {len(self.names):,} different numbers, from {self.names[0]} to "
            f"{self.names[-1]}, and each is taken for a class, so a near miss counts as an error. "
            "If they are amounts, pass --regression."
        )
        return [hint]


NO_CLASSES = Classes((), are_names=False)  # Those of a regression.


class Labels:
    """Gathers the labels of one split in batches. `what` names them: "FILE, column NAME,"."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._codes: dict[str, int] = {}  # Names, numbered as they first appear.
        self._first_rows: list[int] = []
        self._batches: list[NDArray[np.int32]] = []

    def __len__(self) -> int:
        return sum(map(len, self._batches))

    def add(self, values: Iterable[Hashable], rows: Sequence[int]) -> None:
        """Takes labels, and the numbers by which the user knows their rows."""
        values = as_list(values)
        codes: dict[Hashable, int] = {}
        for value, row in zip(values, rows, strict=True):
            if value not in codes:
                codes[value] = self._code(name_of(value), row)
        self._batches.append(np.array([codes[value] for value in values], np.int32))

    def drop_missing(self, given: Sequence[str] | None = None) -> NDArray[np.bool_]:
        """Forgets the rows without a label, and returns which of all rows are kept.

        Args:
            given: The names of the classes, if they are known beforehand.
        """
        is_class = np.array([not _is_missing(name, given or self._codes) for name in self._codes])
        if not is_class.any():
            raise DataError(f"{self._what} has no label in any row. Check --label.")
        codes = np.concatenate(self._batches)
        kept = is_class[codes]
        new_codes = np.cumsum(is_class, dtype=np.int32) - 1
        self._batches = [new_codes[codes[kept]]]
        self._first_rows = list(itertools.compress(self._first_rows, is_class))
        class_names = itertools.compress(self._codes, is_class)
        self._codes = {name: code for code, name in enumerate(class_names)}
        return kept

    def classes(self, given: Sequence[str] | None = None) -> Classes:
        """The classes that are `given`, or else the ones found, if they suit a classifier."""
        if given is not None:
            return Classes.called(given)
        self._check_missing(self._codes)
        found = in_order(self._codes)
        if len(found) < 2:
            raise DataError(
                f"{self._what} holds only the label {listed(found)}. A classifier needs at "
                "least two classes: check --label, and that the file is complete."
            )
        if _look_continuous(found, len(self)):
            raise DataError(
                f"{self._what} has {len(found):,} distinct labels in {len(self):,} rows, such as "
                f"{listed(found[:3])}, so it looks continuous or like an identifier. "
                f"{_NOT_CLASSES}"
            )
        return Classes.called(found)

    def numbers(self, classes: Classes) -> NDArray[np.int64]:
        """The class of each row."""
        known = {name: number for number, name in enumerate(classes.names)}
        self._check_missing(known)
        for name, row in zip(self._codes, self._first_rows, strict=True):
            if name not in known:
                raise unknown_label(name, f"{self._what} row {row},", classes)
        return np.array([known[name] for name in self._codes], np.int64)[
            np.concatenate(self._batches)
        ]

    def _code(self, name: str, row: int) -> int:
        if name not in self._codes:
            if len(self._codes) == limits.MAX_CLASSES:
                raise DataError(
                    f"{self._what} passes the limit of {limits.MAX_CLASSES:,} classes in row "
                    f"{row}, so it looks continuous or like an identifier. {_NOT_CLASSES}"
                )
            self._codes[name] = len(self._codes)
            self._first_rows.append(row)
        return self._codes[name]

    def _check_missing(self, classes: Container[str]) -> None:
        for name, row in zip(self._codes, self._first_rows, strict=True):
            if _is_missing(name, classes):
                raise DataError(
                    f"{self._what} has a missing label, {quote(name)}, in row {row}. Fill it "
                    "in, or pass --skip_unlabelled to leave such rows out. If that is a class, "
                    "give it another name."
                )


def _is_missing(name: str, classes: Container[str]) -> bool:
    # Beside "+", a "-" is the negative class.
    return name.lower() in MISSING_MARKERS and not (name == "-" and "+" in classes)


def skipped_rows_warnings(count: int) -> list[str]:
    """Says what leaving out `count` rows without a label means for the result."""
    warning = (
        f"Skipped {count:,} row(s) without a label. The result speaks only of rows like those "
        "that have one."
    )
    return [warning] if count else []


def unknown_label(name: str, place: object, classes: Classes) -> DataError:
    """The error for a label that the model, or the training split, lacks."""
    return DataError(
        f"{place} has the label {quote(name)}, which is not among the classes of the model "
        f"or the training examples: {listed(classes.names, 20)}. Correct it, or remove "
        "those examples."
    )


def _look_continuous(found: tuple[str, ...], rows: int) -> bool:
    numbers = [number for number in map(as_number, found) if number is not None]
    many = len(found) > _FEW_CLASSES
    if len(numbers) < len(found):
        return many and len(found) == rows
    if not all(number.is_integer() for number in numbers):
        return many or len(found) > rows / 2
    consecutive = numbers[-1] - numbers[0] == len(numbers) - 1
    return many and (len(found) == rows if consecutive else len(found) > rows / 4)
