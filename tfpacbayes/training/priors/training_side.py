"""The examples that a learner has looked at, which no certificate may count."""

from __future__ import annotations

import numpy as np

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.checks import check_count
from tfpacbayes.data.fingerprints import fingerprints
from tfpacbayes.data.sample import Inputs, Labels, Sample
from tfpacbayes.data.split import PriorSplit, random_mask
from tfpacbayes.data.spool import Spool

_BYTES_AT_ONCE = 2**24


class TrainingSide:
    """Hands out the first examples of a seeded shuffle, and remembers how many were taken.

    A learner gets its data from here alone. So whatever it decides, its own size included,
    depends on no example that is left for the certificate.

    Attributes:
        total: The number of all examples.
        largest: The most that may be taken.
        size: The most that have been taken.
    """

    def __init__(self, sample: Sample, total: int, seed: int) -> None:
        self._sample, self._seed = sample, seed
        self.total = total
        self.largest = total - MIN_SAMPLE_SIZE
        self.size = 0

    def take(self, count: int) -> tuple[Inputs, Labels]:
        """The first `count` examples of the shuffle, in its order. A large array is on disk."""
        check_count("count", count, minimum=1)
        if count > self.largest:
            raise ValueError(f"At most {self.largest:,} examples may be taken, not {count:,}.")
        self.size = max(self.size, count)
        chosen = random_mask(self.total, count, self._seed)
        inputs, labels, start = Spool(self._sample.input_shape, np.float32), [], 0
        for x, y in self._sample.batches():
            rows = chosen[start : start + len(y)]
            start += len(y)
            inputs.append(x[rows])
            labels.append(y[rows])
        order = np.argsort(np.random.RandomState(self._seed).permutation(self.total)[chosen])
        in_file_order, shuffled = inputs.array(), Spool(self._sample.input_shape, np.float32)
        for part in np.array_split(order, 1 + in_file_order.nbytes // _BYTES_AT_ONCE):
            shuffled.append(in_file_order[part])
        return shuffled.array(), np.concatenate(labels)[order]

    def split(self, natural_duplicates: bool) -> PriorSplit:
        """Records that the examples taken so far were seen, and the others were not."""
        prints = [fingerprints(batch.x, batch.y) for batch in self._sample.batches()]
        seen = random_mask(self.total, self.size, self._seed)
        return PriorSplit.of(np.concatenate(prints), seen, natural_duplicates)
