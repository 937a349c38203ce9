"""Finds a column that behaves as a group: its unseen values are much harder than unseen rows.

Cheap statistics pick a few suspects, and cross-validation by rows and by values then judges them.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.text import quote
from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.column_kinds import ColumnKinds
from tfpacbayes.diagnostics.rows import Feature, Rows, numbered, standardised
from tfpacbayes.diagnostics.signs import Sign

_FEWEST_VALUES = 8
# A column with fewer values is an ordinary category, unless the other columns tell them apart too.
_MANY_VALUES = 20
_LARGEST_SHARE = 0.3
_REPEATED_SHARE = 0.3
_SAMPLE_ROWS = 3000
_SAMPLE_VALUES = 60
_PROBES = 24  # So many columns stand for all, in judging how alike the rows of a value are.
_LABEL_COHESION, _INPUT_COHESION = 0.04, 0.08
_MOST_SUSPECTS = 5
_FOLDS = 3
# The second is for easy tasks, in which even a manifold error is small.
_LEAST_GAPS = (forest.Gap(ratio=1.15, share=0.08, z=3.0), forest.Gap(ratio=3.0, share=0.02, z=3.0))
_LIKE_A_NAME = re.compile(r"(?i:(^|[\W_])(id|name|code|no|nr|number)$)|[a-z]I[dD]$")


class Found(NamedTuple):
    """The rows, grouped by the column that was found, and the sign."""

    rows: Rows
    sign: Sign


class _Suspect(NamedTuple):
    feature: Feature
    position: int | None  # None for a column that is ignored.
    column: NDArray[np.float32]
    distinct: int
    sample: NDArray[np.intp]
    cohesion: float


def find(rows: Rows, kinds: ColumnKinds) -> Found | None:
    """The finest column that accounts for the dependence which the known groups leave."""
    suspects = sorted(_suspects(rows), key=lambda suspect: -suspect.cohesion)
    grouped, found = rows, None
    for suspect in sorted(_distinct(suspects), key=lambda suspect: -suspect.distinct):
        # A coarser column, such as a patient's age, must show what the finer one does not.
        gap = _gap(grouped, kinds, suspect)
        if gap and any(map(gap.reaches, _LEAST_GAPS)):
            whole = gap if grouped is rows else _gap(rows, kinds, suspect) or gap
            groups = numbered(suspect.column)
            grouped = dataclasses.replace(rows, groups=groups, group_name=suspect.feature.name)
            found = Found(grouped, _sign(rows, suspect, max(gap.ratio, whole.ratio)))
    return found


def _suspects(rows: Rows) -> Iterator[_Suspect]:
    """The columns whose values repeat, in rows that are more alike than a trend would make them."""
    columns: list[tuple[Feature, int | None, NDArray[np.float32]]] = [
        (Feature(name, is_named=True, in_table=True), None, column)
        for name, column in rows.ignored.items()
    ]
    if not rows.are_pixels:
        columns += zip(rows.features, range(len(rows.values)), rows.values, strict=True)
    probed = np.random.default_rng(0).permutation(len(rows.values))[:_PROBES]
    probes = standardised(rows.values[probed]).T
    targets = rows.targets()
    for feature, position, column in columns:
        counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        if (
            len(counts) < _FEWEST_VALUES
            or counts.max() > _LARGEST_SHARE * counts.sum()
            or counts[counts > 1].sum() < _REPEATED_SHARE * len(rows)
        ):
            continue
        sample = _whole_values(column)
        values = numbered(column[sample])
        is_ordered = not feature.categorical
        of_label = _cohesion(values, targets[sample], is_ordered)
        of_inputs = _cohesion(values, probes[sample][:, probed != position], is_ordered)
        if of_label > 0.9 and not rows.regression and len(counts) < 2 * len(np.unique(rows.y)):
            continue  # It is the label by another name.
        is_many = counts.sum() ** 2 >= _MANY_VALUES * np.square(counts).sum()
        if of_inputs >= _INPUT_COHESION or (is_many and of_label >= _LABEL_COHESION):
            yield _Suspect(feature, position, column, len(counts), sample, of_label + of_inputs)


def _whole_values(column: NDArray[np.float32]) -> NDArray[np.intp]:
    """A sample of the rows that keeps those of one value together, as a plain one would not."""
    present = np.flatnonzero(~np.isnan(column))
    if len(present) <= _SAMPLE_ROWS:
        return present
    random = np.random.default_rng(0)
    values = numbered(column[present])
    counts = np.bincount(values)
    quotas = np.minimum(counts, _SAMPLE_ROWS // min(len(counts), _SAMPLE_VALUES))
    order = random.permutation(len(counts))
    quotas[order[np.cumsum(quotas[order]) > _SAMPLE_ROWS]] = 0
    return present[random.random(len(present)) < (quotas / counts)[values]]


def _cohesion(values: NDArray[np.intp], vectors: np.ndarray, is_ordered: bool) -> float:
    """The share of the vectors' variance that lies between one value and the next.

    It is 0 if the values' means follow a trend, as they do for an age or an hour.
    """
    counts = np.bincount(values)
    if not vectors.shape[1] or not 2 < len(counts) < len(values):
        return 0.0
    means = np.stack([np.bincount(values, part) for part in vectors.T], axis=1) / counts[:, None]
    within = np.square(vectors - means[values]).sum() / (len(values) - len(counts))

    def between(step: int) -> float:
        """The variance between values that are `step` apart, less what chance gives."""
        chance = 1 / counts[step:] + 1 / counts[:-step]
        apart = np.square(means[step:] - means[:-step]).sum(axis=1) - within * chance
        return max(0.0, float(np.average(apart, weights=1 / chance)) / 2)

    near = between(1)
    far = np.mean([between(max(1, len(counts) // part)) for part in (2, 3, 4)])
    if is_ordered and near < far / 2:
        return 0.0
    return float(near / (near + within)) if near else 0.0


def _distinct(suspects: list[_Suspect]) -> list[_Suspect]:
    """The first few, with the likeliest name among those that part the rows in one way."""
    kept: list[_Suspect] = []
    for suspect in suspects:
        same = [i for i, other in enumerate(kept) if _part_alike(suspect, other)]
        if same:
            kept[same[0]] = max(kept[same[0]], suspect, key=_looks_like_a_name)
        elif len(kept) < _MOST_SUSPECTS:
            kept.append(suspect)
    return kept


def _part_alike(one: _Suspect, other: _Suspect) -> bool:
    if one.distinct != other.distinct:
        return False
    first, second = numbered(one.column[one.sample]), numbered(other.column[one.sample])
    return len(np.unique(first * len(first) + second)) == first.max() + 1 == second.max() + 1


def _looks_like_a_name(suspect: _Suspect) -> tuple[bool, bool, bool, int]:
    values = suspect.column[suspect.sample]
    return (
        suspect.position is None or suspect.feature.categorical,
        bool(_LIKE_A_NAME.search(suspect.feature.name)),
        bool((values == np.rint(values)).all()),
        -(suspect.position or 0),
    )


def _gap(rows: Rows, kinds: ColumnKinds, suspect: _Suspect) -> forest.Gap | None:
    """How much harder unseen values are than unseen units. None if they are the same thing."""
    rows = rows.only(suspect.sample)
    values, units = numbered(suspect.column[suspect.sample]), numbered(rows.units())
    cells = numbered(values * len(units) + units)
    if cells.max() == values.max() or units.max() < _FOLDS:
        return None
    # Rows and people are often numbered class by class, which would make unseen ones easy too.
    columns = ~kinds.identifiers()
    if suspect.position is not None:
        fixes_label = numbered(values * len(rows) + numbered(rows.y)).max() == values.max()
        columns[suspect.position] = not (suspect.feature.categorical or fixes_label)
    model = forest.Forest(rows, columns)
    on_new_values = model.cross_predict(_folds(values))
    on_new_units = [model.losses(model.cross_predict(_folds(units)))]
    if suspect.distinct >= _MANY_VALUES:
        # Trees are slow to learn an effect for each of many values, which other models would.
        residuals = model.targets - on_new_values
        on_new_units.append(model.losses(on_new_values + _effects(residuals, values, cells)))
    return forest.gap(min(on_new_units, key=np.mean), model.losses(on_new_values), values)


def _folds(units: NDArray[np.intp]) -> NDArray[np.intp]:
    """Deals the units out in turn, so that a unit's neighbours in value are in other folds."""
    count = int(units.max()) + 1
    turns = np.tile(np.arange(_FOLDS), (count // _FOLDS + 1, 1))
    return np.random.default_rng(0).permuted(turns, axis=1).reshape(-1)[units]


def _effects(
    residuals: np.ndarray, values: NDArray[np.intp], cells: NDArray[np.intp]
) -> np.ndarray:
    """The shrunken mean residual of each row's value, over the rows outside its own cell."""

    def elsewhere(weights: np.ndarray) -> np.ndarray:
        return np.bincount(values, weights)[values] - np.bincount(cells, weights)[cells]

    sums = np.stack([elsewhere(part) for part in residuals.T], axis=1)
    return sums / (elsewhere(np.ones(len(values))) + 1)[:, None]


def _sign(rows: Rows, suspect: _Suspect, ratio: float) -> Sign:
    unseen = "rows" if rows.groups is None else f"values of {quote(rows.group_name or 'the group')}"
    cause = (
        f"the column {quote(suspect.feature.name)} behaves as a group: a quick model's error on "
        f"unseen values of it is {forest.times(ratio)} that on unseen {unseen}"
    )
    return Sign("group", cause, (suspect.feature,))
