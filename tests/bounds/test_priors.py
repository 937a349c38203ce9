"""Divergences, the lattice and the priors built on them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpmath import mp, mpf

import tfpacbayes as pb
from pipelines.macaulay.quadrature import mixture_kl_by_quadrature
from tfpacbayes.bounds import lattice
from tfpacbayes.bounds.priors import prior_from_config

scales = st.floats(-3, 1).map(lambda exponent: 10.0**exponent)
means = st.floats(-2, 2)


@given(means, scales, means, scales)
def test_gaussian_kl_agrees_with_mpmath(mean, stddev, prior_mean, prior_stddev):
    with mp.workdps(60):
        m, s, pm, ps = map(mpf, (mean, stddev, prior_mean, prior_stddev))
        exact = float(mp.log(ps / s) + ((s**2 + (m - pm) ** 2) / ps**2 - 1) / 2)
    kl = pb.bounds.gaussian_kl(mean, stddev, prior_mean, prior_stddev)
    assert kl == pytest.approx(exact, rel=1e-12, abs=1e-15)


@pytest.mark.slow
@given(means, scales, st.lists(scales, min_size=3, max_size=3))
def test_the_mixture_bound_is_above_the_true_kl(mean, stddev, prior_stddevs):
    arguments = (mean, stddev, [0.5, 0.25, 0.25], prior_stddevs)
    true_kl = mixture_kl_by_quadrature(*arguments)
    assert pb.bounds.mixture_kl(*arguments) >= true_kl * (1 - 1e-7) - 1e-7


def test_the_mixture_bound_is_the_optimum_of_the_papers_form():
    spike, slab = (pb.bounds.gaussian_kl(0.04, 0.01, 0, scale) for scale in (0.01, 0.2))
    q = np.linspace(1e-6, 1 - 1e-6, 200_001)
    form = q * (spike + np.log(q / 0.99)) + (1 - q) * (slab + np.log((1 - q) / 0.01))
    assert pb.bounds.mixture_kl(0.04, 0.01, [0.99, 0.01], [0.01, 0.2]) == pytest.approx(form.min())


def test_a_sum_over_many_float32_weights_keeps_its_digits():
    mean, stddev = np.full(3_000_000, 0.004, np.float32), np.full(3_000_000, 0.03, np.float32)
    one = float(pb.bounds.gaussian_kl(mean[0], stddev[0], 0, 0.03))
    assert pb.bounds.gaussian_kl(mean, stddev, 0, 0.03).sum() == pytest.approx(3e6 * one, rel=1e-13)


@pytest.mark.parametrize(
    "arguments",
    [
        (math.nan, 1, [1.0], [1.0]),
        (0, 0, [1.0], [1.0]),
        (0, 1, [0.9, 0.9], [1.0, 2.0]),
        (0, 1, [1.5, -0.5], [1.0, 2.0]),
        (0, 1, [0.5, 0.5], [1.0]),
        (0, 1, [0.5, 0.5], [1.0, 0.0]),
    ],
)
def test_divergences_refuse_nonsense(arguments):
    with pytest.raises(ValueError, match="Expected"):
        pb.bounds.mixture_kl(*arguments)


def test_the_lattice_has_exactly_the_size_that_is_paid_for():
    reachable = {lattice.nearest(value) for value in np.logspace(-8, 5, 120_000)}
    assert len(reachable) == lattice.SIZE
    assert lattice.selection_nats(scales=3, candidates=5) == pytest.approx(
        math.log(len(reachable) ** 3 * 5)
    )


def test_priors_keep_what_people_type_and_round_the_rest():
    assert pb.Gaussian(0.03).stddev == 0.03
    assert pb.Gaussian(0.0312345).stddev == 0.0312
    assert pb.SpikeAndSlab(spike_weight=0.9999).spike_weight == 0.9999
    assert pb.SpikeAndSlab(spike_weight=0.98766, slab_stddev=1 / 3) == pb.SpikeAndSlab(
        spike_weight=0.9877, slab_stddev=0.333
    )


@given(st.floats(0.001, 0.999999), scales)
def test_priors_survive_their_config(weight, scale):
    for prior in (pb.Gaussian(scale), pb.SpikeAndSlab(spike_weight=weight, slab_stddev=scale)):
        assert prior_from_config(prior.to_config()) == prior


@pytest.mark.parametrize("value", [0, -1, 1e-9, 1e4, math.nan, math.inf, "0.1", True])
def test_priors_refuse_scales_off_the_lattice(value):
    with pytest.raises(ValueError, match="stddev between"):
        pb.Gaussian(value)
    with pytest.raises(ValueError, match="spike_weight between"):
        pb.SpikeAndSlab(spike_weight=value)


def test_a_learned_scale_is_the_best_on_the_lattice():
    rng = np.random.default_rng(0)
    offset, stddev = rng.normal(0, 0.02, 500), rng.uniform(0.01, 0.05, 500)
    best = min(pb.Gaussian(s).kl(offset, stddev, 1) for s in np.arange(0.02, 0.06, 0.0001))
    assert pb.Gaussian().kl(offset, stddev, 1) == pytest.approx(best, rel=1e-12)


def test_the_slab_is_scaled_by_fan_in():
    stddevs = pb.SpikeAndSlab(slab_stddev=4).components(fan_in=400).stddevs
    assert stddevs == [0.01, 0.2]
