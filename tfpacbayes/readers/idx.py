"""Reads IDX, the file format of MNIST and its relatives.

A file is two zero bytes, a type code, the number of dimensions, one big-endian uint32 for each
dimension, and then the big-endian values.
"""

from __future__ import annotations

import collections
import math
import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tfpacbayes.data.source import Examples, Source, image_shape_of, value_range_of
from tfpacbayes.data.spool import BATCH_BYTES, Spool, row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits
from tfpacbayes.readers.files import (
    COPY_AGAIN,
    folder_name,
    is_gzipped,
    open_bytes,
    reporting_damage,
    wrong_size,
)
from tfpacbayes.readers.labels import NO_LABEL

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(
    r"(?!\.)(?P<prefix>.*?)[-_.]?(?P<split>train|t10k|test)[-_.](?P<kind>images|labels)"
    r"[-_.]idx\d[-_.][a-z0-9]+(\.gz)?"
)
_MAX_DEFLATE_RATIO = 1032  # The limit of the format.
_MAX_DIMENSIONS = 32  # The limit of NumPy 1.

# The files for each (split, kind), such as ("train", "images").
_Files = dict[tuple[str, str], list[Path]]


def has_idx_files(folder: Path) -> bool:
    """Returns whether any file in `folder` is named like one of MNIST's."""
    return bool(_find_data_sets(folder))


def read_idx_folder(folder: Path, *, to_predict: bool) -> Source:
    """Reads the training files and any test files. To predict, either will do, without labels."""
    files = _only_data_set(folder)
    names = [name for name in ("train", "test") if any(split == name for split, _ in files)]
    names = names if to_predict else list(dict.fromkeys(["train", *names]))
    splits = [_read_split(folder, files, name, to_predict) for name in names]
    train, last = splits[0], splits[-1]
    if _describe(last.x) != _describe(train.x):
        raise DataError(
            f"The training images in {folder} are {_describe(train.x)}, but the test images are "
            f"{_describe(last.x)}. Use the files of one data set, or remove the test files."
        )
    if last.y.max() > train.y.max() and not to_predict:
        raise DataError(
            f"The test labels in {folder} go up to {last.y.max()}, but the training labels only to "
            f"{train.y.max()}. Use the files of one data set, or remove the test files."
        )
    return Source(
        name=folder_name(folder.resolve().name),
        train=train,
        test=last if splits[1:] else None,
        classes=1 + int(max(0, train.y.max(), last.y.max())),
        image_shape=image_shape_of(train.x.shape[1:]),
        value_range=value_range_of(train.x.dtype),
    )


def read_idx(path: Path) -> np.ndarray:
    """Reads one IDX file, gzipped or not, into an array in the machine's byte order."""
    stored = path.stat().st_size
    with open_bytes(path) as stream, reporting_damage(path, "an IDX file"):
        dtype, shape = _read_header(stream, path)
        size = math.prod(shape) * dtype.itemsize
        if size > stored * (_MAX_DEFLATE_RATIO if is_gzipped(path) else 1):
            raise wrong_size(path, shape, size, "fewer")
        limits.check_ratio(size, stored, path)
        limits.check_row_values(math.prod(shape[1:]), path)
        limits.require_disk(size, path)
        # The spool grows with what the file really holds, whatever its header claims.
        spool = Spool((), dtype.newbyteorder("="))
        for start in range(0, size, BATCH_BYTES):
            wanted = min(BATCH_BYTES, size - start)
            chunk = stream.read(wanted)
            if len(chunk) < wanted:
                raise wrong_size(path, shape, size, "fewer")
            spool.append(np.frombuffer(chunk, dtype))
        if stream.read(1):  # Reaching the end also makes gzip test its checksum.
            raise wrong_size(path, shape, size, "more")
    return spool.array().reshape(shape)


def _only_data_set(folder: Path) -> _Files:
    data_sets = _find_data_sets(folder)
    if len(data_sets) != 1:
        prefixes = ", ".join(prefix or "(no prefix)" for prefix in data_sets)
        raise DataError(
            f"{folder} holds the IDX files of {len(data_sets)} data sets: {prefixes}. "
            "Put the files of the one that you want in a folder of their own."
        )
    (files,) = data_sets.values()
    return files


def _find_data_sets(folder: Path) -> dict[str, _Files]:
    """Groups the IDX files in `folder` by the prefix of their names."""
    found: dict[str, _Files] = collections.defaultdict(dict)
    for path in sorted(folder.iterdir()):
        match = _NAME.fullmatch(path.name.lower())
        if match and path.is_file():
            split = "train" if match["split"] == "train" else "test"
            found[match["prefix"]].setdefault((split, match["kind"]), []).append(path)
    return found


def _read_split(folder: Path, files: _Files, split: str, to_predict: bool) -> Examples:
    if to_predict and (split, "labels") not in files:
        x = _read_copies(files[split, "images"])
        return Examples(x, np.full(len(x), NO_LABEL))
    for kind, dimensions in (("images", 3), ("labels", 1)):
        if (split, kind) not in files:
            found = ", ".join(path.name for paths in files.values() for path in paths)
            raise DataError(
                f"{folder} has no {split} {kind}: found only {found}. "
                f"Add a file named like {split}-{kind}-idx{dimensions}-ubyte, with or without .gz."
            )
    images, labels = files[split, "images"], files[split, "labels"]
    y = _as_labels(_read_copies(labels), labels[0])
    x = _read_copies(images)
    if x.ndim < 2:
        raise DataError(
            f"{images[0]} holds one value an example, as a file of labels does. "
            "Check that the images and the labels are not swapped."
        )
    if len(x) != len(y):
        raise DataError(
            f"{images[0]} holds {len(x):,} images, but {labels[0].name} holds {len(y):,} labels. "
            "Use the files of one data set."
        )
    return Examples(x, y)


def _read_copies(paths: list[Path]) -> np.ndarray:
    """Reads files that claim one role, such as a .gz file and the copy unpacked beside it."""
    array = read_idx(paths[0])
    for path in paths[1:]:
        other = read_idx(path)
        if (other.dtype, other.shape) != (array.dtype, array.shape) or not all(
            np.array_equal(other[rows], array[rows], equal_nan=True) for rows in row_batches(array)
        ):
            raise DataError(
                f"{paths[0]} and {path.name} are named as copies of one file, but their contents "
                "differ. Remove the wrong one."
            )
    return array


def _as_labels(array: np.ndarray, path: Path) -> np.ndarray:
    if array.size != len(array):
        raise DataError(
            f"{path} has shape {array.shape}, but labels are one class number an example. "
            "Check that the images and the labels are not swapped, and store only the class."
        )
    y = array.reshape(-1)
    with np.errstate(invalid="ignore"):  # NaN and infinity are reported below.
        values = y.astype(np.float64)
        valid = (values >= 0) & (values < limits.MAX_CLASSES) & (values % 1 == 0)
    if not valid.all():
        row = int(valid.argmin())
        raise DataError(
            f"{path} has the label {y[row]} in row {row}. "
            f"Number the classes with integers from 0 to at most {limits.MAX_CLASSES - 1:,}."
        )
    return y.astype(np.int64)


def _describe(x: np.ndarray) -> str:
    return f"{x.dtype} of shape {x.shape[1:]}"


def _read_header(stream: BinaryIO, path: Path) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    if len(magic) < 4:
        raise DataError(f"{path} is truncated: it ends inside its header. {COPY_AGAIN}")
    if magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 1 <= magic[3] <= _MAX_DIMENSIONS:
        raise DataError(
            f"{path} is not an IDX file: it starts with {magic!r}, where IDX has two zero bytes, "
            f"a type code and the number of dimensions. {COPY_AGAIN}"
        )
    sizes = stream.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise DataError(f"{path} is truncated: it ends inside its header. {COPY_AGAIN}")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise DataError(f"{path} holds no values: its header gives the shape {shape}. {COPY_AGAIN}")
    return np.dtype(_DTYPES[magic[2]]), shape
