"""Reads images or texts, a file for each example, from folders that name classes and splits."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpacbayes.data import text_rows
from tfpacbayes.data.class_order import in_order
from tfpacbayes.data.names import fold, name_of, quote_all
from tfpacbayes.data.schema import TEXT, Column, Schema, without_text
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import images, labels, limits, texts
from tfpacbayes.readers.files import folder_name
from tfpacbayes.readers.roles import ReadOptions, split_of

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
# Skipping these would drop examples.
_UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".eps", ".psd", ".svg")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".eml", "")
TABLES = (".csv", ".tsv", ".tab", ".gz", ".xlsx", ".xlsm", ".parquet", ".pq", ".npz")
_FEW_FILES = 10  # Beside a table, so many are its documentation.
_LAYOUT = "Arrange them as FOLDER/CLASS/FILE, or as FOLDER/train/CLASS/FILE and FOLDER/test/..."


class Entry(NamedTuple):
    """A file or a folder."""

    folders: tuple[str, ...]  # Those above it that have no meaning yet.
    path: str


class Listing(NamedTuple):
    """The paths under a folder, without the hidden ones."""

    images: list[Entry]
    others: list[str]  # Files of other types, and empty folders.
    texts: list[Entry]  # Those of the others that are named like text files.


class _Layout(NamedTuple):
    """The files of the training split, and of any test or validation split, with their labels."""

    paths: list[list[str]]
    labels: labels.SplitLabels
    has_validation: bool = False


def list_folder(root: Path) -> Listing:
    """Walks a folder in sorted order, following links."""
    listing = Listing([], [], [])
    visited: dict[str, str] = {}
    stack = [Entry((), str(root))]
    while stack:
        folders, path = stack.pop()
        first = visited.setdefault(os.path.realpath(path), path)
        if first != path:
            raise DataError(f"{path} and {first} are the same folder. Remove the link.")
        with os.scandir(path) as found:
            entries = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
        if folders and not entries:
            listing.others.append(path)
        for entry in entries:
            if entry.is_dir():
                name = name_of(os.fsencode(entry.name))  # As bytes, it is the same in any locale.
                stack.append(Entry((*folders, name), entry.path))
            # A broken link is a lost image, but opening a pipe would wait for ever.
            elif is_image(entry.name) and (entry.is_file() or not os.path.exists(entry.path)):
                listing.images.append(Entry(folders, entry.path))
            else:
                listing.others.append(entry.path)
                if is_text(entry.name) and entry.is_file():
                    listing.texts.append(Entry(folders, entry.path))
        if len(listing.images) + len(listing.others) > limits.MAX_FILES:
            raise DataError(
                f"{root} is past the limit of {limits.MAX_FILES:,} files. Save the pixels as .npz."
            )
    listing.images.sort()
    listing.others.sort()
    listing.texts.sort()
    return listing


def is_image(name: str) -> bool:
    """Whether a file is named like an image, even one that cannot be read."""
    return name.lower().endswith(_SUFFIXES + _UNREADABLE)


def is_text(name: str) -> bool:
    """Whether a file is named like a text. Collections of mail and news use no suffix."""
    return os.path.splitext(name)[1].lower() in _TEXT_SUFFIXES


def holds_texts(listing: Listing, options: ReadOptions) -> bool:
    """Whether a folder is one of texts, and not one of images or a table with some notes."""
    has_table = any(path.lower().endswith(TABLES) for path in listing.others)
    if len(listing.texts) <= (_FEW_FILES if has_table else 0):
        return False
    if options.to_predict:
        return texts.takes_one_text(options.schema)
    with_images = {file.folders for file in listing.images} - {()}
    with_texts = {file.folders for file in listing.texts} - {()}
    if texts.takes_one_text(options.schema):  # It knows the classes, so one may be enough.
        return bool(with_texts)
    return len(with_images) < 2 <= len(with_texts)


def is_one_text(path: Path, options: ReadOptions) -> bool:
    """Whether a file is one text to predict, and not a table under the name of its column."""
    if not (options.to_predict and texts.takes_one_text(options.schema) and is_text(path.name)):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        cells = file.readline(2**12).replace('"', "").translate(str.maketrans("\t;|", ",,,"))
    names = {fold(column.name) for column in options.schema.table_columns or ()}
    return names.isdisjoint(map(fold, cells.split(",")))


def loose_files(paths: Iterable[str | os.PathLike[str]]) -> Listing:
    """Some files to predict, as if they lay in one folder. They may be images or texts."""
    entries = [Entry((), os.path.expanduser(path)) for path in paths]
    return Listing(entries, [], entries)


def read_images(root: Path | None, listing: Listing, options: ReadOptions) -> Source:
    """Reads the images of a folder, or `loose_files` if there is no `root`."""
    schema = options.schema
    if options.to_predict and (schema.columns or schema.text):
        takes = "text" if schema.text or not without_text(schema.columns) else "a table"
        raise DataError(f"The model takes {takes}, and not images.")
    layout = _find_layout(root, listing.images, options, "image")
    every = [path for split in layout.paths for path in split]
    for path in every:
        if path.lower().endswith(_UNREADABLE):
            raise DataError(f"{path} is in a format that is not read. Convert it to PNG.")
    shape = images.choose_shape(layout.paths[0], schema.input_shape, schema.image_side)
    limits.check_row_values(math.prod(shape), "The model")
    limits.require_disk(len(every) * math.prod(shape), root or "The images")
    changes = images.Changes()
    xs = [
        images.read_images(paths, shape, changes).reshape(-1, *(schema.input_shape or shape))
        for paths in layout.paths
    ]
    if options.to_predict:
        changes.resized = 0  # That is expected here, and no news.
    warnings = [
        *skipped_warnings(root, listing.others, "empty folders and files that are not images"),
        *layout.labels.warnings,
        *changes.warnings(len(every), shape),
    ]
    source = _as_source(root, layout, xs, warnings, options)
    return dataclasses.replace(source, image_shape=shape, value_range=255.0)


def read_texts(root: Path | None, listing: Listing, options: ReadOptions) -> Source:
    """Reads the texts of a folder, or `loose_files` if there is no `root`."""
    schema = options.schema
    if schema.input_shape is not None and not texts.takes_one_text(schema):
        raise DataError(f"{root} holds text files, but the model takes other inputs than one text.")
    used = {file.path for file in listing.texts}
    every = (*listing.others, *(image.path for image in listing.images))
    others = [path for path in every if path not in used]
    warnings = skipped_warnings(root, others, "empty folders and files that are not text")
    layout = _find_layout(root, listing.texts, options, "text")
    count = sum(map(len, layout.paths))
    limits.require_disk(4 * text_rows.WIDTH * count, root or "The texts")
    cut: list[str] = []
    if schema.text:
        xs = [schema.text.encode([*map(texts.read_text, paths)]) for paths in layout.paths]
    else:
        xs = [texts.read_text_files(paths, cut) for paths in layout.paths]
    ys, classes, _, doubts, _ = layout.labels
    untested = () if options.to_predict else np.setdiff1d(ys[0], ys[-1])
    if len(untested):
        names = quote_all((classes[number] for number in untested), 8)
        warnings.append(
            f"Only the training split has {names}. If such a folder holds texts without labels, "
            "move it away."
        )
    places = [f"the file {name}" for name in _relative(root, cut)]
    warnings += [*doubts, *texts.cut_warnings(root or "The data", count, places)]
    source = _as_source(root, layout, xs, warnings, options)
    if schema.text:
        return dataclasses.replace(source, text=schema.text)
    return dataclasses.replace(source, columns=schema.columns or (Column("text", TEXT),))


def skipped_warnings(root: Path | None, paths: Sequence[str], what: str) -> list[str]:
    """Names the first few of the `paths` that were not read, if there are any."""
    return [f"Skipped {what}: {quote_all(_relative(root, paths), 4)}."] if paths else []


def _relative(root: Path | None, paths: Sequence[str]) -> list[str]:
    return [path.removeprefix(f"{root}{os.sep}") if root else path for path in paths]


def _as_source(
    root: Path | None,
    layout: _Layout,
    xs: list[np.ndarray],
    warnings: list[str],
    options: ReadOptions,
) -> Source:
    splits = [
        Examples(x, y, files=_relative(root, paths) if options.to_predict else ())
        for x, y, paths in zip(xs, layout.labels.ys, layout.paths, strict=True)
    ]
    source = layout.labels.as_source(folder_name(root.resolve().name if root else ""), splits)
    return dataclasses.replace(
        source, warnings=tuple(warnings), test_is_validation=layout.has_validation
    )


def _find_layout(root: Path | None, files: list[Entry], options: ReadOptions, kind: str) -> _Layout:
    if options.to_predict or root is None:
        return _any_layout(files, options)
    return _layout_by_class(root, files, options.schema, kind)


def _any_layout(files: list[Entry], options: ReadOptions) -> _Layout:
    """Keeps every file. One that lies in a folder named as a class of the model has that label."""
    classes = set(options.schema.class_names or ())
    splits: dict[str | None, list[tuple[str, str | None]]] = {}
    for above, path in files:
        # Among cars and ships, "train" is a class, unless another class lies inside it.
        split_names = [split_of(name)[0] for name in above]
        named = [i for i, name in enumerate(above) if name in classes]
        place = next((i for i in named if not split_names[i]), named[-1] if named else None)
        split = next(filter(None, split_names[:place]), None)
        splits.setdefault(split, []).append((path, None if place is None else above[place]))
    held_out = next((name for name in ("test", "validation") if name in splits), None)
    test = splits.pop(held_out) if held_out and len(splits) > 1 else []
    rest = [file for split in splits.values() for file in split]
    chosen = [rest, test] if test else [rest]
    names = [np.array([name for _, name in split]) for split in chosen]
    found = labels.read_arrays("A folder's name", names, options)
    return _Layout([[path for path, _ in split] for split in chosen], found)


def _layout_by_class(root: Path, files: list[Entry], schema: Schema, kind: str) -> _Layout:
    """Finds the splits and the classes of some files, which messages call a `kind` each."""
    by_name = _find_splits(root, _unwrap(files))
    splits = list(by_name.values())
    found = in_order(file.folders[0] for file in splits[0])
    if not found or (len(found) == 1 and schema.class_names is None):
        raise DataError(
            f"The {kind}s in {root} are not in folders of two or more classes. {_LAYOUT}"
        )
    if len(found) > limits.MAX_CLASSES:
        raise DataError(f"{root} is past the limit of {limits.MAX_CLASSES:,} classes. {_LAYOUT}")
    classes = tuple(schema.class_names or found)
    known = {name: number for number, name in enumerate(classes)}
    for folders, path in itertools.chain(*splits):
        if folders[0] not in known:
            raise labels.unknown_label(folders[0], path, classes)
    ys = [np.array([known[file.folders[0]] for file in split], np.int64) for split in splits]
    paths = [[file.path for file in split] for split in splits]
    used = {path for split in paths for path in split}
    unused = [file.path for file in files if file.path not in used]
    outside = f"{kind}s outside the class folders of the training and test splits"
    warnings = [*skipped_warnings(root, unused, outside), *labels.class_warnings(classes, ys[0])]
    found_labels = labels.SplitLabels(
        ys, classes, are_names=True, warnings=warnings, stored_as="text"
    )
    return _Layout(paths, found_labels, "validation" in by_name)


def _by_top_folder(files: list[Entry]) -> dict[str, list[Entry]]:
    """The files in each top folder, as seen from inside it."""
    groups: dict[str, list[Entry]] = {}
    for folders, path in files:
        if folders:
            groups.setdefault(folders[0], []).append(Entry(folders[1:], path))
    return groups


def _unwrap(files: list[Entry]) -> list[Entry]:
    """Steps into a folder that only wraps the others, as unpacking an archive leaves."""
    groups = list(_by_top_folder(files).values())
    while len(groups) == 1 and _has_classes(groups[0]):
        files = groups[0]
        groups = list(_by_top_folder(files).values())
    return [file for file in files if file.folders]


def _has_classes(files: list[Entry]) -> bool:
    return 2 * sum(bool(file.folders) for file in files) > len(files)


def _find_splits(root: Path, files: list[Entry]) -> dict[str, list[Entry]]:
    """The training files, and any test or validation files. A first folder is a class."""
    groups = _by_top_folder(files)
    splits: dict[str | None, list[str]] = {}
    for name in groups:
        splits.setdefault(split_of(name)[0], []).append(name)
    if "train" not in splits or not any(_has_classes(groups[name]) for name in splits["train"]):
        # Among cars and ships, "train" is a class.
        if len(splits) > 1 and None not in splits:
            raise DataError(
                f"{root} has the splits {quote_all(groups)}, but no training split with a "
                f"folder for each class. {_LAYOUT}"
            )
        return {"train": files}
    if splits.keys() <= {"train", None} or any(len(splits[s]) > 1 for s in splits if s):
        raise DataError(
            f"It is unclear whether the folders {quote_all(groups, 10)} in {root} are classes "
            "or splits. Give the path of the training folder, or rename it if it is a class."
        )
    chosen = {s: groups[splits[s][0]] for s in ("train", "test", "validation") if s in splits}
    labelled = [name for name, split in chosen.items() if _has_classes(split)]
    return {name: _unwrap(chosen[name]) for name in labelled[:2]}
