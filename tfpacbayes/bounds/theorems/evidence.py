"""What every theorem's record of evidence offers."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar

from tfpacbayes.bounds.outcomes import Rate
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.checks import check_count

MIN_SAMPLE_SIZE = 8  # Maurer's theorem starts here.
ROUND_UP = 1 + 2.0**-48  # Covers the few roundings in one formula.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence(abc.ABC):
    """What was measured of one model on one sample. A subclass derives its theorem's bound.

    Attributes:
        sample_size: The number of distinct examples that the prior never saw.
        selection_nats: The price of the choices that were made with those examples.
    """

    theorem: ClassVar[str]  # The name under which it is stored.
    format_version: ClassVar[int] = 2  # The first format that can hold it.
    bound_name: ClassVar[str] = "error_bound"
    sampling_share: ClassVar[float] = 0.0  # The share of delta that pays for random measuring.
    is_held_out: ClassVar[bool] = False  # Whether the predictor was fixed before the sample.

    sample_size: int
    selection_nats: float

    def __post_init__(self) -> None:
        check_count("sample_size", self.sample_size, minimum=MIN_SAMPLE_SIZE)
        if not 0 <= self.selection_nats < math.inf:
            raise ValueError(f"Expected finite selection_nats >= 0, got {self.selection_nats}.")

    @property
    @abc.abstractmethod
    def predictor(self) -> str:
        """What the bound is about: "randomised", "majority_vote" or "deterministic"."""

    @abc.abstractmethod
    def bound(self, delta: float) -> float:
        """The most that the loss on new data can be, with probability 1 - `delta`."""

    @abc.abstractmethod
    def bound_on_sample(self, delta: float) -> float:
        """The most that the loss on the sample can be."""

    @abc.abstractmethod
    def scope(self) -> str:
        """Ends the sentence "That holds ..."."""

    @abc.abstractmethod
    def figures(self, delta: float) -> dict[str, str]:
        """The evidence in words, by name."""

    @abc.abstractmethod
    def why_vacuous(self, delta: float, classes: int) -> str:
        """The likely cause of a bound that is no better than guessing, and the remedy."""

    def rate_bound(self, rate: Rate, delta: float) -> float:
        """Like `bound`, for another loss of the same predictor, on a part of the same sample."""
        return 1.0

    def mean_bound(self, rates: Sequence[Rate], delta: float) -> float:
        """Likewise for the mean of several rates, on separate rows without forfeits."""
        return 1.0

    def claim(self, delta: float) -> str:
        """Ends the sentence "With probability at least 95%, ..."."""
        return f"this model's error on new data is at most {percent_up(self.bound(delta))}"

    def guessing(self, classes: int) -> float:
        """The loss of guessing a class at random. A regression has no classes."""
        return 1 - 1 / classes if classes else 1.0

    def error_bound(self, delta: float) -> float:
        """What `bound` implies about the error."""
        return self.bound(delta)

    def running_totals(self, delta: float) -> dict[str, float]:
        """The error bound as its terms are added one by one, for the report."""
        return {"All terms": self.error_bound(delta)}
