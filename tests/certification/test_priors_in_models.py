"""Each prior from training to an export, and what a certificate pays for it."""

import math

import keras
import numpy as np
import pytest
import tensorflow_probability as tfp
import tf_keras

import tfpacbayes as pb
from helpers import blobs, certify, fit, learn_prior, mlp
from tfpacbayes.bounds import lattice
from tfpacbayes.certification.audit import audit

X, Y = blobs(1500)
POINT = math.log(8100)
TWO = {"weights": [0.7, 0.3], "stddevs": [0.1, 1.0]}
FORMS = math.log(2 * 3 * 3 * 2)  # Two components, three groups, and with means or without.
SHARED = math.log(2)


def price(prior):
    return audit(pb.convert(mlp(), prior=prior, seed=0)).price_of_the_prior(1, prior_fixed=False)


@pytest.mark.parametrize(
    ("prior", "nats"),
    [
        (pb.Mixture(**TWO, group="unit"), 3 * POINT + FORMS + SHARED),
        (pb.Mixture(**TWO, means=[0, 1]), 5 * POINT + FORMS + 2 * math.log(3) + SHARED),
        (pb.Horseshoe(), POINT + math.log(3) + SHARED),
        (pb.Laplace(0.1), POINT + SHARED),
        (pb.Laplace(), 4 * POINT),
        ({"hidden": pb.Laplace(0.1), "output": pb.Mixture(**TWO)}, 4 * POINT + FORMS + SHARED),
        ({"hidden": pb.Laplace(0.1)}, 3 * POINT),
    ],
    ids=repr,
)
def test_every_number_is_paid_for(prior, nats):
    assert price(prior) == pytest.approx(nats)


def test_coverage_holds_and_needs_the_price_of_a_mean():
    """A weight picks one of 8,100 coins, and the best predicts 40 other coins by luck alone."""
    rng, size, failures = np.random.default_rng(0), 40, {"paid": 0, "unpaid": 0}
    net = tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1, use_bias=False)])
    paid = audit(pb.convert(net, prior=pb.Mixture([1], [1e-6], [1]))).price_of_the_prior(1, False)
    means = np.outer(10.0 ** np.arange(-8, 1), np.arange(100, 1000)).ravel()
    for _ in range(100):
        errors = rng.binomial(size, 0.5, lattice.SIZE) / size
        mean = means[errors.argmin()]
        kl = pb.Mixture([1], [1e-6], [mean]).kl(np.array([mean]), np.array([1e-6]), 1)
        failures["paid"] += pb.bounds.maurer(errors.min(), kl + paid, size, 0.05) < 0.5
        failures["unpaid"] += pb.bounds.maurer(errors.min(), kl, size, 0.05) < 0.5
    assert failures["paid"] <= 5
    assert failures["unpaid"] > 50


@pytest.mark.slow
@pytest.mark.parametrize(
    "priors",
    [
        {"hidden": pb.Mixture(**TWO, group="unit"), "output": pb.Laplace()},
        {
            "hidden": pb.Mixture(**TWO, means=[0, 0.5], learn_scales=True),
            "output": pb.Horseshoe(0.3, group="input", learn_scales=True),
        },
    ],
    ids=["stated", "learned"],
)
def test_it_trains_certifies_exports_and_verifies(priors, tmp_path):
    model = pb.convert(mlp(keras=keras), prior=priors, seed=0)
    history = fit(model, X, Y, epochs=15, rate=0.03, batch_size=100)
    certificate = certify(model, X, Y)
    network, of_one_draw = pb.certify_draw(model, X, Y, tries=2)
    assert max(certificate.error_bound, of_one_draw.error_bound) < 0.4
    for name, nats in certificate.kl_by_layer:
        assert nats == pytest.approx(history[f"kl/{name}"][-1], rel=0.15)
        moved = model.get_layer(name).current_prior().to_config() != priors[name].to_config()
        assert moved == getattr(priors[name], "learn_scales", False)

    pb.export(model, certificate, tmp_path / "randomised")
    pb.export(network, of_one_draw, tmp_path / "drawn")
    assert pb.verify(tmp_path / "randomised") == certificate
    assert pb.verify(tmp_path / "drawn") == of_one_draw
    model.save(tmp_path / "model.keras")
    again = tf_keras.models.load_model(tmp_path / "model.keras")
    assert audit(again).hashes("") == audit(model).hashes("")
    with pytest.raises(pb.CertificationError, match="prior_fixed=True cannot hold"):
        certify(model, X, Y, prior_fixed=True)


@pytest.mark.slow
def test_a_learned_centre_takes_any_prior_for_each_layer():
    priors = {"hidden": pb.Laplace(0.02), "output": pb.Mixture([0.9, 0.1], [0.02, 0.2])}
    model = learn_prior(mlp(), X, Y, prior=priors, epochs=2)
    assert {name: model.get_layer(name).prior for name in priors} == priors
    assert certify(model, X, Y).error_bound < 0.25


def test_a_prior_for_an_unknown_layer_lists_the_layers():
    with pytest.raises(ValueError, match=r"names \['hiden'\].*\['hidden', 'output'\]"):
        pb.convert(mlp(), prior={"hiden": pb.Laplace()})


@pytest.mark.filterwarnings("ignore:.*(add_variable|unseeded)")
def test_the_divergence_trains_a_stock_layer_under_fit_once_it_knows_n():
    def accuracy(**options):
        divergence = pb.MixtureDivergence(**TWO, means=[0, 0.5], **options)
        layer = tfp.layers.DenseFlipout(3, kernel_divergence_fn=divergence)
        net = tf_keras.Sequential([tf_keras.Input((4,)), layer])
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        net.compile(tf_keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
        history = net.fit(X, Y, epochs=3, verbose=0).history
        mean, stddev = (
            f().numpy() for f in (layer.kernel_posterior.mean, layer.kernel_posterior.stddev)
        )
        assert float(divergence(layer.kernel_posterior)) == pytest.approx(
            divergence.prior.kl(mean, stddev, 4) / len(X), rel=1e-4
        )
        return history["accuracy"][-1]

    assert accuracy(sample_size=len(X)) > 0.9
    with pytest.raises(ValueError, match=r"sample_size=len\(x\)"):
        accuracy()
