"""A data set in memory: what every reader returns."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.schema import Column, NamedShapes, Schema, TextCodes

_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?")


@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled examples, one a row.

    Attributes:
        x: The inputs as the source stores them, without scaling.
        y: The class of each row, as int64, or in a regression its value, as float64.
        groups: The group of each row, as text, if a column was named for that.
        slices: For each column that was named for slices, the slice of each row, as text.
        ignored: For columns that were left out, each row's value, as a number or NaN, or as text
            or `MISSING_SLICE`. They serve only to notice groups.
        files: For images that are to be predicted, the file of each.
        ids: For the columns that identify rows to predict, each row's cell as it was written.
    """

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None
    slices: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    ignored: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    files: Sequence[str] = ()
    ids: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Source:
    """A labelled data set. Large arrays are mapped from disk.

    Attributes:
        name: A short name that is usable as a folder name.
        train: The training examples.
        test: The test examples, if the source has labelled ones.
        classes: The number of classes. Labels lie in `range(classes)`. It is 0 in a regression.
        image_shape: (height, width, channels), if the rows of `x` can be reshaped to images.
        value_range: The largest value that the format allows, or None if that is unknown. It is
            never measured from the data, so scaling by it tells a model nothing about them.
        class_names: What the source calls each class, if it does.
        labels_are_names: Whether the source gives those names as its labels, and no numbers. An
            export then returns names too.
        columns: For a table, what each column of `x` holds.
        inputs: For several arrays, the name of each and the shape of one of its rows. A row of
            `x` holds them flattened, one after another.
        warnings: What the user should know about how the data was read.
        skipped_unlabelled: How many training rows were left out because they have no label.
        skipped_in_test: The same for the test rows.
        test_is_validation: Whether `test` is what the source calls its validation split.
        group_column: The column or array that the examples' `groups` come from.
        category_texts: For a table that is to be predicted, the text behind some codes of each
            categorical column, by its position.
        value_names: If the model takes one matrix, what the source calls its columns. They serve
            only the checks.
        descriptive: The columns whose cells are dates, times, quantities or prose, and so are no
            identifiers, whatever `x` makes of them.
        long_integers: For each column of integers that float32 has rounded, the first ones.
        conventions: How it is laid out and written. An export reads later data by them.
        text: For a model that takes strings, the text behind their codes in `x`.
    """

    name: str
    train: Examples
    test: Examples | None
    classes: int
    image_shape: tuple[int, int, int] | None = None
    value_range: float | None = None
    class_names: tuple[str, ...] | None = None
    labels_are_names: bool = False
    columns: tuple[Column, ...] | None = None
    inputs: NamedShapes | None = None
    warnings: tuple[str, ...] = ()
    skipped_unlabelled: int = 0
    skipped_in_test: int = 0
    test_is_validation: bool = False
    group_column: str | None = None
    category_texts: Mapping[int, Mapping[float, str]] = dataclasses.field(default_factory=dict)
    value_names: tuple[str, ...] | None = None
    descriptive: tuple[str, ...] = ()
    long_integers: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    text: TextCodes | None = None

    def map_splits(self, change: Callable[[Examples], Examples]) -> Source:
        """The same source, with that change to the training examples and to any test examples."""
        test = self.test and change(self.test)
        return dataclasses.replace(self, train=change(self.train), test=test)


def image_shape_of(row_shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Returns (height, width, channels) for rows that look like images, else None."""
    if len(row_shape) == 2:
        return (row_shape[0], row_shape[1], 1)
    if len(row_shape) == 3 and row_shape[2] <= 4:
        return (row_shape[0], row_shape[1], row_shape[2])
    return None


def value_range_of(dtype: np.dtype) -> float | None:
    """Returns the full scale of a pixel type. Other types say nothing about their values."""
    return {"bool": 1.0, "int8": 127.0, "uint8": 255.0, "uint16": 65535.0}.get(dtype.name)


def are_compact_dates(numbers: Iterable[int]) -> bool:
    """Whether integers are all dates written as 20240301, with or without a time of day."""
    return all(_COMPACT_DATE.fullmatch(str(number)) for number in numbers)


def parts_of(rows: np.ndarray, schema: Schema | Source) -> list[np.ndarray]:
    """A batch for each input, with text where the model takes text."""
    parts: dict[str, np.ndarray] = {"x": rows}
    if schema.inputs:
        ends = np.cumsum([math.prod(shape) for _, shape in schema.inputs])
        flat = np.split(rows, ends[:-1], axis=1)
        parts = {
            name: part.reshape(-1, *shape)
            for part, (name, shape) in zip(flat, schema.inputs, strict=True)
        }
    if schema.text:
        parts |= {name: schema.text.decode(parts[name]) for name in schema.text.names}
    return list(parts.values())


def with_texts(rows: np.ndarray, schema: Schema | Source) -> Any:
    """A reader's rows as a user would pass them: for a model of strings, with those."""
    if not schema.text:
        return rows
    parts = parts_of(rows, schema)
    return parts if schema.inputs else parts[0]
