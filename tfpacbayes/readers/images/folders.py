"""Reads a folder that holds a folder of images for each class, or one such for each split."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_order import in_order
from tfpacbayes.data.names import listed, name_of
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, labels, limits, names
from tfpacbayes.readers.images import decoding
from tfpacbayes.readers.labels import Classes

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
# Skipping these would drop examples.
_UNREADABLE = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm", ".dng", ".eps", ".psd", ".svg")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".eml", "")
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


class ByClass(NamedTuple):
    """The files of the training split, and of any test or validation split, with their classes."""

    paths: list[list[str]]
    ys: list[NDArray[np.int64]]
    classes: Classes
    has_validation: bool
    warnings: list[str]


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
                stack.append(Entry((*folders, _folder_label(entry.name)), entry.path))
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


def by_class(root: Path, files: list[Entry], schema: Schema, kind: str) -> ByClass:
    """Finds the splits and the classes of some files, which messages call a `kind` each."""
    by_name = _find_splits(root, _unwrapped(files))
    splits = list(by_name.values())
    refuse_unreadable(file.path for split in splits for file in split)
    found = in_order(file.folders[0] for file in splits[0])
    if not found or (len(found) == 1 and schema.class_names is None):
        raise DataError(
            f"The {kind}s in {root} are not in folders of two or more classes. {_LAYOUT}"
        )
    if len(found) > limits.MAX_CLASSES:
        raise DataError(f"{root} is past the limit of {limits.MAX_CLASSES:,} classes. {_LAYOUT}")
    classes = Classes(tuple(schema.class_names or found), are_names=True)
    ys = [_class_numbers(split, classes) for split in splits]
    paths = [[file.path for file in split] for split in splits]
    used = {path for split in paths for path in split}
    unused = [file.path for file in files if file.path not in used]
    outside = f"{kind}s outside the class folders of the training and test splits"
    warnings = [*skipped_warnings(root, unused, outside), *classes.warnings(ys[0])]
    return ByClass(paths, ys, classes, "validation" in by_name, warnings)


def read_image_folder(root: Path, listing: Listing, schema: Schema) -> Source:
    """Reads the training images, and the test or validation images if they have classes."""
    paths, ys, classes, has_validation, remarks = by_class(root, listing.images, schema, "image")
    count = sum(map(len, paths))
    shape = decoding.choose_shape(paths[0], schema.input_shape, schema.image_side)
    limits.check_row_values(math.prod(shape), "The model")
    limits.require_disk(count * math.prod(shape), root)
    changes = decoding.Changes()
    xs = [decoding.read_images(split, shape, changes) for split in paths]
    if schema.input_shape is not None:
        xs = [x.reshape(len(x), *schema.input_shape) for x in xs]

    warnings = [
        *skipped_warnings(root, listing.others, "empty folders and files that are not images"),
        *remarks,
        *changes.warnings(count, shape),
    ]
    return Source(
        name=describe.folder_name(root.resolve().name),
        train=Examples(xs[0], ys[0]),
        test=Examples(xs[1], ys[1]) if len(xs) > 1 else None,
        image_shape=shape,
        value_range=255.0,
        warnings=tuple(warnings),
        test_is_validation=has_validation,
        **classes.source_fields(),
    )


def is_image(name: str) -> bool:
    """Whether a file is named like an image, even one that cannot be read."""
    return name.lower().endswith(_SUFFIXES + _UNREADABLE)


def is_text(name: str) -> bool:
    """Whether a file is named like a text. Collections of mail and news use no suffix."""
    return os.path.splitext(name)[1].lower() in _TEXT_SUFFIXES


def refuse_unreadable(paths: Iterable[str]) -> None:
    """Refuses the first image in a format that is not read."""
    for path in paths:
        if path.lower().endswith(_UNREADABLE):
            raise DataError(f"{path} is in a format that is not read. Convert it to PNG.")


def _folder_label(name: str) -> str:
    return name_of(os.fsencode(name))  # As bytes, it is the same under any locale.


def _by_top_folder(files: list[Entry]) -> dict[str, list[Entry]]:
    """The files in each top folder, as seen from inside it."""
    groups: dict[str, list[Entry]] = {}
    for folders, path in files:
        if folders:
            groups.setdefault(folders[0], []).append(Entry(folders[1:], path))
    return groups


def _unwrapped(files: list[Entry]) -> list[Entry]:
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
        splits.setdefault(names.split_of(name)[0], []).append(name)
    if "train" not in splits or not any(_has_classes(groups[name]) for name in splits["train"]):
        # Among cars and ships, "train" is a class.
        if len(splits) > 1 and None not in splits:
            raise DataError(
                f"{root} has the splits {listed(groups)}, but no training split with a "
                f"folder for each class. {_LAYOUT}"
            )
        return {"train": files}
    if splits.keys() <= {"train", None} or any(len(splits[s]) > 1 for s in splits if s):
        raise DataError(
            f"It is unclear whether the folders {listed(groups, 10)} in {root} are classes "
            "or splits. Give the path of the training folder, or rename it if it is a class."
        )
    chosen = {s: groups[splits[s][0]] for s in ("train", "test", "validation") if s in splits}
    labelled = [name for name, split in chosen.items() if _has_classes(split)]
    return {name: _unwrapped(chosen[name]) for name in labelled[:2]}


def _class_numbers(files: list[Entry], classes: Classes) -> NDArray[np.int64]:
    known = {name: number for number, name in enumerate(classes.names)}
    for folders, path in files:
        if folders[0] not in known:
            raise labels.unknown_label(folders[0], path, classes)
    return np.array([known[file.folders[0]] for file in files], np.int64)


def skipped_warnings(root: Path, paths: Sequence[str], what: str) -> list[str]:
    """Names the first few of the `paths` that were not read, if there are any."""
    shown = listed((path.removeprefix(f"{root}{os.sep}") for path in paths), 4)
    return [f"Skipped {what}: {shown}."] if paths else []
