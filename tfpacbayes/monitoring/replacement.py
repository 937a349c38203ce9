"""Whether a served export is clearly better than the one that a run would push over it."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.certification.network import Network
from tfpacbayes.data.source import Source
from tfpacbayes.errors import CertificationError, DataError
from tfpacbayes.monitoring.answers import Answers
from tfpacbayes.monitoring.compare import Pair
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.manifest import read_input_record
from tfpacbayes.serving.predicting.losses import as_loss, bounds_of, losses_of

_LEVEL = 0.01  # Of the paired test.
# Chance and a later attempt's smaller delta move a bound by about its own margin.
_MARGINS = 3
_WIDER_TOLERANCE = 1.5
_FEWEST_TO_JUDGE = 20  # Of a class or a slice.
# By a certificate's rule of decision, the measures that its model may aim at in place of the error.
_AIMS = {
    "largest": ("balanced_error", "worst_class"),
    "threshold": ("recall", "precision"),
    "abstain": ("answered",),
    "least_cost": ("cost",),
    "tolerance": (),
}


class Replacement(NamedTuple):
    """Whether the served model `stays`, and why. Otherwise the text is a remark, or empty."""

    stays: bool
    text: str = ""


def judge_replacement(served: Path, new: Path, source: Source, *, is_useful: bool) -> Replacement:
    """Compares the certificates, and the models on the run's examples.

    Args:
        served: The export that is served.
        new: The run's.
        source: The examples that the new one was certified on.
        is_useful: Whether the new one beats a constant answer.
    """
    try:
        old = read_export(served)
        labels = {read_input_record(served, old.network).conventions.label}
    except CertificationError as error:
        return Replacement(False, f"It was not compared with the served model. {error}")
    claim = read_export(new)
    labels.add(read_input_record(new, claim.network).conventions.label)
    before, after = old.certificate, claim.certificate
    names = {*old.class_names}, {*claim.class_names}
    if len(labels - {None}) > 1 or (any(names) and not names[0] & names[1]):
        return Replacement(False, "It replaces a model of another label, and was not compared.")
    aim, rivals = _aim(after), {g.title: g for g in bounds_of(before)}
    rival = bounds_of(before)[0] if aim.is_the_error else rivals.get(aim.title)
    has_rule = after.decision.rule not in ("largest", "tolerance")
    if rival is None or (has_rule and _goals(before) != _goals(after)):
        if is_useful:
            return Replacement(False, "It replaces a model with other goals, and was not compared.")
        rival, aim = bounds_of(before)[0], bounds_of(after)[0]

    lost = (rival, aim) if _is_clearly_better(rival, aim) else None
    # A small error hides a lost recall. Only a clear gain on its aim excuses that.
    if before.tolerance is None and not _is_clearly_better(aim, rival):
        shared = [(rivals[g.title], g) for g in after.guarantees if g.title in rivals]
        judged = [(a, b) for a, b in shared if b.count >= _FEWEST_TO_JUDGE and a.scale == b.scale]
        lost = lost or next((pair for pair in judged if _is_out_of_reach(*pair)), None)
    # An encoder would have to compute all features again, twice.
    is_slow = isinstance(claim.network, Network) and claim.network.blueprint.encoders
    with contextlib.suppress(DataError, CertificationError):  # It may take other inputs.
        pair = Pair(Answers(served, source, seed=0), Answers(new, source, seed=1))
        if lost and is_useful and any(_is_outdated(pair, g) for g in (aim, lost[1])):
            text = "The served model had a better certificate, but is worse on these examples."
            return Replacement(False, text)
        if not (lost or is_slow):
            rows, checked, _ = pair.unseen_rows()
            found = pair.difference(aim, pair.new, rows, _LEVEL) if checked else None
            if found and found.verdict == "worse":
                text = f"The served model is better on examples that neither has seen. {found.text}"
                return Replacement(True, text)
    if lost:
        text = "The served model is clearly better. Its certificate: {} The new one's: {}"
        return Replacement(True, text.format(*lost))
    return Replacement(False)


def _aim(certificate: Certificate) -> Guarantee:
    """What the model tries to make as good as it can, once its targets are met."""
    (error, *others), decision = bounds_of(certificate), certificate.decision
    free = (g for g in others if g.measure in _AIMS[decision.rule] and g.target is None)
    return next((g for g in free if not g.is_about_a_class or g.of == decision.of), error)


def _goals(certificate: Certificate) -> tuple[object, ...]:
    targets = {g.title: g.target for g in certificate.guarantees if g.target is not None}
    return certificate.decision.rule, certificate.decision.of, certificate.decision.costs, targets


def _is_clearly_better(old: Guarantee, new: Guarantee) -> bool:
    """Whether the old bound is far lower, or out of the new model's reach."""
    old_bound, new_bound = as_loss(old, old.bound), as_loss(new, new.bound)
    if old.is_the_error and isinstance(old.of, float) and isinstance(new.of, float):  # Tolerances.
        if new.of < old.of:
            return False
        if new.of > _WIDER_TOLERANCE * old.of and new_bound >= old_bound:
            return True
    return new_bound - old_bound > _MARGINS * _margin(old) or _is_out_of_reach(old, new)


def _is_out_of_reach(old: Guarantee, new: Guarantee) -> bool:
    """Whether the new model's observed loss exceeds the old bound by more than its own margin."""
    return as_loss(new, new.bound) - 2 * _margin(new) > as_loss(old, old.bound)


def _margin(guarantee: Guarantee) -> float:
    return as_loss(guarantee, guarantee.bound) - as_loss(guarantee, guarantee.observed or 0)


def _is_outdated(pair: Pair, aim: Guarantee) -> bool:
    """Whether the old model misses the new one's bound, even with any rows that it has learned."""
    if aim.scale and {*pair.old.class_names} - {*pair.new.class_names}:
        return False  # A class has no cost.
    parts = losses_of(aim, pair.outcomes(pair.old, pair.new, pair.labelled))
    return any(len(part.values) and part.mean > as_loss(aim, aim.bound) for part in parts)
