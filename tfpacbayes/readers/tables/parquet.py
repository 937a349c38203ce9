"""Reads a Parquet file, or a folder of its parts, as the DataFrame that it holds.

It imports neither pandas nor pyarrow until it meets such a file.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import re
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import fold, quote_all, tidy
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, limits
from tfpacbayes.readers.cells import Cells
from tfpacbayes.readers.folders import TABLES, Listing
from tfpacbayes.readers.roles import ReadOptions, split_of
from tfpacbayes.readers.tables import frames
from tfpacbayes.readers.tables.table import Batch, Table, check_header
from tfpacbayes.readers.tables.totals import without_totals

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

SUFFIXES = (".parquet", ".pq")
_EXPECTED = "a Parquet file"
_OTHER_TABLES = tuple(suffix for suffix in TABLES if suffix not in SUFFIXES)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Only their logs say which of the files are still part of the table.
_VERSIONED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}


@dataclasses.dataclass(frozen=True)
class _Part:
    """One file, and the values that its folders give to all its rows, as year=2024 does."""

    path: Path
    metadata: pq.FileMetaData
    schema: pa.Schema
    keys: dict[str, str]

    @classmethod
    def of(cls, path: Path, folders: Sequence[str]) -> _Part:
        with _open(path) as file:
            metadata, schema = file.metadata, file.schema_arrow
            groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
            unpacked = sum(group.total_byte_size for group in groups)
            cell_count = sum(group.num_rows for group in groups) * metadata.num_columns
        limits.check_ratio(max(unpacked, 4 * cell_count), path.stat().st_size, path)
        pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders if "=" in name)
        keys = {key: "" if value == _NO_VALUE else value for key, value in pairs}
        return cls(path, metadata, schema, {k: v for k, v in keys.items() if k not in schema.names})

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """These columns, without any that only its folders give."""
        stored, count = [name for name in names if name not in self.keys], 0
        # As a dictionary, a text that many rows share is held once.
        shared = [field.name for field in self.schema if _is_text(field.type)]
        with _open(self.path, metadata=self.metadata, read_dictionary=shared) as file:
            for batch in file.iter_batches(frames.batch_rows(len(names)), columns=stored):
                count += len(batch)
                yield batch
        if count != self.metadata.num_rows:
            raise DataError(
                f"{self.path} has {count:,} of its {self.metadata.num_rows:,} rows. "
                f"{files.COPY_AGAIN}"
            )


def parts_among(root: Path, listing: Listing) -> list[Path]:
    """The Parquet files in a folder, in the order of their numbers, unless it holds other data."""

    def is_part(path: Path) -> bool:
        # Spark and Hive start the names of their unfinished files so.
        names = path.relative_to(root).parts
        is_hidden = any(name.startswith("_") and "=" not in name for name in names)
        return path.suffix.lower() in SUFFIXES and not is_hidden

    def by_numbers(path: Path) -> list[int | str]:
        return [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", str(path))]

    parts = sorted(filter(is_part, map(Path, listing.others)), key=by_numbers)
    has_other_tables = any(path.lower().endswith(_OTHER_TABLES) for path in listing.others)
    texts = [entry for entry in listing.texts if not Path(entry.path).name.startswith("_")]
    return [] if has_other_tables or len(listing.images) + len(texts) > len(parts) else parts


def read_parquet(path: Path, options: ReadOptions, paths: Sequence[Path] = ()) -> Table:
    """Reads a file, or the folder whose parts are `paths`. A pandas index is left out."""
    import pyarrow as pa  # Slow to import.

    # Without this, Arrow gives the bare numbers behind pandas's periods and intervals.
    importlib.import_module("pandas.core.arrays.arrow.extension_types")
    parts = _parts_of_one_table(path, paths) if paths else [_Part.of(path, ())]
    from_pandas = parts[0].schema.pandas_metadata or {}
    known = options.schema.conventions
    roles = (*options.id, options.group or known.group, options.label or known.label)
    asked_for = {fold(name) for name in roles if name}
    indexes = [name for name in from_pandas.get("index_columns", ()) if isinstance(name, str)]
    indexes = [name for name in indexes if fold(name) not in asked_for]
    categories = {
        column["field_name"]
        for column in from_pandas.get("columns", ())
        if column["pandas_type"] == "categorical"
    }
    names = [name for name in (*parts[0].schema.names, *parts[0].keys) if name not in indexes]

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        start = 0
        for part in parts:
            characters = 0
            for batch in part.batches([names[position] for position in positions]):
                columns: list[Cells] = []
                for position in positions:
                    name = names[position]
                    if name in part.keys:
                        columns.append([part.keys[name]] * len(batch))
                        continue
                    columns.append(_cells(batch.column(name), table.describe_column(position)))
                    if isinstance(columns[-1], list):
                        characters += sum(map(len, columns[-1]))
                limits.check_ratio(characters, part.path.stat().st_size, part.path)
                if len(batch):
                    yield range(start, start + len(batch)), columns
                start += len(batch)

    def stored_as(*tests: Callable[[pa.DataType], bool]) -> frozenset[int]:
        fields = (field for part in parts for field in part.schema)
        found = {field.name for field in fields if any(test(field.type) for test in tests)}
        return frozenset(i for i, name in enumerate(names) if name in found)

    header = list(map(tidy, names))
    check_header(str(path), header)
    table = Table(
        str(path),
        header,
        sum(part.metadata.num_rows for part in parts),
        batches,
        declared_categorical=frozenset(i for i, name in enumerate(names) if name in categories),
        declared_numbers=stored_as(pa.types.is_floating, pa.types.is_decimal),
        declared_text=stored_as(_is_text),
    )
    named = [name for name in indexes if not name.startswith("__index_level_")]
    if named:
        table.warnings.append(f"Left out {quote_all(named)}, an index that pandas saved.")
    if paths:
        table.warnings.append(f"Read {len(parts):,} Parquet file(s) as one table.")
    if options.to_predict:
        return table
    return without_totals(table.only_rows(_filled_rows(parts, names)), to_predict=False)


@contextlib.contextmanager
def _open(path: Path, **options: object) -> Iterator[pq.ParquetFile]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with files.reporting_damage(path, _EXPECTED), pa.OSFile(os.fsencode(path)) as stream:
        # In nanoseconds, Spark's and Hive's dates wrap round outside the years 1677 to 2262.
        yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)


def _parts_of_one_table(root: Path, paths: Sequence[Path]) -> list[_Part]:
    for name, system in _VERSIONED.items():
        if (root / name).is_dir():
            raise DataError(
                f"{root} is a table of {system}, whose files may hold deleted rows. Load it with "
                "its own library, and pass the DataFrame or save it as Parquet."
            )
    names = [path.relative_to(root).with_suffix("").parts for path in paths]
    splits = {split_of(name)[0] for parts in names for name in parts if "=" not in name} - {None}
    if len(splits) > 1:
        raise DataError(
            f"{root} holds the splits {quote_all(sorted(map(str, splits)))}, which are not joined. "
            "Give one file, or a folder with the parts of one split."
        )
    parts = [_Part.of(path, name[:-1]) for path, name in zip(paths, names, strict=True)]
    first = {*parts[0].schema.names, *parts[0].keys}
    for part in parts:
        in_one = first ^ {*part.schema.names, *part.keys}
        if differing := sorted(n for n in in_one if not n.startswith("__index_level_")):
            raise DataError(
                f"{parts[0].path} and {part.path} are not parts of one table: only one has the "
                f"columns {quote_all(differing, 8)}. Give one file, or move the other away."
            )
    return parts


def _is_text(kind: pa.DataType) -> bool:
    values = kind.value_type if str(kind).startswith("dictionary") else kind
    return str(values).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _cells(column: pa.Array, what: str) -> Cells:
    import pyarrow as pa

    if pa.types.is_nested(column.type):
        raise DataError(
            f"{what} holds lists or records. Give each of their values a column of its own, or "
            "leave it out with --ignore."
        )
    try:
        # Beside a missing value, integers would otherwise be rounded to floats.
        found = frames.cells_of(column.to_pandas(integer_object_nulls=True))
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        raise DataError(
            f"{what} has values of the type {column.type} that cannot be read ({error}). Convert "
            "them, or leave the column out with --ignore."
        ) from error
    if isinstance(found, list):
        limits.check_cell(max(map(len, found), default=0), what)
    return found


def _filled_rows(parts: Sequence[_Part], names: Sequence[str]) -> NDArray[np.bool_]:
    """Which rows have any value. It converts no column, since an odd one may be ignored."""
    filled = [np.zeros(0, bool)]
    for batch in (batch for part in parts for batch in part.batches(names)):
        empty = [np.asarray(column.is_null(nan_is_null=True)) for column in batch.columns]
        filled.append(~np.all(empty, axis=0))
    return np.concatenate(filled)
