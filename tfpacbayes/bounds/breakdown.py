"""What each term adds to a bound."""

from __future__ import annotations

import itertools

from tfpacbayes.bounds.certificate import Certificate


def breakdown(certificate: Certificate) -> dict[str, float]:
    """Parts that sum to the bound. It is not additive, so each depends on those before it."""
    totals = certificate.evidence.running_totals(certificate.spent_delta)
    steps = itertools.pairwise([0.0, *totals.values()])
    return {name: after - before for name, (before, after) in zip(totals, steps, strict=True)}
