"""What may be fitted to the rows and stored: only what several people share.

These are the usual rules of disclosure control, a threshold, top-coding and microaggregation. They
keep single rows out of a model's tables. They are no differential privacy.
"""

from __future__ import annotations

import zlib

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.groups import FEWEST_ROWS, Owners, once_for_each_owner, sorted_distinct
from tfpacbayes.data.schema import MISSING

FEWEST_TEXTS = 3  # For an n-gram.
_FEWEST_AVERAGED = 3


def owners_of(rows: NDArray[np.floating], groups: Owners | None = None) -> Owners:
    """Who each row is about: its group, or else itself together with its copies.

    Where most rows repeat another, the columns are too coarse to tell people apart, and every row
    counts.
    """
    if groups is not None:
        return groups
    owners = np.array([zlib.crc32(row.tobytes()) for row in rows])
    return owners if 2 * len(sorted_distinct(owners)) > len(rows) else np.arange(len(rows))


def pool_values(values: NDArray[np.floating], owners: Owners | None = None) -> NDArray[np.float64]:
    """Numbers whose means, quantiles and extremes give no row's value away.

    In each column, a value that five owners share stays. Any other becomes the mean of five
    owners' values around it, without those of the four most extreme owners at each end. Fewer than
    25 owners leave out and average fewer. A missing value becomes NaN, as does a column that fewer
    than five have.
    """
    owners = np.arange(len(values)) if owners is None else owners
    are_few = len(sorted_distinct(owners)) < FEWEST_ROWS
    columns = np.array(np.reshape(values, (len(values), -1)).T, np.float64, order="C")
    for column in columns:
        present = np.isfinite(column) & (column != MISSING)
        column[present] = _pool_column(column[present], owners[present], are_few)
        column[~present] = np.nan
    return columns.T.reshape(values.shape)


def most_axes(rows: int) -> int:
    """How many principal axes of so many rows may be stored. All of them would span each row."""
    return rows // FEWEST_ROWS


def basis_after(axes: NDArray[np.floating], rows: int, size: int) -> NDArray[np.floating]:
    """`size` orthonormal columns: the rows' leading `axes`, as far as allowed, then random."""
    leading = axes[:, : most_axes(rows)]
    if leading.shape[1] >= size:
        return leading[:, :size]
    random = np.random.default_rng(0).normal(size=(len(axes), size - leading.shape[1]))
    return np.linalg.qr(np.hstack([leading, random]))[0]


def clip_lengths(rows: NDArray[np.floating]) -> NDArray[np.floating]:
    """The longest rows cut to the length of the fifth, so that none has an axis to itself."""
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
    limit = np.sort(lengths, axis=0)[-min(FEWEST_ROWS, len(rows))]
    return rows * (limit / np.maximum(lengths, limit + 1e-30)).astype(rows.dtype)


def _pool_column(
    values: NDArray[np.float64], owners: Owners, are_few: bool
) -> NDArray[np.float64] | float:
    ordered, owners = once_for_each_owner(values, owners)
    if are_few:  # Nothing would be left of so few groups, so each of their distinct values counts.
        owners = np.arange(len(ordered))
    from_below, from_above = (np.unique(o, return_index=True)[1] for o in (owners, owners[::-1]))
    if len(from_below) < FEWEST_ROWS:
        return np.nan
    left_out = min(FEWEST_ROWS - 1, len(from_below) // FEWEST_ROWS)
    start, stop = np.sort(from_below)[left_out], len(ordered) - np.sort(from_above)[left_out]
    distinct, first, counts = np.unique(ordered, return_index=True, return_counts=True)
    around = _one_of_each_hand(owners[start:stop], first + (counts - 1) / 2 - start)
    means = ordered[start + around].mean(axis=0)
    return np.where(counts >= FEWEST_ROWS, distinct, means)[np.searchsorted(distinct, values)]


def _one_of_each_hand(owners: Owners, places: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each place in `owners`, a column of up to five near it that are of different owners.

    The owners are dealt, as they first appear, into five hands, and each hand gives its nearest
    place. So where no owner repeats, these are five places in a row.
    """
    _, first, numbers = np.unique(owners, return_index=True, return_inverse=True)
    hands = np.clip(len(first) // _FEWEST_AVERAGED, _FEWEST_AVERAGED, FEWEST_ROWS)
    gap = 2 * len(owners)  # The hands lie so far apart on one line, which is searched once.
    line = np.sort(gap * (first.argsort().argsort() % hands)[numbers] + np.arange(len(owners)))
    wanted = gap * np.arange(hands)[:, None] + places.clip(0, len(owners) - 1)
    return line[np.searchsorted((line[1:] + line[:-1]) / 2, wanted)] % gap
