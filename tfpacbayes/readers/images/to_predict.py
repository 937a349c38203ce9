"""Reads image files for a model that exists, whether or not they are in folders by class."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfpacbayes.data.schema import without_text
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits, names, optional_labels
from tfpacbayes.readers.images import decoding, folders
from tfpacbayes.readers.options import Options


def read_folder(root: Path, listing: folders.Listing, options: Options) -> Source:
    """Reads every image."""
    skipped = folders.skipped_warnings(root, listing.others, "empty folders and other files")
    return _source(labelled_splits(listing.images, options), root, options, skipped)


def labelled_splits(files: list[folders.Entry], options: Options) -> list[list[tuple[str, str]]]:
    """The path and label of each split's files. One in a folder named as a class has that label."""
    classes = set(options.schema.class_names or ())
    splits: dict[str | None, list[tuple[str, str]]] = {}
    for above, path in files:
        # Among cars and ships, "train" is a class, unless another class lies inside it.
        named = [i for i, name in enumerate(above) if name in classes]
        place = next((i for i in named if not _is_split(above[i])), named[-1] if named else None)
        split = next((names.split_of(name)[0] for name in above[:place] if _is_split(name)), None)
        splits.setdefault(split, []).append((path, "" if place is None else above[place]))
    held_out = next((name for name in ("test", "validation") if name in splits), None)
    test = splits.pop(held_out) if held_out and len(splits) > 1 else []
    rest = [file for split in splits.values() for file in split]
    return [rest, test] if test else [rest]


def read_files(paths: Sequence[str], options: Options) -> Source:
    """Reads images that have no labels."""
    return _source([[(path, "") for path in paths]], None, options, [])


def _is_split(name: str) -> bool:
    return names.split_of(name)[0] is not None


def _source(
    splits: list[list[tuple[str, str]]], root: Path | None, options: Options, warnings: list[str]
) -> Source:
    """The examples of each split, from the path and the label of each of its files."""
    schema = options.schema
    if schema.columns or schema.text:
        takes = "text" if schema.text or not without_text(schema.columns) else "a table"
        raise DataError(f"The model takes {takes}, and not images.")
    every = [path for split in splits for path, _ in split]
    folders.refuse_unreadable(every)
    shape, changes = decoding.choose_shape(every, schema.input_shape), decoding.Changes()
    limits.require_disk(len(every) * math.prod(shape), root or "The images")

    def examples(split: list[tuple[str, str]]) -> Examples:
        paths = [path for path, _ in split]
        x = decoding.read_images(paths, shape, changes).reshape(-1, *(schema.input_shape or shape))
        y = optional_labels.no_labels(len(x), options)
        if not options.regression:
            y = optional_labels.class_numbers(
                np.array([name for _, name in split], object), options
            )
        return Examples(x, y, files=[os.path.relpath(p, root) if root else p for p in paths])

    found = [examples(split) for split in splits]
    changes.resized = 0  # That is expected here, and no news.
    return Source(
        name="images",
        train=found[0],
        test=found[1] if len(found) > 1 else None,
        classes=len(schema.class_names or ()),
        image_shape=shape,
        value_range=255.0,
        warnings=(*warnings, *changes.warnings(len(every), shape)),
    )
