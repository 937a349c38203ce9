"""Reads a Parquet file in batches, with pyarrow, as the DataFrame that it holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpacbayes.data.names import listed, tidy
from tfpacbayes.data.source import Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, limits
from tfpacbayes.readers.damage import damage_reported
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.tables import frames, to_predict
from tfpacbayes.readers.tables.table import Batch, Table

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.parquet as pq

_EXPECTED = "a Parquet file"


def read_parquet(path: Path, options: Options) -> Source:
    """Reads the columns of a Parquet file. A pandas index that it holds is left out."""
    import pyarrow as pa  # Slow to import, and needed only here.
    import pyarrow.parquet as pq

    with path.open("rb") as stream:
        with damage_reported(path, _EXPECTED):
            stored = pq.ParquetFile(stream)
            _check_size(path, stored.metadata)
            schema = stored.schema_arrow
            # As a dictionary, a text that many rows share is held once.
            flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
            file = pq.ParquetFile(stream, metadata=stored.metadata, read_dictionary=flat)
            table = _as_table(path, file, schema, skip_empty_rows=not options.to_predict)
        return to_predict.reader_for(options)(table, describe.file_title(path), options)


def _check_size(path: Path, metadata: pq.FileMetaData) -> None:
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    unpacked = sum(group.total_byte_size for group in groups)
    as_float32 = 4 * sum(group.num_rows for group in groups) * metadata.num_columns
    limits.check_ratio(max(unpacked, as_float32), path.stat().st_size, path)


def _as_table(
    path: Path, file: pq.ParquetFile, schema: pa.Schema, *, skip_empty_rows: bool
) -> Table:
    import pyarrow as pa

    from_pandas = schema.pandas_metadata or {}
    indexes = [name for name in from_pandas.get("index_columns", ()) if isinstance(name, str)]
    categories = {
        column["field_name"]
        for column in from_pandas.get("columns", ())
        if column["pandas_type"] == "categorical"
    }
    fields = [field for field in schema if field.name not in indexes]

    def parts() -> Iterator[pd.DataFrame]:
        names = [field.name for field in fields]
        with damage_reported(path, _EXPECTED):
            for batch in file.iter_batches(frames.batch_rows(len(fields)), columns=names):
                # Beside a missing value, integers would otherwise be rounded to floats.
                yield batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for position in positions:
            if pa.types.is_nested(fields[position].type):
                raise DataError(
                    f"{table.describe_column(position)} holds lists or records. Give each of "
                    "their values a column of its own, or leave it out with --ignore."
                )
        characters = 0
        for rows, columns in frames.batches_of(parts(), positions, skip_empty_rows=skip_empty_rows):
            for position, cells in zip(positions, columns, strict=True):
                if not isinstance(cells, np.ndarray):
                    limits.check_cell(max(map(len, cells)), table.describe_column(position))
                    characters += sum(map(len, cells))
            limits.check_ratio(characters, path.stat().st_size, path)
            yield rows, columns

    table = Table(
        str(path),
        [tidy(field.name) for field in fields],
        batches,
        declared_categorical=frozenset(i for i, f in enumerate(fields) if f.name in categories),
    )
    named = [name for name in indexes if not name.startswith("__index_level_")]
    if named:
        table.warnings.append(f"Left out {listed(named)}, an index that pandas saved.")
    return table
