import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import optimize, stats

import tfpacbayes as pb
from helpers import blobs, certify, mlp, with_evidence
from tfpacbayes.bounds.theorems.maurer import vote_factor
from tfpacbayes.serving.served_graph import _varies_widely

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("votes", [3, 5, 11, 101, 1001])
def test_the_factor_is_just_above_the_worst_case(votes):
    def ratio(p):
        return stats.binom.sf(votes // 2, votes, p) / p

    worst = -optimize.minimize_scalar(lambda p: -ratio(p), bounds=(0.5, 1), method="bounded").fun
    assert ratio(np.linspace(1e-6, 1, 999)).max() <= worst <= vote_factor(votes) < worst + 1e-3


def test_the_served_vote_can_err_more_than_a_draws_bound_but_not_more_than_its_own(tmp_path):
    """The worst case for three votes: a draw errs with probability 3/4 on a share of the inputs."""
    net = tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Dense(1, use_bias=False)])
    model = pb.convert(net, prior=pb.Gaussian(1.0, zero_mean=True))
    model.layers[1].kernel_mean.assign([[-stats.norm.ppf(0.75)], [4.0]])
    rng = np.random.default_rng(0)
    x = np.eye(2, dtype=np.float32)[(rng.random(50_000) > 0.4).astype(int)]
    y = np.ones(len(x))
    single, vote = (certify(model, x, y, votes=v, natural_duplicates=True) for v in (1, 3))
    assert "vote of 3 fresh draws" in " ".join(str(vote).split())

    pb.export(model, vote, tmp_path)
    assert pb.verify(tmp_path, x, y) == vote
    saved_model = tf.saved_model.load(tmp_path)
    served = saved_model.signatures["serving_default"](x=tf.constant(x))
    assert set(np.round(3 * served["probabilities"].numpy().ravel(), 4)) == {0, 1, 2, 3}
    truth = 0.4 * stats.binom.sf(1, 3, 0.75)
    assert np.mean(served["label"].numpy() != y) == pytest.approx(truth, abs=0.01)
    assert single.error_bound < truth < vote.error_bound


def test_coverage_holds_and_needs_the_factor():
    """Over many samples of that worst case, in which 40% of the inputs are hard."""
    rng, size = np.random.default_rng(0), 20_000
    template = certify(pb.convert(mlp()), *blobs(), votes=3, delta=0.3)
    evidence = {"sample_size": size, "draws": size, "kl": 0.0, "selection_nats": 0.0}
    errors = rng.binomial(rng.binomial(size, 0.4, 200), 0.75) / size

    def failures(**predictor):
        found = (
            with_evidence(template, empirical_error=e, **evidence, **predictor) for e in errors
        )
        return np.mean([c.error_bound < 0.4 * stats.binom.sf(1, 3, 0.75) for c in found])

    assert failures() <= 0.3 < failures(votes=1)


def test_a_nearly_unanimous_vote_is_not_taken_for_frozen_noise():
    shares = np.ones(1024, np.float32)
    shares[:3] = 2 / 3
    assert not _varies_widely(shares)
    shares[:300] = 2 / 3
    assert _varies_widely(shares)


@pytest.mark.parametrize("votes", [0, 2, 1003, 3.0])
def test_bad_numbers_of_votes(votes):
    with pytest.raises(pb.CertificationError, match="votes"):
        certify(pb.convert(mlp()), *blobs(), votes=votes)
