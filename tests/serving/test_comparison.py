"""The tests of a bound against new losses keep their level, and notice a false bound."""

import math

import numpy as np
import pytest

from tfpacbayes.bounds.measures.classes import BalancedErrorGuarantee
from tfpacbayes.bounds.outcomes import Decision, Outcomes, as_predictions
from tfpacbayes.serving.predicting.losses import Losses, losses_of, p_value


def binomial_p_value(mistakes, count, bound):
    return p_value(Losses(np.arange(count) < mistakes, np.ones(count)), bound)


def betting_p_value(losses, weights, bound):
    return p_value(Losses(losses, weights), bound)


def test_the_binomial_test_is_the_exact_tail():
    tail = sum(math.comb(30, k) * 0.1**k * 0.9 ** (30 - k) for k in range(7, 31))
    assert binomial_p_value(7, 30, 0.1) == pytest.approx(tail)
    assert binomial_p_value(0, 30, 0.1) == binomial_p_value(30, 30, 1.0) == 1


def test_groups_that_fail_as_a_whole_raise_no_false_alarms():
    rng = np.random.default_rng(0)
    rates = (rng.random((400, 20)) < 0.1).astype(float)
    by_groups = np.mean([betting_p_value(row, np.ones(20), 0.1) <= 0.05 for row in rates])
    by_rows = np.mean([binomial_p_value(50 * row.sum(), 1000, 0.1) <= 0.05 for row in rates])
    assert by_groups <= 0.05 < 0.25 < by_rows


def test_a_false_bound_is_noticed():
    assert betting_p_value(np.full(20, 0.3), np.ones(20), 0.1) < 1e-6
    # Half of each group is selected, and a fifth of that is wrong.
    assert betting_p_value(np.full(50, 0.1), np.full(50, 0.5), 0.2) == 1
    assert betting_p_value(np.full(50, 0.1), np.full(50, 0.5), 0.1) < 1e-6


@pytest.mark.parametrize("groups", [None, np.arange(600) // 6], ids=["rows", "groups"])
def test_a_balanced_error_is_not_contradicted_by_its_commonest_class(groups):
    rng, y = np.random.default_rng(1), (np.arange(600) % 6 == 0).astype(int)

    def test(bound):
        wrong = rng.random(600) < np.where(y, 0.05, 0.35)
        answers = as_predictions(np.stack([y ^ wrong, np.ones(600)], axis=1)[:, None])
        outcomes = Outcomes(answers, y, Decision(), True, groups)
        (losses,) = losses_of(BalancedErrorGuarantee(setting=2), outcomes)
        return p_value(losses, bound) <= 0.05

    assert np.mean([test(0.2) for _ in range(100)]) <= 0.05
    assert test(0.1)
