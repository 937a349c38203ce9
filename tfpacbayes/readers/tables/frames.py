"""Reads a DataFrame, or a Parquet file that holds one, as the CSV file that it would write.

It imports neither pandas nor pyarrow until it meets such a file.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import is_frame
from tfpacbayes.data.names import quote_all, tidy
from tfpacbayes.data.schema import Column, Schema, row_width
from tfpacbayes.data.spool import chunks
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, limits, texts
from tfpacbayes.readers.cells import Cells
from tfpacbayes.readers.roles import ReadOptions
from tfpacbayes.readers.tables.formats import (
    ColumnFormat,
    encode_rows,
    find_formats,
    notations_of,
    spellings_at,
)
from tfpacbayes.readers.tables.table import Batch, Table, check_header

if TYPE_CHECKING:
    import pandas as pd

_Inputs = TypeVar("_Inputs")

_PARQUET = "a Parquet file"
_NUMBER_TYPES = ("floating", "decimal", "mixed-integer-float", "mixed")  # As pandas calls them.
_BATCH_CELLS = 2**20
_FEWEST_BATCH_ROWS = 256  # pandas is slow to hand over a column, however short.
_MOST_BATCH_ROWS = 2**16


def frame_columns(frame: pd.DataFrame) -> tuple[Column, ...]:
    """The names, types and spellings of a DataFrame's columns, all of which are features.

    It warns of each column of dates or quantities, and says what numbers they become.

    Raises:
        DataError: If a column's type is ambiguous, or a number is infinite.
    """
    table = _as_table(frame)
    formats = find_formats(table, dict.fromkeys(table.data_positions()), Schema())
    for found in formats.values():
        if found.notation.unit:
            warnings.warn(" ".join(found.warnings), stacklevel=2)
    return tuple(
        Column(*found.column, spellings_at(table, at, found.column), found.notation)
        for at, found in formats.items()
    )


def learn_conventions(
    schema: Schema, x: object, y: object = None, groups: object = None
) -> Conventions:
    """The schema's conventions, with what these examples show. Encoding them finds any fault."""
    known = schema.conventions.updated(Conventions.of(y, groups))
    columns = schema.table_columns or ()
    if columns and is_frame(x):
        try:  # Only a model with `Columns` takes gaps, so for any other the first rows will do.
            table = _as_table(x if schema.columns else x.iloc[:_FEWEST_BATCH_ROWS])
            formats = find_formats(table, table.finder().find_inputs(columns), schema)
            found = notations_of(formats.values(), encode_rows(table, formats))
        except DataError:
            return known.without_empty_columns()
    elif schema.columns and isinstance(x, np.ndarray) and x.shape[1:] == (row_width(columns),):
        found = notations_of([ColumnFormat(column) for column in columns], x)
    else:
        return known.without_empty_columns()
    names = [column.name for column in columns]
    return known.updated(Conventions(notations=dict(zip(names, found, strict=True))))


def spellings_in(x: object, schema: Schema) -> list[NDArray[np.float32]] | None:
    """The `Column.spellings` of each of a model's columns, if `x` is a DataFrame."""
    if not (is_frame(x) and schema.columns):
        return None
    table = _as_table(x)
    found = zip(table.finder().find_inputs(schema.columns), schema.columns, strict=True)
    return [spellings_at(table, position, column) for position, column in found]


def encode_frame(frame: pd.DataFrame, schema: Schema) -> NDArray[np.float32]:
    """Takes a model's columns from a DataFrame by name, and encodes every row as float32.

    Raises:
        DataError: If a column is absent, or a cell does not suit its column's type.
    """
    table = _as_table(frame).with_empty_columns(schema.conventions.empty_columns)
    kinds = table.finder().find_inputs(schema.columns or ())
    return encode_rows(table, find_formats(table, kinds, schema))


def encode_inputs(x: _Inputs, schema: Schema) -> _Inputs | NDArray[np.float32]:
    """The rows of a DataFrame or of strings, for a model of a table. Any other `x` is left."""
    if is_frame(x) and schema.columns:
        return encode_frame(x, schema)
    strings = texts.as_texts(x, schema)
    return x if strings is None else texts.encode(strings)


def read_frame(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """A DataFrame that may hold the label too."""
    table = _as_table(frame)
    parts = (frame.iloc[rows] for rows in chunks(len(frame), _batch_rows(frame.shape[1])))
    return table if options.to_predict else table.only_rows(_filled_rows(parts))


def read_parquet(path: Path, options: ReadOptions) -> Table:
    """Reads the columns of a Parquet file in batches. A pandas index in it is left out."""
    import pyarrow as pa  # Slow to import, and needed only here.
    import pyarrow.parquet as pq

    size = path.stat().st_size
    with files.reporting_damage(path, _PARQUET):
        stream = pa.OSFile(os.fsencode(path))
        stored = pq.ParquetFile(stream)
        groups = [stored.metadata.row_group(i) for i in range(stored.metadata.num_row_groups)]
        row_count = sum(group.num_rows for group in groups)
        unpacked = sum(group.total_byte_size for group in groups)
        limits.check_ratio(max(unpacked, 4 * row_count * stored.metadata.num_columns), size, path)
        schema = stored.schema_arrow
        # As a dictionary, a text that many rows share is held once.
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        file = pq.ParquetFile(stream, metadata=stored.metadata, read_dictionary=flat)
        from_pandas = schema.pandas_metadata or {}
        indexes = [name for name in from_pandas.get("index_columns", ()) if isinstance(name, str)]
        categories = {
            column["field_name"]
            for column in from_pandas.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
    fields = [field for field in schema if field.name not in indexes]

    def parts(positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        names = [fields[position].name for position in positions]
        with files.reporting_damage(path, _PARQUET):
            for batch in file.iter_batches(_batch_rows(len(names)), columns=names):
                # Beside a missing value, integers would otherwise be rounded to floats.
                yield batch.select(names).to_pandas(ignore_metadata=True, integer_object_nulls=True)

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for position in positions:
            if pa.types.is_nested(fields[position].type):
                raise DataError(
                    f"{table.describe_column(position)} holds lists or records. Give each of "
                    "their values a column of its own, or leave it out with --ignore."
                )
        start = characters = 0
        for part in parts(positions):
            columns = [_cells(series) for _, series in part.items()]
            for position, cells in zip(positions, columns, strict=True):
                if not isinstance(cells, np.ndarray):
                    longest = max(map(len, cells), default=0)
                    limits.check_cell(longest, table.describe_column(position))
                    characters += sum(map(len, cells))
            limits.check_ratio(characters, size, path)
            if len(part):
                yield range(start, start + len(part)), columns
            start += len(part)
        if start != row_count:
            raise DataError(f"{path} has {start:,} of its {row_count:,} rows. {files.COPY_AGAIN}")

    header = [tidy(field.name) for field in fields]
    check_header(str(path), header)
    declared = frozenset(i for i, field in enumerate(fields) if field.name in categories)
    table = Table(str(path), header, row_count, batches, declared_categorical=declared)
    named = [name for name in indexes if not name.startswith("__index_level_")]
    if named:
        table.warnings.append(f"Left out {quote_all(named)}, an index that pandas saved.")
    if options.to_predict:
        return table
    return table.only_rows(_filled_rows(parts(range(len(fields)))))


def _batch_rows(width: int) -> int:
    """How many rows of so many columns to take at once."""
    return min(_MOST_BATCH_ROWS, max(_FEWEST_BATCH_ROWS, _BATCH_CELLS // max(1, width)))


def _filled_rows(parts: Iterable[pd.DataFrame]) -> NDArray[np.bool_]:
    """Which rows have any value, in the consecutive parts of a table."""
    filled = [~part.isna().to_numpy(bool).all(axis=1) for part in parts]
    return np.concatenate([np.zeros(0, bool), *filled])


def _as_table(frame: pd.DataFrame) -> Table:
    if frame.columns.nlevels > 1:
        raise DataError("The DataFrame has several levels of column names. Flatten them to one.")
    title, header = "The DataFrame", [tidy(str(name)) for name in frame.columns]
    if "" in header[1:]:
        raise DataError(f"Column {header.index('', 1)} of the DataFrame has no name. Give it one.")
    check_header(title, header)

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        columns = [frame.iloc[:, at] for at in positions]
        for rows in chunks(len(frame), _batch_rows(len(positions))):
            yield range(len(frame))[rows], [_cells(column.iloc[rows]) for column in columns]

    types = [_type_of_cells(frame, position, dtype) for position, dtype in enumerate(frame.dtypes)]
    return Table(
        title,
        header,
        len(frame),
        batches,
        declared_categorical=frozenset(
            i for i, dtype in enumerate(frame.dtypes) if dtype.name == "category"
        ),
        declared_numbers=frozenset(i for i, found in enumerate(types) if found in _NUMBER_TYPES),
        declared_text=frozenset(i for i, found in enumerate(types) if found in ("string", "bytes")),
        categorical_remedy='If the column holds categories, convert it with .astype("category").',
    )


def _type_of_cells(frame: pd.DataFrame, position: int, dtype: Any) -> str:
    from pandas.api.types import infer_dtype

    if dtype.kind in "biuf":
        return "floating" if dtype.kind == "f" else "integer"
    return str(infer_dtype(getattr(dtype, "categories", frame.iloc[:, position])))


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
