"""Picks, by cheap statistics, the few columns that may behave as a group."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.diagnostics import forest
from tfpacbayes.diagnostics.column_kinds import ColumnKinds
from tfpacbayes.diagnostics.rows import Feature, Rows, is_like_a_name, numbered, standardised

_FEWEST_VALUES = 8
# A column with fewer values is an ordinary category, unless the other columns tell them apart too.
MANY_VALUES = 20
_LARGEST_SHARE = 0.3
_REPEATED_SHARE = 0.3
_SAMPLE_ROWS = 3000
_SAMPLE_VALUES = 60
_PROBES = 24  # So many columns stand for all, in judging how alike the rows of a value are.
_LABEL_COHESION, _INPUT_COHESION = 0.04, 0.08
# So many columns that are merely numbered are pixels, an embedding or token ids.
_BLOCK, _BLOCK_OF_INTEGERS = 100, 16
FEWEST_SHARED, _LEAST_SHARED = 8, 0.1
_MOST_SUSPECTS = 5
# The second is for easy tasks, in which even a manifold error is small.
_LEAST_GAPS = (forest.Gap(ratio=2.0, share=0.08, z=3.0), forest.Gap(ratio=3.0, share=0.02, z=3.0))
# Of a few values, any that is unseen is a little harder. So small gaps need many, or a name.
_GAP_AMONG_MANY = forest.Gap(ratio=1.15, share=0.08, z=4.0)
_GAP_OF_A_NAME = forest.Gap(ratio=1.5, share=0.08, z=4.0)
# A measurement, such as a recipe's cement, names no group. Yet it may be the only trace of one.
_LEAST_FOR_MEASUREMENT = forest.Gap(ratio=3.0, share=0.25, z=5.0)
_FEWEST_MEASURED = 3  # Rows to a value. Symmetry alone makes pairs.


class Suspect(NamedTuple):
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


def find(rows: Rows, kinds: ColumnKinds, recurring: Collection[str]) -> list[Suspect]:
    """The few likeliest columns, the finest first."""
    suspects = sorted(_suspects(rows, kinds), key=lambda suspect: -suspect.cohesion)
    return sorted(_distinct(suspects, recurring), key=lambda suspect: -suspect.distinct)


def _suspects(rows: Rows, kinds: ColumnKinds) -> Iterator[Suspect]:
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
    probes = standardised(rows.values[probed]).T
    targets = rows.targets()
    for feature, position, column in columns:
        if rows.in_training is not None:
            column = _shared(column, rows.in_training)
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
        values = numbered(column[sample])
        is_ordered = not feature.categorical
        of_label = _cohesion(values, targets[sample], is_ordered)
        of_inputs = _cohesion(values, probes[sample][:, probed != position], is_ordered)
        if of_label > 0.9 and not rows.regression and len(counts) < 2 * len(np.unique(rows.y)):
            continue  # It is the label by another name.
        is_many = counts.sum() ** 2 >= MANY_VALUES * np.square(counts).sum()
        cohesion = of_label + of_inputs
        if is_measured and of_label < _LEAST_FOR_MEASUREMENT.share:
            continue
        if of_inputs >= _INPUT_COHESION or (is_many and of_label >= _LABEL_COHESION):
            yield Suspect(
                feature, position, column, len(counts), is_many, sample, cohesion, is_measured
            )


def _is_measured(feature: Feature, distinct: NDArray[np.float64]) -> bool:
    """Whether a column holds fractions, and is not called like a name."""
    steps = np.diff(distinct)
    # In an array, the numbers given to people may have been scaled with the other columns.
    is_scaled = not feature.is_named and steps.max() < 1.01 * steps.min()
    return bool((distinct % 1).any()) and not (is_scaled or is_like_a_name(feature.name))


def _shared(column: NDArray[np.float32], in_training: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The column, with NaN for the values that are on one side only, or for all if most are."""
    is_shared = np.isin(column, np.intersect1d(column[in_training], column[~in_training]))
    counted = is_shared[~in_training]
    are_enough = counted.sum() >= max(FEWEST_SHARED, _LEAST_SHARED * len(counted))
    return np.where(is_shared & are_enough, column, np.nan)


def _whole_values(column: NDArray[np.float32], in_training: np.ndarray | None) -> NDArray[np.intp]:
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


def _distinct(suspects: list[Suspect], recurring: Collection[str]) -> list[Suspect]:
    """The first few, with the likeliest name among those that part the rows in one way."""
    kept: list[Suspect] = []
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


def _part_alike(one: Suspect, other: Suspect) -> bool:
    if one.distinct != other.distinct:
        return False
    first, second = numbered(one.column[one.sample]), numbered(other.column[one.sample])
    return len(np.unique(first * len(first) + second)) == first.max() + 1 == second.max() + 1


def _looks_like_a_name(suspect: Suspect) -> tuple[bool, bool, bool, int]:
    values = suspect.column[suspect.sample]
    return (
        suspect.position is None or suspect.feature.categorical,
        is_like_a_name(suspect.feature.name),
        bool((values == np.rint(values)).all()),
        -(suspect.position or 0),
    )
