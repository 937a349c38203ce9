"""Finds named columns that give the label away, as one does that is filled in after the outcome.

A simple rule must read the label off the column with few slips. That alone would also catch a
strong and honest feature, so the other columns must do much worse, unless the match is exact.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfpacbayes.data.names import quote
from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.rows import Rows, dense_ranks, kinds_of
from tfpacbayes.diagnostics.signs import Sign

_FEWEST_ROWS = 20  # In fewer, anything happens by chance.
_FEWEST_RARE = 5  # Rows outside the commonest class.
_MOST_ROWS, _MOST_CELLS, _FOREST_ROWS = 20_000, 2**23, 3000
_FEW_CATEGORIES, _FEW_NUMBERS = 32, 6  # Beyond the number of classes.
_MANY_AMOUNTS = 50
_SLIPS, _RARE_SLIPS = 0.07, 0.01
_FALSE_ALARMS = 1e-4
# How much of a class must have a value, if no other has. A mere flag does so in many a true rule.
_LEAST_FILLED, _LEAST_FLAGGED = 0.5, 0.8
_FOLDS = 3
_LEAST_GAP = forest.Gap(ratio=2.0, share=0.05, z=3.0)
_LEAST_FOR_COPY = forest.Gap(ratio=1.5, share=0.0, z=2.0)  # It has one value for each class.


class _Rule(NamedTuple):
    """How a column gives the label away.

    Attributes:
        how: In words.
        answers: The class that it gives each row, or -1 where it gives none.
        least_gap: How much more the other columns must err, or None if it is too good for an
            honest feature however easy the task is.
    """

    how: str
    answers: NDArray[np.intp]
    least_gap: forest.Gap | None


def find(rows: Rows) -> list[Sign]:
    """A sign for each such column."""
    # Of the numbers that stand for a text, any one shows where it is empty or the same.
    firsts = {feature: i for i, feature in reversed(list(enumerate(rows.features)))}
    named = sorted(i for feature, i in firsts.items() if feature.is_named)
    # Without its only column, there would be no model.
    if not named or len(firsts) == 1 or len(rows) < _FEWEST_ROWS:
        return []
    most = min(_MOST_ROWS, _MOST_CELLS // len(rows.features))
    rows = rows.only(np.random.default_rng(0).permutation(len(rows))[:most])
    classes = dense_ranks(rows.y)
    if rows.regression and classes.max() >= _MANY_AMOUNTS:
        how = "it is the label, or the label in other units"
        found = {
            i: how
            for i in named
            if not rows.features[i].categorical and _is_monotone(rows.values[i], classes)
        }
    else:
        found = _judge(dataclasses.replace(rows, y=classes, regression=False), named)
    return [
        Sign(
            "leak",
            f"the column {quote(rows.features[i].name)} gives the label away: {how}",
            (rows.features[i],),
        )
        for i, how in found.items()
    ]


def _judge(rows: Rows, named: list[int]) -> dict[int, str]:
    """How each column gives the class away, of those whose rule is exact or beats the others."""
    # The rows of one group may all be lucky together.
    chance = (_FALSE_ALARMS / len(named)) ** (len(rows) / len(np.unique(rows.units())))
    rules = [
        (i, rule)
        for i in named
        for rule in _rules(rows.values[i], rows.features[i].categorical, rows.y, chance)
    ]
    found = {i: rule.how for i, rule in reversed(rules) if not rule.least_gap}
    if any(i not in found for i, _ in rules):
        # One leak must not excuse another, nor a row number in a file that is sorted by class.
        kinds = kinds_of(rows)
        columns = ~(kinds.unique & kinds.whole)
        suspects = {rows.features[i] for i, _ in rules}
        columns &= np.array([feature not in suspects for feature in rows.features])
        # The rows are shuffled, so these are a sample that keeps a rare class whole.
        chosen = np.sort(np.argsort(_places_in_class(rows.y), kind="stable")[:_FOREST_ROWS])
        y, model = rows.y[chosen], forest.Forest(rows.only(chosen), columns)
        guesses = model.cross_predict(np.arange(len(y)) % _FOLDS).argmax(axis=1)
        others = guesses != model.targets.argmax(axis=1)
        for i, rule in rules:
            speaks = rule.answers[chosen] >= 0
            if rule.least_gap and speaks.any():
                slips = 1.0 * (rule.answers[chosen] != y)[speaks]
                gap = forest.gap(slips, 1.0 * others[speaks], np.arange(len(slips)))
                if gap.reaches(rule.least_gap):
                    found.setdefault(i, rule.how)
    return dict(sorted(found.items()))


def _places_in_class(classes: NDArray[np.intp]) -> NDArray[np.intp]:
    order = np.argsort(classes, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return places


def _rules(
    column: NDArray[np.float32], categorical: bool, classes: NDArray[np.intp], chance: float
) -> Iterator[_Rule]:
    """The simple rules that read the class off a column, better than `chance` would."""
    values, sizes, count = dense_ranks(column), np.bincount(classes), len(classes)
    counts = np.bincount(values)
    if len(counts) < 2 or len(sizes) < 2:
        return
    few = len(sizes) + (_FEW_CATEGORIES if categorical else _FEW_NUMBERS)
    if len(counts) <= min(few, max(len(sizes), count / 5)) and 2 * len(sizes) <= count:
        answers = _commonest(values, classes)[values]
        slips = int((answers != classes).sum())
        guessing = count - sizes.max()
        is_one_to_one = len(counts) == len(sizes) == len(np.unique(answers))
        # Each value could be lucky with its first row.
        is_sure = special.bdtr(slips, count - len(counts), guessing / count) <= chance
        how = f"it matches the label in {(count - slips) * 100 // count}% of the rows"
        if is_one_to_one and slips <= _RARE_SLIPS * guessing and guessing >= _FEWEST_RARE:
            yield _Rule(f"{how}, as a copy would", answers, None)
        elif is_sure and slips <= min(_SLIPS * count, guessing / 2):
            yield _Rule(how, answers, _LEAST_FOR_COPY if is_one_to_one else _LEAST_GAP)
    missing = np.isnan(column)
    least = _LEAST_FILLED if len(counts) > 2 or missing.any() else _LEAST_FLAGGED
    for side, how, by_gap in (
        (~missing, "it is filled in for one outcome only", True),
        (missing, "it is missing for one outcome only", True),
        (~missing & (column != 0), "it is zero or empty for every outcome but one", False),
        (values != counts.argmax(), "it has one value for every outcome but one", False),
    ):
        size = int(side.sum())
        # Among many classes, a graded symptom may well belong to one alone.
        if size in (0, count) or (not by_gap and len(sizes) > 2 and len(counts) <= few):
            continue
        within = np.bincount(classes[side])
        outcome, hits = int(within.argmax()), int(within.max())
        # Many an honest feature points to a class in part. Only one that hardly errs is doubted.
        allowed = _SLIPS if hits >= (1 - _SLIPS) * sizes[outcome] else _RARE_SLIPS
        if (
            size - hits <= allowed * min(size, count - sizes[outcome])
            and hits >= least * sizes[outcome]
            and special.bdtrc(hits - 1, size, sizes[outcome] / count) <= chance
        ):
            slips = size + sizes[outcome] - 2 * hits
            is_exact = slips <= _RARE_SLIPS * size if by_gap else not slips and len(sizes) == 2
            yield _Rule(how, np.where(side, outcome, -1), None if is_exact else _LEAST_GAP)


def _commonest(values: NDArray[np.intp], classes: NDArray[np.intp]) -> NDArray[np.intp]:
    """The commonest class of each value."""
    class_count = int(classes.max()) + 1
    pairs, counts = np.unique(values * class_count + classes, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    return pairs[np.unique(pairs // class_count, return_index=True)[1]] % class_count


def _is_monotone(column: NDArray[np.float32], ranks: NDArray[np.intp]) -> bool:
    """Whether a column rises or falls with an amount in nearly all rows, as no noisy one does."""
    known = ~np.isnan(column[:_FOREST_ROWS])
    values, ranks = dense_ranks(column[:_FOREST_ROWS][known]), ranks[:_FOREST_ROWS][known]
    if min(len(np.unique(values)), len(np.unique(ranks))) < _FEWEST_ROWS:
        return False
    correlation = np.corrcoef(values, ranks)[0, 1]
    if abs(correlation) < 0.5:
        return False
    top = int(ranks.max()) + 1
    pairs = np.sort(values * top + (ranks if correlation > 0 else top - 1 - ranks))
    distinct = np.unique(pairs)
    # In a few rows, small noise may upset no order. And many equal rows, such as zeros, show none.
    if _out_of_order(pairs % top) > _SLIPS * (len(pairs) - _MANY_AMOUNTS):
        return False
    return _out_of_order(distinct % top) <= 4 * _SLIPS * (len(distinct) - _MANY_AMOUNTS)


def _out_of_order(ranks: NDArray[np.intp]) -> int:
    """The fewest that must go for the rest never to fall."""
    ends: list[int] = []  # For each length, the least last rank of such a rest.
    for rank in ranks.tolist():
        at = bisect.bisect_right(ends, rank)
        ends[at : at + 1] = [rank]
    return len(ranks) - len(ends)
