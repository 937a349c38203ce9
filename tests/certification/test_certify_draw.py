import dataclasses
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, every_layer, fit, mlp, with_evidence
from tfpacbayes.bounds.theorems import rivasplata
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.certify_draw import Drawn, drawn_model

pytestmark = pytest.mark.slow

X, Y = blobs()


@pytest.fixture(scope="module")
def model():
    model = pb.convert(mlp(), prior=pb.Gaussian(0.2), seed=0)
    fit(model, X, Y, epochs=10)
    return model


@pytest.mark.parametrize("prior", [pb.Gaussian(0.2), pb.SpikeAndSlab(spike_weight=0.9)], ids=str)
def test_the_evidence_is_that_of_the_network_returned(prior):
    model = pb.convert(mlp(), prior=prior, seed=0)
    fit(model, X, Y, epochs=2)
    network, certificate = pb.certify_draw(model, X, Y, tries=3, delta=0.1, prior_fixed=True)
    assert isinstance(network, keras.Model)
    error = np.mean(np.argmax(network(X), axis=1) != Y)

    log_ratio = 0
    for name, part in [(n, p) for n in ("hidden", "output") for p in ("kernel", "bias")]:
        layer = model.get_layer(name)
        w = np.float64(getattr(network.get_layer(name), part))
        q = getattr(layer, f"{part}_posterior")
        if isinstance(prior, pb.Gaussian):
            p = stats.norm.pdf(w, getattr(layer, f"{part}_centre").numpy(), 0.2)
        else:
            p = 0.9 * stats.norm.pdf(w, 0, 0.01) + 0.1 * stats.norm.pdf(w, 0, 4 / layer.fan_in**0.5)
        log_ratio += np.sum(stats.norm.logpdf(w, q.mean().numpy(), q.stddev().numpy()) - np.log(p))
    assert certificate.empirical_error == error
    assert certificate.kl == pytest.approx(log_ratio, abs=0.01)
    paid = certificate.kl + math.log(3) + math.log(2 * 300**0.5 / 0.1)
    assert certificate.error_bound == pytest.approx(pb.bounds.kl_inverse(error, paid / 300))
    assert "one deterministic network" in " ".join(str(certificate).split())
    assert pb.Certificate.from_json(certificate.to_json()) == certificate


def test_draws_follow_the_posterior(model):
    network, layer = audit(model), model.get_layer("hidden")
    draws = [Drawn.of(network, seed) for seed in range(500)]
    kernels = np.array([d.weights[0]["kernel_mean"] for d in draws])
    noise = (kernels - layer.kernel_mean.numpy()) / np.exp(layer.kernel_log_stddev.numpy())
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    log_ratios = [sum(d.log_ratios.values()) for d in draws]
    assert np.mean(log_ratios) == pytest.approx(float(model.kl()), abs=4 * stats.sem(log_ratios))


def test_more_tries_keep_the_best(model):
    first, best = (pb.certify_draw(model, X, Y, tries=tries, seed=0)[1] for tries in (1, 30))
    assert best.selection_nats == pytest.approx(first.selection_nats + math.log(30))
    unpaid = with_evidence(best, selection_nats=first.selection_nats)
    assert unpaid.error_bound < first.error_bound


def test_a_negative_log_ratio_never_takes_the_bound_below_the_error():
    assert rivasplata.rivasplata(0.2, -100, 1000, 0.05) == 0.2
    assert rivasplata.rivasplata(0.2, 50, 1000, 0.05) == pytest.approx(
        pb.bounds.maurer(0.2, 50, 1000, 0.05)
    )


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_every_allowed_layer_comes_back_in_keras_3(k, tmp_path):
    net, x = every_layer(k), np.random.default_rng(1).normal(size=(5, 9, 8, 2)).astype(np.float32)
    network = drawn_model(audit(pb.convert(net, prior=pb.Gaussian(1e-6), public_weights=True)), 0)
    network.save(tmp_path / "plain.keras")
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "plain.keras")(x), net(x), atol=2e-3
    )


def test_coverage_holds_and_needs_the_log_ratio_and_the_price_of_the_tries():
    """Labels are coin flips, so every network's true error is a half."""
    rng, n, delta = np.random.default_rng(0), 16, 0.3
    net = tf_keras.Sequential([tf_keras.Input((n,)), tf_keras.layers.Dense(1, use_bias=False)])
    prior = audit(pb.convert(net, prior=pb.Gaussian(1.0, zero_mean=True)))

    def best_draw(mean, x, y, tries):
        values = {"kernel_mean": mean[:, None], "kernel_log_stddev": np.zeros((n, 1))}
        posterior = dataclasses.replace(prior, weights=[values])
        draws = [Drawn.of(posterior, seed) for seed in rng.integers(2**31, size=tries)]
        errors = [np.mean((x @ d.weights[0]["kernel_mean"][:, 0] > 0) != y) for d in draws]
        return min(errors), sum(draws[np.argmin(errors)].log_ratios.values())

    def failures(results):
        return np.mean([rivasplata.rivasplata(e, nats, n, delta) < 0.5 for e, nats in results])

    samples = [(rng.normal(size=(n, n)), rng.integers(2, size=n)) for _ in range(200)]
    fitted = [best_draw((2 * y - 1) @ x / 2, x, y, 1) for x, y in samples]
    assert failures(fitted) <= delta < failures((error, 0) for error, _ in fitted)
    lucky = [best_draw(np.zeros(n), x, y, 150) for x, y in samples]
    assert failures((e, nats + math.log(150)) for e, nats in lucky) <= delta < failures(lucky)


def test_export_load_and_verify(model, tmp_path):
    network, certificate = pb.certify_draw(model, X, Y, tries=2)
    pb.export(network, certificate, tmp_path / "a")
    assert pb.verify(tmp_path / "a", X, Y) == certificate
    saved_model = tf.saved_model.load(tmp_path / "a")
    served = saved_model.signatures["serving_default"](x=tf.constant(X))
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax(network(X)), atol=1e-5)

    loaded, _ = pb.load(tmp_path / "a")
    np.testing.assert_array_equal(loaded(X), network(X))
    understated = with_evidence(certificate, empirical_error=certificate.empirical_error - 0.01)
    pb.export(loaded, understated, tmp_path / "b")
    with pytest.raises(pb.CertificationError, match="cannot explain"):
        pb.verify(tmp_path / "b", X, Y)


def test_only_the_unchanged_draw_is_exported(model, tmp_path):
    network, certificate = pb.certify_draw(model, X, Y, tries=1, seed=0)
    other, _ = pb.certify_draw(model, X, Y, tries=1, seed=1)
    for wrong, claimed, message in (
        (model, certificate, "about one drawn network"),
        (other, certificate, "another draw"),
        (network, with_evidence(certificate, kl=0.0), "its KL is"),
        (network, with_evidence(certificate, tries=5), "selection cost"),
    ):
        with pytest.raises(pb.CertificationError, match=message):
            pb.export(wrong, claimed, tmp_path)
    network.get_layer("output").bias.assign_add(np.ones(3, np.float32))
    with pytest.raises(pb.CertificationError, match="has changed"):
        pb.export(network, certificate, tmp_path)
