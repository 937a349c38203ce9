"""Evaluator: the gate's decision, and all that keeps an open gate from being a plain pass."""

from __future__ import annotations

import dataclasses
import functools
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee, Rival, commonest_class, growth_needed
from tfpacbayes.bounds.statement import percent_up, rounded_up
from tfpacbayes.data.names import quote
from tfpacbayes.data.sample import Labels
from tfpacbayes.digests import folder_digests, json_digest
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages import pusher
from tfpacbayes.pipeline.stages.certifier import CertifiedExport
from tfpacbayes.pipeline.stages.example_gen import StoredSplit
from tfpacbayes.pipeline.stages.observer import Observations
from tfpacbayes.report.records import ClassTally, Curve, Observed, Verdict
from tfpacbayes.training.fit.weighting import row_weights

_WORTH_ANSWERING = 0.25
_FEWEST_TO_JUDGE = 5
_RARE = 0.5  # Times the share that each class would have if all were alike.
_NEGLECTED = 0.5  # The recall below which most examples are missed.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation(Artifact):
    """The `verdict` on the export."""

    verdict: Verdict


def evaluate(
    runner: Runner,
    options: RunOptions,
    exported: CertifiedExport,
    examples: StoredSplit,
    observations: Observations,
) -> Evaluation:
    """Only certified values open the gate, and a better served model shuts it. No test set does."""
    max_error = options.max_error and float(options.max_error)

    def make(_: object) -> Evaluation:
        certificate, groups = exported.certificate, examples.arrays().groups
        y, _ = examples.labels_for(certificate.classes)
        return Evaluation(verdict=judge(certificate, max_error, y, groups, observations.observed))

    inputs = [exported, examples, observations]
    found = runner.stage("Evaluator", Evaluation, make, inputs, {"max_error": max_error})
    served = pusher.served_export(runner.out)
    if options.overwrite or not found.verdict.pushes or served is None:
        return found
    files = folder_digests(served)
    if files == folder_digests(exported.path):
        return found
    return runner.stage(
        "Evaluator",
        Evaluation,
        lambda _: Evaluation(verdict=_against_served(found.verdict, served, exported, examples)),
        [found, exported, examples],
        {"served": json_digest(files)},
        purpose="the served model",
    )


def _against_served(
    verdict: Verdict, served: Path, exported: CertifiedExport, examples: StoredSplit
) -> Verdict:
    """Shuts an open gate if the served model is clearly better."""
    quiet.import_tensorflow()
    from tfpacbayes.monitoring.replacement import judge_replacement

    is_useful = bool(verdict.baseline)
    stays, text = judge_replacement(served, exported.path, examples.source(), is_useful=is_useful)
    if not stays:
        return dataclasses.replace(verdict, reason=f"{verdict.reason} {text}".strip())
    reason = f"{text} To replace it on purpose, run the same command with --overwrite."
    return dataclasses.replace(verdict, level="refused", headline="Not pushed.", reason=reason)


def judge(
    certificate: Certificate,
    max_error: float | None,
    y: Labels,
    groups: NDArray[np.str_] | None = None,
    observed: Observed | None = None,
) -> Verdict:
    """The gravest finding makes the headline. `y` and `groups` are those of all the examples."""
    gate = _gate(certificate, max_error, len(y), observed.curve if observed else None)
    constant = _baseline(certificate, y, groups)
    neglect = _neglect(certificate, observed.classes if observed else [])
    concerns = [neglect] if neglect else []
    if not constant.beaten:
        remedy = " It takes more examples, or more telling features, to show that it is of use."
        concerns.append(constant.text + ("" if neglect else remedy))
    verdict = functools.partial(
        Verdict,
        reason=gate.reason,
        concerns=tuple(concerns),
        baseline=constant.text if constant.beaten else "",
        constant_error=constant.error,
    )
    if not gate.is_open:
        return verdict("refused", "Not pushed.")
    if not constant.beaten:
        return verdict("doubtful", "Pushed, but not shown to beat a constant answer.")
    if neglect:
        return verdict("doubtful", "Pushed, but it misses most of a rare class.")
    if not gate.has_limits:
        return verdict("ungated", "Pushed without a gate.")
    return verdict("passed", "Passed.")


# The gate.


class _Gate(NamedTuple):
    has_limits: bool
    is_open: bool
    reason: str


def _gate(
    certificate: Certificate, max_error: float | None, rows: int, curve: Curve | None
) -> _Gate:
    """The number of rows and the curve only serve the advice."""
    targeted = [guarantee for guarantee in certificate.guarantees if guarantee.target is not None]
    if max_error is None:  # A regression's usual share of misses is no limit of the user's.
        targeted = [guarantee for guarantee in targeted if not guarantee.is_the_error]
    elif targeted and certificate.decision.rule in ("abstain", "tolerance"):
        max_error = None  # It has set the threshold, and is one of those targets.
    limits = [_about_a_target(guarantee) for guarantee in targeted]
    if max_error is not None:
        limits.append(_about_the_error(certificate, max_error))
    reasons = [reason for _, reason in sorted(limits, key=lambda limit: limit[0])]  # Missed first.
    is_open = all(is_met for is_met, _ in limits)
    if not is_open:
        reasons.append(_advice(certificate, targeted, max_error, rows, curve))
    if not is_open and max_error is not None:
        reasons += _other_questions(certificate, max_error, curve)
    return _Gate(bool(limits), is_open, " ".join(reasons) or "No limit was set on the error bound.")


def _about_the_error(certificate: Certificate, max_error: float) -> tuple[bool, str]:
    is_met, bound = certificate.error_bound <= max_error, percent_up(certificate.error_bound)
    where = "within" if is_met else "above"
    return is_met, f"The error bound of {bound} is {where} the limit of {max_error * 100:g}%."


def _about_a_target(guarantee: Guarantee) -> tuple[bool, str]:
    target, bound = guarantee.target or 0, guarantee.shown(guarantee.bound, rounded_against=True)
    is_met = guarantee.meets(target)
    return is_met, (
        f"The certified {guarantee.title} is {bound}, which {'meets' if is_met else 'misses'} the "
        f"target of {target * 100:g}%."
    )


def _advice(
    certificate: Certificate,
    targeted: Sequence[Guarantee],
    max_error: float | None,
    rows: int,
    curve: Curve | None,
) -> str:
    """A forecast: more examples bring a bound down to what is observed, and no further."""
    growths = [_growth_for(certificate, guarantee) for guarantee in targeted]
    if max_error is not None and certificate.error_bound > max_error:
        from tfpacbayes.bounds.planning import counted_examples_for  # SciPy is slow to import.

        counted = counted_examples_for(certificate, max_error)
        growths.append(counted and counted / certificate.sample_size)
    elif None in growths and curve and curve.reaches_targets:
        return (
            "As observed, the model is good enough at another threshold. It takes more data to "
            "certify that."
        )
    if None in growths:
        return (
            "More examples alone would not meet it, unless they also improve what is observed: "
            "that takes a better model."
        )
    more = rounded_up(rows * max(max(filter(None, growths)) - 1, 0.05))
    what = "examples, all from new groups," if certificate.grouped else "examples"
    return f"About {more:,} more {what} would probably meet it, if what is observed stays as it is."


def _growth_for(certificate: Certificate, guarantee: Guarantee) -> float | None:
    """How many times the examples would meet its target, if any number would."""
    # With enough examples, a sequence of tests would reach this threshold.
    reached = None if guarantee.sequence is None else max(guarantee.sequence, 0.5)
    hopeful = dataclasses.replace(guarantee, sequence=reached)
    return growth_needed(hopeful, guarantee.target or 0, certificate.with_bound)


def _other_questions(certificate: Certificate, max_error: float, curve: Curve | None) -> list[str]:
    """What this model could certify at that limit."""
    if certificate.tolerance is not None:
        return ["Without --tolerance, the smallest one that meets the limit is found."]
    if not curve or curve.favoured is not None:
        return []
    answered = max((share for share, error in curve.points() if error < max_error), default=0)
    if not _WORTH_ANSWERING <= answered < 1:
        return []
    return [f"With --abstain, it might meet the limit while answering up to {answered:.0%}."]


# Whether the certificate shows more than a model could that ignores its input.


class _Baseline(NamedTuple):
    """One constant answer, on the measure that the model aims at. It is no guarantee.

    Attributes:
        beaten: Whether the certified bound is better.
        text: Compares the two, as a sentence.
        error: The least error of any constant answer, whatever the model aims at.
    """

    beaten: bool
    text: str
    error: float


def _baseline(certificate: Certificate, y: Labels, groups: NDArray[np.str_] | None) -> _Baseline:
    """Compares with the best constant answer for these labels. Groups weigh the same."""
    weights = row_weights(np.arange(len(y)) if groups is None else groups) / len(y)
    data = "these examples" if groups is None else "these examples, as a mean over groups"
    rivals = {}
    if certificate.tolerance is None:
        shares = np.asarray(np.bincount(y, weights, certificate.classes), np.float64)
        on_the_error = commonest_class(shares, data)
        for one in certificate.guarantees:
            if rival := one.rival(shares, certificate.decision, data):
                rivals[one] = rival
    else:
        on_the_error = _best_constant(y, weights, certificate.tolerance, data)
    if rivals:
        own = min(rivals, key=lambda one: one.bound)
        score, words = rivals[own]
        beaten = own.meets(score) and own.bound != score
        name = f"certified {own.title}, {own.shown(own.bound, rounded_against=True)},"
    else:
        score, words = on_the_error
        beaten = certificate.error_bound < score
        name = f"bound of {percent_up(certificate.error_bound)}"
    text = f"The {name} is {'' if beaten else 'no '}better than {words}."
    return _Baseline(bool(beaten), text, on_the_error.score)


def _best_constant(y: Labels, weights: NDArray[np.float64], tolerance: float, data: str) -> Rival:
    order = np.argsort(y)
    values, below = y[order].astype(np.float64), np.append(0, np.cumsum(weights[order]))
    ends = np.searchsorted(values, values + 2 * tolerance, "right")
    error = max(0.0, 1 - float((below[ends] - below[:-1]).max()))
    words = f"the best constant prediction, which misses by as much on {error:.2%} of {data}"
    return Rival(error, words)


def _neglect(certificate: Certificate, classes: Sequence[ClassTally]) -> str | None:
    """Says which rare class the model mostly misses, if any."""
    if certificate.decision.rule == "least_cost":  # The user has said what a miss is worth.
        return None
    aimed_at = {g.setting for g in certificate.guarantees if g.target is not None}
    rows = sum(one.count for one in classes)
    neglected = [
        one
        for number, one in enumerate(classes)
        if _FEWEST_TO_JUDGE <= one.count < _RARE * rows / len(classes)
        and one.found < _NEGLECTED * one.count
        and number not in aimed_at
    ]
    if not neglected:
        return None
    worst = min(neglected, key=lambda one: (one.found / one.count, -one.count))
    others = (
        f" It misses most of {len(neglected) - 1:,} more rare classes." if neglected[1:] else ""
    )
    flag = shlex.quote(f"--min_recall={worst.name}:0.8")
    instead = ", in place of --abstain" if certificate.decision.rule == "abstain" else ""
    return (
        f"The model found {worst.found:,} of the {worst.count:,} counted examples of "
        f"{quote(worst.name)}. They are only {worst.count / rows:.1%} of all, so the overall "
        f"error hides that.{others} If that class matters, ask for it: {flag}{instead}."
    )
