"""Whether a certificate shows more than a model could that ignores its input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.statement import percent_up
from tfpacbayes.data.sample import Labels

Weights = NDArray[np.float64]


class Baseline(NamedTuple):
    """One constant answer, on the measure that the model aims at. It is no guarantee.

    Attributes:
        beaten: Whether the certified bound is better.
        text: Compares the two, as a sentence.
        error: The least error of any constant answer, whatever the model aims at.
    """

    beaten: bool
    text: str
    error: float


def baseline(certificate: Certificate, y: Labels, groups: NDArray[np.str_] | None) -> Baseline:
    """Compares with the best constant answer for these labels. Groups weigh the same."""
    decision, weights = certificate.decision, _weights(len(y), groups)
    here = "these examples" if groups is None else "these examples, as a mean over groups"
    the_bound = f"The bound of {percent_up(certificate.error_bound)}"
    if certificate.tolerance is not None:
        error = _missed_by_a_constant(y, weights, certificate.tolerance)
        rival = f"the best constant prediction, which misses by as much on {error:.2%} of {here}"
        return _compared(the_bound, certificate.error_bound < error, rival, error)

    shares = np.bincount(y, weights, minlength=certificate.classes)
    error = max(0.0, 1 - float(shares.max()))
    if decision.rule == "least_cost":
        (own, *_), cost = _found(certificate, "cost"), (shares @ np.array(decision.costs)).min()
        rival = f"always predicting the cheapest class, which costs {cost:.4g} on {here}"
        return _compared(_certified("cost", own), own.bound < cost, rival, error)
    for own in _found(certificate, "precision"):
        if own.setting == decision.favoured:
            share = shares[own.setting]
            rival = f"always predicting {decision.of!r}, which is right on {share:.2%} of {here}"
            return _compared(_certified("precision", own), own.bound > share, rival, error)
    balanced = _found(certificate, "balanced_error") + _found(certificate, "worst_class")
    if balanced and decision.rule == "largest":
        own, chance = min(balanced, key=lambda g: g.bound), 1 - 1 / certificate.classes
        name = "balanced error" if own.measure == "balanced_error" else "worst class's error"
        rival = f"guessing a class at random, which errs on {chance:.2%} of each class"
        return _compared(_certified(name, own), own.bound < chance, rival, error)
    rival = f"always guessing the commonest class, which errs on {error:.2%} of {here}"
    for own in _found(certificate, "error_when_answering"):
        return _compared(_certified("error on the answers", own), own.bound < error, rival, error)
    return _compared(the_bound, certificate.error_bound < error, rival, error)


def _weights(rows: int, groups: NDArray[np.str_] | None) -> Weights:
    if groups is None:
        return np.full(rows, 1 / rows)
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[numbers] / len(sizes), np.float64)


def _missed_by_a_constant(y: Labels, weights: Weights, tolerance: float) -> float:
    order = np.argsort(y)
    values, below = y[order].astype(np.float64), np.append(0, np.cumsum(weights[order]))
    ends = np.searchsorted(values, values + 2 * tolerance, "right")
    return max(0.0, 1 - float((below[ends] - below[:-1]).max()))


def _compared(own: str, beaten: bool | np.bool_, rival: str, error: float) -> Baseline:
    return Baseline(bool(beaten), f"{own} is {'' if beaten else 'no '}better than {rival}.", error)


def _certified(name: str, guarantee: Guarantee) -> str:
    return f"The certified {name} of {guarantee.shown(guarantee.bound, rounded_against=True)}"


def _found(certificate: Certificate, measure: str) -> list[Guarantee]:
    return [guarantee for guarantee in certificate.guarantees if guarantee.measure == measure]
