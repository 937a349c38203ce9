"""Does the bound fail no more often than delta allows, where the true error is known?"""

import dataclasses

import numpy as np
import pytest
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import with_evidence
from tfpacbayes.bounds.theorems import maurer

pytestmark = pytest.mark.slow

DELTA = 0.3
SAMPLES = 200
STDDEV = 0.05


def trial(rng, model, size):
    """Fits a linear model to x ~ N(0, I), whose label is the sign of x[0] four times in five."""
    layer = model.layers[1]
    x = rng.normal(size=(size, layer.fan_in))
    y = (x[:, 0] > 0) ^ (rng.random(size) < 0.2)
    mean = np.linalg.lstsq(x, 2.0 * y - 1, rcond=None)[0]
    layer.kernel_mean.assign(mean[:, None].astype(np.float32))
    layer.kernel_log_stddev.assign(np.full((len(mean), 1), np.log(STDDEV), np.float32))
    # Weights at an angle a from the truth disagree with it on a share a/pi of the inputs.
    weights = rng.normal(mean, STDDEV, (20_000, len(mean)))
    disagreement = np.mean(np.arccos(weights[:, 0] / np.linalg.norm(weights, axis=1))) / np.pi
    on_sample = stats.norm.cdf((1 - 2 * y) * (x @ mean) / (STDDEV * np.linalg.norm(x, axis=1)))
    certificate = pb.certify(
        model, x, y, delta=DELTA, draws=1, prior_fixed=True, seed=rng.integers(2**31)
    )
    return certificate, 0.2 + 0.6 * disagreement, on_sample.mean()


def trials(features, size):
    dense = tf_keras.layers.Dense(1, use_bias=False)
    net = tf_keras.Sequential([tf_keras.Input((features,)), dense])
    model, rng = pb.convert(net, prior=pb.Gaussian(0.3), seed=0), np.random.default_rng(0)
    return [trial(rng, model, size) for _ in range(SAMPLES)]


@pytest.fixture(scope="module")
def overfitted():
    return trials(features=45, size=60)


def check_coverage(results):
    """Each of the bound's two steps must fail no more often than its delta allows."""
    failures = np.mean([c.error_bound < truth for c, truth, _ in results])
    assert failures <= DELTA, "the error on new data is above the bound too often"
    failures = np.mean([c.empirical_error_bound < on_sample for c, _, on_sample in results])
    assert failures <= results[0][0].sampling_delta, "the error on the sample is underestimated"


def test_coverage_of_an_overfitted_model(overfitted):
    check_coverage(overfitted)


def test_coverage_where_the_bound_is_useful():
    results = trials(features=2, size=1000)
    check_coverage(results)
    assert np.mean([c.error_bound - truth for c, truth, _ in results]) < 0.2


def test_coverage_fails_without_the_kl(overfitted):
    with pytest.raises(AssertionError, match="above the bound too often"):
        check_coverage([(with_evidence(c, kl=0.0), *truths) for c, *truths in overfitted])


def test_coverage_fails_without_the_monte_carlo_term(overfitted, monkeypatch):
    monkeypatch.setattr(maurer, "chernoff", lambda observed, *_: observed)
    with pytest.raises(AssertionError, match="underestimated"):
        check_coverage([(dataclasses.replace(c), *truths) for c, *truths in overfitted])


def test_with_few_draws_the_final_bound_needs_the_monte_carlo_term():
    """`certify` makes at least n draws, and then the slack of Maurer's theorem hides the loss."""
    observed = np.random.default_rng(0).binomial(20, 0.23, SAMPLES) / 20

    def failures(on_sample):
        return np.mean([maurer.maurer(q, 0, 10**6, 0.9 * DELTA) < 0.23 for q in on_sample])

    assert failures(maurer.chernoff(q, 20, 0.1 * DELTA) for q in observed) <= DELTA
    assert failures(observed) > DELTA
