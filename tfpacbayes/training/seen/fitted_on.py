"""What a model remembers of the examples that it was fitted on, to notice a chosen subset."""

from __future__ import annotations

import base64
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpacbayes.data.sample import Fingerprints

_MOST_SKETCHES = 4
_STANDARD_ERRORS = 4
_FEWEST_FOUND = 4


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
