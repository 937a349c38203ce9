"""Finds a distribution that changes from the first rows to the last, as it may over time."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.data.names import quote_all
from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.rows import ColumnKinds, Rows, dense_ranks

_PERIODS, _PARTS = 6, 10
_FEWEST_ROWS = 3 * _PERIODS * _PARTS
_MOST_ROWS = 30_000
_MOST_CELLS = 2**22
_FEWEST_FOR_FOREST, _FOREST_ROWS = 500, 4000
_CATEGORIES = 5
_FALSE_ALARMS = 1e-6
_LABEL_CHANGE, _INPUT_CHANGE = 0.005, 0.05  # The share of the variance that lies between periods.
_LEAST_GAP = forest.Gap(ratio=1.15, share=0.1, z=4.0)


def find(rows: Rows, kinds: ColumnKinds) -> str | None:
    """What changes along the file, if anything: the labels, the inputs or their relation."""
    if _is_sorted_by_label(rows):
        return None
    random = np.random.default_rng(0)
    order = random.permutation(len(rows))
    if rows.groups is not None and _is_sticky(rows.groups, 0.5):
        # One group after another is no drift, so each gets one say.
        order = order[np.unique(rows.groups[order], return_index=True)[1]]
    if len(order) < _FEWEST_ROWS:
        return None
    # A date or a batch's name changes along any file that is in order.
    clocks = kinds.identifiers() | [_is_sticky(column, 0.1) for column in rows.values]
    most = max(_FEWEST_ROWS, min(_MOST_ROWS, _MOST_CELLS // len(rows.values)))
    rows = rows.only(np.sort(order[:most]))
    changes = []
    if _change(rows.y, not rows.regression, tests=1) >= _LABEL_CHANGE:
        changes.append("the labels")
    by_column: dict[str, float] = {}
    for feature, column, is_clock in zip(rows.features, rows.values, clocks, strict=True):
        if not is_clock:  # A text has several features of one name.
            change = _change(column, feature.categorical, tests=len(rows.values))
            by_column[feature.name] = max(change, by_column.get(feature.name, 0))
    names = [name for name, change in by_column.items() if change >= _INPUT_CHANGE]
    if names:
        names.sort(key=lambda name: -by_column[name])
        changes.append("the images" if rows.are_pixels else f"the values of {quote_all(names[:3])}")
    if not changes and len(rows) >= _FEWEST_FOR_FOREST and _relation_changes(rows, ~clocks):
        changes.append("the labels that go with the same inputs")
    return " and ".join(changes) or None


def _is_sorted_by_label(rows: Rows) -> bool:
    """Whether the file is sorted so, or is a few such files joined."""
    if rows.regression:
        rises, falls = (rows.y[1:] > rows.y[:-1]).sum(), (rows.y[1:] < rows.y[:-1]).sum()
        return bool(min(rises, falls) <= 0.02 * (rises + falls) + 2)
    return bool((rows.y[1:] != rows.y[:-1]).sum() < 3 * len(np.unique(rows.y)))


def _is_sticky(column: np.ndarray, share: float) -> bool:
    """Whether the value changes from row to row at most a `share` as often as if shuffled."""
    values = column[:_MOST_ROWS]
    missing = np.isnan(values)
    changes = ((values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1])).mean()
    if changes > share:  # Most columns are spared the sort.
        return False
    by_chance = 1 - np.square(np.unique(values, return_counts=True)[1] / len(values)).sum()
    return bool(changes <= share * by_chance)


def _change(column: np.ndarray, categorical: bool, tests: int) -> float:
    """The greatest share of variance that periods explain, among the changes beyond chance.

    Chance is judged by the parts of one period, so rows that merely resemble the next do not count.
    """
    size = len(column) // (_PERIODS * _PARTS)
    kept = np.linspace(0, len(column) - 1, size * _PERIODS * _PARTS).round().astype(np.intp)
    aspects = _aspects(column[kept], categorical)
    parts = aspects.reshape(-1, _PERIODS, _PARTS, size).mean(axis=3)
    between = parts.mean(axis=2).var(axis=1, ddof=1)
    chance = np.maximum(parts.var(axis=2, ddof=1).mean(axis=1) / _PARTS, 1e-12)
    p = special.fdtrc(_PERIODS - 1, _PERIODS * (_PARTS - 1), between / chance)
    found = p < _FALSE_ALARMS / tests
    return float(((between - chance)[found] / aspects[found].var(axis=1)).max(initial=0))


def _aspects(column: np.ndarray, categorical: bool) -> NDArray[np.float64]:
    """What may drift: how common each of the commonest categories is, or the level and spread."""
    values = dense_ranks(column)
    counts = np.bincount(values)
    if categorical:
        return (values == np.argsort(-counts, kind="stable")[:_CATEGORIES, None]).astype(np.float64)
    ranks = ((np.cumsum(counts) - counts / 2) / len(values))[values]
    return np.stack([ranks, np.abs(ranks - 0.5)])


def _relation_changes(rows: Rows, columns: NDArray[np.bool_]) -> bool:
    """Whether late rows are predicted better from a mixture with late rows than from early ones."""
    random = np.random.default_rng(0)
    rows = rows.only(np.sort(random.permutation(len(rows))[:_FOREST_ROWS]))
    model = forest.Forest(rows, columns)
    early = np.arange(len(rows) // 2)
    test, late = np.array_split(random.permutation(np.arange(len(early), len(rows))), 2)
    mixed = np.concatenate([late, random.permutation(early)[len(late) :]])
    better, worse = (model.losses(model.predict(train, test), test) for train in (mixed, early))
    return forest.gap(better, worse, dense_ranks(rows.units()[test])).reaches(_LEAST_GAP)
