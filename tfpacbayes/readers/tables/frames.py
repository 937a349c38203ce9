"""Reads a DataFrame as the CSV file that it would write. It imports pandas only if it meets one."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import is_frame
from tfpacbayes.data.names import tidy
from tfpacbayes.data.schema import Column, Schema, row_width
from tfpacbayes.data.spool import chunks
from tfpacbayes.errors import DataError
from tfpacbayes.readers import texts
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
from tfpacbayes.readers.tables.totals import without_totals

if TYPE_CHECKING:
    import pandas as pd

_Inputs = TypeVar("_Inputs")

_NUMBER_TYPES = ("floating", "decimal", "mixed-integer-float", "mixed")  # As pandas calls them.
_TEXT_OR_GAP = {str, float, type(None)}  # Arrow refuses any float but NaN.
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
    if options.to_predict:
        return table
    parts = (frame.iloc[rows] for rows in chunks(len(frame), batch_rows(frame.shape[1])))
    return without_totals(table.only_rows(_filled_rows(parts)), to_predict=False)


def batch_rows(width: int) -> int:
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
    columns = [column for _, column in frame.items()]

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for rows in chunks(len(frame), batch_rows(len(positions))):
            yield (
                range(len(frame))[rows],
                [_quick_cells(columns[at].iloc[rows]) for at in positions],
            )

    types = list(map(_type_of_cells, columns))
    return Table(
        title,
        header,
        len(frame),
        batches,
        declared_categorical=frozenset(
            i for i, one in enumerate(columns) if one.dtype.name == "category"
        ),
        declared_numbers=frozenset(i for i, found in enumerate(types) if found in _NUMBER_TYPES),
        declared_text=frozenset(i for i, found in enumerate(types) if found in ("string", "bytes")),
        categorical_remedy='If the column holds categories, convert it with .astype("category").',
    )


def _type_of_cells(series: pd.Series) -> str:
    from pandas.api.types import infer_dtype

    if series.dtype.kind in "biuf":
        return "floating" if series.dtype.kind == "f" else "integer"
    return str(infer_dtype(getattr(series.dtype, "categories", series)))


def _quick_cells(series: pd.Series) -> Cells:
    """`cells_of`, where possible as Arrow's text, for which no cell passes through Python."""
    import pyarrow as pa

    kind = series.dtype
    with contextlib.suppress(ValueError, TypeError, pa.ArrowException):  # As for half a surrogate.
        if kind.kind == "b" or kind.name == "category":
            order, distinct = series.factorize()
            texts = pa.array(["", *map(_as_text, distinct.tolist())], pa.string())
            return texts.take(order + 1)
        is_plain = kind.name == "object" and set(map(type, series.to_numpy())) <= _TEXT_OR_GAP
        if is_plain or kind.type is str:
            texts = pa.array(series, pa.string()).cast(pa.string()).fill_null("")
            return texts if isinstance(texts, pa.Array) else texts.combine_chunks()
    return cells_of(series)


def cells_of(series: pd.Series) -> Cells:
    """Its numbers, or else the text of each value."""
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
