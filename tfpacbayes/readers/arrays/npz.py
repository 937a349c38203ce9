"""Finds the inputs and the labels among the arrays of an .npz file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.columns import MISSING, Column
from tfpacbayes.data.schema import Schema, fits
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.data.text import listed, quote
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, limits, names
from tfpacbayes.readers.arrays import npz_archive, streams
from tfpacbayes.readers.arrays.npz_archive import StoredArray
from tfpacbayes.readers.labels import Labels, skipped_rows_warnings
from tfpacbayes.readers.options import Options

_LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")
_INPUT_NAMES = ("x", "image", "images", "features", "data", "inputs", "arr_0")


def read_npz(path: Path, options: Options) -> Source:
    """Reads the training arrays, and the test arrays if there are any."""
    schema = options.schema
    with npz_archive.open_archive(path) as members:
        splits = _by_split(path, members)
        roles = _choose_arrays(path, splits["train"], options)
        train = [splits["train"][role] for role in roles]
        test = _held_out_arrays(splits, roles)
        chosen = [train, test] if test else [train]
        _check_shapes(chosen)
        labels = [_read_labels(split[-1]) for split in chosen]
        kept = None
        if options.skip_unlabelled:
            kept = [split.drop_missing(schema.class_names) for split in labels]
        width = math.prod(train[-1].shape[1:])
        one_hot = [str(number) for number in range(width)] if width > 1 else None
        classes = labels[0].classes(schema.class_names or one_hot)
        ys = [split.numbers(classes) for split in labels]
        xs, columns = _read_inputs([split[:-1] for split in chosen], schema, kept)
    used = {member.name for split in chosen for member in split}
    ignored = {_role(name) for name in options.ignore}
    unused = [m.name for m in members if m.name not in used and _role(m.name) not in ignored]
    skipped = [int((~rows).sum()) for rows in kept] if kept else [0]
    warnings = [*skipped_rows_warnings(sum(skipped)), *classes.warnings(ys[0])]
    if unused:
        warnings.append(f"These arrays are not used: {listed(unused, 10)}.")
    inputs = schema.inputs
    if inputs is None and len(train) > 2:
        inputs = tuple((names.split_of(m.name)[1], m.shape[1:] or (1,)) for m in train[:-1])
        if any(role in _INPUT_NAMES for role in roles):
            warnings.append(
                f"The arrays {listed(m.name for m in train[:-1])} are all inputs. "
                "To leave one out, pass --ignore=NAME."
            )
    return Source(
        name=describe.file_title(path),
        train=Examples(xs[0], ys[0]),
        test=Examples(xs[1], ys[1]) if test else None,
        image_shape=describe.image_shape(xs[0].shape[1:]),
        value_range=describe.value_range(xs[0].dtype),
        columns=columns,
        inputs=inputs,
        warnings=tuple(warnings),
        skipped_unlabelled=skipped[0],
        skipped_in_test=sum(skipped[1:]),
        test_is_validation=bool(test and names.split_of(test[-1].name)[0] == "validation"),
        **classes.source_fields(),
    )


def _role(name: str) -> str:
    """What an array is called in any split: "x" for X_train."""
    return names.fold(names.split_of(name.strip())[1])


def _by_split(path: Path, members: list[StoredArray]) -> dict[str, dict[str, StoredArray]]:
    splits: dict[str, dict[str, StoredArray]] = {"train": {}}
    for member in members:
        split = splits.setdefault(names.split_of(member.name)[0] or "train", {})
        other = split.setdefault(_role(member.name), member)
        if other is not member:
            raise DataError(
                f"{path} has both {quote(other.name)} and {quote(member.name)}, which "
                "name the same thing. Save it with only one of them."
            )
    if not splits["train"]:
        raise DataError(
            f"{path} has no training arrays, only {listed(m.name for m in members)}. "
            "Call them x and y, or x_train and y_train."
        )
    return splits


def _choose_arrays(path: Path, train: dict[str, StoredArray], options: Options) -> list[str]:
    """The roles of the inputs, and last that of the label."""
    roles = list(train)
    finder = names.NameFinder(roles, path, "array")
    ignored = {finder.find(_role(name), "--ignore") for name in options.ignore}
    required = [finder.find(_role(name), "the model") for name, _ in options.schema.inputs or ()]
    left = [i for i in range(len(roles)) if i not in ignored and i not in required]
    if options.label is not None:
        label = finder.find(_role(options.label), "--label")
    elif roles == ["arr_0", "arr_1"] or (required and len(left) == 1):
        label = left[-1] if left else 1
    else:
        label = finder.label_among(left, _LABEL_NAMES)
    if label not in left or ignored & {*required}:
        raise DataError("--label, --ignore and the model's inputs must name different arrays.")
    rows = train[roles[label]].shape[:1]
    inputs = required or [
        i
        for i in left
        if i != label and (train[roles[i]].shape[:1] == rows or roles[i] in _INPUT_NAMES)
    ]
    if not inputs:
        shapes = ", ".join(f"{quote(m.name)} {m.shape}" for m in list(train.values())[:10])
        raise DataError(
            f"{path} has no array of inputs with a row for each label. The shapes are: {shapes}. "
            "Save it with numpy.savez(FILE, x=x, y=y)."
        )
    return [roles[i] for i in [*inputs, label]]


def _held_out_arrays(
    splits: dict[str, dict[str, StoredArray]], roles: list[str]
) -> list[StoredArray] | None:
    """The test arrays, or else the validation arrays, if there is one for each role."""
    for name in ("test", "validation"):
        split = splits.get(name, {})
        if all(role in split for role in roles):
            return [split[role] for role in roles]
    return None


def _check_shapes(splits: list[list[StoredArray]]) -> None:
    for split in splits:
        for member, trained in zip(split, splits[0], strict=True):
            if member.shape[:1] != split[-1].shape[:1]:
                raise DataError(
                    f"{member.what} has the shape {member.shape}, but the labels have "
                    f"{split[-1].shape}. Give every array one row for each example."
                )
            # Floats of any width become float32. Integers have the scale of their type.
            kinds = {"f" if m.dtype.kind == "f" else m.dtype.name for m in (member, trained)}
            if member.shape[1:] != trained.shape[1:] or (
                len(kinds) > 1 and member is not split[-1]
            ):
                raise DataError(
                    f"{member.what} has {member.dtype} rows of shape {member.shape[1:]}, but "
                    f"{quote(trained.name)} has {trained.dtype} rows of shape "
                    f"{trained.shape[1:]}. Save both splits alike."
                )


def _read_labels(member: StoredArray) -> Labels:
    width = math.prod(member.shape[1:])
    expected = "Labels are one number or name for each example, or one-hot rows. Check --label."
    if width > 1 and (
        len(member.shape) > 2 or member.dtype.kind in "SU" or width > limits.MAX_CLASSES
    ):
        raise DataError(f"{member.what} has the shape {member.shape}. {expected}")
    values, labels = member.read(), Labels(member.what)
    for rows in streams.batches(values):
        part = values[rows]
        if width > 1:
            valid = ((part == 1).sum(axis=1) == 1) & ((part == 0).sum(axis=1) == width - 1)
            unlabelled = ((part == 0) | np.isnan(part)).all(axis=1)
            if not (valid | unlabelled).all():
                row = rows.start + (valid | unlabelled).argmin()
                raise DataError(f"{member.what} is not one-hot in row {row}. {expected}")
            part = np.where(unlabelled, np.nan, part.argmax(axis=1))
        part = part.astype(np.uint8) if part.dtype == bool else part
        labels.add(part, range(rows.start, rows.start + len(part)))
    return labels


def _read_inputs(
    splits: list[list[StoredArray]], schema: Schema, kept: list[NDArray[np.bool_]] | None
) -> tuple[list[np.ndarray], tuple[Column, ...] | None]:
    """The `x` of each split, and its columns if it is a table with gaps. `kept` chooses rows."""
    first = splits[0][0]
    for member, (name, shape) in zip(splits[0], schema.inputs or (), strict=False):
        if not fits(member.shape[1:], shape):
            raise DataError(
                f"{member.what} has rows of shape {member.shape[1:]}, but the model's input "
                f"{quote(name)} takes {shape}. Reshape the array."
            )
    packed = len(splits[0]) > 1 or schema.inputs is not None
    tabular = not packed and len(first.shape) == 2
    found = [[_read_numbers(member, gaps=tabular) for member in split] for split in splits]
    xs = [[array for array, _ in split] for split in found]
    if kept:
        xs = [[_only_rows(x, rows) for x in split] for split, rows in zip(xs, kept, strict=True)]
    if packed:
        return [_pack(x, first.what) for x in xs], None
    if not tabular or not (schema.columns or any(split[0][1] for split in found)):
        return [x for (x,) in xs], None
    columns = tuple(Column(f"x{index}", False) for index in range(first.shape[1]))
    return [_pack(x, first.what) for x in xs], columns


def _read_numbers(member: StoredArray, *, gaps: bool) -> tuple[np.ndarray, bool]:
    """An array of inputs, and whether it has NaN, which only `gaps` allows."""
    if member.dtype.kind in "SU":
        raise DataError(
            f"{member.what} holds text, but inputs must be numbers. Leave it out with --ignore, "
            "or save the data as CSV, whose columns may hold categories."
        )
    values = member.read().reshape(member.shape[0], *(member.shape[1:] or (1,)))
    has_gaps = False
    for rows in streams.batches(values) if values.dtype.kind == "f" else ():
        with np.errstate(all="ignore"):
            part = values[rows].astype(np.float32)
        bad = np.isinf(part) if gaps else ~np.isfinite(part)
        if bad.any():
            row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
            raise DataError(
                f"{member.what} has {values[rows][bad][0]} in row {rows.start + row}, at {rest}. "
                "Inputs must be finite in float32, and only a single array of two dimensions may "
                "have NaN for missing values. Correct the value."
            )
        has_gaps = has_gaps or bool(np.isnan(part).any())
    return values, has_gaps


def _only_rows(values: np.ndarray, kept: NDArray[np.bool_]) -> np.ndarray:
    spool = Spool(values.shape[1:], values.dtype)
    for rows in streams.batches(values):
        spool.append(values[rows][kept[rows]])
    return spool.array()


def _pack(parts: Sequence[np.ndarray], what: str) -> NDArray[np.float32]:
    """Joins the flattened rows of arrays as float32, and marks the missing values."""
    width = sum(math.prod(part.shape[1:]) for part in parts)
    limits.check_row_values(width, what)
    limits.require_disk(4 * width * len(parts[0]), what)
    spool = Spool((width,), np.float32)
    for rows in streams.batches(*parts):
        flat = [part[rows].reshape(len(part[rows]), -1) for part in parts]
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            joined = np.concatenate(flat, axis=1, dtype=np.float32)
        spool.append(np.where(np.isnan(joined), MISSING, joined))
    return spool.array()
