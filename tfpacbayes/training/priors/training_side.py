"""The split of a sample: the examples that a prior has seen, and the rest for its certificate."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.certification.counted_examples import count_examples
from tfpacbayes.checks import check_count
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import (
    Batch,
    Fingerprints,
    Inputs,
    Labels,
    Sample,
    fingerprints,
    round_labels,
)
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import CertificationError
from tfpacbayes.seeds import derive_seed

Indices = NDArray[np.int64]
Scalar = TypeVar("Scalar", bound=np.generic)

# A group that is far larger than the usual one would cost time, and count for no more.
_MOST_IN_USUAL_GROUPS = 4
_ROWS_ALWAYS_KEPT = 32
_BYTES_AT_ONCE = 2**24


class TrainingRows(NamedTuple):
    """Examples to train on. Large inputs are on disk.

    Attributes:
        x: Their inputs.
        y: Their labels.
        groups: Each one's group, as a number or an id, or None if there are no groups.
    """

    x: Inputs
    y: Labels
    groups: NDArray[Any] | None = None

    def select(self, rows: Indices) -> TrainingRows:
        """Those at these positions."""
        inputs = Spool(self.x.shape[1:], np.float32)
        for some in np.array_split(rows, min(len(rows), 1 + self.x.nbytes // _BYTES_AT_ONCE)):
            inputs.append(self.x[some])
        return TrainingRows(inputs.array(), self.y[rows], part(self.groups, rows))


class TrainingSide:
    """Hands out the first examples of a seeded shuffle, and remembers how many were taken.

    Whatever makes a prior gets its data from here alone. So all that it decides, its own size
    included, depends on no example that is left for the certificate. If the sample has groups,
    those are shuffled, taken and counted, since the number of rows tells of the other groups.

    Args:
        sample: All the examples.
        rows: How many there are.
        seed: Fixes the shuffle.

    Attributes:
        grouped: Whether the units are groups, or else rows.
        total: The number of all units.
        largest: The most that may be taken.
        size: The most that have been taken.
    """

    def __init__(self, sample: Sample, rows: int, seed: int) -> None:
        self._sample = sample
        self.grouped = sample.groups is not None
        units = unit_numbers(sample.groups, rows)
        self.total = int(units.max()) + 1
        self._places = shuffled_places(self.total, seed)[units]
        self.largest = self.total - MIN_SAMPLE_SIZE
        self.size = 0
        self._fingerprints: Fingerprints | None = None

    def take(
        self,
        count: int,
        *,
        most_rows: int | None = None,
        seed: int = 0,
        features: Callable[[Inputs], Inputs] | None = None,
    ) -> TrainingRows:
        """The first `count` units of the shuffle, in its order. The sample must be arrays.

        Args:
            count: A number of rows, or of groups. Those are numbered from 0.
            most_rows: Thins large groups at random to fit this, and shuffles all their rows.
            seed: Fixes that thinning.
            features: Replaces each batch of inputs. It must treat each row alone.
        """
        taken = self._read(count, self._sample.batches(), features)
        places = self._places[self._places < count]
        order = np.argsort(places, kind="stable")
        if not self.grouped:
            return taken.select(order)
        if most_rows is not None:
            rng = np.random.default_rng(derive_seed(seed, "rows of groups"))
            order = order[_thin_groups(places[order], most_rows, rng)]
        return taken._replace(groups=places).select(order)

    def split(self, natural_duplicates: bool) -> PriorSplit:
        """Records that the examples taken so far were seen, and the others were not."""
        assert self._fingerprints is not None
        seen = self._places < self.size
        return PriorSplit.of(self._fingerprints, seen, natural_duplicates, self._sample.groups)

    def _read(
        self,
        count: int,
        batches: Iterable[Batch],
        features: Callable[[Inputs], Inputs] | None = None,
    ) -> TrainingRows:
        """The first `count` units, in the sample's order.

        The first reading also takes the fingerprints, since a dataset may come in another order
        the next time.
        """
        check_count("count", count, minimum=1)
        if count > self.largest:
            raise ValueError(f"At most {self.largest:,} units may be taken, not {count:,}.")
        self.size = max(self.size, count)
        chosen = self._places < count
        inputs, labels, prints, start = None, [], [], 0
        for x, y in batches:
            rows = np.flatnonzero(chosen[start : start + len(y)])
            start += len(y)
            if self._fingerprints is None:
                prints.append(fingerprints(x, y))
            if len(rows):
                found = features(x[rows]) if features else x[rows]
                inputs = inputs or Spool(found.shape[1:], np.float32)
                inputs.append(found)
                labels.append(round_labels(y[rows]))
        if prints:
            self._fingerprints = np.concatenate(prints)
        assert inputs is not None
        groups = part(self._sample.groups, np.flatnonzero(chosen))
        return TrainingRows(inputs.array(), np.concatenate(labels), groups)


def split_off(
    sample: Sample, fraction: float, seed: int, natural_duplicates: bool
) -> tuple[PriorSplit, TrainingRows]:
    """A training side of a fixed share: its record, and its examples in the sample's order.

    Raises:
        CertificationError: The sample could not be certified, or the share leaves too little.
    """
    counted = count_examples(sample, None, natural_duplicates=natural_duplicates)
    side = TrainingSide(sample, counted.rows, derive_seed(seed, "split"))
    size = round(side.total * fraction)
    if side.grouped:  # There may be few, and rounding should not be why they are refused.
        size = max(1, min(size, side.largest))
    if not 1 <= size <= side.largest:
        raise CertificationError(
            f"Too few {'groups' if side.grouped else 'examples'}: fraction={fraction} leaves "
            f"{size} for the prior and {side.total - size} for the certificate, which needs "
            f"{MIN_SAMPLE_SIZE}. Change the fraction, or use more data."
        )
    rows = side._read(size, counted.batches())
    return side.split(natural_duplicates), rows


def shuffled_places(units: int, seed: int) -> Indices:
    """Each unit's place in the shuffle. It must not look at the data, so it cannot stratify."""
    return np.random.RandomState(seed).permutation(units)


def part(values: NDArray[Scalar] | None, rows: Indices | slice) -> NDArray[Scalar] | None:
    """Some rows of an array that may be absent."""
    return None if values is None else values[rows]


def _thin_groups(groups: Indices, most_rows: int, rng: np.random.Generator) -> Indices:
    """Positions in the sorted `groups`, shuffled, with a random part of each large group."""
    sizes = np.bincount(groups)
    largest = max(_ROWS_ALWAYS_KEPT, int(_MOST_IN_USUAL_GROUPS * np.median(sizes)))
    groups_with_more = len(sizes) - np.cumsum(np.bincount(sizes))
    most_in_a_group = np.clip(np.sum(np.cumsum(groups_with_more) <= most_rows), 1, largest)
    shuffled_within = np.lexsort((rng.random(len(groups)), groups))
    place_in_group = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]
    return rng.permutation(shuffled_within[place_in_group < most_in_a_group])
