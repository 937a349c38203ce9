"""Finds a column that behaves as a group: its unseen values are much harder than unseen rows.

Cross-validation by rows and by values judges each suspect.
Where the training data is joined, only the counted rows whose value is in it are judged.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import quote
from tfpacbayes.diagnostics import forest, group_suspects
from tfpacbayes.diagnostics.column_kinds import ColumnKinds
from tfpacbayes.diagnostics.group_suspects import FEWEST_SHARED, MANY_VALUES, Suspect
from tfpacbayes.diagnostics.rows import Rows, numbered, standardised
from tfpacbayes.diagnostics.signs import Sign

_FEW_ROWS = 200
_FOLDS = 3
_LIKENESS_COLUMNS = 60
_Z_BESIDE_GROUPS = 4.0
_LEAST_LIKENESS = forest.Gap(ratio=1.5, share=0.0, z=4.0)


class Found(NamedTuple):
    """The rows, grouped by the column that was found, and the sign."""

    rows: Rows
    sign: Sign


def find(rows: Rows, kinds: ColumnKinds, recurring: Collection[str]) -> list[Found]:
    """The columns that account for the dependence which the known groups leave, finest first."""
    grouped, found = rows, []
    for suspect in group_suspects.find(rows, kinds, recurring):
        # A coarser column, such as a patient's age, must show what the finer one does not.
        if rows.in_training is None:
            sign = _sign(rows, grouped, kinds, suspect)
        else:
            sign = _sign_across(grouped, kinds, suspect)
        if sign:
            # Rows without a value belong to no group.
            groups, own = numbered(suspect.column), len(rows) + np.arange(len(rows))
            groups = numbered(np.where(np.isnan(suspect.column), own, groups))
            grouped = dataclasses.replace(rows, groups=groups, group_name=suspect.feature.name)
            found.append(Found(grouped, sign))
    return found


def _model(rows: Rows, kinds: ColumnKinds, suspect: Suspect, values: np.ndarray) -> forest.Forest:
    # Rows and people are often numbered class by class, which would make unseen ones easy too.
    columns = ~kinds.identifiers()
    if suspect.position is not None:
        fixes_label = numbered(values * len(rows) + numbered(rows.y)).max() == values.max()
        columns[suspect.position] = not (suspect.feature.categorical or fixes_label)
    return forest.Forest(rows, columns)


def _gap(rows: Rows, kinds: ColumnKinds, suspect: Suspect) -> forest.Gap | None:
    """How much harder unseen values are than unseen units. None if they are the same thing."""
    rows = rows.only(suspect.sample)
    values, units = numbered(suspect.column[suspect.sample]), numbered(rows.units())
    cells = numbered(values * len(units) + units)
    if cells.max() == values.max() or units.max() < _FOLDS:
        return None
    model = _model(rows, kinds, suspect, values)
    on_new_values = model.cross_predict(_folds(values))
    on_new_units = [model.losses(model.cross_predict(_folds(units)))]
    if suspect.distinct >= MANY_VALUES:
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


def _sign(rows: Rows, grouped: Rows, kinds: ColumnKinds, suspect: Suspect) -> Sign | None:
    """A sign, if the column behaves as a group even beside those that `grouped` has."""
    gap = _gap(grouped, kinds, suspect)
    if not (gap and suspect.is_shown_by(gap)):
        return None
    if rows.groups is not None and gap.z < _Z_BESIDE_GROUPS:
        return None  # A few groups that share a value by chance would be enough.
    whole = gap if grouped is rows else _gap(rows, kinds, suspect) or gap
    ratio = forest.times(max(gap.ratio, whole.ratio))
    unseen = "rows" if rows.groups is None else f"values of {quote(rows.group_name or 'the group')}"
    cause = (
        f"the column {quote(suspect.feature.name)} behaves as a group: a quick model's error on "
        f"unseen values of it is {ratio} that on unseen {unseen}"
    )
    return Sign("group", cause, (suspect.feature,))


def _sign_across(both: Rows, kinds: ColumnKinds, suspect: Suspect) -> Sign | None:
    """A sign, if the training rows of a counted row's own value give that row away."""
    assert both.in_training is not None
    counted_rows, share = (~both.in_training).sum(), ~np.isnan(suspect.column[~both.in_training])
    rows, training = both.only(suspect.sample), both.in_training[suspect.sample]
    values = numbered(suspect.column[suspect.sample])
    counted = ~training & np.isin(values, values[training])
    if both.groups is not None:  # What a finer column has explained is not asked again.
        counted &= ~np.isin(rows.units(), both.groups[both.in_training])
    if counted.sum() < FEWEST_SHARED or len(np.unique(values[training])) < 2 * _FOLDS:
        return None
    is_group, are_few = False, counted_rows < _FEW_ROWS
    is_name = suspect.is_name()
    if not rows.lacks_training_labels() and (is_name or suspect.is_many or not are_few):
        model, folds = _model(rows, kinds, suspect, values), _folds(values)
        everywhere, at = np.ones(len(rows), bool), np.arange(len(rows))
        each = np.stack([model.predict(training & (folds != f), everywhere) for f in range(_FOLDS)])
        unseen, seen = each[folds, at], [each[(folds + 1) % _FOLDS, at]]
        if suspect.distinct >= MANY_VALUES:
            cells = 2 * values + training
            seen.append(unseen + _effects(model.targets - unseen, values, cells))
        better = min((model.losses(found)[counted] for found in seen), key=np.mean)
        gap = forest.gap(better, model.losses(unseen)[counted], values[counted])
        is_group = suspect.is_shown_by(gap)
    # Without labels, or from few of them, a model shows little. The inputs still show a person.
    if (rows.lacks_training_labels() or are_few) and suspect.is_many and is_name:
        is_group |= _likeness(rows, kinds, suspect, values, counted).reaches(_LEAST_LIKENESS)
    if not is_group:
        return None
    cause = (
        f"the column {quote(suspect.feature.name)} behaves as a group, and {share.mean():.0%} of "
        "the rows have a value of it that is also in the training data"
    )
    is_number = suspect.position is not None and not suspect.feature.categorical
    return Sign("group", cause, (suspect.feature._replace(in_table=not is_number),))


def _likeness(
    rows: Rows, kinds: ColumnKinds, suspect: Suspect, values: np.ndarray, counted: np.ndarray
) -> forest.Gap:
    """How much farther a counted row is from a training row of the next value than of its own."""
    columns = ~kinds.identifiers() & (np.arange(len(rows.values)) != suspect.position)
    x = standardised(rows.values[np.flatnonzero(columns)[:_LIKENESS_COLUMNS]]).T
    known, firsts = np.unique(values[rows.in_training], return_index=True)
    others, own = x[rows.in_training][firsts], np.searchsorted(known, values[counted])
    near, far = (
        np.square(x[counted] - others[at % len(known)]).sum(axis=1) for at in (own, own + 1)
    )
    return forest.gap(near, far, values[counted])
