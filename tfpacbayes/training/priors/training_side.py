"""The examples that a learner has looked at, which no certificate may count."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.checks import check_count
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import Inputs, Labels, Sample, fingerprints, rounded
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.data.spool import Spool

_BYTES_AT_ONCE = 2**24


class TrainingSide:
    """Hands out the first examples of a seeded shuffle, and remembers how many were taken.

    A learner gets its data from here alone. So whatever it decides, its own size included,
    depends on no example that is left for the certificate. If the sample has groups, it is they
    that are shuffled, taken and counted, since the number of rows tells of the other groups.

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
        self._places = np.random.RandomState(seed).permutation(self.total)[units]
        self.largest = self.total - MIN_SAMPLE_SIZE
        self.size = 0
        self._features: Inputs | None = None
        self._keeps_inputs = True

    def add_features(self, features: Inputs, *, keeps_inputs: bool) -> None:
        """Has `take` hand out these, after a row's flat inputs or in their place.

        There is a row of them for each example, computed from that example alone.
        """
        self._features, self._keeps_inputs = features, keeps_inputs

    def take(self, count: int) -> tuple[Inputs, Labels]:
        """The first `count` units of the shuffle, in its order. A large array is on disk."""
        check_count("count", count, minimum=1)
        if count > self.largest:
            raise ValueError(f"At most {self.largest:,} units may be taken, not {count:,}.")
        self.size = max(self.size, count)
        chosen = self._places < count
        inputs, labels, start = None, [], 0
        for x, y in self._sample.batches():
            rows = np.flatnonzero(chosen[start : start + len(y)])
            if self._features is None:
                x = x[rows]
            else:
                kept = [x[rows]] if self._keeps_inputs else []
                x = np.hstack([*kept, self._features[start + rows]])
            start += len(y)
            inputs = inputs or Spool(x.shape[1:], np.float32)
            inputs.append(x)
            labels.append(rounded(y[rows]))
        order = np.argsort(self._places[chosen], kind="stable")
        assert inputs is not None
        in_file_order = inputs.array()
        shuffled = Spool(in_file_order.shape[1:], np.float32)
        for part in np.array_split(order, 1 + in_file_order.nbytes // _BYTES_AT_ONCE):
            shuffled.append(in_file_order[part])
        return shuffled.array(), np.concatenate(labels)[order]

    def groups(self, count: int) -> NDArray[np.int64]:
        """For each row of `take(count)`, the number of its unit."""
        self.size = max(self.size, count)
        return np.sort(self._places[self._places < count])

    def split(self, natural_duplicates: bool) -> PriorSplit:
        """Records that the examples taken so far were seen, and the others were not."""
        prints = [fingerprints(batch.x, batch.y) for batch in self._sample.batches()]
        seen = self._places < self.size
        return PriorSplit.of(np.concatenate(prints), seen, natural_duplicates, self._sample.groups)
