"""Evaluator: whether a bound is good enough to push, and if not, what would make it so."""

from __future__ import annotations

import math

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.statement import percent_up


def check_limit(max_error: float | None) -> None:
    """Raises ValueError unless it is a limit on an error bound, or None."""
    if max_error is not None and not 0 < max_error <= 1:
        raise ValueError(f"Expected max_error above 0 and at most 1, received {max_error!r}.")


def evaluate(certificate: Certificate, max_error: float | None, rows: int) -> dict[str, object]:
    """The record of a `Blessing`, for data of so many rows. The test error has no say."""
    if max_error is None:
        return {"passed": True, "reason": "No limit was set on the error bound."}
    bound, limit = percent_up(certificate.error_bound), f"{max_error * 100:g}%"
    if certificate.error_bound <= max_error:
        reason = f"The error bound of {bound} is within the limit of {limit}."
        return {"passed": True, "reason": reason}
    advice = _advice(certificate, max_error, rows)
    reason = f"The error bound of {bound} is above the limit of {limit}. {advice}"
    return {"passed": False, "reason": reason}


def _advice(certificate: Certificate, max_error: float, rows: int) -> str:
    from tfpacbayes.bounds.planning import counted_examples_for  # SciPy is slow to import.

    counted = counted_examples_for(certificate, max_error)
    if counted is None:
        return (
            "More examples alone would not meet it, unless they also lower the observed error: "
            "that takes a better model."
        )
    more = rows * (counted / certificate.sample_size - 1)
    digits = max(0, math.floor(math.log10(more)) - 1)
    rounded = math.ceil(more / 10**digits) * 10**digits
    return (
        f"About {rounded:,} more examples would probably meet it, if the observed error stays as "
        "it is."
    )
