"""Reads a pandas DataFrame as the CSV file that it would write. It never imports pandas."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.given import is_frame
from tfpacbayes.data.names import tidy
from tfpacbayes.data.schema import Column, Kind, Schema
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import table_reader, to_predict
from tfpacbayes.readers.tables.cells import Cells
from tfpacbayes.readers.tables.column_formats import find_formats, with_spellings
from tfpacbayes.readers.tables.table import Batch, Table
from tfpacbayes.readers.texts import strings

if TYPE_CHECKING:
    import pandas as pd

_Inputs = TypeVar("_Inputs")

_BATCH_CELLS = 2**20
_MIN_BATCH_ROWS = 256  # pandas is slow to hand over a column, however short.


def frame_columns(frame: pd.DataFrame) -> tuple[Column, ...]:
    """The names and types of a DataFrame's columns, all of which are features.

    It warns of each column of dates or quantities, and says what numbers they become.

    Raises:
        DataError: If a column's type is ambiguous, or a number is infinite.
    """
    table = _as_table(frame)
    types: dict[int, Kind | None] = dict.fromkeys(table.data_positions())
    for position in types.keys() & table.declared_categorical:
        types[position] = True
    formats, _ = find_formats(table, types)
    for found in formats:
        if found.is_descriptive and not found.column.categorical:
            warnings.warn(" ".join(found.warnings), stacklevel=2)
    return tuple(with_spellings(table, found.position, found.column) for found in formats)


def spellings_in(x: object, schema: Schema) -> list[NDArray[np.float32]] | None:
    """The `Column.spellings` of each of a model's columns, if `x` is a DataFrame."""
    if not (is_frame(x) and schema.columns):
        return None
    table = _as_table(x)
    found = zip(table_reader.required_types(table, schema.columns), schema.columns, strict=True)
    return [with_spellings(table, position, column).spellings for position, column in found]


def encode_frame(frame: pd.DataFrame, columns: Sequence[Column]) -> NDArray[np.float32]:
    """Takes `columns` from a DataFrame by name, and encodes every row as float32.

    Raises:
        DataError: If a column is absent, or a cell does not suit its column's type.
    """
    table = _as_table(frame)
    formats, row_count = find_formats(table, table_reader.required_types(table, columns))
    return table_reader.encode(table, formats, row_count)


def encoded(x: _Inputs, schema: Schema) -> _Inputs | NDArray[np.float32]:
    """The rows of a DataFrame or of strings, for a model of a table. Any other `x` is left."""
    if is_frame(x) and schema.columns:
        return encode_frame(x, schema.columns)
    texts = strings.as_texts(x, schema)
    return x if texts is None else strings.encode(texts)


def read_frame(frame: pd.DataFrame, options: Options) -> Source:
    """Reads a DataFrame that holds both the features and the label."""
    table = _as_table(frame, skip_empty_rows=not options.to_predict)
    return to_predict.reader_for(options)(table, "table", options)


def batch_rows(width: int) -> int:
    """How many rows of so many columns to take at once."""
    return max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(1, width))


def batches_of(
    parts: Iterable[pd.DataFrame], positions: Sequence[int], *, skip_empty_rows: bool
) -> Iterator[Batch]:
    """The cells at some positions, from the consecutive parts of a table."""
    start = 0
    for part in parts:
        rows = np.arange(start, start + len(part))
        start += len(part)
        if skip_empty_rows:
            kept = ~part.isna().to_numpy(bool).all(axis=1)
            part, rows = part.iloc[kept], rows[kept]
        if len(rows):
            yield rows.tolist(), [_cells(part.iloc[:, position]) for position in positions]


def _as_table(frame: pd.DataFrame, *, skip_empty_rows: bool = False) -> Table:
    if frame.columns.nlevels > 1:
        raise DataError("The DataFrame has several levels of column names. Flatten them to one.")
    header = [tidy(str(name)) for name in frame.columns]
    if "" in header[1:]:
        raise DataError(f"Column {header.index('', 1)} of the DataFrame has no name. Give it one.")

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        step = batch_rows(len(header))
        parts = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
        return batches_of(parts, positions, skip_empty_rows=skip_empty_rows)

    return Table(
        "The DataFrame",
        header,
        batches,
        declared_categorical=frozenset(
            i for i, dtype in enumerate(frame.dtypes) if dtype.name == "category"
        ),
        categorical_remedy='If the column holds categories, convert it with .astype("category").',
    )


def _cells(series: pd.Series) -> Cells:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        values = series.to_numpy()
        # A float16 is written with too few digits to give the same float32 again.
        return values.astype(str).tolist() if values.dtype == np.float16 else values
    missing = series.isna().tolist()
    pairs = zip(series.tolist(), missing, strict=True)
    return ["" if gap else _as_text(value) for value, gap in pairs]


def _as_text(value: object) -> str:
    """An export takes bytes for UTF-8, so they must not be read as their repr."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
