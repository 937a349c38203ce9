"""Turns a table of any format into examples, to train on or to predict."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.categories import codes_of
from tfpacbayes.data.conventions import Notation
from tfpacbayes.data.names import fold, quote, quote_all
from tfpacbayes.data.schema import CODES, MISSING, Column
from tfpacbayes.data.source import Source, are_compact_dates
from tfpacbayes.data.spool import row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.readers import cells, labels
from tfpacbayes.readers.roles import ReadOptions, Roles, assign_roles
from tfpacbayes.readers.tables.formats import (
    ColumnFormat,
    encode_rows,
    find_formats,
    notations_of,
    spellings_at,
)
from tfpacbayes.readers.tables.table import LABEL_NAMES, Table

_INTEGER = re.compile(r"([0-9]{1,40})(?:\.0*)?")
_EXACT_ROWS = 2000
_MOST_TEXTS = 1000
_MOST_WARNINGS = 20


def read_table(table: Table, name: str, options: ReadOptions) -> Source:
    """Reads the features, and the labels, which only rows to predict may lack."""
    schema, required = options.schema, options.schema.table_columns
    if options.to_predict and schema.columns:
        empty = schema.conventions.empty_columns
        table = table.with_empty_columns(empty)
        ignore = tuple(name for name in options.ignore if fold(name) not in map(fold, empty))
        options = dataclasses.replace(options, ignore=ignore)
    roles = _assign_roles(table, options)
    rows_given = table.row_count
    if not rows_given:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")
    # This comes first, since whatever else such a row holds does not matter.
    if options.skip_unlabelled and roles.label is not None:
        table = table.only_rows(labels.labelled_rows(table.column(roles.label), options))

    numeric_label = roles.label if options.regression else None
    formats = find_formats(
        table, roles.inputs, schema, numeric_label=numeric_label, detect_text=options.detect_text
    )
    label_format = None if numeric_label is None else formats.pop(numeric_label)
    found = _read_labels(table, roles, label_format, options)
    formats = dict(sorted(formats.items(), key=lambda item: item[1].column.is_text))
    x = encode_rows(table, formats)
    if (required or options.to_predict) and not schema.columns:
        _refuse_gaps(table, formats, x)
    if options.to_predict:
        roles = roles._replace(ignored=[], spare=[])  # Only the checks before training read those.
    examples = labels.annotate(x, found.ys[0], roles, table.column)

    skipped = rows_given - table.row_count
    warnings = [*labels.skipped_rows_warnings(skipped), *table.warnings]
    warnings += [warning for each in formats.values() for warning in each.warnings]
    warnings += found.warnings
    if roles.group is not None and roles.group in roles.inputs and not options.to_predict:
        warnings.append(
            f"The model takes the group column, {quote(table.header[roles.group])}, as an input. "
            "What it has learned from that cannot help with a new group."
        )
    long_integers = {} if schema.text else _long_integers(table, formats, x)
    if not (required or options.to_predict):
        warnings += _layout_warnings(table, long_integers)
    columns = _columns(table, formats, x, options)
    notations = {column.name: column.notation or Notation() for column in columns}
    conventions = roles.conventions(table.header, skipped)
    if label_format:
        notations[label_format.column.name] = notations_of([label_format], found.ys[0][:, None])[0]
    conventions = dataclasses.replace(conventions, notations=notations, sheet=options.sheet)
    return dataclasses.replace(
        found.as_source(name, [examples], conventions),
        columns=None if options.to_predict or schema.inputs or schema.text else columns,
        inputs=schema.inputs,
        text=schema.text,
        warnings=first_warnings(warnings, _MOST_WARNINGS),
        skipped_unlabelled=skipped,
        group_column=None if roles.group is None else table.header[roles.group],
        category_texts=_category_texts(table, formats) if options.to_predict else {},
        descriptive=tuple(each.column.name for each in formats.values() if each.is_descriptive),
        long_integers=long_integers,
    )


def first_warnings(warnings: Sequence[str], most: int) -> tuple[str, ...]:
    """Keeps a wide table from burying the summary in warnings."""
    if len(warnings) <= most + 1:
        return tuple(warnings)
    rest = f"There are {len(warnings) - most:,} more warnings about columns."
    return (*warnings[:most], rest)


def _assign_roles(table: Table, options: ReadOptions) -> Roles:
    schema, required, width = (
        options.schema,
        options.schema.table_columns,
        options.schema.plain_width,
    )
    roles = assign_roles(
        table.finder(),
        table.data_positions(),
        options,
        label_names=LABEL_NAMES,
        model_inputs=required,
        input_count=width,
    )
    if required or not (options.to_predict or schema.text):
        return roles
    # The model was fitted on arrays.
    if len(roles.inputs) != width:
        raise DataError(
            f"{table.title} has the {len(roles.inputs):,} features "
            f"{quote_all(table.header[i] for i in roles.inputs)}, but the model takes {width:,} "
            f"{'string' if schema.text else 'number'}(s) for each example. Name the other columns "
            "with --label and --ignore, or give arrays."
        )
    if width > 1 or not schema.text:
        table.warnings.append(
            "The model knows no names of columns, so they are taken in their order."
        )
    return roles._replace(inputs=dict.fromkeys(roles.inputs, bool(schema.text)))


def _read_labels(
    table: Table, roles: Roles, label_format: ColumnFormat | None, options: ReadOptions
) -> labels.SplitLabels:
    """A regression's label is written as any column of numbers may be, in `label_format`."""
    if roles.label is None:
        return _guess_labels(table, roles.spare, options)
    column = table.column(roles.label)
    if label_format is None:
        found = labels.read_labels([column], options, are_typed=True)
        return found._replace(stored_as="text" if roles.label in table.declared_text else None)
    numbers = ((rows, label_format.numbers(part)) for rows, part in column.batches)
    found = labels.read_labels([column._replace(batches=numbers)], options)
    notices = [] if options.to_predict else label_format.warnings
    return found._replace(warnings=[*notices, *found.warnings])


def _guess_labels(table: Table, spare: list[int], options: ReadOptions) -> labels.SplitLabels:
    """For rows to predict, the only spare column is the label if it holds nothing but classes."""
    names = [table.header[position] for position in spare]
    if len(spare) == 1 and not options.regression:
        found = labels.read_labels([table.column(spare[0])], options)
        if not (found.ys[0] == labels.OTHER_CLASS).any():
            return found._replace(warnings=[f"Took the column {quote(names[0])} for the label."])
    warning = (
        f"Did not use the columns {quote_all(names, 8)}. If one is the label, name it with --label."
    )
    y = labels.no_labels(table.row_count, options)
    return labels.SplitLabels([y], warnings=[warning] if spare else [])


def _refuse_gaps(table: Table, formats: Mapping[int, ColumnFormat], x: np.ndarray) -> None:
    positions = [position for position, found in formats.items() for _ in range(found.width)]
    for rows in row_batches(x):
        for row, column in np.argwhere(x[rows] == MISSING)[:1]:
            raise DataError(
                f"{table.describe_column(positions[column])} has no value for example "
                f"{rows.start + row}, and the model takes no missing values. Fill it in."
            )


def _columns(
    table: Table, formats: Mapping[int, ColumnFormat], x: np.ndarray, options: ReadOptions
) -> tuple[Column, ...]:
    """The features, whose names are spelled as the model spells them, if there is one."""
    columns = options.schema.table_columns or [found.column for found in formats.values()]
    needs_spellings = not (options.to_predict or options.schema.text)
    return tuple(
        Column(*column, spellings_at(table, at, column) if needs_spellings else (), notation)
        for at, column, notation in zip(
            formats, columns, notations_of(formats.values(), x), strict=True
        )
    )


def _long_integers(
    table: Table, formats: Mapping[int, ColumnFormat], x: NDArray[np.float32]
) -> dict[str, list[int]]:
    """The first values, read again, of each column of integers that float32 has rounded."""
    integers = {}
    for (position, found), values in zip(formats.items(), x[:_EXACT_ROWS].T, strict=False):
        if found.column.categorical or found.is_descriptive or values.max() < CODES:
            continue
        _, (part,) = next(table.batches([position]))
        texts = [text for text in cells.as_text(part[:_EXACT_ROWS]) if not cells.is_missing(text)]
        matches = [_INTEGER.fullmatch(text.strip()) for text in texts]
        if matches and all(matches):
            integers[found.column.name] = [int(match[1]) for match in matches if match]
    return integers


def _category_texts(
    table: Table, formats: Mapping[int, ColumnFormat]
) -> dict[int, dict[float, str]]:
    """For the place of each categorical column in a row, the first texts behind its codes."""
    found: dict[int, dict[float, str]] = {}
    for place, (position, each) in enumerate(formats.items()):
        if each.column.categorical is not True or each.codes:
            continue
        by_code = found[place] = {}
        for _, (part,) in table.batches([position]):
            texts = [text.strip() for text in cells.factorise(part)[0][:_MOST_TEXTS]]
            for code, text in zip(codes_of(texts).tolist(), texts, strict=True):
                by_code.setdefault(code, text[:100])
            if len(by_code) >= _MOST_TEXTS:
                break
    return found


def _layout_warnings(table: Table, long_integers: Mapping[str, Sequence[int]]) -> list[str]:
    """Points out a saved index, and the columns of dates that are written as 20240301."""
    indexes = table.saved_indexes()
    warnings = [f"Left out {quote_all(indexes)}, an index that pandas saved."] if indexes else []
    return warnings + [
        f"The column {quote(name)} is read as numbers, though {values[0]} looks like a date. For "
        "dates, write them as year-month-day, such as 2024-03-01."
        for name, values in long_integers.items()
        if are_compact_dates(values)
    ]
