"""Mixtures, Laplace's prior and the horseshoe, against densities that SciPy computes."""

import json
import math

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import tfpacbayes as pb
from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import prior_from_config

THREE = {"weights": [0.7, 0.2, 0.1], "stddevs": [0.02, 0.1, 0.5]}
PRIORS = {
    "three scales": pb.Mixture(**THREE),
    "means": pb.Mixture(**THREE, means=[0, -0.3, 0.4]),
    "by unit": pb.Mixture(**THREE, means=[0, -0.3, 0.4], group="unit"),
    "by input": pb.Mixture(**THREE, group="input"),
    "horseshoe": pb.Horseshoe(0.1),
    "horseshoe by unit": pb.Horseshoe(0.1, group="unit"),
    "Laplace": pb.Laplace(scale=0.1),
}
each_prior = pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
# A convolution of width 2 from 3 channels to 4 filters, whose filters differ in size.
RNG = np.random.default_rng(0)
MEAN = RNG.normal(size=(2, 3, 4)) * [0.01, 0.1, 0.3, 1]
STDDEV = RNG.uniform(0.01, 0.05, MEAN.shape)


def log_density(prior, w):
    """Of whole kernels, along the last three axes."""
    if isinstance(prior, pb.Laplace):
        return stats.laplace(0, prior.scale).logpdf(w).sum((-3, -2, -1))
    if isinstance(prior, pb.Horseshoe):
        edges = [0, *2.0 ** np.arange(-4.5, 5), np.inf]
        parts = np.diff(stats.halfcauchy.cdf(edges)), prior.scale * 2.0 ** np.arange(-5, 6), None
    else:
        parts = prior.weights, prior.stddevs, prior.means
    within = {None: (), "unit": (-3, -2), "input": (-3, -1)}[prior.group]
    each = [
        math.log(p) + stats.norm(mean, stddev).logpdf(w).sum(within, keepdims=True)
        for p, stddev, mean in zip(*parts[:2], parts[2] or [0] * len(parts[0]), strict=True)
    ]
    return special.logsumexp(each, axis=0).sum((-3, -2, -1))


def log_ratios(prior, noise):
    w = MEAN + STDDEV * noise
    return stats.norm(MEAN, STDDEV).logpdf(w).sum((-3, -2, -1)) - log_density(prior, w)


@each_prior
def test_the_ratio_of_one_draw_is_exact(prior):
    noise = np.random.default_rng(1).normal(size=MEAN.shape)
    assert prior.log_ratio(MEAN, STDDEV, noise, 6) == pytest.approx(log_ratios(prior, noise))


@each_prior
def test_the_kl_is_just_above_that_of_monte_carlo(prior):
    ratios = log_ratios(prior, np.random.default_rng(1).normal(size=(20_000, *MEAN.shape)))
    margin = 4 * stats.sem(ratios)
    gap = prior.kl(MEAN, STDDEV, 6) - ratios.mean()
    assert -margin < gap < (margin if isinstance(prior, pb.Laplace) else 0.12 * ratios.mean())


@pytest.mark.parametrize(("mean", "stddev"), [(0, 0.1), (0.02, 0.3), (-2, 1e-3), (0.1, 0.1)])
def test_the_laplace_kl_is_that_of_quadrature(mean, stddev):
    q, p = stats.norm(mean, stddev), stats.laplace(0, 0.05)
    ends = q.ppf([1e-14, 1 - 1e-14])
    exact, _ = integrate.quad(
        lambda w: q.pdf(w) * (q.logpdf(w) - p.logpdf(w)), *ends, points=[np.clip(0, *ends)]
    )
    assert pb.Laplace(0.05).kl(np.array([mean]), np.array([stddev]), 1) == pytest.approx(exact)


def test_a_learned_laplace_scale_is_the_best_on_the_lattice():
    best = min(pb.Laplace(scale).kl(MEAN, STDDEV, 6) for scale in np.arange(0.1, 0.9, 0.001))
    assert pb.Laplace().kl(MEAN, STDDEV, 6) == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("prior", [*PRIORS.values(), pb.Laplace()], ids=[*PRIORS, "Laplace()"])
@pytest.mark.parametrize("part", [np.s_[...], np.s_[0, 0]], ids=["kernel", "bias"])
def test_training_descends_the_certified_kl(prior, part):
    mean, stddev = MEAN[part], STDDEV[part]
    offset, scales = tf.constant(mean, tf.float32), tf.constant(stddev, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(offset)
        numbers = prior.training_numbers(tf, {}, 6)
        sums = prior.kl_sums(tf, offset, scales, tf.math.log(scales), numbers)
        kl = prior.kl_from_sums(tf, sums, mean.size)
    assert float(kl) == pytest.approx(prior.kl(mean, stddev, 6), rel=1e-4)
    step = 1e-6 * np.random.default_rng(2).normal(size=mean.shape)
    change = (prior.kl(mean + step, stddev, 6) - prior.kl(mean - step, stddev, 6)) / 2
    assert np.sum(tape.gradient(kl, offset) * step) == pytest.approx(change, rel=5e-3)


def test_a_unit_that_is_switched_off_pays_for_that_once():
    off = np.zeros((500, 3)), np.full((500, 3), 0.02)
    assert pb.Mixture(**THREE, group="unit").kl(*off, 500) == pytest.approx(-3 * math.log(0.7))
    assert pb.Mixture(**THREE).kl(*off, 500) > 300


@pytest.mark.parametrize("name", ["means", "Laplace"])
def test_draws_follow_the_density(name):
    prior, grid = PRIORS[name], np.linspace(-4, 4, 16_001)
    cdf = np.cumsum(np.exp(log_density(prior, grid[:, None, None, None]))) * 0.0005
    drawn = prior.draw(np.random.default_rng(0), (5000,), None)
    assert stats.kstest(drawn, lambda w: np.interp(w, grid, cdf)).pvalue > 0.01


def test_the_weights_of_a_drawn_unit_share_their_component():
    prior = pb.Mixture([0.5, 0.5], [0.01, 0.01], means=[-1, 1], group="unit")
    signs = np.sign(prior.draw(np.random.default_rng(0), (3, 20, 40), 60))
    assert (signs == signs[0, 0]).all()
    assert set(signs[0, 0]) == {-1, 1}


@given(st.lists(st.floats(1e-3, 1), min_size=1, max_size=40))
def test_rounded_weights_sum_to_one_and_all_but_one_are_paid_for(odds):
    weights = np.divide(odds, sum(odds))
    prior = pb.Mixture(weights, np.full(len(odds), 1 / 3), np.linspace(-1, 1, len(odds)))
    assert math.fsum(prior.weights) == pytest.approx(1, abs=1e-14)
    assert sum(weight != lattice.nearest(weight) for weight in prior.weights) <= 1
    assert np.abs(prior.weights - weights).max() < 0.01
    assert prior_from_config(json.loads(json.dumps(prior.to_config()))) == prior


def test_typed_numbers_are_kept():
    prior = pb.Mixture(weights=[0.9, 0.09, 0.01], stddevs=[0.01, 0.1, 1], means=[0, -0.25, 1 / 3])
    assert (prior.weights, prior.means) == ((0.9, 0.09, 0.01), (0, -0.25, 0.333))


def test_the_prices_of_all_mixtures_are_those_of_a_distribution():
    """The union bound needs the sum of exp(-price) over every possible prior to be at most 1."""
    size, total = lattice.SIZE, 0
    for count in range(1, 21):
        for means in (None, [0.0] * count):
            prior = pb.Mixture([1 / count] * count, [1] * count, means)
            possible = 3 * size ** (2 * count - 1) * (2 * size + 1) ** len(means or ())
            total += possible / (size**prior.stated_numbers * prior.forms)
    assert 0.5 < total <= 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [0.7, 0.2, 0.2]}, r"sum to 1\.1\. Divide each by their sum"),
        ({"weights": [1.2, -0.1, -0.1]}, "not negative"),
        ({"weights": [0.7, 0.3, 0]}, "Leave out a component"),
        ({"weights": [0.7, 0.3, math.nan]}, "not negative"),
        ({"weights": 1.0}, "weights to be a list of numbers"),
        ({"stddevs": ["0.1", "1", "2"]}, "stddevs to be a list of numbers"),
        ({"stddevs": [0.1, 1]}, "as many stddevs as weights"),
        ({"stddevs": [0, 0.1, 1]}, "to be positive"),
        ({"means": [0, 1]}, "as many means as weights"),
        ({"means": [0, 1, math.inf]}, "finite means"),
        ({"group": "units"}, '"unit", "input" or None'),
    ],
)
def test_a_bad_mixture_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.Mixture(**{**THREE, **changes})
