"""Shares delta among the measures, settles the threshold, and measures them all."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Part, Rate
from tfpacbayes.bounds.theorems.evidence import Evidence
from tfpacbayes.certification.measures.measure import ClassNames, Measure, Question
from tfpacbayes.data.sample import NO_CLASSES, Sample
from tfpacbayes.errors import CertificationError

# A threshold is chosen as if there were fewer draws, so that fresh ones confirm it.
_CAUTION = 4


def checked_measures(measures: Measure | Iterable[Measure]) -> list[Measure]:
    """The user's measures as a list."""
    found = list(measures) if isinstance(measures, Iterable) else [measures]
    if not all(isinstance(measure, Measure) for measure in found):
        raise CertificationError(
            f"Expected measures such as [tfpacbayes.Recall('fraud')], received {measures!r}."
        )
    return found


class Findings(NamedTuple):
    """The fields of a certificate that come from measuring."""

    evidence: Evidence
    guarantees: tuple[Guarantee, ...]
    decision: Decision
    grouped: bool


class Assessment:
    """All that one certificate will say. Nothing here depends on a prediction yet.

    Attributes:
        questions: The guarantees. Each measure, and the overall error, has an equal share of delta.
        decision: The rule to predict by, before any threshold is chosen.
    """

    def __init__(self, measures: list[Measure], sample: Sample, names: ClassNames) -> None:
        is_regression = sample.classes == NO_CLASSES
        if any(m.for_regression != is_regression and not m.for_any_label for m in measures):
            raise CertificationError(
                "Within and AbsoluteError are for a regression, and all other measures but Slices "
                "for a classifier. For a Bayesian regression, pass regression=True to convert or "
                "learn_prior."
            )
        asked = [question for m in measures for question in m.questions(sample, names)]
        if is_regression and sum(q.guarantee.measure == "within" for q in asked) != 1:
            raise CertificationError(
                "A regression needs one tolerance. Pass measures=[tfpacbayes.Within(tolerance)], "
                "or Within(max_error=0.1) to have the smallest one found."
            )
        total = math.fsum(question.guarantee.share for question in asked) + (not is_regression)
        self.questions = [
            Question(dataclasses.replace(guarantee, share=guarantee.share / total), parts)
            for guarantee, parts in asked
        ]
        rules = [(m, m.decision(sample, names)) for m in measures]
        wanted = [(measure, rule) for measure, rule in rules if rule]
        if len({rule.rule for _, rule in wanted}) > 1:
            raise CertificationError(
                "A model has one rule to decide by: it can abstain, minimise a cost, or have a "
                "threshold for a recall or a precision. Leave the others' targets out."
            )
        if any(rule.candidates == 1 and rule != wanted[0][1] for _, rule in wanted):
            raise CertificationError(
                "A model has one rule to decide by, so it cannot keep a threshold or costs beside "
                "other ones, or choose a threshold that is also given. Give one, and list it first."
            )
        self._steering = wanted[0][0] if wanted else None
        self.decision = wanted[0][1] if wanted else Decision()
        self._grouped = sample.groups is not None

    def run(
        self,
        predict: Callable[[Decision, bool], Outcomes],
        evidence_of: Callable[[Rate], Evidence],
        delta: float,
    ) -> Findings:
        """Measures the error and all guarantees, after choosing any threshold.

        Args:
            predict: The outcomes under a decision, and whether they only serve to choose it.
            evidence_of: The theorem's evidence, given the overall error.
            delta: What all guarantees may spend together.
        """
        chooses = self.decision.candidates > 1
        outcomes, questions = predict(self.decision, chooses), self.questions
        if chooses and self._steering:
            evidence = evidence_of(outcomes.rate(Part(outcomes.mistakes)))

            def judge(question: Question, outcomes: Outcomes) -> Guarantee:
                found = measured(question, outcomes)
                rates = [
                    dataclasses.replace(rate, draws=math.ceil(rate.draws / _CAUTION))
                    for rate in found.rates
                ]
                price = outcomes.decision.price_for(found.measure)
                found = dataclasses.replace(found, rates=tuple(rates))
                return found.derived(evidence, delta, price, self._grouped)

            outcomes, questions = self._steering.choose(outcomes, questions, judge)
            if evidence.sampling_share:  # The draws that chose it have flattered it.
                outcomes = predict(outcomes.decision, False)
        return Findings(
            evidence_of(outcomes.rate(Part(outcomes.mistakes))),
            tuple(measured(question, outcomes) for question in questions),
            outcomes.decision,
            self._grouped,
        )


def measured(question: Question, outcomes: Outcomes) -> Guarantee:
    """The question's guarantee, with its rates."""
    guarantee = question.guarantee
    rates = tuple(map(outcomes.rate, question.parts(outcomes, guarantee)))
    of = outcomes.decision.threshold if guarantee.measure == "within" else guarantee.of
    return dataclasses.replace(guarantee, rates=rates, of=of)
