"""Runs the exported predictor on the examples that its certificate counts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.thresholds import NEVER, at_threshold
from tfpacbayes.bounds.outcomes import Decision, Outcomes
from tfpacbayes.certification.cached_features import with_features
from tfpacbayes.certification.counted_examples import observe
from tfpacbayes.certification.network import Network
from tfpacbayes.errors import CertificationError
from tfpacbayes.pipeline import artifacts
from tfpacbayes.pipeline.observing import tallies, trade_off
from tfpacbayes.pipeline.observing.records import Observed
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.verify import certified_examples

# It gives the likeliest class together with its probability, and never abstains.
_CONFIDENT = Decision(rule="abstain", threshold=-1.0)


def observations(exported: artifacts.Export, examples: artifacts.Examples) -> Observed:
    """The record of `Observations`. A posterior gets one seeded draw for each example."""
    claim, arrays = read_export(exported.path), examples.arrays()
    certificate = claim.certificate
    y, names = examples.labels_for(certificate.classes)
    try:
        census = certified_examples(claim, arrays.x, y, arrays.groups, arrays.slices)
    except CertificationError:  # A recipe's own `certify` may have counted other examples.
        return {}
    if isinstance(claim.network, Network):
        claim = dataclasses.replace(claim, network=with_features(claim.network, census))

    def predict(decision: Decision) -> Outcomes:
        asked = dataclasses.replace(certificate, decision=decision)
        deciding = dataclasses.replace(claim, certificate=asked)
        with deciding.predictor().open(passes=1, seed=0) as predict_batch:
            return observe(
                census, predict_batch, decision, held_out=certificate.evidence.is_held_out
            )

    answers, found = summarised(certificate, predict, names)
    if arrays.groups is not None:
        found["groups"] = tallies.by_group(answers, arrays.groups[census.kept])
    return found


def summarised(
    certificate: Certificate, predict: Callable[[Decision], Outcomes], names: Sequence[str]
) -> tuple[Outcomes, Observed]:
    """The certified predictor's answers, and all that is recorded of them but their groups."""
    decision = certificate.decision
    if decision.rule == "tolerance":
        answers = predict(decision)
        return answers, {"rows": len(answers.y), "values": tallies.by_value(answers)}
    if decision.rule in ("threshold", "abstain"):
        scored = predict(dataclasses.replace(decision, threshold=NEVER))
        answers = at_threshold(scored, decision.threshold)
        found: Observed = {
            "curve": trade_off.steered_curve(scored, answers, certificate.guarantees)
        }
    elif certificate.votes > 1 or (decision.costs and len(names) > 2):  # No threshold applies.
        answers, found = predict(decision), {}
    else:
        confident = predict(_CONFIDENT)
        answers = predict(decision) if decision.costs else confident
        found = {"curve": trade_off.sketched_curve(confident, answers, len(names))}
    found["rows"] = len(answers.y)
    found["classes"] = tallies.by_class(answers, names)
    found["confusion"] = tallies.confusion(answers)
    return answers, found
