"""A model that answers only where it is confident."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Mask, Outcomes, Part
from tfpacbayes.certification.measures import thresholds
from tfpacbayes.certification.measures.measure import ClassNames, Judge, Measure, Question
from tfpacbayes.checks import check_share
from tfpacbayes.data.sample import Sample


def of_the_answers(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """The mistakes among the predictions that are answers."""
    return [Part(outcomes.mistakes, selected=_answered(outcomes))]


def abstentions(outcomes: Outcomes, guarantee: Guarantee) -> list[Part]:
    """Which predictions are no answers."""
    return [Part(~_answered(outcomes))]


def _answered(outcomes: Outcomes) -> Mask:
    return np.asarray(outcomes.predictions["score"] > np.float32(outcomes.decision.threshold))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abstain(Measure):
    """Certifies the error on the examples that are answered, and their share.

    The export has the output `abstained`. Its `label` is the best guess either way.

    ```python
    certify_holdout(net, x, y, measures=[Abstain(max_error=0.05)])
    ```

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

    def questions(self, sample: Sample, names: ClassNames) -> list[Question]:
        target = self.max_error and float(self.max_error)
        return [
            Question(Guarantee(measure="error_when_answering", target=target), of_the_answers),
            Question(Guarantee(measure="answered"), abstentions),
        ]

    def decision(self, sample: Sample, names: ClassNames) -> Decision:
        if self.threshold is not None:
            return Decision(rule="abstain", threshold=float(self.threshold))
        count = len(thresholds.PROBABILITIES)
        return Decision(rule="abstain", threshold=thresholds.NEVER, candidates=count)

    def choose(
        self, outcomes: Outcomes, questions: Sequence[Question], judge: Judge
    ) -> tuple[Outcomes, list[Question]]:
        return thresholds.choose_probability(outcomes, questions, judge, "error_when_answering")
