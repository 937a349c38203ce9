"""The printed Theorem 2 and Corollary 1 fall below the true C. The repaired theorem does not."""

import math

import keras
import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.special import logsumexp
from scipy.stats import norm

from tfpacbayes import Gaussian
from tfpacbayes.complexity import corollary_1, draw_from_prior

pytestmark = pytest.mark.filterwarnings("ignore::tfpacbayes.complexity.DominantDrawWarning")


def fair_labels(mean, per_class):
    """Evenly spaced quantiles of x ~ N(mean, 1), with a label that is independent of x."""
    x = norm.ppf((np.arange(per_class) + 0.5) / per_class, loc=mean)
    return np.tile(x, 2)[:, None], np.repeat([0, 1], per_class)


@pytest.mark.parametrize("lam", [10, 100, 1000])
def test_a_constant_classifier_refutes_theorem_2(lam):
    # With logits (2, 1) whatever x is, the NLL is y plus a constant.
    m, blind = 1000, keras.layers.Dense(1, kernel_initializer="zeros", trainable=False)
    net = keras.Sequential([keras.Input((1,)), blind, keras.layers.Dense(2)])
    net.layers[-1].set_weights([np.zeros((1, 2)), np.array([2.0, 1.0])])
    x, y = fair_labels(0, 10)
    draws = draw_from_prior(net, x, y, prior=Gaussian(1e-6), centered=True, draws=2, sample_size=m)

    true_c = m * math.log(math.cosh(lam / (2 * m)))
    assert draws.direct(lam).value == pytest.approx(true_c, rel=1e-4)
    assert draws.theorem_2(lam).value == draws.corollary_2(lam).value == 0 < true_c
    assert true_c * (1 - 1e-5) <= draws.theorem_2_repaired(lam).value <= 1.05 * true_c


@pytest.mark.slow
def test_a_distant_mean_refutes_corollary_1():
    m, lam, stddev = 10_000, 100, 0.1
    x, y = fair_labels(100, 200)

    # The loss depends on the weights through d = w1 - w0 ~ N(0, 2 stddev^2). The integrand is
    # positive, so an integral over part of the line is a lower bound on C.
    d = np.linspace(0, 40, 4001)
    losses = np.logaddexp(0, d[:, None] * x[:, 0] * (1 - 2 * y))
    exponents = lam * losses.mean(axis=1) + m * logsumexp(-lam / m * losses, axis=1, b=1 / len(y))
    logs = exponents + norm.logpdf(d, scale=math.sqrt(2) * stddev)
    lower_bound = logs.max() + math.log(trapezoid(np.exp(logs - logs.max()), d))
    assert lower_bound > 33_000

    setting = {"sample_size": m, "stddev": stddev, "classes": 2, "features": 1}
    assert corollary_1(lam, **setting).value <= 2 * math.log(2) < lower_bound
    assert corollary_1(lam, exact=True, **setting).value < lower_bound

    # The repair holds at each d, where the same network gives it, and so for any prior over d.
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, use_bias=False)])
    for index in (1, 14, int(logs.argmax())):
        net.set_weights([np.array([[0, d[index]]])])
        near = draw_from_prior(
            net, x, y, prior=Gaussian(1e-6), centered=True, draws=2, sample_size=m
        )
        assert near.direct(lam).value == pytest.approx(exponents[index], rel=1e-3)
        assert near.theorem_2(lam).value < exponents[index] <= near.theorem_2_repaired(lam).value

    # Sampled draws miss the tail that makes C so large. That is why all these are only estimates.
    draws = draw_from_prior(net, x, y, prior=Gaussian(stddev), draws=30, sample_size=m)
    assert draws.theorem_2(lam).value < 1 < draws.direct(lam).value
    assert draws.direct(lam).value <= draws.theorem_2_repaired(lam).value < lower_bound
    assert draws.theorem_2_repaired(lam).dominated


def test_wide_classes_refute_the_constant_2():
    # The label is fixed, so nothing varies between classes. The variance 25 alone breaks eq. 3.
    x, _ = fair_labels(0, 200)
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2, use_bias=False)])
    draws = draw_from_prior(net, 5 * x, np.zeros(400), prior=Gaussian(0.02), draws=10)
    assert draws.theorem_2(5).value < draws.direct(5).value <= draws.theorem_2_repaired(5).value
