"""Reads whatever `predict` is given: a data set, a list of files, strings or arrays."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfpacbayes.data import packing, text_rows
from tfpacbayes.data.given import GivenGroups, GivenLabels, is_frame
from tfpacbayes.data.groups import names_of
from tfpacbayes.data.names import fold, quote, quote_all
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import folders, labels, sources, texts
from tfpacbayes.readers.roles import ReadOptions


def read_rows(
    data: Any,
    y: GivenLabels,
    groups: GivenGroups,
    options: ReadOptions,
    encode_strings: Callable[[Any], Any] | None = None,
) -> Source:
    """The examples, whose `x` has yet to pass the checks of a `Sample`.

    Args:
        data: The inputs, with or without labels.
        y: Their labels, if they are given apart.
        groups: Each row's group. The name of a column is in `options` too.
        options: They describe the model.
        encode_strings: For a model with string inputs, what turns those into numbers.
    """
    source = _read(data, options, encode_strings)
    if options.regression and source.classes:  # Its labels are classes, and so no true values.
        source = source.map_splits(
            lambda split: dataclasses.replace(split, y=labels.no_labels(len(split.x), options))
        )
    if y is None and (groups is None or isinstance(groups, str)):
        return source
    if source.test:
        raise DataError("The data has two splits, so its labels and groups must be inside it.")
    examples, count = source.train, len(source.train.x)
    if y is not None:
        values = np.asarray(packing.only_one(y))
        if values.shape[:1] != (count,):
            raise DataError(
                f"y has the shape {values.shape}. Expected one label for each of the {count:,} "
                "examples."
            )
        (numbers,) = labels.read_arrays("y", [values], options).ys
        examples = dataclasses.replace(examples, y=numbers)
    if groups is not None and not isinstance(groups, str):
        found = names_of(groups, "groups")
        if len(found) != count:
            raise DataError(
                f"Expected a group for each of {count:,} rows, received {len(found):,}."
            )
        examples = dataclasses.replace(examples, groups=found)
    return dataclasses.replace(source, train=examples)


def _read(data: Any, options: ReadOptions, encode_strings: Callable[[Any], Any] | None) -> Source:
    schema = options.schema
    if isinstance(data, Source):
        if options.id:
            raise DataError("A Source has lost its identifiers. Pass the file or the DataFrame.")
        given, wanted = [column.name for column in data.columns or ()], schema.column_names
        if given and wanted and list(map(fold, given)) != list(map(fold, wanted)):
            raise DataError(
                f"The source has the columns {quote_all(given, 20)}, but the model takes "
                f"{quote_all(wanted, 20)}. Pass the file or the DataFrame, with the model's names."
            )
        if schema.text and data.text:  # It has codes of its own.
            schema.text.encode(data.text.texts)
        return labels.renumber_classes(data, schema)
    if is_dataset(data):
        raise DataError(
            "predict keeps the order of its inputs, and takes no tf.data.Dataset. Call it on each "
            "batch, or pass an array, which may be an np.memmap."
        )
    if schema.table_columns and _are_records(data):
        import pandas  # Slow to import, and needed only here.

        data = pandas.DataFrame(data)
    takes_one_text = texts.takes_one_text(schema)
    if takes_one_text and isinstance(data, str) and not os.path.exists(os.path.expanduser(data)):
        raise DataError(f"There is no file {quote(data)}. To predict one text, put it in a list.")
    if isinstance(data, str | os.PathLike) or is_frame(data):
        return sources.read_source(data, options)
    if takes_one_text and _are_all(data, (os.PathLike,)):
        return folders.read_texts(None, folders.loose_files(data), options)
    strings = texts.as_texts(data, schema)
    if strings is not None:
        cut = [f"example {row}" for row, text in enumerate(strings) if text_rows.is_cut(text)]
        warnings = tuple(texts.cut_warnings("The data", len(strings), cut))
        return dataclasses.replace(_read_arrays(texts.encode(strings), options), warnings=warnings)
    if not schema.text and _are_all(data, (str, os.PathLike)):
        return folders.read_images(None, folders.loose_files(data), options)
    return _read_arrays(encode_strings(data) if schema.text and encode_strings else data, options)


def _are_records(data: object) -> bool:
    """Whether it is a dict of columns, or a list of dicts."""
    is_columns = isinstance(data, Mapping) and all(np.ndim(part) == 1 for part in data.values())
    return is_columns or _are_all(data, (Mapping,))


def _are_all(data: object, types: tuple[type, ...]) -> bool:
    return isinstance(data, Sequence) and bool(data) and all(isinstance(v, types) for v in data)


def _read_arrays(data: Any, options: ReadOptions) -> Source:
    schema = options.schema
    if options.label is not None or options.group is not None or options.ignore or options.id:
        raise DataError("These inputs have no columns to name. Pass y= and groups= as arrays.")
    if options.sheet is not None:
        raise DataError("sheet= is about a workbook, and these inputs are arrays. Leave it out.")
    rows = packing.as_rows(data, schema)
    try:
        x = np.asarray(rows)
    except ValueError as error:
        raise DataError(f"Expected examples that all have one shape: {error}") from error
    if not x.ndim or not len(x):
        raise DataError(
            f"Expected a batch of inputs of shape {schema.input_shape}, a DataFrame or a path, "
            f"received {'no rows' if x.ndim else f'a {type(data).__name__}'}."
        )
    examples = Examples(x, labels.no_labels(len(x), options))
    return Source("data", examples, None, len(schema.class_names or ()))
