import json
import math

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import logsumexp, softmax

from tfpacbayes.complexity import ComplexityEstimate, corollary_1, curves, fit_sub_gamma
from tfpacbayes.complexity.draws import log_mean_exp

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_corollary_1_matches_the_reference_values(shared_folder):
    values = json.loads((shared_folder / "reference" / "reference_values.json").read_text())
    assert values["corollary_1"]["cases"]
    for case in values["corollary_1"]["cases"]:
        for form in ("paper", "exact"):
            estimate = corollary_1(
                case["lam"],
                sample_size=case["m"],
                stddev=case["prior_std"],
                classes=case["k"],
                features=case["d"],
                lipschitz=case["lipschitz"],
                exact=form == "exact",
            )
            assert estimate.value == pytest.approx(float(case[form]), rel=1e-13, abs=0)


def test_corollary_1_exact_is_the_integral_of_eq_17():
    lam, m, stddev = 30, 1000, 0.2
    one_weight = mpmath.quad(
        lambda w: mpmath.npdf(w, 0, stddev) * mpmath.exp(2 * lam**2 * 2 * w**2 / m), [-9, 0, 9]
    )
    setting = {"sample_size": m, "stddev": stddev, "classes": 3, "features": 7}
    exact = corollary_1(lam, exact=True, **setting).value
    assert exact == pytest.approx(21 * float(mpmath.log(one_weight)))
    assert exact < corollary_1(lam, **setting).value < math.inf
    assert corollary_1(50, exact=True, **setting).value < corollary_1(50, **setting).value
    assert "diverges" in str(corollary_1(50, **setting))
    with pytest.raises(ValueError, match="Expected lam"):
        corollary_1(math.nan, **setting)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e5, 1e200])
def test_log_mean_exp_and_its_jackknife_match_mpmath(scale):
    exponents = scale * np.random.default_rng(0).exponential(size=7)
    with mpmath.workdps(260):

        def exact(values):
            return mpmath.log(mpmath.fsum(mpmath.exp(float(v)) for v in values) / len(values))

        left_out = [exact(np.delete(exponents, i)) for i in range(7)]
        mean = mpmath.fsum(left_out) / 7
        error = mpmath.sqrt(mpmath.fsum((v - mean) ** 2 for v in left_out) * 6 / 7)
        expected = float(exact(exponents)), float(error)
    assert log_mean_exp(exponents)[:2] == pytest.approx(expected, rel=1e-10, abs=0)


def test_the_standard_error_is_the_spread_of_repeated_estimates():
    samples = np.random.default_rng(0).normal(5, 0.5, size=(500, 50))
    values, errors, dominated = np.array([log_mean_exp(row) for row in samples]).T
    assert errors.mean() == pytest.approx(values.std(), rel=0.1)
    assert not dominated.any()


def test_a_draw_dominates_from_half_of_the_mean():
    assert log_mean_exp(np.log([1, 1, 1, 3.1])).dominated
    assert not log_mean_exp(np.log([1, 1, 1, 2.9])).dominated
    assert not log_mean_exp(np.log([1, 1.1])).dominated


@pytest.mark.parametrize("size", [1e-6, 1, 1e8])
@pytest.mark.parametrize("shape", ["normal", "heavy", "mostly zero"])
def test_the_tabulated_curves_match_their_definitions(shape, size):
    rng = np.random.default_rng(0)
    z, norms = rng.normal(size=300), rng.exponential(size=300)
    losses = size * {"normal": z + 9, "heavy": np.exp(2 * z), "mostly zero": (z > 2) * 1.0}[shape]
    tabulated = curves.Curves([curves.tabulate(losses, norms)])

    def integrand(log_a):
        return softmax(-math.exp(log_a) * losses) @ norms * math.exp(log_a)

    for alpha in np.geomspace(1e-5, 1e8, 12) / size:
        cumulant = logsumexp(-alpha * (losses - losses.mean()), b=1 / 300)
        integral = quad(integrand, math.log(alpha) - 30, math.log(alpha), epsabs=0, limit=200)[0]
        assert tabulated.cumulant(alpha)[0] == pytest.approx(cumulant, rel=1e-3, abs=0)
        assert tabulated.integral(alpha)[0] == pytest.approx(integral, rel=1e-3, abs=0)


def test_equal_losses_have_no_cumulant():
    tabulated = curves.Curves([curves.tabulate(np.full(7, 0.1), np.full(7, 3.0))])
    assert tabulated.cumulant(0.3)[0] == 0
    assert tabulated.integral(0.3)[0] == pytest.approx(0.9, rel=1e-4)


def estimates(lams, values, prior="p"):
    common = {"method": "direct", "sample_size": 100, "prior": prior, "loss": "nll"}
    return [ComplexityEstimate(lam=x, value=v, **common) for x, v in zip(lams, values, strict=True)]


@pytest.mark.parametrize("c", [0, 1e-5, 9.99e-4])
def test_the_fit_recovers_a_sub_gamma_curve(c):
    lams = np.geomspace(1, 1000, 9)
    fit = fit_sub_gamma(estimates(lams, lams**2 * 0.03 / (2 * (1 - lams * c))))
    assert (fit.v, fit.c, fit.slack) == pytest.approx((0.03, c, 1), rel=1e-4)


def test_the_fit_lies_above_the_estimates_and_beats_a_grid_search():
    lams = np.geomspace(1, 1000, 9)
    values = lams**2 + lams**3 / 100
    fit = fit_sub_gamma(estimates(lams, values))
    ratios = np.array([fit(lam) for lam in lams]) / values
    assert (ratios.min(), ratios.max()) == pytest.approx((1, fit.slack))
    needed = values / lams**2 * (1 - np.linspace(0, 0.999e-3, 2000)[:, None] * lams)
    assert fit.slack <= (needed.max(axis=1) / needed.min(axis=1)).min() + 1e-6
    with pytest.raises(ValueError, match="below 1/c"):
        fit(1.01 / fit.c)


def test_the_fit_of_zeros_is_zero():
    assert fit_sub_gamma(estimates([1, 2], [0, 0]))(5) == 0


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (estimates([1, 1], [1, 2]), "two or more"),
        (estimates([1, 2], [1, math.inf]), "lam = 2 is infinite"),
        (estimates([1], [1]) + estimates([2], [4], prior="q"), "differ"),
    ],
)
def test_the_fit_refuses_what_it_cannot_fit(points, message):
    with pytest.raises(ValueError, match=message):
        fit_sub_gamma(points)
