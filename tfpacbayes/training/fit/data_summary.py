"""The one pass over the examples before `fit` trains, and what the model remembers of it.

The pass checks, counts and sketches them. The sketch lets `certify` notice a chosen subset.
"""

from __future__ import annotations

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.data import tf_data
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Fingerprints, Inputs, Labels, Sample, fingerprints, is_dataset
from tfpacbayes.errors import CertificationError
from tfpacbayes.training.fit import arguments as fit_arguments
from tfpacbayes.training.fit.arguments import Arguments

_MOST_SKETCHES = 4
_STANDARD_ERRORS = 4
_FEWEST_FOUND = 4
_SKETCHED_ROWS = 2048  # Hashing every row would slow each call of `fit`.


@dataclasses.dataclass(frozen=True)
class Sketch:
    """The examples of one call of `fit`.

    Attributes:
        size: How many it was given.
        trained: How many of them were not set aside by `validation_split`.
        packed_fingerprints: Those of a random few, sorted. An export knows none.
    """

    size: int
    trained: int
    packed_fingerprints: bytes = dataclasses.field(repr=False)

    def has_as_strict_subset(self, prints: Fingerprints, *, rows_recur: bool) -> bool:
        """Whether some of its examples are gone, and those left account for all of `prints`."""
        if not self.packed_fingerprints:
            return len(prints) < self.size
        found = np.isin(np.frombuffer(self.packed_fingerprints, "<u8"), prints)
        is_whole_part = len(prints) in (self.trained, self.size - self.trained)
        if (
            is_whole_part
            or len(prints) > self.size
            or not _FEWEST_FOUND <= found.sum() < len(found)
        ):
            return False
        share = float(found.mean())
        variance = share * (1 - share) * (1 / len(found) - 1 / self.size)
        surplus = len(prints) - share * self.size
        # Where rows recur, a small fresh sample also holds most of them, but too few times.
        surplus = abs(surplus) if rows_recur else surplus
        return surplus <= _STANDARD_ERRORS * math.sqrt(variance) * self.size + 0.5


@dataclasses.dataclass(frozen=True)
class FittedOn:
    """Sketches of the largest samples that `fit` has seen. They only ever lead to a refusal."""

    sketches: tuple[Sketch, ...] = ()

    def including(self, sketch: Sketch) -> FittedOn:
        """The record after one more call of `fit`."""
        distinct = dict.fromkeys((sketch, *self.sketches))
        return FittedOn(tuple(sorted(distinct, key=lambda one: -one.size)[:_MOST_SKETCHES]))

    def superset(self, prints: Fingerprints, *, rows_recur: bool) -> int | None:
        """The size of the largest sample of which these examples are only a part, if any."""
        larger = (s for s in self.sketches if s.has_as_strict_subset(prints, rows_recur=rows_recur))
        return max((sketch.size for sketch in larger), default=None)

    def to_config(self) -> list[dict[str, Any]]:
        """Describes the sketches in plain JSON."""
        return [
            {
                "size": sketch.size,
                "trained": sketch.trained,
                "fingerprints": base64.b64encode(sketch.packed_fingerprints).decode(),
            }
            for sketch in self.sketches
        ]

    @classmethod
    def from_config(cls, config: Sequence[Mapping[str, Any]]) -> FittedOn:
        """Undoes `to_config`."""
        return cls(
            tuple(
                Sketch(one["size"], one["trained"], base64.b64decode(one["fingerprints"]))
                for one in config
            )
        )


@dataclasses.dataclass(frozen=True)
class DataSummary:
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


def summarise(
    arguments: Arguments, input_shape: tuple[int, ...], classes: int, groups: GroupIds | None
) -> DataSummary:
    """Reads the examples among the prepared arguments of `fit` or `evaluate`."""
    reader = _Reader(input_shape, classes)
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
    elif isinstance(x, fit_arguments.GeneratedBatches):
        count = x.count_ahead(steps, lambda batch: reader.read(*batch)) if steps else None
    elif isinstance(x, fit_arguments.IndexedBatches):
        is_whole, count = True, sum(reader.read(*x[index]) for index in range(len(x)))
    elif y is not None or hasattr(x, "shape"):
        return _of_arrays(reader, x, y, arguments.get("validation_split") or 0, groups)
    return DataSummary(
        units=count if groups is None else len(np.unique(groups)),
        labels=reader.labels() if count else None,
        sketch=reader.sketch(count) if is_whole and count else None,
    )


def _of_arrays(
    reader: _Reader, x: GivenInputs, y: GivenLabels, held_out: float, groups: GroupIds | None
) -> DataSummary:
    rows = reader.read(x, y)
    end = math.floor(rows * (1 - held_out))
    if groups is None:
        return DataSummary(end, reader.labels()[:end], None, reader.sketch(end))
    if len(groups) != rows:
        raise CertificationError(
            f"There are {rows:,} examples, but {len(groups):,} values for the groups."
        )
    units = len(np.unique(groups[:end]))
    return DataSummary(units, reader.labels()[:end], groups[:end], reader.sketch(end))


class _Reader:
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
