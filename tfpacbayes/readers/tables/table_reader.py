"""Reads a table in passes: first every cell is checked and the formats are found, then encoded.

Nothing is fitted. Given the formats of the columns, a row's encoding depends on that row alone.
"""

from __future__ import annotations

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
from tfpacbayes.readers.tables import table_warnings
from tfpacbayes.readers.tables.column_formats import ColumnFormat, find_formats
from tfpacbayes.readers.tables.table import Table

LABEL_NAMES = ("label", "class", "target", "y")


def read_table(table: Table, name: str, options: Options) -> Source:
    """Reads a table that holds both the features and the label."""
    label, types = _choose_columns(table, options)
    skipped = 0
    if options.skip_unlabelled:  # First, since whatever else such a row holds does not matter.
        table, skipped = _without_unlabelled(table, label, options.schema.class_names)
    labels = Labels(table.describe_column(label))
    formats, row_count = find_formats(table, types, (label, labels))
    if not row_count:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")
    classes = labels.classes(options.schema.class_names)
    y = labels.numbers(classes)
    x = encode(table, formats, row_count)
    warnings = [*skipped_rows_warnings(skipped), *table.warnings]
    warnings += [warning for found in formats for warning in found.warnings]
    warnings += classes.warnings(y)
    if options.schema.columns is None:
        if table.saved_indexes():
            warnings.append(
                f"Left out {listed(table.saved_indexes())}, an index that pandas saved."
            )
        warnings += table_warnings.suspect_columns(table, formats, x, y)
    return Source(
        name=name,
        train=Examples(x, y),
        test=None,
        image_shape=None,
        value_range=None,
        # A model's own spelling of the names is kept.
        columns=tuple(options.schema.columns or (found.column for found in formats)),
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


def encode(table: Table, formats: Sequence[ColumnFormat], row_count: int) -> NDArray[np.float32]:
    """The features of a table, as float32 of shape [rows, columns]."""
    limits.require_disk(4 * row_count * len(formats), table.title)
    spool = Spool((len(formats),), np.float32)
    for _, batch in table.batches([found.position for found in formats]):
        encoded = [found.encode(part) for found, part in zip(formats, batch, strict=True)]
        spool.append(np.stack(encoded, axis=1))
    x = spool.array()
    if len(x) != row_count:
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
