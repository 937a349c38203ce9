"""What each term adds to a bound, and how many examples another bound would take."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.binomial import clopper_pearson
from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.checks import check_delta

_MOST_EXAMPLES = 10**10
# For these fields of any evidence: a name, and the value at which the field costs nothing.
_COSTS: dict[str, tuple[str, Any]] = {
    "kl": ("KL divergence", 0.0),
    "selection_nats": ("Selection", 0.0),
    "votes": ("Vote", 1),
}


def examples_needed(
    expected_error: float, bound: float, *, delta: float = 0.05, probability: float = 0.5
) -> int:
    """How many unseen examples to label, for `certify_holdout` to reach a bound.

    Decide the number first. Adding examples until the bound is met is not covered by `delta`.

    Example:
        examples_needed(expected_error=0.02, bound=0.03)  # 846

    Args:
        expected_error: What you believe the model's true error to be.
        bound: The error bound that you want.
        delta: The probability that the bound may fail.
        probability: How likely the bound should be reached, if your belief is right. The default
            allows for the expected number of mistakes; 0.9 also allows for bad luck.

    Raises:
        ValueError: No number of examples would do.
    """
    from scipy import stats  # Slow to import, and seldom needed.

    check_delta(delta)
    if not 0 <= expected_error < bound < 1:
        raise ValueError(
            f"Expected 0 <= expected_error < bound < 1, such as 0.02 and 0.03, received "
            f"{expected_error!r} and {bound!r}. No bound can be below the model's own error."
        )
    if not 0.5 <= probability < 1:
        raise ValueError(f"Expected a probability from 0.5 to below 1, received {probability!r}.")

    def size_for(mistakes: int) -> int | None:
        return _least(lambda n: clopper_pearson(mistakes, n, delta) <= bound, MIN_SAMPLE_SIZE)

    def allows_enough(mistakes: int) -> bool:
        size = size_for(mistakes)
        if size is None:
            return True
        likely = stats.binom.ppf(probability, size, expected_error)
        return bool(mistakes >= max(likely, size * expected_error))

    size = size_for(_least(allows_enough, 0) or 0)
    if size is None:
        raise ValueError(
            f"That would take more than {_MOST_EXAMPLES:,} examples. Choose a larger bound."
        )
    return size


def counted_examples_for(certificate: Certificate, bound: float) -> int | None:
    """The sample size at which the same observed error and KL would give `bound`, if any does."""
    evidence, passes = certificate.evidence, certificate.draws // certificate.sample_size
    share_of_copies = certificate.forfeits / certificate.sample_size

    def reaches(size: int) -> bool:
        copies = math.floor(size * share_of_copies)
        counts = {"sample_size": size, "draws": size * passes, "training_copies": copies}
        own = {name: count for name, count in counts.items() if name in vars(evidence)}
        return dataclasses.replace(evidence, **own).error_bound(certificate.spent_delta) <= bound

    return _least(reaches, certificate.sample_size + 1)


def _least(holds: Callable[[int], bool], start: int) -> int | None:
    """By bisection, the first number from `start` on for which something holds."""
    low, high = start - 1, start
    while not holds(high):
        if high > _MOST_EXAMPLES:
            return None
        low, high = high, 2 * high + 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def breakdown(certificate: Certificate) -> dict[str, float]:
    """Parts that sum to the bound. It is not additive, so each depends on those before it."""
    totals = _running_totals(certificate)
    steps = itertools.pairwise([0.0, *totals.values()])
    return {name: after - before for name, (before, after) in zip(totals, steps, strict=True)}


def _running_totals(certificate: Certificate) -> dict[str, float]:
    """The error bound as its terms are added one by one."""
    evidence, delta = certificate.evidence, certificate.spent_delta
    if evidence.bounded != "error":
        return {"All terms": evidence.error_bound(delta)}
    totals = {"Observed error": certificate.empirical_error}
    if not evidence.is_held_out:
        totals["Monte Carlo"] = evidence.bound_on_sample(delta)
    free = {field: value for field, (_, value) in _COSTS.items() if field in vars(evidence)}
    if certificate.votes == 1:
        free.pop("votes", None)
    totals["Finite sample"] = dataclasses.replace(evidence, **free).bound(delta)
    for field in list(free):
        del free[field]
        totals[_COSTS[field][0]] = dataclasses.replace(evidence, **free).bound(delta)
    return totals
