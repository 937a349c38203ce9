"""Finds the reader for the name of a data set."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpacbayes.data.given import is_frame
from tfpacbayes.data.names import quote_all
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, folders, idx, labels, npz
from tfpacbayes.readers.roles import ReadOptions, as_names
from tfpacbayes.readers.tables import csv_files, frames, parquet, workbooks
from tfpacbayes.readers.tables.examples import read_table
from tfpacbayes.readers.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

_TFDS = "tfds:"
_TEXT_TABLES = (".csv", ".tsv", ".tab", ".txt")
_TABLE_READERS: dict[tuple[str, ...], Callable[[Path, ReadOptions], Table]] = {
    (*_TEXT_TABLES, *(f"{suffix}.gz" for suffix in _TEXT_TABLES)): csv_files.read_csv,
    workbooks.SUFFIXES: workbooks.read_workbook,
    parquet.SUFFIXES: parquet.read_parquet,
}
_ACCEPTED = (
    "Give a .csv, .tsv, .xlsx, .parquet or .npz file, a folder with a folder of images or "
    "of text files for each class, a .zip of one table or one such folder, 'digits', "
    "'tfds:NAME' (such as tfds:mnist), or a folder of IDX files named like "
    "train-images-idx3-ubyte.gz and train-labels-idx1-ubyte.gz."
)
_FOR_TABLES = ("label", "categorical", "text", "ignore", "id")
_SAVE_ARRAYS = "numpy.savez('data.npz', x=x, y=y)"
_REMEDIES = {
    ".xls .xlsb .ods .numbers": "Save the sheet as CSV or .xlsx.",
    ".feather .arrow .orc .json .jsonl .ndjson .xml .arff .dta .sav .db .sqlite": (
        "Load it with pandas, and pass the DataFrame or save it with to_csv(index=False)."
    ),
    ".pkl .pickle .joblib .pt .pth": (
        "Loading a pickle can run any code. If you trust it, load it yourself and save it as CSV "
        f"or with {_SAVE_ARRAYS}."
    ),
    ".npy .h5 .hdf5 .mat": f"Save the inputs and the labels together: {_SAVE_ARRAYS}.",
    ".tar .tgz .gz .bz2 .xz .zst .7z .rar": "Unpack it, and give the file or folder inside.",
    ".jpg .jpeg .png": "Give the folder that holds a folder of images for each class.",
    ".data .dat": "If it is a table with a header, rename it to end in .csv.",
}


def read_data(
    name: str | os.PathLike[str] | pd.DataFrame,
    *,
    label: str | None = None,
    sheet: str | None = None,
    categorical: Iterable[str] = (),
    text: Iterable[str] = (),
    detect_text: bool = False,
    ignore: Iterable[str] = (),
    skip_unlabelled: bool = False,
    group: str | None = None,
    slices: Iterable[str] = (),
    regression: bool = False,
    schema: Schema = Schema(),  # noqa: B008 (It is frozen.)
) -> Source:
    """Reads a labelled data set. Nothing is fitted to it, and no stored code is run.

    Args:
        name: A CSV, TSV, .xlsx, .parquet or .npz file, a folder of images or text files by
            class or of IDX files or Parquet parts, a .zip of one table or one such folder, a pandas
            DataFrame, "digits" for scikit-learn's bundled digits, or "tfds:NAME" for a data set of
            tensorflow-datasets. A path object is always a file or a folder.
        label: The column or array that holds the labels, unless it has a usual name.
        sheet: The name of the sheet to read, if several in a workbook could be the table.
        categorical: Columns that hold categories, even if they look like numbers or free text.
        text: Columns that hold free text. They come last, and each takes 1,024 values of a row.
        detect_text: Whether any other column that looks like free text is read so, as in `run`.
        ignore: Columns or arrays to leave out.
        skip_unlabelled: Whether to leave out the rows that have no label. Otherwise such a row is
            refused.
        group: The column or array that says which rows belong together, such as those of one
            patient. It is not a feature, unless the model of `schema` takes it.
        slices: Columns or arrays within whose values the error is to be certified. They stay
            features, unless they are in `ignore` too.
        regression: Whether the label is a number to predict, and not a class.
        schema: What an existing model takes and returns. The reader follows it, and infers the
            rest.

    Returns:
        The training examples, any test examples, and what is known of their format. Its
        `warnings` say what you should know about how the data was read.

    Raises:
        DataError: If the data set cannot be found or read, or is ambiguous.

    Example:
        source = pb.read_data("patients.csv", label="diagnosis", ignore=["name"])
        x, y = source.train.x, source.train.y
    """
    if regression and schema.class_names is not None:
        raise DataError(
            f"The model predicts the classes {quote_all(schema.class_names, 20)}, and not a "
            "number. Leave out --regression."
        )
    options = ReadOptions(
        label=None if label is None else str(label),
        sheet=sheet,
        categorical=as_names(categorical),
        ignore=as_names(ignore),
        schema=schema,
        skip_unlabelled=skip_unlabelled,
        group=None if group is None else str(group),
        slices=as_names(slices),
        regression=bool(regression),
        text=as_names(text),
        detect_text=bool(detect_text),
    )
    return read_labelled(name, options)


def read_labelled(name: str | os.PathLike[str] | pd.DataFrame, options: ReadOptions) -> Source:
    """`read_data` with its options in one record."""
    source, schema = read_source(name, options), options.schema
    if schema.columns is not None and source.columns != tuple(schema.columns):
        raise DataError(
            f"The model takes a table with the columns "
            f"{quote_all(column.name for column in schema.columns)}, which {source.name} is "
            "not. Give a CSV file or a DataFrame."
        )
    return source


def read_source(name: str | os.PathLike[str] | pd.DataFrame, options: ReadOptions) -> Source:
    """Reads any data set, also as rows to predict."""
    try:
        return _reshape(_read(name, options), options.schema.input_shape)
    except OSError as error:
        raise DataError(
            f"Cannot read {error.filename or name}: {error.strerror or error}. "
            "Check the path and its permissions."
        ) from error


def open_table(
    name: str | os.PathLike[str] | pd.DataFrame, options: ReadOptions
) -> tuple[str, Table]:
    """The name and the cells of a DataFrame, or of one file that holds a table."""
    if is_frame(name):
        return "table", frames.read_frame(name, options)
    path = Path(os.path.expanduser(name))
    for suffixes, read in _TABLE_READERS.items():
        if path.name.lower().endswith(suffixes) and path.is_file():
            sheet = ["sheet"] if suffixes == workbooks.SUFFIXES else []
            _refuse_options(options, path.name, *_FOR_TABLES, *sheet)
            return files.file_title(path), read(path, options)
    raise DataError(f"There is no table '{path}'. Give one .csv, .tsv, .xlsx or .parquet file.")


def _read(name: str | os.PathLike[str] | pd.DataFrame, options: ReadOptions) -> Source:
    if is_frame(name):
        _refuse_options(options, "a DataFrame", *_FOR_TABLES)
        return read_table(frames.read_frame(name, options), "table", options)
    if not isinstance(name, str | os.PathLike):
        raise DataError(
            f"Expected the name of a data set or a pandas DataFrame, received a "
            f"{type(name).__name__}. {_ACCEPTED}"
        )
    if name == "digits":
        _refuse_options(options, "digits")
        return labels.renumber_classes(_read_digits(), options.schema)
    if isinstance(name, str) and name.startswith(_TFDS):
        _refuse_options(options, name)
        from tfpacbayes.readers import tfds  # Imports TensorFlow, which takes seconds.

        skips = options.skip_unlabelled
        source = tfds.read_tfds(name.removeprefix(_TFDS), skip_unlabelled=skips)
        return labels.renumber_classes(source, options.schema)
    if not os.fspath(name):
        raise DataError(f"The name of the data set is empty. {_ACCEPTED}")
    # Shells leave the tilde in --data=~/mnist alone. Unlike Path's method, this one never raises.
    path = Path(os.path.expanduser(name))
    if not path.exists():
        raise DataError(f"There is no data set, file or folder called '{path}'. {_ACCEPTED}")
    return _read_folder(path, options) if path.is_dir() else _read_file(path, options)


def _read_file(path: Path, options: ReadOptions) -> Source:
    if not path.is_file():
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice. Save it first.")
    if folders.is_one_text(path, options):
        _refuse_options(options, "text files")
        return folders.read_texts(None, folders.loose_files([path]), options)
    if any(path.name.lower().endswith(suffixes) for suffixes in _TABLE_READERS):
        title, table = open_table(path, options)
        return read_table(table, title, options)
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _read_archive(path, options)
    if suffix == ".npz":
        _refuse_options(options, "an .npz file", "label", "ignore", "id", "inputs")
        return npz.read_npz(path, options)
    if options.to_predict and folders.is_image(path.name):
        _refuse_options(options, "an image")
        return folders.read_images(None, folders.loose_files([path]), options)
    remedy = next((text for key, text in _REMEDIES.items() if suffix in key.split()), _ACCEPTED)
    if "-ubyte" in path.name:
        remedy = "Give the folder that holds the IDX files."
    raise DataError(f"{path} is a file of a type that is not read. {remedy}")


def _read_folder(path: Path, options: ReadOptions) -> Source:
    if idx.has_idx_files(path):
        _refuse_options(options, "IDX files")
        source = idx.read_idx_folder(path, to_predict=options.to_predict)
        return labels.renumber_classes(source, options.schema)
    listing = folders.list_folder(path)
    if parts := parquet.parts_among(path, listing):
        _refuse_options(options, "Parquet files", *_FOR_TABLES)
        table = parquet.read_parquet(path, options, parts)
        return read_table(table, files.file_title(path.resolve()), options)
    if folders.holds_texts(listing, options):
        _refuse_options(options, "text files")
        return folders.read_texts(path, listing, options)
    if not listing.images:
        found = _data_files(listing)
        remedy = f"Give one file, such as {found[0]}." if found else _ACCEPTED
        if found and found[0].lower().endswith(".txt"):
            remedy += " If each file is one example, put them in a folder for each class."
        raise DataError(f"{path} holds no IDX files and no images. {remedy}")
    _refuse_options(options, "a folder of images")
    return folders.read_images(path, listing, options)


def _read_archive(path: Path, options: ReadOptions) -> Source:
    with files.unpack_archive(path) as folder:
        # Messages name the archive, and not the temporary folder.
        try:
            source = _read_unpacked(folder, options)
        except DataError as error:
            raise DataError(str(error).replace(str(folder), str(path))) from error
    warnings = tuple(warning.replace(str(folder), str(path)) for warning in source.warnings)
    return dataclasses.replace(source, name=files.file_title(path), warnings=warnings)


def _read_unpacked(folder: Path, options: ReadOptions) -> Source:
    """Reads the images or texts if they are in several folders, and otherwise the only table."""
    listing = folders.list_folder(folder)
    tables = [file for file in _data_files(listing) if not file.lower().endswith(".npz")]
    # One .txt file may be a table.
    has_texts = len(listing.texts) > 1 and folders.holds_texts(listing, options)
    are_parts = 1 < len(tables) == len(parquet.parts_among(folder, listing))
    if not tables or has_texts or are_parts or len({image.folders for image in listing.images}) > 1:
        return _read_folder(folder, options)
    # Beside a table of another type, a .txt file is a description.
    tables = [file for file in tables if not file.lower().endswith(".txt")] or tables
    if len(tables) > 1:
        names = quote_all(os.path.relpath(table, folder) for table in tables)
        raise DataError(
            f"{folder} holds several tables: {names}. Unpack it, and give the one that you want."
        )
    source = _read_file(Path(tables[0]), options)
    others = [*listing.others, *(image.path for image in listing.images)]
    others.remove(tables[0])
    skipped = folders.skipped_warnings(folder, others, "the rest of the archive")
    return dataclasses.replace(source, warnings=(*source.warnings, *skipped))


def _data_files(listing: folders.Listing) -> list[str]:
    """The tables and .npz files in a folder, with the .txt files last."""
    suffixes = (".npz", *itertools.chain.from_iterable(_TABLE_READERS))
    found = [file for file in listing.others if file.lower().endswith(suffixes)]
    return sorted(found, key=lambda file: file.lower().endswith(".txt"))


def _refuse_options(options: ReadOptions, what: str, *allowed: str) -> None:
    """Refuses the options that name columns, apart from those `allowed`, and such a model."""
    for option in (*_FOR_TABLES, "sheet"):
        if option not in allowed and getattr(options, option) not in (None, ()):
            raise DataError(f"--{option} does not apply to {what}. Leave it out.")
    # When predicting, the last two come from the certificate and not from the user.
    for option in ("group",) if options.to_predict else ("group", "slices", "regression"):
        if "label" not in allowed and getattr(options, option) not in (None, (), False):
            raise DataError(
                f"--{option} needs a column or an array to read, which cannot come from {what}. "
                "Leave it out, or save the examples with one for that: texts as a CSV file, and "
                "images with numpy.savez('data.npz', x=x, y=y, patient=patient)."
            )
    by_columns = options.schema.table_columns and "categorical" in allowed
    if "inputs" not in allowed and options.schema.inputs is not None and not by_columns:
        raise DataError(
            f"The model takes the inputs {quote_all(name for name, _ in options.schema.inputs)}"
            f", which cannot come from {what}. Give an .npz file with an array of each name."
        )


def _reshape(source: Source, shape: tuple[int, ...] | None) -> Source:
    """Flattens images for a model that takes them so, or the reverse."""
    own = source.train.x.shape[1:]
    if shape is None or source.columns or source.inputs or math.prod(own) != math.prod(shape):
        return source
    # Between two shapes of several axes, the values might need transposing.
    if min(sum(size > 1 for size in sizes) for sizes in (own, shape)) > 1:
        return source
    return source.map_splits(
        lambda split: dataclasses.replace(split, x=split.x.reshape(len(split.x), *shape))
    )


def _read_digits() -> Source:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    x, y = load_digits(return_X_y=True)
    return Source(
        name="digits",
        train=Examples(x, y.astype(np.int64)),
        test=None,
        classes=10,
        image_shape=(8, 8, 1),
        value_range=16.0,  # Each value counts the inked pixels in a 4x4 block.
    )
