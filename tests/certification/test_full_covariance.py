"""A posterior with a full covariance, against TensorFlow Probability's multivariate Gaussian."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow_probability import distributions

import tfpacbayes as pb
from helpers import certify, dataset, fit, learn_prior, mlp
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.certify_draw import Drawn
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.fit.fixed_layers import FixedLayers

SCALE = 0.4


def linear(inputs=4, units=3):
    dense = tf_keras.layers.Dense(units, use_bias=False)
    return tf_keras.Sequential([tf_keras.Input((inputs,)), dense])


def correlated(size=2000, seed=0, width=4):
    """Three hidden factors, in columns that share one large offset."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=size)
    factors = 3 * np.eye(3)[y] + rng.normal(size=(size, 3))
    mixing = np.random.default_rng(0).normal(size=(3, width))
    return (factors @ mixing + 5 * rng.normal(size=(size, 1))).astype(np.float32), y


@pytest.fixture
def skewed():
    """Its basis is far enough from orthogonal that assuming so would show."""
    model = pb.convert(linear(), prior=pb.Gaussian(SCALE), covariance="full", seed=0)
    layer, rng = model.layers[-1], np.random.default_rng(0)
    layer.turn_to(np.linalg.qr(rng.normal(size=(4, 4)))[0])
    layer.kernel_basis.assign_add(rng.normal(0, 0.04, (4, 4)))
    layer.kernel_coordinates.assign_add(rng.normal(0, 0.5, (4, 3)))
    layer.kernel_log_stddev.assign(rng.normal(-1.5, 0.8, (4, 3)))
    return model


def posterior_and_prior(layer):
    """A distribution for each unit, in float64."""
    basis, scales = np.float64(layer.kernel_basis), np.exp(np.float64(layer.kernel_log_stddev))
    lower = [np.linalg.cholesky(basis @ np.diag(unit**2) @ basis.T) for unit in scales.T]
    means = (basis @ np.float64(layer.kernel_coordinates)).T
    centre = np.float64(layer.kernel_centre).T
    tril = distributions.MultivariateNormalTriL
    return tril(means, np.array(lower)), tril(centre, SCALE * np.eye(4))


def test_the_kl_is_that_of_the_stored_basis(skewed):
    posterior, prior = posterior_and_prior(skewed.layers[-1])
    (kl,) = audit(skewed).kl_by_layer().values()
    expected = float(tf.reduce_sum(posterior.kl_divergence(prior)))
    assert expected <= kl == pytest.approx(expected, rel=3e-6)
    ours = skewed.layers[-1].kernel_posterior.distribution
    np.testing.assert_allclose(ours.covariance(), posterior.covariance(), atol=1e-6)


def test_one_draw_has_the_ratio_of_the_two_densities(skewed):
    posterior, prior = posterior_and_prior(skewed.layers[-1])
    network, kernels = audit(skewed), []
    for seed in range(3000):
        draw = Drawn.of(network, seed)
        kernels.append(np.float64(draw.means[-1]["kernel_mean"]).T)
        if seed < 3:
            expected = tf.reduce_sum(posterior.log_prob(kernels[-1]) - prior.log_prob(kernels[-1]))
            assert sum(draw.log_ratios.values()) == pytest.approx(float(expected), rel=1e-4)
    white = np.linalg.solve(posterior.scale_tril, (np.array(kernels) - posterior.mean())[..., None])
    np.testing.assert_allclose(np.cov(np.reshape(white, (3000, 12)).T), np.eye(12), atol=0.09)


def test_the_sampler_and_the_layer_draw_the_outputs_of_such_weights(skewed):
    posterior, _ = posterior_and_prior(skewed.layers[-1])
    x = np.float32([1, -2, 0.5, 3])
    mean = posterior.mean().numpy() @ x
    stddev = np.sqrt(posterior.covariance().numpy() @ x @ x)
    rows, sampler = tf.tile(x[None], [20_000, 1]), Sampler(audit(skewed))
    for outputs in (sampler.sample(rows, tf.constant([1, 2])), skewed(rows)):
        standard = (outputs.numpy() - mean) / stddev
        np.testing.assert_allclose(standard.mean(axis=0), 0, atol=0.03)
        np.testing.assert_allclose(np.cov(standard.T), np.eye(3), atol=0.04)
    np.testing.assert_allclose(sampler.mean(rows[:1])[0], mean, atol=1e-5)


def test_a_basis_that_is_nearly_singular_is_refused(skewed):
    skewed.layers[-1].kernel_basis[:, 0].assign(skewed.layers[-1].kernel_basis[:, 1])
    with pytest.raises(pb.CertificationError, match="far from orthonormal"):
        audit(skewed)


def test_the_basis_is_the_principal_axes_of_all_the_rows():
    x, y = correlated(1000)
    x *= 10 / np.linalg.norm(x, axis=1, keepdims=True)  # The longest rows would be shortened.
    model = pb.convert(linear(units=1), covariance="full")
    fit(model, x, y > 0, epochs=1, batch_size=1000)
    turned = model.layers[-1].turn(tf.constant(x)).numpy()
    np.testing.assert_allclose(turned.T @ turned, np.diag(np.linalg.svd(x)[1] ** 2), atol=0.5)


def test_what_cannot_have_one():
    with pytest.raises(ValueError, match="needs a Gaussian prior"):
        pb.convert(linear(), prior=pb.SpikeAndSlab(), covariance="full")
    with pytest.raises(ValueError, match='"diagonal" or "full"'):
        pb.convert(linear(), covariance="dense")
    with pytest.warns(UserWarning, match="keeps a diagonal one"):
        wide = pb.convert(linear(4097, 1), covariance="full")
    assert not hasattr(wide.layers[-1], "kernel_basis")


@pytest.mark.slow
def test_it_gives_a_lower_bound_on_correlated_inputs_and_an_export_that_holds(tmp_path):
    (x, y), new = correlated(width=60), correlated(seed=1, width=60)
    bounds = {}
    for covariance in ("diagonal", "full"):
        model = pb.convert(linear(60), covariance=covariance, seed=0)
        fit(model, x / 10, y, epochs=30, rate=0.01, batch_size=100)
        bounds[covariance] = certify(model, x / 10, y).error_bound
    assert bounds["full"] < bounds["diagonal"] - 0.02

    model.save(tmp_path / "model.keras")
    assert audit(tf_keras.models.load_model(tmp_path / "model.keras")).hashes("") == audit(
        model
    ).hashes("")
    certified = {
        "randomised": (model, certify(model, x / 10, y)),
        "vote": (model, certify(model, x / 10, y, votes=3)),
        "draw": pb.certify_draw(model, x / 10, y, tries=2),
    }
    for name, (served, certificate) in certified.items():
        pb.export(served, certificate, tmp_path / name)
        assert pb.verify(tmp_path / name, x / 10, y) == certificate
        assert np.mean(pb.predict(tmp_path / name, new[0] / 10) != new[1]) < certificate.error_bound
    loaded, certificate = pb.load(tmp_path / "randomised")
    assert float(loaded.kl()) == pytest.approx(certificate.kl, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["dataset", "generator"])
def test_a_learned_prior_keeps_its_centre_when_batches_choose_the_basis(source):
    x, y = correlated(400)
    estimator = "flipout" if source == "dataset" else "reparameterization"
    model = learn_prior(mlp(), x, y, covariance="full", estimator=estimator)
    batches = dataset(x, y).batch(100)
    given = batches if source == "dataset" else batches.as_numpy_iterator()
    history = fit(model, given, epochs=1, rate=1e-6, steps_per_epoch=4)
    assert model.get_layer("hidden").has_basis
    assert model.get_layer("output").has_basis
    assert history["kl_over_n"][0] < 1e-4
    assert certify(model, x, y).kl < 0.01


def test_the_basis_is_applied_once_behind_fixed_layers():
    fixed = tf_keras.layers.Dense(4, trainable=False)
    net = tf_keras.Sequential([tf_keras.Input((4,)), fixed, tf_keras.layers.Dense(3)])
    model = pb.convert(net, prior=pb.Gaussian(1e-6), covariance="full", public_weights="frozen")
    model.layers[-1].turn_to(np.eye(4)[::-1])
    x, first = correlated(5)[0], FixedLayers(trace(model))
    np.testing.assert_allclose(first.features(x), fixed(x)[:, ::-1], atol=1e-5)
    np.testing.assert_allclose(first.finish(first.features(x)), model(x), atol=1e-3)


def test_a_dataset_that_can_be_read_only_once_is_left_for_training():
    batches = dataset(*correlated(40)).batch(10)
    once = iter(batches)
    stream = tf.data.Dataset.from_generator(lambda: once, output_signature=batches.element_spec)
    model = pb.convert(linear(), covariance="full")
    with pytest.warns(UserWarning, match="stays diagonal"):
        fit(model, stream, epochs=1, loss=pb.PacBayesLoss(sample_size=40))
    assert model.optimizer.iterations >= 4
