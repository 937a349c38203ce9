"""A model that answers only where it is confident."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.measures import thresholds
from tfpacbayes.bounds.measures.measure import (
    ClassNumber,
    Guarantee,
    Judge,
    Rival,
    SampleOutline,
    commonest_class,
)
from tfpacbayes.bounds.measures.training_goal import SteersTraining, TrainingGoal
from tfpacbayes.bounds.outcomes import Decision, Mask, Outcomes, Part
from tfpacbayes.checks import check_share


class ErrorWhenAnsweringGuarantee(Guarantee):
    """The mistakes among the predictions that are answers."""

    measure = "error_when_answering"
    name = "error on the answers"
    sentence = "It errs on at most {bound} of the examples that it answers"

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(outcomes.mistakes, selected=_answers(outcomes))]

    def rival(self, shares: NDArray[np.float64], decision: Decision, data: str) -> Rival | None:
        return commonest_class(shares, data)


class AnsweredGuarantee(Guarantee):
    """The share of the predictions that are answers."""

    measure = "answered"
    name = "share answered"
    sentence = "It answers at least {bound} of the examples"
    at_least = True

    def parts(self, outcomes: Outcomes) -> list[Part]:
        return [Part(~_answers(outcomes))]


def _answers(outcomes: Outcomes) -> Mask:
    return np.asarray(outcomes.predictions["score"] > outcomes.decision.threshold)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abstain(SteersTraining):
    """Certifies the error on the examples that are answered, and their share.

    The export has the output `abstained`. Its `label` is the best guess either way.

    Example:
        certify_holdout(net, x, y, measures=[Abstain(max_error=0.05)])

    Args:
        max_error: Chooses the threshold that answers most while this error is certified.
        threshold: Or else the probability that the best guess must exceed. You must have chosen
            it without these examples.
    """

    max_error: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if (self.max_error is None) == (self.threshold is None):
            raise ValueError("Abstain needs either max_error=, such as 0.05, or threshold=.")
        name = "max_error" if self.threshold is None else "threshold"
        check_share(name, getattr(self, name))

    def guarantees(self, sample: SampleOutline) -> list[Guarantee]:
        target = self.max_error and float(self.max_error)
        return [ErrorWhenAnsweringGuarantee(target=target), AnsweredGuarantee()]

    def decision(self, sample: SampleOutline) -> Decision:
        if self.threshold is not None:
            return Decision(rule="abstain", threshold=float(self.threshold))
        count = len(thresholds.PROBABILITIES)
        return Decision(rule="abstain", threshold=thresholds.NEVER, candidates=count)

    def choose(
        self, outcomes: Outcomes, guarantees: Sequence[Guarantee], judge: Judge
    ) -> tuple[Outcomes, list[Guarantee]]:
        return thresholds.choose(outcomes, guarantees, judge, ErrorWhenAnsweringGuarantee)

    def steer(self, goal: TrainingGoal, class_number: ClassNumber) -> TrainingGoal:
        return dataclasses.replace(goal, abstains=True)
