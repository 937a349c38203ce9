"""Measures of a network with one numeric output."""

from __future__ import annotations

import bisect
import dataclasses
import math
import numbers
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.measures.measure import ClassNumber, Guarantee, Judge, Measure, SampleOutline
from tfpacbayes.bounds.measures.thresholds import at_threshold
from tfpacbayes.bounds.measures.training_goal import OVERALL_ERROR, SteersTraining, TrainingGoal
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part, misses
from tfpacbayes.checks import check_share

# Tolerances have three significant digits, from 1e-12 to below 1e18.
_SMALLEST_EXPONENT, _DECADES, _PER_DECADE = -12, 30, 900
_TOLERANCES = _DECADES * _PER_DECADE


class WithinGuarantee(Guarantee):
    """The predictions that miss by more than the tolerance, which is `of`."""

    measure = "within"
    name = "share of predictions within the tolerance"
    sentence = "At least {bound} of its predictions are within {of:.15g} of the truth"
    at_least = is_the_error = True

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(outcomes.mistakes)]

    def with_rates(self, outcomes: Outcomes) -> Guarantee:
        return dataclasses.replace(super().with_rates(outcomes), of=outcomes.decision.threshold)


class AbsoluteErrorGuarantee(Guarantee):
    """Each miss, as a share of the clip, which is `scale`."""

    measure = "absolute_error"
    name = "mean miss, clipped at {of:.15g}"
    sentence = "Its mean absolute error, clipped at {of:.15g}, is at most {bound}"
    unaffected_by = ("tolerance",)

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(np.minimum(misses(outcomes.predictions, outcomes.y) / (self.scale or 1), 1))]


@dataclasses.dataclass(frozen=True)
class Within(SteersTraining):
    """Certifies a regression: it misses by more than a tolerance on at most `error_bound`.

    Example:
        certify_holdout(net, x, y, measures=[Within(max_error=0.1)]).tolerance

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

    @property
    def _miss_share(self) -> float:
        return self.max_error or OVERALL_ERROR.miss_share

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        return [WithinGuarantee(target=None if self.tolerance else round(1 - self._miss_share, 15))]

    def decision(self, sample: SampleOutline) -> Decision:
        if self.tolerance:
            return Decision(rule="tolerance", threshold=float(self.tolerance))
        return Decision(rule="tolerance", candidates=_TOLERANCES)

    def choose(
        self, outcomes: Outcomes, guarantees: Sequence[Guarantee], judge: Judge
    ) -> tuple[Outcomes, list[Guarantee]]:
        (asked,) = (guarantee for guarantee in guarantees if guarantee.is_the_error)
        own = dataclasses.replace(asked, sequence=1.0 if outcomes.held_out else None)

        def bound(index: int) -> float:
            return judge(own, at_threshold(outcomes, _tolerance(index))).bound

        # The bound only improves with the tolerance, so bisection ends where a sequence would.
        wanted = min(own.target or 0, bound(_TOLERANCES - 1))
        best = bisect.bisect_left(range(_TOLERANCES), True, key=lambda i: bound(i) >= wanted)
        with_own = [own if guarantee is asked else guarantee for guarantee in guarantees]
        return at_threshold(outcomes, _tolerance(best)), with_own

    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        return dataclasses.replace(goal, tolerance=self.tolerance, miss_share=self._miss_share)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AbsoluteError(Measure):
    """The mean absolute error of a regression. It goes beside `Within`.

    Example:
        certify_holdout(net, x, y, measures=[Within(5.0), AbsoluteError(clip=50.0)])

    Args:
        clip: A larger miss counts as this much, since no bound holds for a loss without a limit.
            You must have chosen it without these examples.
    """

    for_regression = True

    clip: float

    def __post_init__(self) -> None:
        _check_positive("clip", self.clip)

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        return [AbsoluteErrorGuarantee(of=float(self.clip), scale=float(self.clip))]


def _tolerance(index: int) -> float:
    decade, digits = divmod(index, _PER_DECADE)
    return float(f"{100 + digits}e{_SMALLEST_EXPONENT + decade - 2}")


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"Expected a positive {name} in the label's units, received {value!r}.")
