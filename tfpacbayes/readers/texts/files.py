"""Reads text files, one for each example, from folders that are laid out as those of images."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.names import listed
from tfpacbayes.data.schema import TEXT, Column
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, limits, names, optional_labels
from tfpacbayes.readers.images import folders, to_predict
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.texts.cuts import Cuts
from tfpacbayes.readers.texts.strings import takes_one_text

_COLUMNS = (Column("text", TEXT),)
_ENCODINGS = ["utf-8", "windows-1252"]  # Tried in order, unless a byte-order mark names another.
_TABLES = (".csv", ".tsv", ".tab", ".gz", ".xlsx", ".xlsm", ".parquet", ".pq", ".npz")
_FEW_FILES = 10  # Beside a table, so many are its documentation.


def are_examples(listing: folders.Listing, options: Options) -> bool:
    """Whether a folder is one of texts, and not one of images or a table with some notes."""
    has_table = any(path.lower().endswith(_TABLES) for path in listing.others)
    if len(listing.texts) <= (_FEW_FILES if has_table else 0):
        return False
    if options.to_predict:
        return takes_one_text(options.schema)
    with_images = {file.folders for file in listing.images} - {()}
    with_texts = {file.folders for file in listing.texts} - {()}
    if takes_one_text(options.schema):  # It knows the classes, so one may be enough.
        return bool(with_texts)
    return len(with_images) < 2 <= len(with_texts)


def is_example(path: Path, options: Options) -> bool:
    """Whether a file is one text to predict, and not a table under the name of its column."""
    if not (options.to_predict and takes_one_text(options.schema) and folders.is_text(path.name)):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        cells = file.readline(2**12).replace('"', "").translate(str.maketrans("\t;|", ",,,"))
    (column,) = options.schema.columns or ()
    return names.fold(column.name) not in map(names.fold, cells.split(","))


def read_folder(root: Path, listing: folders.Listing, options: Options) -> Source:
    """Reads the training texts, and the test or validation texts if they have classes."""
    schema = options.schema
    if schema.input_shape is not None and not takes_one_text(schema):
        raise DataError(f"{root} holds text files, but the model takes other inputs than one text.")
    used = {file.path for file in listing.texts}
    others = [path for path in listing.others if path not in used]
    others += [image.path for image in listing.images]
    warnings = folders.skipped_warnings(root, others, "empty folders and files that are not text")
    if options.to_predict:
        return _to_predict(
            to_predict.labelled_splits(listing.texts, options), root, options, warnings
        )
    found = folders.by_class(root, listing.texts, schema, "text")
    limits.require_disk(4 * text_rows.WIDTH * sum(map(len, found.paths)), root)
    cuts = Cuts(str(root), "the file")
    splits = [
        Examples(_read(paths, root, cuts), y)
        for paths, y in zip(found.paths, found.ys, strict=True)
    ]
    untested = [found.classes.names[i] for i in np.setdiff1d(found.ys[0], found.ys[-1])]
    if untested:
        warnings.append(
            f"Only the training split has {listed(untested, 8)}. If such a folder holds texts "
            "without labels, move it away."
        )
    return Source(
        name=describe.folder_name(root.resolve().name),
        train=splits[0],
        test=splits[1] if splits[1:] else None,
        image_shape=None,
        value_range=None,
        columns=schema.columns or _COLUMNS,
        warnings=(*warnings, *found.warnings, *cuts.warnings()),
        test_is_validation=found.has_validation,
        **found.classes.source_fields(),
    )


def read_files(paths: Sequence[str], options: Options) -> Source:
    """Reads texts that have no labels."""
    return _to_predict([[(path, "") for path in paths]], None, options, [])


def _to_predict(
    splits: list[list[tuple[str, str]]], root: Path | None, options: Options, warnings: list[str]
) -> Source:
    """The examples of each split, from the path and the label of each of its files."""
    cuts, found = Cuts(str(root or "The data"), "the file"), []
    for split in splits:
        paths = [path for path, _ in split]
        y = optional_labels.no_labels(len(paths), options)
        if not options.regression:
            y = optional_labels.class_numbers(np.array([c for _, c in split], object), options)
        shown = [os.path.relpath(path, root) if root else path for path in paths]
        found.append(Examples(_read(paths, root, cuts), y, files=shown))
    return Source(
        name="texts",
        train=found[0],
        test=found[1] if found[1:] else None,
        classes=len(options.schema.class_names or ()),
        image_shape=None,
        value_range=None,
        columns=options.schema.columns,
        warnings=(*warnings, *cuts.warnings()),
    )


def _read(paths: Sequence[str], root: Path | None, cuts: Cuts) -> NDArray[np.float32]:
    spool = Spool((text_rows.WIDTH,), np.float32)
    for path in paths:
        text = _text_of(path)
        cuts.add([text], [path.removeprefix(f"{root}{os.sep}")])
        spool.append(text_rows.encode([text]))
    return spool.array()


def _text_of(path: str) -> str:
    with open(path, "rb") as file:
        content = file.read(limits.MAX_TEXT_FILE_BYTES + 1)
    if len(content) > limits.MAX_TEXT_FILE_BYTES:
        raise DataError(
            f"{path} is past the limit of {limits.MAX_TEXT_FILE_BYTES:,} bytes for one text. Give "
            "each example a file of its own, or a row of a table."
        )
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup
    if text is None or "\0" in text:
        raise DataError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, or remove it."
        )
    return text
