"""A mean loss in [0, 1] on a part of the sample, as any theorem needs to know it."""

from __future__ import annotations

import dataclasses
import math

from tfpacbayes.checks import check_count, check_rate


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rate:
    """The units are groups, or else rows.

    Attributes:
        count: The units that count. If random predictions select them, it is their mean number.
        mean: The losses, with those of copies, divided by `count`.
        trials: The units that were measured, with copies and those that were not selected.
        draws: How many independent draws each unit's loss is worth.
        forfeits: The units that count as mistakes, and not in `count`; see `CountedExamples`.
        selected: Whether the predictions choose the part, as they do for a precision.
        histogram: For a fixed network, unless each loss is 0 or 1: see `betting.histogram`.
    """

    count: float
    mean: float
    trials: int
    draws: int = 1
    forfeits: int = 0
    selected: bool = False
    histogram: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "histogram", tuple(self.histogram))
        check_rate("a mean loss", self.mean)
        check_count("draws", self.draws, minimum=1)
        check_count("forfeits", self.forfeits, minimum=0)
        if not 0 <= self.count <= self.trials or min(self.histogram, default=0) < 0:
            raise ValueError(f"Expected counts from 0 to {self.trials}, got {self}.")

    @property
    def pessimistic_mean(self) -> float:
        """The mean with each forfeit as one more mistake."""
        return min(1.0, self.mean + self.forfeits / self.count) if self.count else 1.0

    def times(self, factor: float) -> Rate:
        """What a larger sample would probably show."""
        return dataclasses.replace(
            self,
            count=math.floor(self.count * factor),
            trials=math.ceil(self.trials * factor),
            forfeits=math.floor(self.forfeits * factor),
        )
