"""What every reader returns, and the rules that the readers share."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

import numpy as np

from tfpacbayes.data.columns import Column

NamedShapes = tuple[tuple[str, tuple[int, ...]], ...]


@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled examples, one a row.

    Attributes:
        x: The inputs as the source stores them, without scaling.
        y: The class of each row, as int64.
    """

    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass(frozen=True)
class Source:
    """A classification data set. Large arrays are mapped from disk.

    Attributes:
        name: A short name that is usable as a folder name.
        train: The training examples.
        test: The test examples, if the source has labelled ones.
        classes: The number of classes. Labels lie in `range(classes)`.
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
    """

    name: str
    train: Examples
    test: Examples | None
    classes: int
    image_shape: tuple[int, int, int] | None
    value_range: float | None
    class_names: tuple[str, ...] | None = None
    labels_are_names: bool = False
    columns: tuple[Column, ...] | None = None
    inputs: NamedShapes | None = None
    warnings: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """What a model takes and returns. A reader follows what is given here, and infers the rest.

    Attributes:
        input_shape: The shape of one row.
        inputs: As in `Source`.
        columns: As in `Source`.
        class_names: The labels, in the order of the model's outputs, if they are names.
    """

    input_shape: tuple[int, ...] | None = None
    inputs: NamedShapes | None = None
    columns: tuple[Column, ...] | None = None
    class_names: tuple[str, ...] | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """What `read_source` was told, besides the data set's name."""

    label: str | None
    categorical: tuple[str, ...]
    ignore: tuple[str, ...]
    schema: Schema


def file_title(path: Path) -> str:
    """Returns the name of the data set in a file: "wine" for wine.csv.gz."""
    return folder_name(Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem)


def folder_name(text: str) -> str:
    """Returns `text` as a short name that any file system accepts."""
    return re.sub(r"[^\w.]+", "-", text)[:64].strip("-.") or "data"


def image_shape(row_shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Returns (height, width, channels) for rows that look like images, else None."""
    if len(row_shape) == 2:
        return (row_shape[0], row_shape[1], 1)
    if len(row_shape) == 3 and row_shape[2] <= 4:
        return (row_shape[0], row_shape[1], row_shape[2])
    return None


def value_range(dtype: np.dtype) -> float | None:
    """Returns the full scale of a pixel type. Other types say nothing about their values."""
    return {"bool": 1.0, "int8": 127.0, "uint8": 255.0, "uint16": 65535.0}.get(dtype.name)
