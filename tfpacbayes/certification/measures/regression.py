"""Measures of a network with one numeric output."""

from __future__ import annotations

import bisect
import dataclasses
import math
import numbers
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part, misses
from tfpacbayes.certification.measures.measure import ClassNames, Judge, Measure, Question
from tfpacbayes.certification.measures.thresholds import at_threshold, with_sequence
from tfpacbayes.checks import check_share
from tfpacbayes.data.sample import Sample

USUAL_MAX_ERROR = 0.1
# Tolerances have three significant digits, from 1e-12 to below 1e18.
_SMALLEST_EXPONENT, _DECADES, _PER_DECADE = -12, 30, 900


def _tolerance(index: int) -> float:
    decade, digits = divmod(index, _PER_DECADE)
    return float(f"{100 + digits}e{_SMALLEST_EXPONENT + decade - 2}")


def beyond_the_tolerance(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """Which predictions miss by more than the tolerance."""
    return [Part(outcomes.mistakes)]


def clipped_misses(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """Each miss, as a share of the clip."""
    return [Part(np.minimum(misses(outcomes.predictions, outcomes.y) / (guarantee.scale or 1), 1))]


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"Expected a positive {name} in the label's units, received {value!r}.")


@dataclasses.dataclass(frozen=True)
class Within(Measure):
    """Certifies a regression: it misses by more than a tolerance on at most `error_bound`.

    ```python
    certify_holdout(net, x, y, measures=[Within(max_error=0.1)]).tolerance
    ```

    Args:
        tolerance: The largest miss that is no error. You must have chosen it without the examples.
        max_error: Or else finds the smallest tolerance for this share; by default 0.1.
    """

    for_regression = True

    tolerance: float | None = None
    _: dataclasses.KW_ONLY
    max_error: float | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            _check_positive("tolerance", self.tolerance)
        if self.max_error is not None:
            check_share("max_error", self.max_error)
            if self.tolerance is not None:
                raise ValueError("Within takes a tolerance or max_error=, and finds the other.")

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        target = None if self.tolerance else round(1 - (self.max_error or USUAL_MAX_ERROR), 15)
        return [Question(Guarantee(measure="within", target=target), beyond_the_tolerance)]

    def decision(self, sample: Sample, names: ClassNames) -> Decision:
        if self.tolerance:
            return Decision(rule="tolerance", threshold=float(self.tolerance))
        return Decision(rule="tolerance", candidates=_DECADES * _PER_DECADE)

    def choose(
        self, outcomes: Outcomes, questions: Sequence[Question], judge: Judge
    ) -> tuple[Outcomes, list[Question]]:
        questions = list(questions)
        own = next(i for i, q in enumerate(questions) if q.guarantee.measure == "within")
        questions[own] = with_sequence(questions[own], 1.0 if outcomes.held_out else None)

        def bound(index: int) -> float:
            return judge(questions[own], at_threshold(outcomes, _tolerance(index))).bound

        # The bound only improves with the tolerance, so bisection ends where a sequence would.
        indices = range(_DECADES * _PER_DECADE)
        wanted = min(questions[own].guarantee.target or 0, bound(indices[-1]))
        best = bisect.bisect_left(indices, True, key=lambda index: bound(index) >= wanted)
        return at_threshold(outcomes, _tolerance(best)), questions


@dataclasses.dataclass(frozen=True, kw_only=True)
class AbsoluteError(Measure):
    """The mean absolute error of a regression. It goes beside `Within`.

    Args:
        clip: A larger miss counts as this much, since no bound holds for a loss without a limit.
            You must have chosen it without these examples.
    """

    for_regression = True

    clip: float

    def __post_init__(self) -> None:
        _check_positive("clip", self.clip)

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        clip = float(self.clip)
        return [Question(Guarantee(measure="absolute_error", of=clip, scale=clip), clipped_misses)]
