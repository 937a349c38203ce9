"""Whether a certificate shows more than a model could that ignores its input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.guarantees.guarantee import Guarantee
from tfpacbayes.data.sample import Labels


class Baseline(NamedTuple):
    """One constant answer, on the measure that the model aims at.

    Attributes:
        beaten: Whether the certified bound is better.
        text: What that answer achieves on the examples, as a sentence. It is no guarantee.
    """

    beaten: bool
    text: str


def baseline(certificate: Certificate, y: Labels) -> Baseline:
    """Compares with the best constant answer for these labels."""
    decision = certificate.decision
    if certificate.tolerance is not None:
        values = np.sort(y.astype(np.float64))
        ends = np.searchsorted(values, values + 2 * certificate.tolerance, "right")
        missed = 1 - (ends - np.arange(len(values))).max() / len(values)
        text = f"The best constant prediction misses by as much on {missed:.2%} of these examples."
        return Baseline(bool(certificate.error_bound < missed), text)
    shares = np.bincount(y, minlength=certificate.classes) / len(y)
    if decision.rule == "least_cost":
        cost = float((shares @ np.array(decision.costs)).min())
        text = f"Always predicting the cheapest class costs {cost:.4g} on these examples."
        return Baseline(_found(certificate, "cost")[0].bound < cost, text)
    precisions = [g for g in _found(certificate, "precision") if g.setting == decision.favoured]
    if precisions:
        share = float(shares[decision.favoured])
        text = f"Always predicting {decision.of!r} has a precision of {share:.2%} here."
        return Baseline(precisions[0].bound > share, text)
    balanced = _found(certificate, "balanced_error") + _found(certificate, "worst_class")
    if balanced and decision.rule == "largest":
        chance = 1 - 1 / certificate.classes
        text = f"Guessing a class at random errs on {chance:.2%} of each class."
        return Baseline(min(g.bound for g in balanced) < chance, text)
    error, answers = 1 - float(shares.max()), _found(certificate, "error_when_answering")
    text = f"Always guessing the commonest class errs on {error:.2%} of these examples."
    return Baseline((answers[0].bound if answers else certificate.error_bound) < error, text)


def _found(certificate: Certificate, measure: str) -> list[Guarantee]:
    return [guarantee for guarantee in certificate.guarantees if guarantee.measure == measure]
