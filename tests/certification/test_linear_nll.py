"""The repaired Corollary 1 as a certificate."""

import json
import math

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import integrate, optimize, stats
from scipy.special import log_softmax
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, fit, mean_outputs, with_evidence

pytestmark = pytest.mark.slow

X, Y = blobs()
PRIOR = pb.Gaussian(0.5, zero_mean=True)


def linear(*stack, shape=(4,), prior=PRIOR):
    return pb.convert(tf_keras.Sequential([layers.Input(shape), *stack]), prior=prior, seed=0)


def refused(message):
    return pytest.raises(pb.CertificationError, match=message)


@pytest.fixture(scope="module")
def model():
    model = linear(layers.Dense(3, "softmax"))
    fit(model, X, Y, loss=pb.PacBayesLoss(objective="alquier", surrogate="cross_entropy"))
    return model


def test_the_bound_is_alquiers_with_every_term(model):
    certificate = pb.certify_linear_nll(model, X, Y, radius=8, delta=0.01, candidates=3)
    paid = float(model.kl()) + math.log(8100**2 * 3 / 0.01)

    def bound(lam):
        t = lam**2 * 2 * (8**2 + 1) * 0.5**2 / 300
        return certificate.empirical_loss + (paid - 15 / 2 * math.log1p(-t)) / lam

    assert certificate.loss_bound == pytest.approx(bound(certificate.lam), rel=1e-4)
    best = optimize.minimize_scalar(bound, bounds=(0.1, 3.03), method="bounded").fun
    assert certificate.loss_bound == pytest.approx(best, rel=1e-4)
    assert "vacuous" in str(certificate)


@pytest.mark.parametrize(("units", "use_bias"), [(3, True), (1, True), (3, False)])
def test_the_observed_term_is_just_above_the_expected_nll(units, use_bias):
    x, y = blobs(classes=max(units, 2))
    narrow = pb.Gaussian(0.1, zero_mean=True)
    model = linear(layers.Dense(units, use_bias=use_bias), prior=narrow)
    layer, rng = model.layers[1], np.random.default_rng(0)
    logits = x @ rng.normal(layer.kernel_mean, 0.1, (20_000, 4, units))
    logits += rng.normal(0, 0.1, (20_000, 1, units)) * use_bias
    logits = np.pad(logits, ((0, 0), (0, 0), (int(units == 1), 0)))
    expected = -log_softmax(logits, axis=2)[:, np.arange(300), y].mean()
    observed = pb.certify_linear_nll(model, x, y, radius=8).empirical_loss
    assert expected < observed < expected + 0.15


def test_a_large_sample_gives_a_useful_bound_above_the_true_loss():
    def sample(size, seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=size)
        x = rng.normal(size=(size, 2)) + 3 * (y[:, None] - 0.5)
        return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32), y

    x, y = sample(100_000, 0)
    model = linear(layers.Dense(1, "sigmoid"), shape=(2,), prior=pb.Gaussian(1.5, zero_mean=True))
    loss = pb.PacBayesLoss(objective="alquier", lam="sqrt_n", surrogate="cross_entropy")
    fit(model, x, y, loss=loss, batch_size=1000, epochs=2)
    certificate = pb.certify_linear_nll(model, x, y, radius=1, natural_duplicates=True)
    new_x, new_y = sample(20_000, 1)
    true_loss = np.mean(tf_keras.losses.binary_crossentropy(new_y[:, None], model(new_x)))
    assert true_loss < certificate.loss_bound < math.log(2)
    assert not certificate.vacuous


def test_the_repaired_term_is_above_the_true_c_of_the_counterexample():
    """A fair label and x = 100: all the variation is between the classes."""
    stddev, n = 0.1, 10_000
    model = linear(
        layers.Dense(2, use_bias=False), shape=(1,), prior=pb.Gaussian(stddev, zero_mean=True)
    )
    x, y = np.full((n, 1), 100.0), np.arange(n) % 2
    certificate = pb.certify_linear_nll(model, x, y, radius=100, natural_duplicates=True)
    lam = certificate.lam

    def integrand(z):  # The two labels' losses differ by the difference of the logits.
        gap = 100 * stddev * math.sqrt(2) * z
        return math.exp(stats.norm.logpdf(z) + n * math.log(math.cosh(lam * gap / (2 * n))))

    true_c = math.log(integrate.quad(integrand, -30, 30)[0])
    others = certificate.kl + certificate.selection_nats - math.log(0.05)
    paid_c = (certificate.loss_bound - certificate.empirical_loss) * lam - others
    assert 0.1 < true_c < paid_c


def test_inputs_outside_the_radius_are_refused_or_projected(model):
    with refused("outside the declared radius 2.*project"):
        pb.certify_linear_nll(model, X, Y, radius=2)
    projected = pb.certify_linear_nll(model, X, Y, radius=2, outside="project")
    shorter = X * np.minimum(1, 2 / np.linalg.norm(X, axis=1, keepdims=True))
    np.testing.assert_allclose(projected.project(X), shorter, rtol=1e-6)
    assert pb.certify_linear_nll(model, shorter, Y, radius=2).loss_bound == pytest.approx(
        projected.loss_bound
    )
    with pytest.raises(ValueError, match="Expected a batch"):
        projected.project(X[0])
    assert "projected" in str(projected)


def test_json(model):
    certificate = pb.certify_linear_nll(model, X, Y, radius=8)
    assert pb.LinearNllCertificate.from_json(certificate.to_json()) == certificate
    with refused("was edited"):
        pb.LinearNllCertificate.from_json(
            json.dumps(json.loads(certificate.to_json()) | {"radius": 1})
        )
    with pytest.raises(ValueError, match="positive"):
        with_evidence(certificate, radius=0.0)


@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.Dense(3), layers.Dense(3)],
        lambda: [layers.Dense(3, "relu")],
        lambda: [layers.Rescaling(100), layers.Dense(3)],
        lambda: [layers.Softmax(), layers.Dense(3)],
        lambda: [layers.Dense(3, "softmax"), layers.Softmax()],
        lambda: [layers.Reshape((2, 2)), layers.Dense(3), layers.Flatten()],
    ],
)
def test_only_a_linear_model_is_accepted(stack):
    with refused("Expected a linear model"):
        pb.certify_linear_nll(linear(*stack()), X, Y, radius=8)


@pytest.mark.parametrize(
    "prior", [pb.Gaussian(0.5), pb.Gaussian(zero_mean=True), pb.SpikeAndSlab()]
)
def test_only_one_scale_around_zero_is_accepted(prior):
    with refused("zero_mean=True"):
        pb.certify_linear_nll(linear(layers.Dense(3), prior=prior), X, Y, radius=8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": 0}, "positive, finite radius"),
        ({"radius": math.inf}, "positive, finite radius"),
        ({"outside": "x"}, "outside='refuse' or 'project'"),
        ({"delta": 1}, "delta strictly between 0 and 1"),
    ],
)
def test_bad_options(model, options, message):
    with refused(message):
        pb.certify_linear_nll(model, X, Y, **{"radius": 8, **options})


@pytest.mark.parametrize("options", [{"radius": 8}, {"radius": 2, "outside": "project"}])
def test_it_is_exported_served_and_verified(model, options, tmp_path):
    certificate = pb.certify_linear_nll(model, X, Y, candidates=3, **options)
    pb.export(model, certificate, tmp_path / "a")
    assert pb.verify(tmp_path / "a", X, Y) == pb.load(tmp_path / "a")[1] == certificate
    saved_model = tf.saved_model.load(tmp_path / "a")
    served = saved_model.signatures["mean"](x=tf.constant(X))["probabilities"]
    expected = mean_outputs(model, certificate.project(X).astype(np.float32))
    np.testing.assert_allclose(served, expected, atol=1e-5)

    understated = with_evidence(certificate, empirical_loss=certificate.empirical_loss - 0.01)
    pb.export(model, understated, tmp_path / "b")
    with refused("loss on the certified data"):
        pb.verify(tmp_path / "b", X, Y)
    for change in ({"parameters": 3}, {"prior_stddev": 0.1}, {"use_bias": False}):
        with refused(f"its '{next(iter(change))}' is"):
            pb.export(model, with_evidence(certificate, **change), tmp_path / "c")


def test_the_error_bound_is_what_the_loss_bound_implies(model):
    large = with_evidence(
        pb.certify_linear_nll(model, X, Y, radius=8), sample_size=10**9, empirical_loss=0.2
    )
    assert large.error_bound == pytest.approx(large.loss_bound / math.log(2))
    assert large.error_bound < 1
