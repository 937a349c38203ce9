"""What every measure offers to a certificate."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part
from tfpacbayes.data.given import GivenInputs
from tfpacbayes.data.sample import Sample

ClassNames = tuple[str, ...] | None
# Measures a guarantee on some outcomes, and derives its bound.
Judge = Callable[["Question", Outcomes], Guarantee]


class Question(NamedTuple):
    """A guarantee that has yet to be measured.

    Attributes:
        guarantee: Its `share` is still relative: the overall error has 1.
        parts: The losses whose means it bounds.
    """

    guarantee: Guarantee
    parts: Callable[[Outcomes, Guarantee], list[Part]]


class Measure(abc.ABC):
    """Something to certify, for the `measures` of a `certify` function."""

    for_regression: ClassVar[bool] = False
    for_any_label: ClassVar[bool] = False
    # Whether it is an error on examples that are chosen without their predictions.
    suits_a_vote: ClassVar[bool] = False

    @abc.abstractmethod
    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        """Its guarantees. The sum of their shares must not depend on the examples."""

    def slices(self, x: GivenInputs) -> Mapping[str, NDArray[np.str_]]:
        """What it needs to know of each example, besides its label."""
        return {}

    def decision(self, sample: Sample, names: ClassNames) -> Decision | None:
        """The rule that it wants. With several `candidates`, `choose` sets the threshold."""
        return None

    def choose(
        self, outcomes: Outcomes, questions: Sequence[Question], judge: Judge
    ) -> tuple[Outcomes, list[Question]]:
        """The outcomes at the best threshold, and the questions with any sequence of tests."""
        raise NotImplementedError
