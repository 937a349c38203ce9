"""Finds the inputs and the labels among the arrays of an .npz file."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import listed, quote
from tfpacbayes.data.schema import MISSING, Column, Schema, fits
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, limits, names
from tfpacbayes.readers.annotations import MOST_IGNORED, Annotation, group_warnings
from tfpacbayes.readers.arrays import npz_archive, npz_labels, streams
from tfpacbayes.readers.arrays.npz_archive import StoredArray
from tfpacbayes.readers.labels import skipped_rows_warnings
from tfpacbayes.readers.options import Options

LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")
INPUT_NAMES = ("x", "image", "images", "features", "data", "inputs", "arr_0")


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
        read_labels = npz_labels.read_values if options.regression else npz_labels.read_classes
        ys, classes, kept, label_warnings = read_labels([split[-1] for split in chosen], options)
        xs, columns = _read_inputs([split[:-1] for split in chosen], schema, kept)
        examples = [
            _annotated(
                Examples(xs[i], ys[i]), splits, split[-1], kept[i] if kept else None, options
            )
            for i, split in enumerate(chosen)
        ]
    used = {member.name for split in chosen for member in split}
    ignored = {role_of(name) for name in (*options.ignore, *options.slices, options.group or "")}
    unused = [m.name for m in members if m.name not in used and role_of(m.name) not in ignored]
    skipped = [int((~rows).sum()) for rows in kept] if kept else [0]
    warnings = [*skipped_rows_warnings(sum(skipped)), *label_warnings, *group_warnings(*examples)]
    # Images are often numbered 0 to 99 by class, and tables seldom.
    if schema.class_names is None and (classes.are_names or xs[0].ndim == 2):
        warnings += classes.regression_hint() if math.prod(train[-1].shape[1:]) == 1 else []
    if unused:
        warnings.append(f"These arrays are not used: {listed(unused, 10)}.")
    inputs = schema.inputs
    if inputs is None and len(train) > 2:
        inputs = tuple((names.split_of(m.name)[1], m.shape[1:] or (1,)) for m in train[:-1])
        if any(role in INPUT_NAMES for role in roles):
            warnings.append(
                f"The arrays {listed(m.name for m in train[:-1])} are all inputs. "
                "To leave one out, pass --ignore=NAME."
            )
    return Source(
        name=describe.file_title(path),
        train=examples[0],
        test=examples[1] if test else None,
        image_shape=describe.image_shape(xs[0].shape[1:]),
        value_range=describe.value_range(xs[0].dtype),
        columns=columns,
        inputs=inputs,
        warnings=tuple(warnings),
        skipped_unlabelled=skipped[0],
        skipped_in_test=sum(skipped[1:]),
        test_is_validation=bool(test and names.split_of(test[-1].name)[0] == "validation"),
        group_column=options.group and _title(splits["train"][role_of(options.group)]),
        **classes.source_fields(),
    )


def role_of(name: str) -> str:
    """What an array is called in any split: "x" for X_train."""
    return names.fold(names.split_of(name.strip())[1])


def _title(member: StoredArray) -> str:
    """The same, as the file spells it."""
    return names.split_of(member.name)[1]


def _annotated(
    examples: Examples,
    splits: dict[str, dict[str, StoredArray]],
    label: StoredArray,
    kept: NDArray[np.bool_] | None,
    options: Options,
) -> Examples:
    """Adds the groups, the slices and the ignored arrays of the split that `label` is in."""
    split_name = names.split_of(label.name)[0] or "train"

    def read(name: str, flag: str) -> Annotation:
        member = splits[split_name].get(role_of(name))
        if member is None:
            raise DataError(
                f"{label.what} has no array {quote(name)} beside it, for {flag}. Add one for that "
                f"split too, called {quote(f'{role_of(name)}_{split_name}')}."
            )
        return npz_labels.read_annotation(member, label.shape[0], kept, flag)

    slices = {
        _title(splits["train"][role_of(name)]): read(name, "--slices").slices()
        for name in options.slices
    }
    groups = None if options.group is None else read(options.group, "--group").groups()
    ignored = {}
    for name in options.ignore[:MOST_IGNORED]:
        with contextlib.suppress(DataError):  # An array may be left out because it cannot be read.
            ignored[_title(splits["train"][role_of(name)])] = read(name, "--ignore").slices()
    return dataclasses.replace(examples, groups=groups, slices=slices, ignored=ignored)


def _by_split(path: Path, members: list[StoredArray]) -> dict[str, dict[str, StoredArray]]:
    splits: dict[str, dict[str, StoredArray]] = {"train": {}}
    for member in members:
        split = splits.setdefault(names.split_of(member.name)[0] or "train", {})
        other = split.setdefault(role_of(member.name), member)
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
    ignored = {finder.find(role_of(name), "--ignore") for name in options.ignore}
    required = [finder.find(role_of(name), "the model") for name, _ in options.schema.inputs or ()]
    group = None if options.group is None else finder.find(role_of(options.group), "--group")
    slices = {finder.find(role_of(name), "--slices") for name in options.slices}
    # Text cannot be an input, and a model takes only the arrays that it was trained on.
    is_one_input = options.schema.input_shape is not None or options.schema.columns is not None
    no_inputs = {i for i in slices if train[roles[i]].dtype.kind in "SU" or is_one_input}
    left = [i for i in range(len(roles)) if i not in {*ignored, *required}]
    unnamed = [i for i in left if i not in {group, *slices}]
    if options.label is not None:
        label = finder.find(role_of(options.label), "--label")
    elif roles == ["arr_0", "arr_1"] or (required and len(unnamed) == 1):
        label = unnamed[-1] if unnamed else 1
    else:
        label = finder.label_among(left, LABEL_NAMES)
    if label == group:
        raise DataError(f"The array {quote(roles[label])} is the label, so --group cannot name it.")
    if label not in left or ignored & {*required}:
        raise DataError("--label, --ignore and the model's inputs must name different arrays.")
    rows = train[roles[label]].shape[:1]
    inputs = required or [
        i
        for i in left
        if i not in {label, group, *no_inputs}
        and (train[roles[i]].shape[:1] == rows or roles[i] in INPUT_NAMES)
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
