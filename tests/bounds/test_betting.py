"""The betting bound, against its definition and against exact failure rates."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from tfpacbayes.bounds import kl_inverse
from tfpacbayes.bounds.betting import betting_bound, histogram
from tfpacbayes.bounds.theorems.pac_bayes import largest_mean


def bound(losses, delta=0.05, uncounted=0.0):
    return betting_bound(histogram(np.asarray(losses, float), uncounted), len(losses), delta)


def by_definition(losses, delta):
    def log_wealth(mean):
        def lost(stake):
            return -np.log(1 - stake + stake * (1 - losses) / (1 - mean)).sum()

        return -optimize.minimize_scalar(lost, bounds=(0, 1), options={"xatol": 1e-10}).fun

    return optimize.brentq(lambda m: log_wealth(m) + math.log(delta), losses.mean(), 1 - 1e-9)


@pytest.mark.parametrize("n", [8, 40, 3000])
@pytest.mark.parametrize("shape", [(0.2, 2), (2, 18), (5, 5)])
def test_it_is_just_above_its_definition(n, shape):
    losses = np.random.default_rng(n).beta(*shape, n)
    assert 0 <= bound(losses) - by_definition(losses, 0.05) < 5e-4


@pytest.mark.parametrize(("mistakes", "n"), [(0, 15), (4, 40), (100, 1000)])
def test_losses_of_zero_and_one_give_the_kl_bound(mistakes, n):
    exact = kl_inverse(mistakes / n, math.log(20) / n)
    assert 0 <= bound(np.arange(n) < mistakes) - exact < 1e-4


def test_the_order_plays_no_part():
    losses = np.random.default_rng(0).beta(1, 9, 100)
    assert bound(np.sort(losses)) == pytest.approx(bound(losses), abs=1e-12)


def test_copies_can_only_raise_it():
    losses, copies = np.random.default_rng(1).beta(1, 9, 60), np.array([0.0, 0.02, 0.3, 0.9])
    pessimistic = bound(losses, uncounted=copies.sum())
    assert pessimistic > max(bound(losses), bound(np.append(losses, copies)))


def worst_failure(n, low, high, delta, find):
    """The exact failure rate for losses of two values, at the worst of many mixtures."""
    bounds = np.array([find([high] * k + [low] * (n - k), delta) for k in range(n + 1)])
    chances = np.linspace(0.002, 0.998, 499)[:, None]
    failed = bounds < low + (high - low) * chances
    return (stats.binom.pmf(np.arange(n + 1), n, chances) * failed).sum(axis=1).max()


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.1, 1), (0, 0.3), (0.333, 0.777)])
@pytest.mark.parametrize("n", [8, 25])
def test_it_fails_at_most_delta_exactly(n, low, high):
    assert worst_failure(n, low, high, 0.1, bound) <= 0.1


def test_it_fails_with_half_of_its_confidence_term():
    assert worst_failure(25, 0.1, 1, 0.1, lambda losses, delta: bound(losses, delta**0.5)) > 0.25


@pytest.mark.parametrize(
    ("observed", "counts", "nats"),
    [([0.1, 0.02], [50, 2000], 12.0), ([0.0, 0.3, 0.5], [20, 300, 90], 40.0)],
)
def test_the_joint_bound_is_the_constrained_maximum(observed, counts, nats):
    q = np.array(observed)

    def slack(r):
        return nats - np.dot(counts, stats.entropy([q, 1 - q], [r, 1 - r]))

    best = optimize.minimize(
        lambda r: -r.mean(),
        q + 0.01,
        bounds=[(low + 1e-9, 1 - 1e-9) for low in q],
        constraints={"type": "ineq", "fun": slack},
        tol=1e-12,
    )
    assert -1e-7 <= largest_mean(observed, counts, nats) + best.fun < 1e-5
