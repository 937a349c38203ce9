"""Reads the arrays of an .npz file that have one value for each example: labels, groups, slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits, numeric_labels
from tfpacbayes.readers.annotations import Annotation
from tfpacbayes.readers.arrays import streams
from tfpacbayes.readers.arrays.npz_archive import StoredArray
from tfpacbayes.readers.labels import NO_CLASSES, Classes, Labels
from tfpacbayes.readers.options import Options


class SplitLabels(NamedTuple):
    """The labels of each split, and which of its rows are `kept` if some may be skipped."""

    ys: list[np.ndarray]
    classes: Classes
    kept: list[NDArray[np.bool_]] | None
    warnings: list[str]


def read_classes(members: Sequence[StoredArray], options: Options) -> SplitLabels:
    """Reads names, numbers or one-hot rows. The training split comes first."""
    given = options.schema.class_names
    labels = [_read_labels(member) for member in members]
    kept = [split.drop_missing(given) for split in labels] if options.skip_unlabelled else None
    width = math.prod(members[0].shape[1:])
    one_hot = [str(number) for number in range(width)] if width > 1 else None
    classes = labels[0].classes(given or one_hot)
    ys = [split.numbers(classes) for split in labels]
    return SplitLabels(ys, classes, kept, classes.warnings(ys[0]))


def read_values(members: Sequence[StoredArray], options: Options) -> SplitLabels:
    """Reads the labels of a regression, among which NaN is a missing one."""
    ys, kept = [], []
    for member in members:
        if math.prod(member.shape[1:]) > 1:
            raise DataError(
                f"{member.what} has the shape {member.shape}, but a regression predicts one number "
                "for each example. Save one column of it as the label."
            )
        if member.dtype.kind in "SU":
            raise DataError(f"{member.what} holds text. {numeric_labels.REMEDY}")
        with np.errstate(all="ignore"):
            y = member.read().reshape(-1).astype(np.float64)
        rows = ~np.isnan(y) if options.skip_unlabelled else np.ones(len(y), bool)
        numeric_labels.check_any_labelled(rows, member.what)
        numeric_labels.check_values(np.where(rows, y, 0), range(len(y)), member.what)
        ys.append(y[rows])
        kept.append(rows)
    warnings = numeric_labels.check_spread(ys[0], members[0].what, options.schema)
    return SplitLabels(ys, NO_CLASSES, kept if options.skip_unlabelled else None, warnings)


def read_annotation(
    member: StoredArray, row_count: int, kept: NDArray[np.bool_] | None, flag: str
) -> Annotation:
    """Reads the rows that are `kept` of the array that `flag` names."""
    if member.shape[:1] != (row_count,) or math.prod(member.shape[1:]) != 1:
        raise DataError(
            f"{member.what} has the shape {member.shape}, but {flag} needs one number or name for "
            f"each of the {row_count:,} examples."
        )
    rows = np.arange(row_count) if kept is None else np.flatnonzero(kept)
    annotation = Annotation(member.what)
    annotation.add(member.read().reshape(-1)[rows], rows.tolist())
    return annotation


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
