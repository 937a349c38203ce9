"""Finds a column that behaves as a group: its unseen values are much harder than unseen rows.

Cheap statistics pick a few suspects, and cross-validation by rows and by values judges each.
Where the training data is joined, only the counted rows whose value is in it are judged.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.names import quote
from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.rows import (
    ColumnKinds,
    Feature,
    Rows,
    dense_ranks,
    is_like_a_name,
    standardise,
)
from tfpacbayes.diagnostics.signs import Sign

_FEW_ROWS = 200
_FOLDS = 3
_LIKENESS_COLUMNS = 60
_Z_BESIDE_GROUPS = 4.0
_LEAST_LIKENESS = forest.Gap(ratio=1.5, share=0.0, z=4.0)

_FEWEST_VALUES = 8
# A column with fewer values is an ordinary category, unless the other columns tell them apart too.
_MANY_VALUES = 20
_LARGEST_SHARE = 0.3
_REPEATED_SHARE = 0.3
_SAMPLE_ROWS = 3000
_SAMPLE_VALUES = 60
_PROBES = 24  # So many columns stand for all, in judging how alike the rows of a value are.
_LABEL_COHESION, _INPUT_COHESION = 0.04, 0.08
# So many columns that are merely numbered are pixels, an embedding or token ids.
_BLOCK, _BLOCK_OF_INTEGERS = 100, 16
_FEWEST_SHARED, _LEAST_SHARED = 8, 0.1
_MOST_SUSPECTS = 5
# The second is for easy tasks, in which even a manifold error is small.
_LEAST_GAPS = (forest.Gap(ratio=2.0, share=0.08, z=3.0), forest.Gap(ratio=3.0, share=0.02, z=3.0))
# Of a few values, any that is unseen is a little harder. So small gaps need many, or a name.
_GAP_AMONG_MANY = forest.Gap(ratio=1.15, share=0.08, z=4.0)
_GAP_OF_A_NAME = forest.Gap(ratio=1.5, share=0.08, z=4.0)
# A measurement, such as a recipe's cement, names no group. Yet it may be the only trace of one.
_LEAST_FOR_MEASUREMENT = forest.Gap(ratio=3.0, share=0.25, z=5.0)
_FEWEST_MEASURED = 3  # Rows to a value. Symmetry alone makes pairs.


class GroupColumn(NamedTuple):
    """The rows, grouped by the column that was found, and the sign."""

    rows: Rows
    sign: Sign


def find(rows: Rows, kinds: ColumnKinds, recurring: Collection[str]) -> list[GroupColumn]:
    """The columns that account for the dependence which the known groups leave, finest first."""
    grouped, found = rows, []
    for suspect in _likeliest_suspects(rows, kinds, recurring):
        # A coarser column, such as a patient's age, must show what the finer one does not.
        if rows.in_training is None:
            sign = _sign(rows, grouped, kinds, suspect)
        else:
            sign = _sign_across(grouped, kinds, suspect)
        if sign:
            # Rows without a value belong to no group.
            groups, own = dense_ranks(suspect.column), len(rows) + np.arange(len(rows))
            groups = dense_ranks(np.where(np.isnan(suspect.column), own, groups))
            grouped = dataclasses.replace(rows, groups=groups, group_name=suspect.feature.name)
            found.append(GroupColumn(grouped, sign))
    return found


def _model(rows: Rows, kinds: ColumnKinds, suspect: _Suspect, values: np.ndarray) -> forest.Forest:
    # Rows and people are often numbered class by class, which would make unseen ones easy too.
    columns = ~kinds.identifiers()
    if suspect.position is not None:
        fixes_label = dense_ranks(values * len(rows) + dense_ranks(rows.y)).max() == values.max()
        columns[suspect.position] = not (suspect.feature.categorical or fixes_label)
    return forest.Forest(rows, columns)


def _gap(rows: Rows, kinds: ColumnKinds, suspect: _Suspect) -> forest.Gap | None:
    """How much harder unseen values are than unseen units. None if they are the same thing."""
    rows = rows.only(suspect.sample)
    values, units = dense_ranks(suspect.column[suspect.sample]), dense_ranks(rows.units())
    cells = dense_ranks(values * len(units) + units)
    if cells.max() == values.max() or units.max() < _FOLDS:
        return None
    model = _model(rows, kinds, suspect, values)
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


def _sign(rows: Rows, grouped: Rows, kinds: ColumnKinds, suspect: _Suspect) -> Sign | None:
    """A sign, if the column behaves as a group even beside those that `grouped` has."""
    gap = _gap(grouped, kinds, suspect)
    if not (gap and suspect.is_shown_by(gap)):
        return None
    if rows.groups is not None and gap.z < _Z_BESIDE_GROUPS:
        return None  # A few groups that share a value by chance would be enough.
    whole = gap if grouped is rows else _gap(rows, kinds, suspect) or gap
    ratio = max(gap.ratio, whole.ratio)
    times = "over 10" if ratio > 10 else f"{ratio:.1f}"
    unseen = "rows" if rows.groups is None else f"values of {quote(rows.group_name or 'the group')}"
    cause = (
        f"the column {quote(suspect.feature.name)} behaves as a group: a quick model's error on "
        f"unseen values of it is {times} times that on unseen {unseen}"
    )
    return Sign("group", cause, (suspect.feature,))


def _sign_across(both: Rows, kinds: ColumnKinds, suspect: _Suspect) -> Sign | None:
    """A sign, if the training rows of a counted row's own value give that row away."""
    assert both.in_training is not None
    counted_rows, share = (~both.in_training).sum(), ~np.isnan(suspect.column[~both.in_training])
    rows, training = both.only(suspect.sample), both.in_training[suspect.sample]
    values = dense_ranks(suspect.column[suspect.sample])
    counted = ~training & np.isin(values, values[training])
    if both.groups is not None:  # What a finer column has explained is not asked again.
        counted &= ~np.isin(rows.units(), both.groups[both.in_training])
    if counted.sum() < _FEWEST_SHARED or len(np.unique(values[training])) < 2 * _FOLDS:
        return None
    is_group, are_few = False, counted_rows < _FEW_ROWS
    is_name = suspect.is_name()
    if not rows.lacks_training_labels() and (is_name or suspect.is_many or not are_few):
        model, folds = _model(rows, kinds, suspect, values), _folds(values)
        everywhere, at = np.ones(len(rows), bool), np.arange(len(rows))
        each = np.stack([model.predict(training & (folds != f), everywhere) for f in range(_FOLDS)])
        unseen, seen = each[folds, at], [each[(folds + 1) % _FOLDS, at]]
        if suspect.distinct >= _MANY_VALUES:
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
    rows: Rows, kinds: ColumnKinds, suspect: _Suspect, values: np.ndarray, counted: np.ndarray
) -> forest.Gap:
    """How much farther a counted row is from a training row of the next value than of its own."""
    columns = ~kinds.identifiers() & (np.arange(len(rows.values)) != suspect.position)
    x = standardise(rows.values[np.flatnonzero(columns)[:_LIKENESS_COLUMNS]]).T
    known, firsts = np.unique(values[rows.in_training], return_index=True)
    others, own = x[rows.in_training][firsts], np.searchsorted(known, values[counted])
    near, far = (
        np.square(x[counted] - others[at % len(known)]).sum(axis=1) for at in (own, own + 1)
    )
    return forest.gap(near, far, values[counted])


class _Suspect(NamedTuple):
    """A column that may be a group, with the `sample` of rows on which to try it."""

    feature: Feature
    position: int | None  # None for a column that is ignored.
    column: NDArray[np.float32]
    distinct: int
    is_many: bool
    sample: NDArray[np.intp]
    cohesion: float
    is_measured: bool

    def is_shown_by(self, gap: forest.Gap) -> bool:
        """Whether it takes a group to explain such a gap between its seen and unseen values."""
        if self.is_measured:
            return gap.reaches(_LEAST_FOR_MEASUREMENT)
        return (
            any(map(gap.reaches, _LEAST_GAPS))
            or (self.is_many and gap.reaches(_GAP_AMONG_MANY))
            or (self.is_name() and gap.reaches(_GAP_OF_A_NAME))
        )

    def is_name(self) -> bool:
        """Whether it is a category, left out of the model, or called like a name."""
        is_number = self.position is not None and not self.feature.categorical
        return not is_number or is_like_a_name(self.feature.name)


def _likeliest_suspects(
    rows: Rows, kinds: ColumnKinds, recurring: Collection[str]
) -> list[_Suspect]:
    """The few likeliest columns, the finest first."""
    suspects = sorted(_suspects(rows, kinds), key=lambda suspect: -suspect.cohesion)
    return sorted(_without_twins(suspects, recurring), key=lambda suspect: -suspect.distinct)


def _suspects(rows: Rows, kinds: ColumnKinds) -> Iterator[_Suspect]:
    """The columns whose values repeat, in rows that are more alike than a trend would make them."""
    columns: list[tuple[Feature, int | None, NDArray[np.float32]]] = [
        (Feature(name, is_named=True, in_table=True), None, column)
        for name, column in rows.ignored.items()
    ]
    stems = [re.sub(r"\d+", "", feature.name) for feature in rows.features]
    sizes, integers = Counter(stems), Counter(itertools.compress(stems, kinds.whole))
    columns += [
        (feature, position, rows.values[position])
        for position, (feature, stem) in enumerate(zip(rows.features, stems, strict=True))
        if not (rows.are_pixels or feature.is_text)
        and (feature.categorical or (sizes[stem] < _BLOCK and integers[stem] < _BLOCK_OF_INTEGERS))
    ]
    probed = np.random.default_rng(0).permutation(len(rows.values))[:_PROBES]
    probes = standardise(rows.values[probed]).T
    targets = rows.targets()
    for feature, position, column in columns:
        if rows.in_training is not None:
            column = _shared_values(column, rows.in_training)
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if (
            len(counts) < _FEWEST_VALUES
            or counts.max() > _LARGEST_SHARE * counts.sum()
            or (rows.in_training is None and counts[counts > 1].sum() < _REPEATED_SHARE * len(rows))
        ):
            continue
        is_measured = _is_measured(feature, distinct.astype(np.float64))
        if is_measured and counts.mean() < _FEWEST_MEASURED:
            continue
        sample = _whole_values(column, rows.in_training)
        values = dense_ranks(column[sample])
        is_ordered = not feature.categorical
        of_label = _cohesion(values, targets[sample], is_ordered)
        of_inputs = _cohesion(values, probes[sample][:, probed != position], is_ordered)
        if of_label > 0.9 and not rows.regression and len(counts) < 2 * len(np.unique(rows.y)):
            continue  # It is the label by another name.
        is_many = counts.sum() ** 2 >= _MANY_VALUES * np.square(counts).sum()
        cohesion = of_label + of_inputs
        if is_measured and of_label < _LEAST_FOR_MEASUREMENT.share:
            continue
        if of_inputs >= _INPUT_COHESION or (is_many and of_label >= _LABEL_COHESION):
            yield _Suspect(
                feature, position, column, len(counts), is_many, sample, cohesion, is_measured
            )


def _is_measured(feature: Feature, distinct: NDArray[np.float64]) -> bool:
    """Whether a column holds fractions, and is not called like a name."""
    steps = np.diff(distinct)
    # In an array, the numbers given to people may have been scaled with the other columns.
    is_scaled = not feature.is_named and steps.max() < 1.01 * steps.min()
    return bool((distinct % 1).any()) and not (is_scaled or is_like_a_name(feature.name))


def _shared_values(
    column: NDArray[np.float32], in_training: NDArray[np.bool_]
) -> NDArray[np.float32]:
    """The column, with NaN for the values that are on one side only, or for all if most are."""
    is_shared = np.isin(column, np.intersect1d(column[in_training], column[~in_training]))
    counted = is_shared[~in_training]
    are_enough = counted.sum() >= max(_FEWEST_SHARED, _LEAST_SHARED * len(counted))
    return np.where(is_shared & are_enough, column, np.nan)


def _whole_values(column: NDArray[np.float32], in_training: np.ndarray | None) -> NDArray[np.intp]:
    """A sample of the rows that keeps those of one value together, as a plain one would not."""
    present = np.flatnonzero(~np.isnan(column))
    if len(present) <= _SAMPLE_ROWS:
        return present
    random = np.random.default_rng(0)
    values = dense_ranks(column[present])
    counts = np.bincount(values)
    quotas = np.minimum(counts, _SAMPLE_ROWS // min(len(counts), _SAMPLE_VALUES))
    order = random.permutation(len(counts))
    quotas[order[np.cumsum(quotas[order]) > _SAMPLE_ROWS]] = 0
    chances = (quotas / counts)[values]
    if in_training is not None:  # Each side fills half, however small the one is beside the other.
        cells = 2 * values + in_training[present]
        chances = np.ceil(quotas / 2)[values] / np.bincount(cells)[cells]
    return present[random.random(len(present)) < chances]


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


def _without_twins(suspects: list[_Suspect], recurring: Collection[str]) -> list[_Suspect]:
    """The first few, with the likeliest name among those that part the rows in one way."""
    kept: list[_Suspect] = []
    for suspect in suspects:
        same = [i for i, other in enumerate(kept) if _part_alike(suspect, other)]
        if same:
            kept[same[0]] = max(
                kept[same[0]],
                suspect,
                key=lambda s: (s.feature.name in recurring, _looks_like_a_name(s)),
            )
        elif len(kept) < _MOST_SUSPECTS:
            kept.append(suspect)
    return kept


def _part_alike(one: _Suspect, other: _Suspect) -> bool:
    if one.distinct != other.distinct:
        return False
    first, second = dense_ranks(one.column[one.sample]), dense_ranks(other.column[one.sample])
    return len(np.unique(first * len(first) + second)) == first.max() + 1 == second.max() + 1


def _looks_like_a_name(suspect: _Suspect) -> tuple[bool, bool, bool, int]:
    values = suspect.column[suspect.sample]
    return (
        suspect.position is None or suspect.feature.categorical,
        is_like_a_name(suspect.feature.name),
        bool((values == np.rint(values)).all()),
        -(suspect.position or 0),
    )
