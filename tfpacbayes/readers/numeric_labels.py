"""Checks the labels of a regression, by one rule for every reader."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import DataError

REMEDY = "With --regression, the label must be a number. For classes, leave out that flag."


def check_values(y: NDArray[np.floating], rows: Sequence[int], what: str) -> None:
    """Refuses a label that is missing, which NaN stands for, or infinite."""
    with np.errstate(over="ignore"):
        bad = np.flatnonzero(~np.isfinite(y.astype(np.float32)))
    if len(bad) and np.isnan(y[bad[0]]):
        raise DataError(
            f"{what} has a missing label in row {rows[bad[0]]}. Fill it in, or pass "
            "--skip_unlabelled to leave such rows out."
        )
    if len(bad):
        raise DataError(
            f"{what} has a label that is infinite or beyond float32 in row {rows[bad[0]]}. "
            "Correct it."
        )


def check_any_labelled(kept: NDArray[np.bool_], what: str) -> None:
    """Refuses to go on if leaving out the rows without a label leaves none."""
    if not kept.any():
        raise DataError(f"{what} has no label in any row. Check --label.")


def check_spread(y: NDArray[np.floating], what: str, schema: Schema) -> list[str]:
    """Refuses to train on a constant, and returns a warning if the label looks like two classes."""
    if schema != Schema():  # The model exists already.
        return []
    low, high = y.min(), y.max()
    if low == high:
        raise DataError(
            f"{what} holds only the value {low:g}, so there is nothing to predict. Check --label, "
            "and that the file is complete."
        )
    if np.float32(low) == np.float32(high):
        raise DataError(
            f"{what} varies only from {low:.17g} to {high:.17g}, which a model's float32 outputs "
            "cannot tell apart. Subtract a constant from the labels."
        )
    if ((y == low) | (y == high)).all():
        warning = (
            f"{what} holds only the values {low:g} and {high:g}. If those are classes, leave out "
            "--regression."
        )
        return [warning]
    return []
