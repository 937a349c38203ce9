import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mpmath import mp, mpf
from scipy import stats

from tfpacbayes import bounds
from tfpacbayes.bounds.theorems.maurer import chernoff

rates = st.floats(0, 1)


def exact_kl(q, p):
    q, p = mpf(q), mpf(p)
    if p == 1:
        return mp.inf if q < 1 else mpf(0)
    return (q * mp.log(q / p) if q else 0) + (1 - q) * mp.log((1 - q) / (1 - p))


@given(rates, st.floats(-40, 4).map(lambda exponent: 10.0**exponent))
@example(5e-324, 1e-3)
@example(0.0, 5e-324)
@example(1 - 2**-53, 1e-30)
@example(0.5, 1e-18)
def test_kl_inverse_is_above_the_root_and_close_to_it(q, c):
    upper = bounds.kl_inverse(q, c)
    with mp.workdps(400):
        assert upper == 1 or exact_kl(q, upper) >= c
        just_below = upper * (1 - 1e-12) - 1e-280
        assert just_below <= q or exact_kl(q, just_below) < c


def test_kl_inverse_at_its_edges():
    assert bounds.kl_inverse(0.3, 0) == 0.3
    assert bounds.kl_inverse(1, 0.5) == 1
    assert bounds.kl_inverse(0.3, math.inf) == 1


def test_float32_arguments_are_computed_in_float64():
    q, kl = np.float32(0.1), np.float32(123.456)
    assert bounds.maurer(q, kl, 1000, 0.05) == bounds.maurer(float(q), float(kl), 1000, 0.05)


@pytest.mark.parametrize(
    ("q", "c"), [(-0.1, 1), (1.1, 1), (math.nan, 1), (0.1, -1), (0.1, math.nan)]
)
def test_kl_inverse_refuses_nonsense(q, c):
    with pytest.raises(ValueError, match="Expected"):
        bounds.kl_inverse(q, c)


@given(rates, st.floats(0, 1e6), st.integers(8, 10**8), st.floats(1e-12, 0.999))
def test_maurer_follows_its_formula_and_is_the_tightest(risk, kl, n, delta):
    bound = bounds.maurer(risk, kl, n, delta)
    with mp.workdps(60):
        assert bound == 1 or exact_kl(risk, bound) >= (kl + mp.log(2 * mp.sqrt(n) / delta)) / n
    assert bound <= bounds.seeger(risk, kl, n, delta) <= bounds.mcallester(risk, kl, n, delta)


@given(st.integers(0, 199), st.floats(1e-9, 0.5))
def test_chernoff_is_never_below_the_exact_binomial_limit(errors, delta):
    exact = stats.beta.isf(delta, errors + 1, 200 - errors)
    assert chernoff(errors / 200, 200, delta) >= exact * (1 - 1e-9)


@pytest.mark.parametrize("theorem", [bounds.maurer, bounds.seeger, bounds.mcallester])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.5, 1, 100, 0.05), "empirical risk"),
        ((0.1, -1, 100, 0.05), "KL"),
        ((0.1, math.nan, 100, 0.05), "KL"),
        ((0.1, 1, 7, 0.05), "at least 8"),
        ((0.1, 1, 100, 0), "delta"),
        ((0.1, 1, 100, 1), "delta"),
    ],
)
def test_theorems_refuse_nonsense(theorem, arguments, message):
    with pytest.raises(ValueError, match=message):
        theorem(*arguments)
