"""Finds rows that are copies of each other once the columns that identify them are set aside."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import quote, quote_all
from tfpacbayes.diagnostics.rows import ColumnKinds, Rows, dense_ranks, kinds_of
from tfpacbayes.diagnostics.signs import Sign

_MANY_COPIES = 0.05  # As for the copies that nothing hides.
_FEWEST_ORIGINALS = 10
_FEWEST_HIDDEN = 3
_TRIALS = 7
_TELLING_COLUMNS = 4

_Hashes = NDArray[np.uint64]


class Copies(NamedTuple):
    """The positions of the rows that remain without copies, and any sign of hidden ones."""

    originals: NDArray[np.intp]
    sign: Sign | None


def find(rows: Rows, kinds: ColumnKinds) -> Copies:
    """Takes equal rows for copies, unless the columns have so few values that they would meet."""
    whole_rows = _hashes(rows, np.ones(len(rows.features), bool))
    plain = _originals(rows, np.ones(len(rows.features), bool), whole_rows)
    # Rows may be sorted by a column that was copied with them.
    for aside in (kinds.identifiers(), kinds.unique & (kinds.whole | kinds.ordered)):
        if aside.all() or not (aside.any() or rows.groups is not None):
            continue
        hashes = _hashes(rows, ~aside)
        originals = _originals(rows, ~aside, hashes)
        # Copies that nothing hides are paid for already, unless another group's name hides them.
        hidden = _count_distinct(whole_rows, rows) - len(originals)
        if hidden >= _MANY_COPIES * len(rows):
            across = 2 * (_count_distinct(hashes, rows) - len(originals)) > hidden
            return Copies(originals, _sign(rows, aside, hidden, across))
    return Copies(plain, None)


def find_across(both: Rows, kinds: ColumnKinds) -> Copies:
    """The same for counted rows that equal training rows. It needs no labels."""
    assert both.in_training is not None
    rows = dataclasses.replace(both, y=np.zeros(len(both), np.intp))
    counted, training = ~both.in_training, both.in_training
    everything, aside = np.ones(len(rows.features), bool), kinds.identifiers()
    aside &= not aside.all()
    whole_rows, hashes = _hashes(rows, everything), _hashes(rows, ~aside)
    is_copy, is_plain = (np.isin(h[counted], h[training]) for h in (hashes, whole_rows))
    hidden = int((is_copy & ~is_plain).sum())
    originals = np.sort(np.unique(hashes, return_index=True)[1])
    if hidden < max(_FEWEST_HIDDEN, _MANY_COPIES * len(is_copy)):
        return Copies(originals, None)
    nearly_equal = [
        np.isin(part[counted][~is_copy], part[training]).sum() / max(1, (~is_copy).sum())
        for part in _hashes_of_most(rows, ~aside)
    ]
    # Where all are copies, the training rows alone show how often rows meet.
    distinct = rows.only(originals)
    if max(map(np.median, (nearly_equal, _nearly_equal(distinct, ~aside)))) >= is_copy.mean() / 2:
        return Copies(originals, None)
    apart = quote_all(
        dict.fromkeys(rows.features[index].name for index in np.flatnonzero(aside)), 5
    )
    cause = f"{hidden / len(is_copy):.0%} of the rows are in the training data, apart from {apart}"
    return Copies(originals, Sign("copies", cause))


def find_repeated(rows: Rows) -> list[Sign]:
    """For rows that may lack the inputs: equal ones that share a name, or several measurements."""
    whole_rows = _hashes(rows, np.ones(len(rows.features), bool))
    _, firsts, counts = np.unique(whole_rows, return_index=True, return_counts=True)
    # Copies within one group add no evidence.
    counted = len(rows) if rows.groups is None else _count_distinct(whole_rows, rows)
    copied = (counted - len(firsts)) / len(rows)
    kinds = kinds_of(rows.only(firsts))
    are_telling = (kinds.unique & kinds.whole)[:-1].any() or kinds.unique.sum() >= _TELLING_COLUMNS
    if copied < _MANY_COPIES or (counts > 1).sum() < _FEWEST_ORIGINALS or not are_telling:
        return []
    return [Sign("copies", f"{copied:.0%} of the rows are copies of others")]


def _count_distinct(hashes: _Hashes, rows: Rows) -> int:
    """How many rows differ in their hash or their group."""
    if rows.groups is not None:
        hashes = _mix(hashes + rows.groups.astype(np.uint64))
    return len(np.unique(hashes))


def _originals(rows: Rows, columns: NDArray[np.bool_], hashes: _Hashes) -> NDArray[np.intp]:
    """The first of each set of equal rows, or all rows if those are equal by chance."""
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    if (counts > 1).sum() < _FEWEST_ORIGINALS:
        return np.arange(len(rows))
    # Where rows are equal by chance, many more are nearly equal. Beside true copies, few are.
    nearly_equal = _nearly_equal(rows.only(np.sort(firsts)), columns)
    by_chance = np.median(nearly_equal) >= (1 - len(firsts) / len(rows)) / 2
    return np.arange(len(rows)) if by_chance else np.sort(firsts)


def _nearly_equal(rows: Rows, columns: NDArray[np.bool_]) -> list[float]:
    """The share of the rows that equal another in most of the columns, in a few trials."""
    return [1 - len(np.unique(hashes)) / len(rows) for hashes in _hashes_of_most(rows, columns)]


def _hashes_of_most(rows: Rows, columns: NDArray[np.bool_]) -> Iterator[_Hashes]:
    positions, random = np.flatnonzero(columns), np.random.default_rng(0)
    for _ in range(_TRIALS):
        most = np.zeros_like(columns)
        most[random.permutation(positions)[: 2 * len(positions) // 3]] = True
        yield _hashes(rows, most)


def _hashes(rows: Rows, columns: NDArray[np.bool_]) -> _Hashes:
    """Of each row's label, and its values in some columns."""
    hashes = _mix(dense_ranks(rows.y).astype(np.uint64))
    for index in np.flatnonzero(columns):
        hashes = _mix(hashes + rows.values[index].view(np.uint32))
    return hashes


def _mix(words: _Hashes) -> _Hashes:
    words = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))


def _sign(rows: Rows, aside: NDArray[np.bool_], hidden: int, across_groups: bool) -> Sign:
    features = tuple(dict.fromkeys(rows.features[index] for index in np.flatnonzero(aside)))
    found = f"{hidden / len(rows):.0%} of the rows are copies of others"
    if rows.groups is not None and across_groups:
        found += f" with another {quote(rows.group_name or 'group')}"
    if features:
        found += f", apart from {quote_all((feature.name for feature in features), 5)}"
    return Sign("copies", found, () if rows.groups is not None and across_groups else features)
