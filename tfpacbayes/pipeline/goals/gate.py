"""Evaluator: whether a certificate is good enough to push, and if not, what would make it so."""

from __future__ import annotations

import dataclasses

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.bounds.guarantees.listing import growth_needed, rounded_up
from tfpacbayes.bounds.statement import percent_up

_BETTER_MODEL = (
    "More examples alone would not meet it, unless they also improve what is observed: that takes "
    "a better model."
)
_NAMES = {
    "recall": "recall of {of!r}",
    "precision": "precision of {of!r}",
    "error_when_answering": "error on the answers",
    "within": "share of predictions within the tolerance",
}


def evaluate(certificate: Certificate, max_error: float | None, rows: int) -> dict[str, object]:
    """The record of a `Blessing`, for data of so many rows. The test error has no say."""
    targeted = [guarantee for guarantee in certificate.guarantees if guarantee.target is not None]
    # Where max_error has set the threshold, it is one of those targets.
    steered = any(g.measure in ("error_when_answering", "within") for g in targeted)
    if max_error is None:  # The usual share of misses is no limit of the user's.
        targeted = [guarantee for guarantee in targeted if guarantee.measure != "within"]
    verdicts = [_about_a_target(certificate, guarantee, rows) for guarantee in targeted]
    if max_error is not None and not steered:
        verdicts.append(_about_the_error(certificate, max_error, rows))
    reasons = [reason for _, reason in sorted(verdicts, key=lambda verdict: verdict[0])]
    return {
        "gated": bool(verdicts),
        "passed": all(passed for passed, _ in verdicts),
        "reason": " ".join(reasons) or "No limit was set on the error bound.",
    }


def _about_the_error(certificate: Certificate, max_error: float, rows: int) -> tuple[bool, str]:
    bound, limit = percent_up(certificate.error_bound), f"{max_error * 100:g}%"
    if certificate.error_bound <= max_error:
        return True, f"The error bound of {bound} is within the limit of {limit}."
    from tfpacbayes.bounds.planning import counted_examples_for  # SciPy is slow to import.

    counted = counted_examples_for(certificate, max_error)
    advice = _advice(counted and counted / certificate.sample_size, certificate, rows)
    return False, f"The error bound of {bound} is above the limit of {limit}. {advice}"


def _about_a_target(certificate: Certificate, guarantee: Guarantee, rows: int) -> tuple[bool, str]:
    target, bound = guarantee.target or 0, guarantee.shown(guarantee.bound, rounded_against=True)
    name = _NAMES[guarantee.measure].format(of=guarantee.of)
    found = f"The certified {name} is {bound}"
    if guarantee.meets(target):
        return True, f"{found}, which meets the target of {target * 100:g}%."
    # With enough examples, a sequence of tests would reach this threshold.
    hopeful = dataclasses.replace(guarantee, sequence=None if guarantee.sequence is None else 0.5)
    advice = _advice(growth_needed(hopeful, target, certificate.derived), certificate, rows)
    return False, f"{found}, which misses the target of {target * 100:g}%. {advice}"


def _advice(growth: float | None, certificate: Certificate, rows: int) -> str:
    if growth is None:
        return _BETTER_MODEL
    more = f"{rounded_up(rows * max(growth - 1, 0.05)):,} more examples"
    if certificate.grouped:
        more += ", all from new groups,"
    return f"About {more} would probably meet it, if what is observed stays as it is."
