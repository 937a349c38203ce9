"""Shares delta among the measures, settles the threshold, and measures them all."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tfpacbayes.bounds.measures.measure import Guarantee, Measure, SampleOutline
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Rate
from tfpacbayes.bounds.theorems.evidence import Evidence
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
        guarantees: Each measure, and the overall error, has an equal share of delta.
        decision: The rule to predict by, before any threshold is chosen.
    """

    def __init__(self, measures: Sequence[Measure], sample: SampleOutline) -> None:
        self.guarantees = _with_shares(measures, sample)
        self._steering, self.decision = _one_rule(measures, sample)
        self._grouped = sample.grouped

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
        outcomes, guarantees = predict(self.decision, chooses), self.guarantees
        if chooses and self._steering:
            evidence = evidence_of(outcomes.error)

            def judge(guarantee: Guarantee, outcomes: Outcomes) -> Guarantee:
                found = guarantee.with_rates(outcomes)
                rates = tuple(
                    dataclasses.replace(rate, draws=math.ceil(rate.draws / _CAUTION))
                    for rate in found.rates
                )
                found = dataclasses.replace(found, rates=rates)
                return found.with_bound(evidence, delta, outcomes.decision, self._grouped)

            outcomes, guarantees = self._steering.choose(outcomes, guarantees, judge)
            if evidence.sampling_share:  # The draws that chose it have flattered it.
                outcomes = predict(outcomes.decision, False)
        return Findings(
            evidence_of(outcomes.error),
            tuple(guarantee.with_rates(outcomes) for guarantee in guarantees),
            outcomes.decision,
            self._grouped,
        )


def _with_shares(measures: Sequence[Measure], sample: SampleOutline) -> list[Guarantee]:
    """The measures' guarantees. Their shares of delta leave the overall error its own."""
    is_regression = not sample.classes
    if any(m.for_regression != is_regression and not m.for_any_label for m in measures):
        raise CertificationError(
            "Within and AbsoluteError are for a regression, and all other measures but Slices "
            "for a classifier. For a Bayesian regression, pass regression=True to convert or "
            "learn_prior."
        )
    asked = [guarantee for measure in measures for guarantee in measure.guarantees(sample)]
    if is_regression and sum(guarantee.is_the_error for guarantee in asked) != 1:
        raise CertificationError(
            "A regression needs one tolerance. Pass measures=[tfpacbayes.Within(tolerance)], "
            "or Within(max_error=0.1) to have the smallest one found."
        )
    # A regression's error is one of its guarantees.
    total = math.fsum(guarantee.share for guarantee in asked) + (0 if is_regression else 1)
    return [dataclasses.replace(guarantee, share=guarantee.share / total) for guarantee in asked]


def _one_rule(
    measures: Sequence[Measure], sample: SampleOutline
) -> tuple[Measure | None, Decision]:
    """The first measure that wants a rule, and that rule. Refuses others that contradict it."""
    wanted = [(measure, rule) for measure in measures if (rule := measure.decision(sample))]
    if not wanted:
        return None, Decision()
    steering, first = wanted[0]
    if any(rule.rule != first.rule for _, rule in wanted):
        raise CertificationError(
            "A model has one rule to decide by: it can abstain, minimise a cost, or have a "
            "threshold for a recall or a precision. Leave the others' targets out."
        )
    if any(rule.candidates == 1 and rule != first for _, rule in wanted):
        raise CertificationError(
            "A model has one rule to decide by, so it cannot keep a threshold or costs beside "
            "other ones, or choose a threshold that is also given. Give one, and list it first."
        )
    return steering, first
