"""Whether a certificate is good enough to push."""

from __future__ import annotations

from typing import TypedDict

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.pipeline.goals.advice import advice, name_of_target
from tfpacbayes.pipeline.observing.records import Curve


class Gate(TypedDict):
    """Whether any limit was set, whether all are met, and why."""

    gated: bool
    passed: bool
    reason: str


def evaluate(
    certificate: Certificate, max_error: float | None, rows: int, curve: Curve | None = None
) -> Gate:
    """Only certified values decide. The number of rows and the curve serve the advice."""
    targeted = [guarantee for guarantee in certificate.guarantees if guarantee.target is not None]
    if max_error is None:  # The usual share of misses is no limit of the user's.
        targeted = [guarantee for guarantee in targeted if guarantee.measure != "within"]
    elif any(g.measure in ("error_when_answering", "within") for g in targeted):
        max_error = None  # It has set the threshold, and is one of those targets.
    verdicts = [_about_a_target(guarantee) for guarantee in targeted]
    if max_error is not None:
        verdicts.append(_about_the_error(certificate, max_error))
    reasons = [reason for _, reason in sorted(verdicts, key=lambda verdict: verdict[0])]
    passed = all(passed for passed, _ in verdicts)
    if not passed:
        reasons.append(advice(certificate, targeted, max_error, rows, curve))
    return {
        "gated": bool(verdicts),
        "passed": passed,
        "reason": " ".join(reasons) or "No limit was set on the error bound.",
    }


def _about_the_error(certificate: Certificate, max_error: float) -> tuple[bool, str]:
    passed, bound = certificate.error_bound <= max_error, percent_up(certificate.error_bound)
    where = "within" if passed else "above"
    return passed, f"The error bound of {bound} is {where} the limit of {max_error * 100:g}%."


def _about_a_target(guarantee: Guarantee) -> tuple[bool, str]:
    target, bound = guarantee.target or 0, guarantee.shown(guarantee.bound, rounded_against=True)
    passed = guarantee.meets(target)
    return passed, (
        f"The certified {name_of_target(guarantee)} is {bound}, which "
        f"{'meets' if passed else 'misses'} the target of {target * 100:g}%."
    )
