"""The rows that a learner trains on, and how it holds some out without parting a group."""

from __future__ import annotations

import dataclasses
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs, Labels
from tfpacbayes.data.spool import Spool
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.fit.weighting import row_weights
from tfpacbayes.training.priors.training_side import TrainingSide

Indices = NDArray[np.int64]
RowWeights = NDArray[np.float32]
Scalar = TypeVar("Scalar", bound=np.generic)

# A group that is far larger than the usual one would cost time, and count for no more.
_MOST_IN_USUAL_GROUPS = 4
_ROWS_ALWAYS_KEPT = 32
_BYTES_AT_ONCE = 2**24


@dataclasses.dataclass(frozen=True)
class Taken:
    """Rows in a random order.

    Attributes:
        x: Their inputs.
        y: Their labels.
        groups: The number of each row's group, counted from 0, or None if there are no groups.
    """

    x: Inputs
    y: Labels
    groups: Indices | None


def take(side: TrainingSide, units: int, *, most_rows: int, seed: int) -> Taken:
    """Takes rows, or whole groups. Of large groups it keeps a random part, to fit `most_rows`."""
    x, y = side.take(units)
    if not side.grouped:
        return Taken(x, y, None)
    groups = side.groups(units)
    rng = np.random.default_rng(derive_seed(seed, "rows of groups"))
    sizes = np.bincount(groups)
    shuffled_within = np.lexsort((rng.random(len(y)), groups))
    place_in_group = np.arange(len(y)) - (np.cumsum(sizes) - sizes)[groups]
    rows = rng.permutation(shuffled_within[place_in_group < _cap(sizes, most_rows)])
    return Taken(gather(x, rows), y[rows], groups[rows])


def gather(x: Inputs, rows: Indices) -> Inputs:
    """`x[rows]`, on disk if it is large."""
    kept = Spool(x.shape[1:], np.float32)
    for some in np.array_split(rows, min(len(rows), 1 + x.nbytes // _BYTES_AT_ONCE)):
        kept.append(x[some])
    return kept.array()


def part(values: NDArray[Scalar] | None, rows: Indices | slice) -> NDArray[Scalar] | None:
    """Some rows of an array that may be absent."""
    return None if values is None else values[rows]


def equal_weights(groups: Indices | None) -> RowWeights | None:
    """Weights with a mean of 1, under which every group counts alike."""
    return None if groups is None else row_weights(groups).astype(np.float32)


def hold_out(rows: int, cut: int, groups: Indices | None) -> tuple[Indices, Indices]:
    """Parts the first rows into `cut` to train on and the rest, or groups in that proportion."""
    if groups is None or np.ptp(groups[:rows]) == 0:
        return np.arange(cut), np.arange(cut, rows)
    present = np.unique(groups[:rows])
    held = groups[:rows] >= present[np.clip(round(len(present) * cut / rows), 1, len(present) - 1)]
    return np.flatnonzero(~held), np.flatnonzero(held)


def _cap(sizes: Indices, most_rows: int) -> int:
    """The most rows to keep of one group."""
    largest = max(_ROWS_ALWAYS_KEPT, int(_MOST_IN_USUAL_GROUPS * np.median(sizes)))
    groups_with_more = len(sizes) - np.cumsum(np.bincount(sizes))
    return int(np.clip(np.sum(np.cumsum(groups_with_more) <= most_rows), 1, largest))
