"""Gradient norms under a Bayesian model's own prior and posterior."""

import json

import numpy as np
import pytest
import tensorflow_probability as tfp
import tf_keras
from scipy.special import expit

import tfpacbayes as pb
from helpers import blobs, certify, fit, main, mlp
from tfpacbayes.complexity.analyze import analyze
from tfpacbayes.graph.model_file import load_network

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)).astype(np.float32), np.arange(6) % 2
MEAN = np.array([2.0, -1, 0.5, 0])


def by_hand(kernels):
    """Logistic regression's mean squared gradient norm, from many literal draws."""
    return ((expit(kernels @ X.T) - Y) ** 2 * (kernels**2).sum(axis=1, keepdims=True)).mean(axis=0)


def logistic(prior, **options):
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(1, use_bias=False)])
    model = pb.convert(net, prior=prior, seed=0, **options)
    mean, log_stddev = model.layers[-1].mean_and_log_stddev("kernel")
    mean.assign(MEAN[:, None])
    log_stddev.assign(np.full((4, 1), np.log(0.3)))
    return model


@pytest.mark.parametrize("name", ["gaussian", "learned", "full", "laplace", "mixture"])
def test_the_norms_are_those_of_literal_draws(name):
    prior = {
        "gaussian": pb.Gaussian(0.5),
        "laplace": pb.Laplace(0.4),
        "mixture": pb.Mixture(weights=[0.5, 0.5], stddevs=[0.1, 0.1], means=[0, 1]),
    }.get(name, pb.Gaussian())
    model = logistic(prior, covariance="full" if name == "full" else "diagonal")
    weights, noise = model.get_weights(), np.random.default_rng(1).normal(size=(50_000, 4))
    centre = np.ravel(getattr(model.layers[-1], "kernel_centre", 0))
    offsets = {
        "gaussian": 0.5 * noise,
        "laplace": RNG.laplace(0, 0.4, noise.shape),
        "mixture": 0.1 * noise + RNG.integers(2, size=noise.shape),
    }.get(name, np.sqrt(np.mean((MEAN - centre) ** 2 + 0.3**2)) * noise)
    for under, kernels in (("prior", centre + offsets), (None, MEAN + 0.3 * noise)):
        found = pb.squared_gradient_norms(model, X, Y, under=under, draws=700)
        np.testing.assert_allclose(found, by_hand(kernels), rtol=0.15, atol=0.03)
    np.testing.assert_equal(model.get_weights(), weights)


def test_stock_layers_are_drawn_from_their_own_prior():
    layer = tfp.layers.DenseFlipout(1, bias_posterior_fn=None)
    model = tf_keras.Sequential([tf_keras.Input((4,)), layer])
    draws = pb.complexity.draw_from_prior(model, X, Y, draws=500)
    expected = by_hand(RNG.normal(size=(50_000, 4))).mean()
    assert draws.mean_squared_gradient_norms.mean() == pytest.approx(expected, rel=0.15)
    assert draws.direct(1).prior == "the model's own prior"


def test_analyze_scans_around_the_centre_and_measures_prior_and_posterior(tmp_path):
    x, y = blobs()
    np.savez(tmp_path / "blobs.npz", x=x, y=y)
    model = pb.convert(mlp(), prior=pb.Gaussian(0.001), seed=0)
    fit(model, x, y, loss=tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True), rate=0)
    model.get_layer("output").kernel_mean.assign(np.zeros((8, 3)))
    model.save(path := tmp_path / "model.keras")
    with pytest.raises(ValueError, match="holds a Bayesian model"):  # For `run` and `certify`.
        load_network(path, as_trained=True)
    summary = analyze(str(tmp_path / "blobs.npz"), tmp_path, model=path, raw=True, draws=3)
    (found,) = json.loads((tmp_path / "analysis.json").read_text())["networks"].values()
    assert found["prior"]["sensitivity"] == pytest.approx(found["scales"][0]["sensitivity"], 0.01)
    assert found["posterior"]["mean_loss"] == pytest.approx(np.log(3), 0.01)
    assert found["posterior"]["sensitivity"] < 1e-3 < found["prior"]["sensitivity"]
    assert "under its posterior: sensitivity" in summary


def test_the_command_takes_an_export_with_the_inputs_that_it_records(tmp_path):
    x, y = blobs()
    np.savez(data := tmp_path / "pixels.npz", x=(x * 20 + 100).astype(np.uint8), y=y)
    source, model = pb.read_data(data), pb.convert(mlp(), prior=pb.Gaussian(0.01), seed=0)
    certificate = certify(model, source.train.x, y, independent=True)
    pb.export(model, certificate, tmp_path / "export", source=source)
    said = main("analyze", f"--data={data}", f"--model={tmp_path / 'export'}", f"--out={tmp_path}")
    assert "inputs unscaled" in said
    assert "under its prior: sensitivity" in said


def test_a_plain_network_has_no_distribution_of_its_own():
    with pytest.raises(ValueError, match=r"use complexity\.draw_from_prior"):
        pb.squared_gradient_norms(mlp(), X, Y, under="prior")
    with pytest.raises(ValueError, match=r"such as prior=Gaussian\(0.1\)"):
        pb.complexity.draw_from_prior(mlp(), X, Y)
