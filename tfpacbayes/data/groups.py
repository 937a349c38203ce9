"""Which examples belong together, such as the rows of one patient."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.class_names import name_of
from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.text import listed
from tfpacbayes.errors import CertificationError

GroupIds = NDArray[np.uint64]
NO_NAMES = ("", "nan", "<NA>", "NaT")


def names_of(values: Any, what: str) -> NDArray[np.str_]:
    """One name for each example. 7, 7.0 and "7" are the same."""
    values = np.asarray(values)
    if not values.ndim or values.size != len(values):
        raise CertificationError(
            f"Expected {what} with one value for each example, received shape {values.shape}."
        )
    given = (values.astype(str) if values.dtype.kind in "fM" else values).reshape(-1).tolist()
    names = {value: name_of(value) for value in set(given)}
    return np.array([names[value] for value in given], str)


def group_ids(values: Any) -> GroupIds:
    """Eight bytes for each example that depend on the name of its group alone."""
    names, positions = np.unique(names_of(values, "groups"), return_inverse=True)
    unnamed = np.isin(names, NO_NAMES)[positions]
    if unnamed.any():
        raise CertificationError(
            f"Example {unnamed.argmax()} has no group. Fill it in, or remove the example."
        )
    digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in names)
    return np.frombuffer(digests, "<u8")[positions]


def taken_from(x: GivenInputs, groups: GivenGroups) -> tuple[Any, GroupIds | None]:
    """The inputs without the column that `groups` may name, and each example's group."""
    if not isinstance(groups, str):
        return x, None if groups is None else group_ids(groups)
    if not (is_frame(x) and groups in x.columns):
        has = f"it has {listed(map(str, x.columns))}" if is_frame(x) else "it is no DataFrame"
        raise CertificationError(
            f"groups={groups!r} names no column of x: {has}. Pass each example's group instead."
        )
    return x.drop(columns=groups), group_ids(x[groups])


def unit_numbers(groups: GroupIds | None, rows: int) -> NDArray[np.int64]:
    """Numbers each row's independent unit from 0: its group, or else the row itself."""
    return np.arange(rows) if groups is None else np.unique(groups, return_inverse=True)[1]
