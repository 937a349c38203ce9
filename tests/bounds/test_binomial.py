"""The exact binomial bound, with and without copies, and the number of examples it takes."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb
from tfpacbayes.bounds.theorems.binomial import Binomial, clopper_pearson


@pytest.mark.parametrize(
    ("mistakes", "n", "delta"), [(0, 8, 0.05), (7, 8, 0.5), (14, 899, 0.045), (150, 30_000, 1e-19)]
)
def test_the_bound_is_just_above_the_exact_one(mistakes, n, delta):
    def tail(rate):
        rate = mpmath.mpf(rate)
        terms = (
            mpmath.binomial(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(mistakes + 1)
        )
        return mpmath.fsum(terms)

    bound = clopper_pearson(mistakes, n, delta)
    with mpmath.workdps(50):
        assert tail(bound) <= delta <= tail(bound * (1 - 1e-9))


def evidence(mistakes, n, copies=0, **fields):
    error = min(1.0, (mistakes + copies) / n)
    fields = {"selection_nats": 0.0, **fields}
    return Binomial(sample_size=n, empirical_error=error, training_copies=copies, **fields)


def test_every_count_of_mistakes_is_recovered_from_the_share():
    for n in (8, 49, 10**7 + 19):
        assert all(evidence(k, n).mistakes == k for k in {*range(8), n // 3, n - 1, n})


def test_coverage_of_the_best_of_several_needs_their_price():
    rng, n, truth, delta = np.random.default_rng(0), 300, 0.2, 0.05
    best = rng.binomial(n, truth, (1000, 20)).min(axis=1)

    def failures(**fields):
        return np.mean([evidence(k, n, **fields).bound(delta) < truth for k in best])

    assert failures(selection_nats=np.log(20)) <= delta < failures()


def worst_failure_rate(bound, n, copied, delta):
    """The exact rate against a learner that saw the copies, and errs as often as suits it.

    A new example is of the copied kind with probability `copied`, and is then taken to be wrong.
    """
    total = 0.0
    for copies in range(stats.binom.isf(1e-9, n, copied).astype(int) + 1):
        size = n - copies
        bounds = np.array([bound(k, size, copies, delta) for k in range(size + 1)])
        others = np.clip((bounds - copied) / (1 - copied) + 1e-12, 0, 1)
        failing = stats.binom.cdf(np.arange(size + 1), size, others) * (bounds < 1)
        total += stats.binom.pmf(copies, n, copied) * failing.max()
    return total


@pytest.mark.parametrize("copied", [0.0, 0.01, 0.015, 0.05])
def test_coverage_with_copies_needs_a_stricter_level(copied):
    def ours(mistakes, size, copies, delta):
        return evidence(mistakes, size, copies, may_have_copies=True).bound(delta)

    def as_mistakes(mistakes, size, copies, delta):
        return clopper_pearson(mistakes + copies, size + copies, delta)

    assert worst_failure_rate(ours, 200, copied, 0.05) <= 0.05
    assert (worst_failure_rate(as_mistakes, 200, copied, 0.05) > 0.05) == (copied > 0)


@pytest.mark.parametrize(("error", "bound"), [(0.02, 0.03), (0.0, 0.01), (0.3, 0.5)])
def test_the_examples_needed_are_enough_and_hardly_more(error, bound):
    def reached(n):
        mistakes = np.ceil(error * n)
        return stats.beta.ppf(0.95, mistakes + 1, n - mistakes) <= bound

    n = pb.examples_needed(expected_error=error, bound=bound)
    assert reached(n)
    assert not any(map(reached, range(8, int(0.85 * n))))
    safe = pb.examples_needed(error, bound, probability=0.9)
    mistakes = np.random.default_rng(0).binomial(safe, error, 4000)
    assert np.mean(stats.beta.ppf(0.95, mistakes + 1, safe - mistakes) <= bound) > 0.89


@pytest.mark.parametrize(
    ("error", "bound", "message"),
    [(0.03, 0.02, "below the model's own"), (2, 3, "such as"), (0.1, 0.1 + 1e-9, "more than")],
)
def test_a_bound_out_of_reach(error, bound, message):
    with pytest.raises(ValueError, match=message):
        pb.examples_needed(error, bound)
