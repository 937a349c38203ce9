"""Reads labels, groups and slices, by one rule for every format, to train or to predict."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import math
from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.categories import plain_typography, similar_names
from tfpacbayes.data.class_order import as_list, in_order, label_type_of
from tfpacbayes.data.conventions import Conventions, LabelType
from tfpacbayes.data.groups import MISSING_SLICE
from tfpacbayes.data.names import as_number, name_of, quote, quote_all
from tfpacbayes.data.schema import MISSING_MARKERS, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, limits
from tfpacbayes.readers.cells import NamedColumn
from tfpacbayes.readers.roles import ReadOptions, Roles

# In rows to predict, these stand for no label, and for one that the model cannot predict. A
# regression has NaN for the first.
NO_LABEL, OTHER_CLASS = -1, -2
NOT_A_NUMBER = "With --regression, the label must be a number. For classes, leave out that flag."
NOT_CLASSES = "To predict a number, pass --regression. Otherwise choose another --label."
_FEW_CLASSES = 20  # Up to this many distinct numbers are believed to be classes.
_COMMON = 10  # Beside a class of this many examples, a class of one stands out.
_MOST_IGNORED = 16  # So many of the columns that are left out are still looked at for groups.
_LONGEST_NAME = 80  # Every cell of an array of text takes the room of the longest.
_BOOLEANS = {"true": "1", "false": "0"}


class SplitLabels(NamedTuple):
    """The labels of a data set.

    Attributes:
        ys: Those of the training split, and of any test split.
        classes: In the order of their numbers. A regression has none.
        are_names: Whether the labels were given as names, and not as those numbers.
        warnings: What is doubtful about them.
        stored_as: Their type, if the source says it. A CSV file does not.
    """

    ys: list[np.ndarray]
    classes: tuple[str, ...] = ()
    are_names: bool = False
    warnings: Sequence[str] = ()
    stored_as: LabelType | None = None

    def as_source(
        self, name: str, splits: Sequence[Examples], conventions: Conventions | None = None
    ) -> Source:
        """The source whose examples have these labels."""
        label_type = self.stored_as or (label_type_of(self.classes) if self.classes else None)
        return Source(
            name,
            train=splits[0],
            test=splits[1] if splits[1:] else None,
            classes=len(self.classes),
            class_names=self.classes if self.are_names else None,
            labels_are_names=self.are_names,
            conventions=dataclasses.replace(conventions or Conventions(), label_type=label_type),
        )


class _Names(NamedTuple):
    """A column as text: the row where each name first appears, and which name each row has."""

    what: str
    first_rows: dict[str, int]
    positions: NDArray[np.int32]

    def each(self, value_of: Callable[[str], object], dtype: type) -> np.ndarray:
        """For each row, the value of its name."""
        return np.array([value_of(name) for name in self.first_rows], dtype)[self.positions]


def read_labels(
    splits: Sequence[NamedColumn],
    options: ReadOptions,
    *,
    one_hot_width: int = 1,
    of_images: bool = False,
    are_typed: bool = False,
    dtype: type = np.float32,
) -> SplitLabels:
    """Numbers the classes, or checks a regression's values.

    Args:
        splits: The labels of the training split, and of any test split. Those of a regression are
            floats, with NaN for a missing one.
        options: Their schema gives the classes, if there is a model.
        one_hot_width: If they were one-hot rows, every position is a class, even an unused one.
        of_images: Images are often numbered 0 to 99 by class, and the rows of a table seldom.
        are_typed: Whether people may have typed them, so that one class has several spellings.
        dtype: That of the values which a regression's labels will be compared with.
    """
    ys: list[np.ndarray]
    given = options.schema.class_names
    if options.regression:
        ys = [_read_values(split, options) for split in splits]
        has_model, what = options.schema != Schema(), splits[0].what
        return SplitLabels(ys, warnings=[] if has_model else _check_spread(ys[0], what, dtype))
    if options.to_predict:
        classes = tuple(given or ())
        ys = [_match_classes(_gather(split), classes) for split in splits]
        return SplitLabels(ys, classes, _are_names(classes))
    if given is None and one_hot_width > 1:
        given = tuple(map(str, range(one_hot_width)))
    names = [_gather(split, most=limits.MAX_CLASSES) for split in splits]
    notices: list[str] = []
    if are_typed and given is None:
        names[0], notices = _join_spellings(names[0])
    classes = _find_classes(names[0]) if given is None else tuple(given)
    ys, are_names = [_class_numbers(split, classes) for split in names], _are_names(classes)
    warnings = class_warnings(classes, ys[0])
    are_many_numbers = len(classes) > _FEW_CLASSES and None not in map(as_number, classes)
    if are_many_numbers and given is None and (are_names or not of_images):
        hint = (
            f"The labels are {len(classes):,} different numbers, from {classes[0]} to "
            f"{classes[-1]}, and each is taken for a class, so a near miss counts as an error. "
            "If they are amounts, pass --regression."
        )
        warnings = [hint]
    return SplitLabels(ys, classes, are_names, [*notices, *warnings])


def class_warnings(classes: Sequence[str], y: NDArray[np.int64]) -> list[str]:
    """Points out classes that may be slips of the pen, given the training labels."""
    found = []
    alike = similar_names(classes)
    if alike:
        found.append(
            f"The labels {quote_all(alike, 8)} differ only in letter case, and are kept as "
            "separate classes. If they mean the same, spell them alike."
        )
    counts = np.bincount(y)
    lone = [classes[number] for number in np.flatnonzero(counts == 1).tolist()]
    if lone and counts.max() >= _COMMON:
        found.append(
            f"These labels occur only once: {quote_all(lone, 8)}. Each is a class of its own, so "
            "check their spelling."
        )
    return found


def renumber_classes(source: Source, schema: Schema) -> Source:
    """Puts the classes of a source whose labels are numbers in the order of a model's."""
    if schema.class_names is None:
        return source
    classes, are_names = tuple(schema.class_names), _are_names(schema.class_names)
    known = {name: number for number, name in enumerate(classes)}
    own = (are_names and source.class_names) or tuple(map(str, range(source.classes)))
    numbers = np.array([known.get(name, -1) for name in own], np.int64)

    def renumber(examples: Examples) -> Examples:
        if examples.y.max() == NO_LABEL:
            return examples
        y = numbers[examples.y]
        if y.min() < 0:
            raise unknown_label(own[examples.y[y.argmin()]], source.name, classes)
        return dataclasses.replace(examples, y=y)

    return dataclasses.replace(
        source.map_splits(renumber),
        classes=len(classes),
        class_names=classes if are_names else None,
        labels_are_names=are_names,
    )


def no_labels(count: int, options: ReadOptions) -> np.ndarray:
    """The labels of so many rows to predict that have none."""
    return np.full(count, np.nan if options.regression else NO_LABEL)


def labels_in_array(values: np.ndarray, what: str, options: ReadOptions) -> np.ndarray:
    """One name or number for each row, as `read_labels` takes them, also from one-hot rows."""
    width, is_text = math.prod(values.shape[1:]), values.dtype.kind in "SU"
    if options.regression:
        if width > 1:
            raise DataError(
                f"{what} has the shape {values.shape}, but a regression predicts one number "
                "for each example. Save one column of it as the label."
            )
        if is_text:
            raise DataError(f"{what} holds text. {NOT_A_NUMBER}")
        with np.errstate(all="ignore"):
            return values.reshape(-1).astype(np.float64)
    if width == 1:
        return values.reshape(-1).astype(np.uint8) if values.dtype == bool else values.reshape(-1)
    expected = "Labels are one number or name for each example, or one-hot rows. Check --label."
    names = options.schema.class_names or ()
    has_width = width == len(names) if options.to_predict else width <= limits.MAX_CLASSES
    if values.ndim > 2 or values.dtype.kind not in "biuf" or not has_width:
        raise DataError(f"{what} has the shape {values.shape}. {expected}")
    positions = np.full(len(values), -1)
    for rows in row_batches(values):
        part = values[rows]
        is_one_hot = ((part == 1).sum(axis=1) == 1) & ((part == 0).sum(axis=1) == width - 1)
        is_valid = is_one_hot | ((part == 0) | np.isnan(part)).all(axis=1)
        if not (is_valid.all() or options.to_predict):
            row = rows.start + is_valid.argmin()
            raise DataError(f"{what} is not one-hot in row {row}. {expected}")
        positions[rows] = np.where(is_one_hot, part.argmax(axis=1), -1)
    if options.to_predict:  # The positions are the model's, whatever its classes are called.
        return np.array([*names, ""], object)[positions]
    return np.where(positions < 0, np.nan, positions)


def read_arrays(what: str, splits: Sequence[np.ndarray], options: ReadOptions) -> SplitLabels:
    """`read_labels` for arrays in memory."""
    batches = ([(range(len(y)), labels_in_array(y, what, options))] for y in splits)
    return read_labels([NamedColumn(what, what, each) for each in batches], options)


def labelled_rows(column: NamedColumn, options: ReadOptions) -> NDArray[np.bool_]:
    """Which rows have a label. It refuses a column in which none has."""
    if options.regression:  # Nearly all its values differ, so they are not gathered.
        texts = (text for _, part in column.batches for text in cells.as_text(part))
        kept = ~np.fromiter(map(cells.is_missing, texts), bool)
    else:
        names = _gather(column, most=limits.MAX_CLASSES)
        classes = options.schema.class_names or names.first_rows
        kept = names.each(lambda name: not _is_missing(name, classes), bool)
    if not kept.any():
        raise DataError(f"{column.what} has no label in any row. Check --label.")
    return kept


def annotate(
    x: np.ndarray, y: np.ndarray, roles: Roles, column_at: Callable[[int], NamedColumn]
) -> Examples:
    """The examples, with the columns of every other role, which `column_at` reads."""
    groups = None
    with contextlib.suppress(DataError) if roles.group_is_optional else contextlib.nullcontext():
        groups = None if roles.group is None else _read_groups(column_at(roles.group))
    ids = {
        column.name: [cell for _, part in column.batches for cell in cells.as_text(part)]
        for column in map(column_at, roles.ids)
    }
    slices = {column.name: _read_slices(column) for column in map(column_at, roles.slices)}
    ignored = {}
    # A column that the model does not take may still name the person behind each row.
    for position in [*roles.ignored, *roles.spare][:_MOST_IGNORED]:
        with contextlib.suppress(DataError):  # It may be left out because it cannot be read.
            column = column_at(position)
            ignored[column.name] = _read_slices(column)
    return Examples(x, y, groups, slices, ignored, ids=ids)


def skipped_rows_warnings(count: int) -> list[str]:
    """Says what leaving out `count` rows without a label means for the result."""
    warning = (
        f"Skipped {count:,} row(s) without a label. The result speaks only of rows like those "
        "that have one."
    )
    return [warning] if count else []


def unknown_label(name: str, place: object, classes: Sequence[str]) -> DataError:
    """The error for a label that the model, or the training split, lacks."""
    return DataError(
        f"{place} has the label {quote(name)}, which is not among the classes of the model "
        f"or the training examples: {quote_all(classes, 20)}. Correct it, or remove "
        "those examples."
    )


def _gather(
    column: NamedColumn, name: Callable[[Hashable], str] = name_of, most: float = math.inf
) -> _Names:
    first_rows: dict[str, int] = {}
    positions: dict[str, int] = {}
    parts = [np.zeros(0, np.int32)]
    for rows, part in column.batches:
        values, order = cells.factorise(as_list(part) if isinstance(part, np.ndarray) else part)
        found = []
        for text, first in zip(map(name, values), cells.first_places(order), strict=True):
            first_rows.setdefault(text, rows[first])
            found.append(positions.setdefault(text, len(positions)))
            if len(positions) > most:
                raise DataError(
                    f"{column.what} passes the limit of {most:,} classes in row {rows[first]}, "
                    f"so it looks continuous or like an identifier. {NOT_CLASSES}"
                )
        parts.append(np.array(found, np.int32)[order])
    return _Names(column.what, first_rows, np.concatenate(parts))


def _are_names(classes: Sequence[str]) -> bool:
    return any(name != str(number) for number, name in enumerate(classes))


def _is_missing(name: str, classes: Container[str]) -> bool:
    # Beside "+", a "-" is the negative class.
    return name.lower() in MISSING_MARKERS and not (name == "-" and "+" in classes)


def _refuse_missing(names: _Names, classes: Container[str]) -> None:
    for name, row in names.first_rows.items():
        if _is_missing(name, classes):
            raise DataError(
                f"{names.what} has a missing label, {quote(name)}, in row {row}. Fill it in, or "
                "pass --skip_unlabelled to leave such rows out. If that is a class, give it "
                "another name."
            )


def _find_classes(names: _Names) -> tuple[str, ...]:
    """The classes among the training labels, if they suit a classifier."""
    _refuse_missing(names, names.first_rows)
    found, rows = in_order(names.first_rows), len(names.positions)
    if len(found) < 2:
        raise DataError(
            f"{names.what} holds only the label {quote_all(found)}. A classifier needs at least "
            "two classes: check --label, and that the file is complete."
        )
    if _look_continuous(found, rows):
        raise DataError(
            f"{names.what} has {len(found):,} distinct labels in {rows:,} rows, such as "
            f"{quote_all(found[:3])}, so it looks continuous or like an identifier. {NOT_CLASSES}"
        )
    return found


def _look_continuous(found: tuple[str, ...], rows: int) -> bool:
    numbers = [number for number in map(as_number, found) if number is not None]
    many = len(found) > _FEW_CLASSES
    if len(numbers) < len(found):
        return many and len(found) == rows
    if not all(number.is_integer() for number in numbers):
        return many or len(found) > rows / 2
    consecutive = numbers[-1] - numbers[0] == len(numbers) - 1
    return many and (len(found) == rows if consecutive else len(found) > rows / 4)


def _class_numbers(names: _Names, classes: Sequence[str]) -> NDArray[np.int64]:
    """The class of each row, which must have one."""
    _refuse_missing(names, set(classes))
    y = _match_classes(names, classes)
    if y.min(initial=0) < 0:
        name, row = list(names.first_rows.items())[names.positions[np.argmax(y < 0)]]
        raise unknown_label(name, f"{names.what} row {row},", classes)
    return y


def _match_classes(names: _Names, classes: Sequence[str]) -> NDArray[np.int64]:
    """The class of each row, or else `NO_LABEL` or `OTHER_CLASS`."""
    known = {name: number for number, name in enumerate(classes)}
    respelled = {_plain_spelling(name): number for name, number in known.items()}

    def number(name: str) -> int:
        if name in known:
            return known[name]
        if name.lower() in MISSING_MARKERS:
            return NO_LABEL
        return respelled.get(_plain_spelling(name), OTHER_CLASS)

    return names.each(number, np.int64)


def _plain_spelling(name: str) -> str:
    """A spreadsheet may write True as TRUE and 1.5 as 1,5, and a model may know True as 1."""
    if as_number(name) is not None:
        return name.replace(",", ".")
    return _BOOLEANS.get(name.lower()) or _as_a_word(name)


def _as_a_word(name: str) -> str:
    """What Yes, YES and "yes." have in common. In a code, such as b, Co or AaBb, case counts."""
    word = plain_typography(name)
    bare = word.removesuffix(".")
    is_long = sum(map(str.isalpha, bare)) > 2 or bare.lower() in ("no", "ok")
    has_usual_case = bare in (bare.lower(), bare.upper(), bare.title(), bare.capitalize())
    return bare.casefold() if is_long and has_usual_case else word


def _join_spellings(names: _Names) -> tuple[_Names, list[str]]:
    """Gives each word its commonest spelling, unless some codes show that case counts."""
    twins = similar_names(names.first_rows)
    if len({plain_typography(name).casefold() for name in twins}) < len({*map(_as_a_word, twins)}):
        return names, []
    counts = dict(zip(names.first_rows, np.bincount(names.positions).tolist(), strict=True))
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        usual.setdefault(_as_a_word(name), name)
    changed = [name for name in counts if usual[_as_a_word(name)] != name]
    if not changed:
        return names, []
    places = {word: place for place, word in enumerate(usual)}
    first_rows = {name: names.first_rows[name] for name in usual.values()}
    positions = names.each(lambda name: places[_as_a_word(name)], np.int32)
    notice = (
        f"Read the labels {quote_all(changed, 8)} as "
        f"{quote_all((usual[_as_a_word(name)] for name in changed), 8)}, which are spelled nearly "
        "alike. If they are other classes, give them other names."
    )
    return _Names(names.what, first_rows, positions), [notice]


def _read_values(column: NamedColumn, options: ReadOptions) -> NDArray[np.float64]:
    """A regression's labels. Unless they are of rows to predict, each must be finite."""
    parts = []
    for rows, y in column.batches:
        parts.append(y)
        with np.errstate(over="ignore"):
            bad = np.flatnonzero(~np.isfinite(y.astype(np.float32)))
        if options.to_predict or not len(bad):
            continue
        if np.isnan(y[bad[0]]):
            raise DataError(
                f"{column.what} has a missing label in row {rows[bad[0]]}. Fill it in, or pass "
                "--skip_unlabelled to leave such rows out."
            )
        raise DataError(
            f"{column.what} has a label that is infinite or beyond float32 in row "
            f"{rows[bad[0]]}. Correct it."
        )
    return np.concatenate(parts)


def _check_spread(y: NDArray[np.floating], what: str, dtype: type) -> list[str]:
    """Refuses to train on a constant, and returns a warning if the label looks like two classes."""
    low, high = y.min(), y.max()
    if low == high:
        raise DataError(
            f"{what} holds only the value {low:g}, so there is nothing to predict. Check --label, "
            "and that the file is complete."
        )
    if dtype(low) == dtype(high):
        raise DataError(
            f"{what} varies only from {low:.17g} to {high:.17g}, which a model's float32 outputs "
            "cannot tell apart. Subtract a constant from the labels."
        )
    if ((y == low) | (y == high)).all():
        warning = (
            f"{what} holds only the values {low:g} and {high:g}. If those are classes, leave out "
            "--regression."
        )
        return [warning]
    return []


def _read_groups(column: NamedColumn) -> NDArray[np.str_]:
    """The group of each row, which must have one."""
    names = _gather(column, _short_name)
    for name, row in names.first_rows.items():
        if name.lower() in MISSING_MARKERS:
            raise DataError(
                f"{column.what} has a missing group, {quote(name)}, in row {row}. Without it, the "
                "row could be counted apart from others of its group. Fill it in, or remove the "
                "row. If that is a group, give it another name."
            )
    return names.each(str, str)


def _read_slices(column: NamedColumn) -> NDArray[np.str_]:
    """The slice of each row. All missing cells are one slice."""
    names = _gather(column, _short_name)
    return names.each(lambda name: MISSING_SLICE if name.lower() in MISSING_MARKERS else name, str)


def _short_name(value: Hashable) -> str:
    name = name_of(value)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:50]}...{hashlib.sha256(name.encode()).hexdigest()[:24]}"
