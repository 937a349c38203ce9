"""The one pass over the examples before `fit` trains: it checks, counts and sketches them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.data import tf_data
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Fingerprints, Inputs, Labels, Sample, fingerprints, is_dataset
from tfpacbayes.errors import CertificationError
from tfpacbayes.training import streams
from tfpacbayes.training.fit_arguments import Arguments
from tfpacbayes.training.seen.fitted_on import Sketch

_SKETCHED_ROWS = 2048  # Hashing every row would slow each call of `fit`.


@dataclasses.dataclass(frozen=True)
class Survey:
    """What `fit` will train on.

    Attributes:
        units: The number of groups, or else of examples. None if they cannot be counted.
        labels: The labels that were read, without those for validation.
        groups: Their groups, if they are known to line up.
        sketch: For a finite sample that is not known to be augmented.
    """

    units: int | None = None
    labels: Labels | None = None
    groups: GroupIds | None = None
    sketch: Sketch | None = None


def survey(
    arguments: Arguments, input_shape: tuple[int, ...], classes: int, groups: GroupIds | None
) -> Survey:
    """Reads the examples among the prepared arguments of `fit` or `evaluate`."""
    reader = Reader(input_shape, classes)
    x: Any = arguments.get("x")
    y = arguments.get("y")
    steps = arguments.get("steps_per_epoch") or arguments.get("steps")
    is_whole, count = False, None
    # Where the length is unknown, an epoch is one pass, by Keras's convention.
    if is_dataset(x):
        if steps and not tf_data.has_known_length(x):
            count = reader.read(x.take(steps), y)
        elif x.cardinality() != tf.data.INFINITE_CARDINALITY:
            is_whole, count = not tf_data.violations(x), reader.read(x, y)
    elif isinstance(x, streams.GeneratedBatches):
        count = x.count_ahead(steps, lambda batch: reader.read(*batch)) if steps else None
    elif isinstance(x, streams.IndexedBatches):
        is_whole, count = True, sum(reader.read(*x[index]) for index in range(len(x)))
    elif y is not None or hasattr(x, "shape"):
        return _of_arrays(reader, x, y, arguments.get("validation_split") or 0, groups)
    return Survey(
        units=count if groups is None else len(np.unique(groups)),
        labels=reader.labels() if count else None,
        sketch=reader.sketch(count) if is_whole and count else None,
    )


def _of_arrays(
    reader: Reader, x: GivenInputs, y: GivenLabels, held_out: float, groups: GroupIds | None
) -> Survey:
    rows = reader.read(x, y)
    end = math.floor(rows * (1 - held_out))
    if groups is None:
        return Survey(end, reader.labels()[:end], None, reader.sketch(end))
    if len(groups) != rows:
        raise CertificationError(
            f"There are {rows:,} examples, but {len(groups):,} values for the groups."
        )
    units = len(np.unique(groups[:end]))
    return Survey(units, reader.labels()[:end], groups[:end], reader.sketch(end))


class Reader:
    """Checks examples, and keeps their labels and the fingerprints of a uniformly random few."""

    def __init__(self, input_shape: tuple[int, ...], classes: int) -> None:
        self._input_shape, self._classes = input_shape, classes
        self._labels: list[Labels] = []
        self._rng = np.random.default_rng(0)
        self._lots = np.empty(0)
        self._prints: Fingerprints = np.empty(0, np.uint64)

    def read(self, x: GivenInputs, y: GivenLabels) -> int:
        """Returns how many examples there are."""
        sample = Sample(
            x, y, input_shape=self._input_shape, classes=self._classes, soft_labels=True
        )
        count = 0
        for inputs, labels in sample.batches():
            count += len(labels)
            self._labels.append(labels)
            self._keep_smallest_lots(inputs, labels)
        return count

    def labels(self) -> Labels:
        """All that were read, in order."""
        return np.concatenate(self._labels or [np.empty(0, np.int64)])

    def sketch(self, trained: int) -> Sketch:
        """Of all the examples that were read."""
        packed = np.sort(self._prints).astype("<u8").tobytes()
        return Sketch(sum(map(len, self._labels)), trained, packed)

    def _keep_smallest_lots(self, x: Inputs, y: Labels) -> None:
        earlier = len(self._lots)
        lots = np.append(self._lots, self._rng.random(len(y)))
        kept = np.arange(len(lots))
        if len(lots) > _SKETCHED_ROWS:
            kept = np.sort(np.argpartition(lots, _SKETCHED_ROWS)[:_SKETCHED_ROWS])
        new = kept[kept >= earlier] - earlier
        self._prints = np.append(self._prints[kept[kept < earlier]], fingerprints(x[new], y[new]))
        self._lots = lots[kept]
