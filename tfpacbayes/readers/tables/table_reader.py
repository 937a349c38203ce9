"""Reads a table in passes: first every cell is checked and the formats are found, then encoded.

Nothing is fitted. Given the formats of the columns, a row's encoding depends on that row alone.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import listed, quote
from tfpacbayes.data.schema import CODES, MISSING, TEXT, Column, Kind, has_text, row_width
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits, names, numeric_labels
from tfpacbayes.readers.annotations import MOST_IGNORED, Annotation, group_warnings
from tfpacbayes.readers.labels import NO_CLASSES, Classes, Labels, skipped_rows_warnings
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, table_warnings
from tfpacbayes.readers.tables.column_formats import ColumnFormat, find_formats, with_spellings
from tfpacbayes.readers.tables.table import Table
from tfpacbayes.readers.texts.strings import TEXTS_AT_ONCE

LABEL_NAMES = ("label", "class", "target", "y")
_INTEGER = re.compile(r"([0-9]{1,40})(?:\.0*)?")
_EXACT_ROWS = 2000


class _Roles(NamedTuple):
    """The positions of a table's columns, by what they are for."""

    label: int
    features: dict[int, Kind | None]  # With their types, where those are given.
    group: int | None
    slices: list[int]
    ignored: list[int]


def read_table(table: Table, name: str, options: Options) -> Source:
    """Reads a table that holds both the features and the label."""
    roles = _choose_columns(table, options)
    skipped = 0
    if options.skip_unlabelled:  # First, since whatever else such a row holds does not matter.
        table, skipped = _without_unlabelled(table, roles.label, options)
    read_labels = _read_values if options.regression else _read_classes
    formats, y, classes, label_warnings = read_labels(table, roles, options)
    formats.sort(key=lambda found: found.column.is_text)
    x = encode(table, formats, len(y))
    examples = _annotated(table, roles, x, y)
    warnings = [*skipped_rows_warnings(skipped), *table.warnings]
    warnings += [warning for found in formats for warning in found.warnings]
    warnings += [*label_warnings, *group_warnings(examples)]
    if roles.group in roles.features:
        warnings.append(
            f"The model takes the group column, {quote(str(options.group))}, as an input. What it "
            "has learned from that cannot help with a new group."
        )
    long_integers = _long_integers(table, formats, x)
    if options.schema.columns is None:
        if table.saved_indexes():
            warnings.append(
                f"Left out {listed(table.saved_indexes())}, an index that pandas saved."
            )
        warnings += table_warnings.compact_dates(long_integers)
    return Source(
        name=name,
        train=examples,
        test=None,
        image_shape=None,
        value_range=None,
        # A model's own spelling of the names is kept.
        columns=tuple(
            with_spellings(table, found.position, column)
            for found, column in zip(
                formats, options.schema.columns or [found.column for found in formats], strict=True
            )
        ),
        warnings=table_warnings.shortened(warnings),
        skipped_unlabelled=skipped,
        group_column=None if roles.group is None else table.header[roles.group],
        descriptive=tuple(found.column.name for found in formats if found.is_descriptive),
        long_integers=long_integers,
        **classes.source_fields(),
    )


def required_types(table: Table, columns: Sequence[Column]) -> dict[int, Kind | None]:
    """Where a model's columns are in a table, and what each holds."""
    finder = names.NameFinder(table.header, table.title, "column")
    types: dict[int, Kind | None] = {}
    for name, categorical in columns:
        position = finder.find(name, "the model")
        if position in types:
            raise DataError(
                f"{table.title} has one column like {quote(name)}, but the model takes two "
                "whose names differ only in letter case. Add the other."
            )
        types[position] = categorical
    return types


def encode(table: Table, formats: Sequence[ColumnFormat], row_count: int) -> NDArray[np.float32]:
    """The features of a table, as float32 rows."""
    columns = [found.column for found in formats]
    limits.check_row_values(row_width(columns), table.title)
    limits.require_disk(4 * row_count * row_width(columns), table.title)
    spool = Spool((row_width(columns),), np.float32)
    for rows, batch in table.batches([found.position for found in formats]):
        parts = [slice(None)]
        if has_text(columns):  # A short text grows a hundredfold.
            parts = [slice(at, at + TEXTS_AT_ONCE) for at in range(0, len(rows), TEXTS_AT_ONCE)]
        for part in parts:
            pairs = zip(formats, batch, strict=True)
            spool.append(np.column_stack([found.encode(given[part]) for found, given in pairs]))
    x = spool.array()
    if len(x) != row_count:
        raise DataError(f"{table.title} changed while it was read. Try again once it is complete.")
    return x


def _read_classes(
    table: Table, roles: _Roles, options: Options
) -> tuple[list[ColumnFormat], np.ndarray, Classes, list[str]]:
    """The formats of the features, the labels, their classes, and warnings about those."""
    labels, schema = Labels(table.describe_column(roles.label)), options.schema
    formats, row_count = find_formats(
        table, roles.features, (roles.label, labels), detect_text=options.detect_text
    )
    _require_rows(table, row_count)
    classes = labels.classes(schema.class_names)
    y = labels.numbers(classes)
    hint = classes.regression_hint() if schema.class_names is None else []
    return formats, y, classes, hint or classes.warnings(y)


def _read_values(
    table: Table, roles: _Roles, options: Options
) -> tuple[list[ColumnFormat], np.ndarray, Classes, list[str]]:
    """The same for a regression, whose label is written as any column of numbers may be."""
    (*formats, label), row_count = find_formats(
        table, roles.features, numeric_label=roles.label, detect_text=options.detect_text
    )
    _require_rows(table, row_count)
    what, parts = table.describe_column(roles.label), []
    for rows, (part,) in table.batches([roles.label]):
        values = label.encode(part)
        numeric_labels.check_values(np.where(values == MISSING, np.nan, values), rows, what)
        parts.append(values)
    y = np.concatenate(parts)
    about_spread = numeric_labels.check_spread(y, what, options.schema)
    return formats, y, NO_CLASSES, [*label.warnings, *about_spread]


def _require_rows(table: Table, row_count: int) -> None:
    if not row_count:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")


def _annotated(table: Table, roles: _Roles, x: np.ndarray, y: np.ndarray) -> Examples:
    """The examples, with their groups and slices."""
    wanted = roles.slices if roles.group is None else [roles.group, *roles.slices]
    found = gathered(table, wanted)
    groups = None if roles.group is None else found[roles.group].groups()
    slices = {table.header[i]: found[i].slices() for i in roles.slices}
    ignored = {}
    with contextlib.suppress(DataError):  # A column may be left out because it cannot be read.
        left_out = gathered(table, roles.ignored[:MOST_IGNORED])
        ignored = {table.header[i]: annotation.slices() for i, annotation in left_out.items()}
    return Examples(x, y, groups, slices, ignored)


def _long_integers(
    table: Table, formats: Sequence[ColumnFormat], x: NDArray[np.float32]
) -> dict[str, list[int]]:
    """The first values, read again, of each column of integers that float32 has rounded."""
    large = [
        found
        for found, values in zip(formats, x[:_EXACT_ROWS].T, strict=False)
        if not (found.column.categorical or found.is_descriptive) and values.max() >= CODES
    ]
    if not large:
        return {}
    _, batch = next(table.batches([found.position for found in large]))
    integers = {}
    for found, part in zip(large, batch, strict=True):
        texts = [text for text in cells.as_text(part[:_EXACT_ROWS]) if not cells.is_missing(text)]
        matches = [_INTEGER.fullmatch(text.strip()) for text in texts]
        if matches and all(matches):
            integers[found.column.name] = [int(match[1]) for match in matches if match]
    return integers


def gathered(table: Table, positions: Sequence[int]) -> dict[int, Annotation]:
    """The columns at these positions, as text."""
    found = {position: Annotation(table.describe_column(position)) for position in positions}
    for rows, batch in table.batches(list(found)) if found else ():
        for annotation, part in zip(found.values(), batch, strict=True):
            annotation.add(part, rows)
    return found


def _without_unlabelled(table: Table, label: int, options: Options) -> tuple[Table, int]:
    """The rows that have a label, and the number of the others."""
    what = table.describe_column(label)
    if options.regression:
        texts = (cell for _, (part,) in table.batches([label]) for cell in cells.as_text(part))
        kept = ~np.fromiter(map(cells.is_missing, texts), bool)
        numeric_labels.check_any_labelled(kept, what)
    else:
        labels = Labels(what)
        for rows, (part,) in table.batches([label]):
            labels.add(part, rows)
        kept = labels.drop_missing(options.schema.class_names)
    return table.only_rows(kept), int((~kept).sum())


def _choose_columns(table: Table, options: Options) -> _Roles:
    finder = names.NameFinder(table.header, table.title, "column")
    ignored = {finder.find(name, "--ignore") for name in options.ignore}
    categorical = {finder.find(name, "--categorical") for name in options.categorical}
    text = {finder.find(name, "--text") for name in options.text}
    group = None if options.group is None else finder.find(options.group, "--group")
    slices = [finder.find(name, "--slices") for name in options.slices]
    required = options.schema.columns
    types = required_types(table, required or ())
    taken = ignored | types.keys()
    left = [position for position in table.data_positions() if position not in taken]
    unnamed = [position for position in left if position not in (group, *slices)]
    if options.label is not None:
        label = finder.find(options.label, "--label")
    elif required is not None and len(unnamed) == 1:
        label = unnamed[0]
    else:
        label = finder.label_among(left, LABEL_NAMES)
    for clash, reason in (
        (ignored & {label}, "is the label, so --ignore cannot name it"),
        ({label} & {group}, "is the label, so --group cannot name it"),
        (types.keys() & {label}, "is an input of the model, so --label cannot name it"),
        (types.keys() & ignored, "is an input of the model, so --ignore cannot name it"),
        (
            {position for position in categorical if types.get(position) is False},
            "is a number to the model, so --categorical cannot name it",
        ),
        (
            {position for position in categorical if types.get(position) == TEXT},
            "is text to the model, so --categorical cannot name it",
        ),
        (text & categorical, "cannot be in both --text and --categorical"),
        (text & {label, group, *ignored}, "is no feature, so --text cannot name it"),
        (
            {i for i in text if types.get(i) != TEXT and (required or options.schema.input_shape)},
            "is no text to the model, so --text cannot name it",
        ),
    ):
        if clash:
            raise DataError(f"The column {quote(table.header[min(clash)])} {reason}.")
    if required is None:
        categorical |= table.declared_categorical
        types = {i: True if i in categorical else None for i in left if i not in (label, group)}
        types |= dict.fromkeys(types.keys() & text, TEXT)
    # A column that the model does not take may still name the person behind each row.
    unused = [i for i in left if i != label and i not in types]
    return _Roles(label, types, group, slices, [i for i in sorted(ignored) + unused if i != group])
