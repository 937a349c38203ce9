"""Compares what a certificate says was observed with what the stored graph does."""

from __future__ import annotations

import dataclasses
import itertools

from tfpacbayes.bounds.betting import STEPS
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.outcomes import Outcomes, Part, Rate
from tfpacbayes.bounds.theorems.maurer import chernoff
from tfpacbayes.errors import CertificationError

# How often sampling noise alone may make one measurement look wrong.
_FALSE_ALARM = 1e-7
# The share of a deterministic network's labels that another processor's rounding may flip.
_NEAR_TIES = 1e-4
_REMEDY = "noise cannot explain that. Do not rely on this certificate: certify the model again."


def check_rates(certificate: Certificate, outcomes: Outcomes) -> None:
    """Raises CertificationError if the error, or any guarantee's rate, is worse than stated."""
    error, size = outcomes.rate(Part(outcomes.mistakes)), certificate.sample_size
    own = certificate.empirical_error
    if own < 1:  # It includes the forfeits, and is capped there.
        own -= certificate.forfeits / size
    stated = dataclasses.replace(
        error,
        mean=max(0.0, own),
        draws=certificate.draws // size,
        histogram=getattr(certificate.evidence, "histogram", ()),
    )
    if _contradicts(error, stated, certificate.deterministic):
        raise CertificationError(
            f"The stored model errs on {error.pessimistic_mean:.2%} of the certified data, not the "
            f"stated {certificate.empirical_error:.2%}; {_REMEDY}"
        )
    for guarantee in certificate.guarantees:
        again = guarantee.with_rates(outcomes)
        pairs = zip(again.rates, guarantee.rates, strict=True)
        if any(_contradicts(*pair, certificate.deterministic) for pair in pairs):
            raise CertificationError(
                f"The certificate says: {guarantee} {certificate.remark(guarantee)} The stored "
                f"model gives: {certificate.remark(again)} Check that the slices and groups are "
                f"those certified. Otherwise, {_REMEDY}"
            )


def _contradicts(found: Rate, stated: Rate, deterministic: bool) -> bool:
    if (found.forfeits, found.selected) != (stated.forfeits, stated.selected):
        return True
    if not found.selected and (found.count, found.trials) != (stated.count, stated.trials):
        return True
    if not (found.count and stated.count):
        return stated.count > 1
    wrong, right = zip(_totals(found), _totals(stated), strict=True)
    if deterministic:
        slack = max(_NEAR_TIES * found.trials, 1.5 / found.draws)
        gaps = (
            a - b for a, b in itertools.zip_longest(found.histogram, stated.histogram, fillvalue=0)
        )
        moved = sum(map(abs, itertools.accumulate(gaps))) * found.count / STEPS
        moved *= not found.selected  # There, one flipped label can add a whole group.
        return max(wrong[0] - wrong[1], right[1] - right[0], moved) > slack
    return _least(wrong[0], found) > _most(wrong[1], stated) or _most(right[0], found) < _least(
        right[1], stated
    )


def _totals(rate: Rate) -> tuple[float, float]:
    """How many units were wrong, and how many right."""
    return rate.mean * rate.count, (1 - rate.mean) * rate.count


def _most(total: float, rate: Rate) -> float:
    return rate.trials * chernoff(total / rate.trials, rate.trials * rate.draws, _FALSE_ALARM)


def _least(total: float, rate: Rate) -> float:
    return rate.trials - _most(rate.trials - total, rate)
