"""Reads a table in two passes: one checks every cell and finds the types, and one encodes.

Nothing is fitted. Given the types of the columns, a row's encoding depends on that row alone.
"""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.columns import Column
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.data.text import listed, quote
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits, names
from tfpacbayes.readers.labels import Labels, skipped_rows_warnings
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, table_warnings
from tfpacbayes.readers.tables.column_types import ColumnSurvey
from tfpacbayes.readers.tables.table import Table

LABEL_NAMES = ("label", "class", "target", "y")


@dataclasses.dataclass(frozen=True)
class Layout:
    """How to encode a table: the features, with the position and the decimal mark of each."""

    columns: tuple[Column, ...]
    positions: Sequence[int]
    marks: Sequence[str]
    rows: int


def read_table(table: Table, name: str, options: Options) -> Source:
    """Reads a table that holds both the features and the label."""
    label, types = _choose_columns(table, options)
    skipped = 0
    if options.skip_unlabelled:  # First, since whatever else such a row holds does not matter.
        table, skipped = _without_unlabelled(table, label, options.schema.class_names)
    labels = Labels(table.describe_column(label))
    layout = survey(table, types, (label, labels))
    if not layout.rows:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")
    if options.schema.columns is not None:  # In the model's own spelling.
        layout = dataclasses.replace(layout, columns=tuple(options.schema.columns))
    classes = labels.classes(options.schema.class_names)
    y = labels.numbers(classes)
    x = encode(table, layout)
    warnings = [*skipped_rows_warnings(skipped), *table.warnings, *classes.warnings(y)]
    if options.schema.columns is None:
        if table.saved_indexes():
            warnings.append(
                f"Left out {listed(table.saved_indexes())}, an index that pandas saved."
            )
        warnings += table_warnings.suspect_columns(x, y, layout.columns)
    return Source(
        name=name,
        train=Examples(x, y),
        test=None,
        image_shape=None,
        value_range=None,
        columns=layout.columns,
        warnings=table_warnings.shortened(warnings),
        skipped_unlabelled=skipped,
        **classes.source_fields(),
    )


def required_types(table: Table, columns: Sequence[Column]) -> dict[int, bool | None]:
    """Where a model's columns are in a table, and whether each is categorical."""
    finder = names.NameFinder(table.header, table.title, "column")
    types: dict[int, bool | None] = {}
    for name, categorical in columns:
        position = finder.find(name, "the model")
        if position in types:
            raise DataError(
                f"{table.title} has one column like {quote(name)}, but the model takes two "
                "whose names differ only in letter case. Add the other."
            )
        types[position] = categorical
    return types


def survey(
    table: Table, types: dict[int, bool | None], label: tuple[int, Labels] | None = None
) -> Layout:
    """Checks the columns at the keys of `types`, and settles those whose type is None."""
    if not types:
        raise DataError(f"{table.title} has no columns to use as features. Keep at least one.")
    surveys = {
        position: ColumnSurvey(
            table.describe_column(position),
            table.categorical_remedy.format(shlex.quote(table.header[position][:200])),
        )
        for position, categorical in types.items()
        if not categorical
    }
    count = 0
    for rows, batch in table.batches([*surveys, label[0]] if label else [*surveys]):
        count += len(rows)
        for column, part in zip(surveys.values(), batch, strict=False):
            column.add(part, rows)
        if label:
            label[1].add(batch[-1], rows)
    numeric = {}
    for position, column in surveys.items():
        required = types[position] is not None
        if required or not column.is_categorical():
            column.check_numbers(required=required)
            numeric[position] = column
        if not required:
            table.warnings.extend(column.warnings())
    proved = {mark for column in numeric.values() for mark in column.marks}
    marks = {
        position: column.decimal_mark(proved, comma_separated=table.comma_separated)
        for position, column in numeric.items()
    }
    columns = tuple(Column(table.header[position], position not in numeric) for position in types)
    return Layout(columns, list(types), [marks.get(position, "") for position in types], count)


def encode(table: Table, layout: Layout) -> NDArray[np.float32]:
    """The features of a surveyed table, as float32 of shape [rows, columns]."""
    limits.require_disk(4 * layout.rows * len(layout.columns), table.title)
    spool = Spool((len(layout.columns),), np.float32)
    for _, batch in table.batches(layout.positions):
        encoded = [
            cells.encode_categories(part)
            if column.categorical
            else cells.encode_numbers(part, mark)
            for part, column, mark in zip(batch, layout.columns, layout.marks, strict=True)
        ]
        spool.append(np.stack(encoded, axis=1))
    x = spool.array()
    if len(x) != layout.rows:
        raise DataError(f"{table.title} changed while it was read. Try again once it is complete.")
    return x


def _without_unlabelled(
    table: Table, label: int, class_names: Sequence[str] | None
) -> tuple[Table, int]:
    """The rows that have a label, and the number of the others."""
    labels = Labels(table.describe_column(label))
    for rows, (part,) in table.batches([label]):
        labels.add(part, rows)
    kept = labels.drop_missing(class_names)
    return table.only_rows(kept), int((~kept).sum())


def _choose_columns(table: Table, options: Options) -> tuple[int, dict[int, bool | None]]:
    """The label's position, and the features' with their types where those are given."""
    finder = names.NameFinder(table.header, table.title, "column")
    ignored = {finder.find(name, "--ignore") for name in options.ignore}
    categorical = {finder.find(name, "--categorical") for name in options.categorical}
    required = options.schema.columns
    types = required_types(table, required or ())
    taken = ignored | types.keys()
    left = [position for position in table.data_positions() if position not in taken]
    if options.label is not None:
        label = finder.find(options.label, "--label")
    elif required is not None and len(left) == 1:
        label = left[0]
    else:
        label = finder.label_among(left, LABEL_NAMES)
    for clash, reason in (
        (ignored & {label}, "is the label, so --ignore cannot name it"),
        (types.keys() & {label}, "is an input of the model, so --label cannot name it"),
        (types.keys() & ignored, "is an input of the model, so --ignore cannot name it"),
        (
            {position for position in categorical if types.get(position) is False},
            "is a number to the model, so --categorical cannot name it",
        ),
    ):
        if clash:
            raise DataError(f"The column {quote(table.header[min(clash)])} {reason}.")
    if required is None:
        categorical |= table.declared_categorical
        types = {i: True if i in categorical else None for i in left if i != label}
    return label, types
