"""Reads every row of a table for a model that exists, with labels where the table has them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import listed, quote
from tfpacbayes.data.schema import MISSING, Column, Kind, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import names, optional_labels
from tfpacbayes.readers.arrays import streams
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import cells, table_reader, table_warnings
from tfpacbayes.readers.tables.column_formats import ColumnFormat, find_formats
from tfpacbayes.readers.tables.table import Table

_MOST_TEXTS = 1000


def reader_for(options: Options) -> Callable[[Table, str, Options], Source]:
    """What turns a table of any format into examples."""
    return _read_table if options.to_predict else _read_labelled_table


def _read_labelled_table(table: Table, name: str, options: Options) -> Source:
    """A model that was fitted on a DataFrame of numbers takes those columns, by name."""
    if not options.schema.frame_columns:
        return table_reader.read_table(table, name, options)
    columns = named_columns(options.schema) or ()
    schema = dataclasses.replace(options.schema, columns=columns)
    source = table_reader.read_table(table, name, dataclasses.replace(options, schema=schema))
    _refuse_gaps(table, list(table_reader.required_types(table, columns)), source.train.x)
    return source


def named_columns(schema: Schema) -> tuple[Column, ...] | None:
    """The columns that a model takes, if it knows their names."""
    if schema.inputs and all(math.prod(shape) == 1 for _, shape in schema.inputs):
        return tuple(Column(name, False) for name, _ in schema.inputs)
    if schema.frame_columns:
        return tuple(Column(name, False) for name in schema.frame_columns)
    return schema.columns


def _read_table(table: Table, name: str, options: Options) -> Source:
    finder = names.NameFinder(table.header, table.title, "column")
    label = None if options.label is None else finder.find(options.label, "--label")
    group = None if options.group is None else finder.find(options.group, "--group")
    ignored = {finder.find(name, "--ignore") for name in options.ignore}
    left = [i for i in table.data_positions() if i not in {label, group, *ignored}]
    columns = named_columns(options.schema)
    types = (
        table_reader.required_types(table, columns) if columns else _by_place(table, left, options)
    )
    if types.keys() & {label, *ignored}:
        clash = quote(table.header[min(i for i in types if i in {label, *ignored})])
        raise DataError(f"The column {clash} is an input of the model, and cannot be left out.")
    formats, count = find_formats(table, types)
    if not count:
        raise DataError(f"{table.title} has a header, but no rows. Check that it is complete.")
    texts: dict[int, dict[float, str]] = {}
    formats = [
        _remembering(found, texts.setdefault(i, {})) if found.column.categorical is True else found
        for i, found in enumerate(formats)
    ]
    x = table_reader.encode(table, formats, count)
    if not options.schema.columns:
        _refuse_gaps(table, list(types), x)
    if label is None:
        y = _unnamed_labels(table, [i for i in left if i not in types], count, options)
    else:
        y = _labels(table, label, options)
    folded = {names.fold(name) for name in table.header}
    slices = [finder.find(name, "slices") for name in options.slices if names.fold(name) in folded]
    read = table_reader.gathered(table, slices if group is None else [group, *slices])
    groups = None if group is None else read[group].groups()
    warnings = [*table.warnings, *(warning for found in formats for warning in found.warnings)]
    return Source(
        name=name,
        train=Examples(x, y, groups, {table.header[i]: read[i].slices() for i in slices}),
        test=None,
        classes=len(options.schema.class_names or ()),
        image_shape=None,
        value_range=None,
        warnings=table_warnings.shortened(warnings),
        category_texts=texts,
    )


def _remembering(found: ColumnFormat, texts: dict[float, str]) -> ColumnFormat:
    """The same format, which also puts the first texts that it encodes into `texts`."""

    def encode(part: cells.Cells) -> NDArray[np.floating]:
        codes = found.encode(part)
        if len(texts) < _MOST_TEXTS:
            written = cells.as_text(part)
            for row in np.sort(np.unique(codes, return_index=True)[1])[:_MOST_TEXTS]:
                texts.setdefault(float(codes[row]), written[row].strip()[:100])
        return codes

    return dataclasses.replace(found, encode=encode)


def _by_place(table: Table, left: list[int], options: Options) -> dict[int, Kind | None]:
    """The columns for a model that was fitted on arrays."""
    schema = options.schema
    wanted = math.prod(schema.input_shape or ())
    if len(left) > wanted and options.label is None:
        left = [i for i in left if names.fold(table.header[i]) not in table_reader.LABEL_NAMES]
    if len(left) != wanted or schema.inputs or schema.text:
        raise DataError(
            f"{table.title} has the {len(left):,} features {listed(table.header[i] for i in left)}"
            f", but the model takes arrays of shape {schema.inputs or schema.input_shape}. Give "
            "such arrays, or name the other columns with --label and --ignore."
        )
    table.warnings.append("The model knows no names of columns, so they are taken in their order.")
    return dict.fromkeys(left, False)


def _refuse_gaps(table: Table, positions: list[int], x: np.ndarray) -> None:
    for rows in streams.batches(x):
        for row, column in np.argwhere(x[rows] == MISSING)[:1]:
            raise DataError(
                f"{table.describe_column(positions[column])} has no value for example "
                f"{rows.start + row}, and the model takes no missing values. Fill it in."
            )


def _unnamed_labels(table: Table, spare: list[int], count: int, options: Options) -> np.ndarray:
    """A column with a usual name, or else the only spare one if all that it holds are classes."""
    usual = [i for i in spare if names.fold(table.header[i]) in table_reader.LABEL_NAMES]
    if len(usual) == 1:
        return _labels(table, usual[0], options)
    if len(spare) == 1 and not options.regression:
        y = _labels(table, spare[0], options)
        if not (y == optional_labels.OTHER_CLASS).any():
            table.warnings.append(f"Took the column {quote(table.header[spare[0]])} for the label.")
            return y
    if spare:
        table.warnings.append(
            f"Did not use the columns {listed((table.header[i] for i in spare), 8)}. If one is the "
            "label, name it with --label."
        )
    return optional_labels.no_labels(count, options)


def _labels(table: Table, position: int, options: Options) -> np.ndarray:
    parts = (part for _, (part,) in table.batches([position]))
    if options.regression:
        (found,), _ = find_formats(table, {position: False})
        values = np.concatenate(list(map(found.encode, parts)))
        return np.where(values == MISSING, np.nan, values)
    return np.concatenate([optional_labels.class_numbers(part, options) for part in parts])
