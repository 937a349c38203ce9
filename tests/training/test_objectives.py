"""Objectives and surrogates by name, and a user's own, which can only steer training."""

import math
import zipfile

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import optimize

import tfpacbayes as pb
from helpers import blobs, certify, fit, mlp
from tfpacbayes import code_identity

X, Y = blobs()
P, N, KL = np.array([0.9, 0.6, 1e-6]), 1000, 40.0
LOG_P = tf.math.log(tf.constant(np.stack([P, 1 - P], axis=1), tf.float32))
TARGETS = tf.one_hot([0, 0, 0], 2)
RISK = np.mean(1 - P**0.7)


def value(kl=KL, **options):
    n = tf.constant(N, tf.float64)
    return pb.PacBayesLoss(**options).bound(TARGETS, LOG_P, tf.convert_to_tensor(kl), n)


@pytest.mark.parametrize(("lam", "c"), [(None, 1), (300, 0.3), ("sqrt_n", N**-0.5)])
def test_catonis_bound(lam, c):
    expected = (1 - math.exp(-c * RISK - (1 + math.log(20)) / N)) / (1 - math.exp(-c))
    assert float(value(1.0, objective="catoni", lam=lam)) == pytest.approx(expected, rel=1e-5)


def test_a_vacuous_catoni_keeps_its_gradient():
    kl = tf.constant(1e6)
    with tf.GradientTape() as tape:
        tape.watch(kl)
        vacuous = value(kl, objective="catoni")
    assert float(tape.gradient(vacuous, kl)) == pytest.approx(1 / N / (math.e - 1))


def test_pac_bayes_lambda_at_a_given_lambda_and_at_the_best():
    def bound(lam):
        nats = KL + math.log(2 * N**0.5 / 0.05)
        return RISK / (1 - lam / 2) + nats / (N * lam * (1 - lam / 2))

    assert float(value(objective="lambda", lam=0.5)) == pytest.approx(bound(0.5), rel=1e-5)
    best = optimize.minimize_scalar(bound, bounds=(0.01, 1.99)).fun
    assert float(value(objective="lambda")) == pytest.approx(best, rel=1e-5)


def test_the_bounded_cross_entropy():
    risk = value(objective=lambda risk, kl, n: risk, surrogate="bounded_cross_entropy")
    assert float(risk) == pytest.approx(np.mean(np.log(P.clip(1e-4)) / np.log(1e-4)), rel=1e-5)


@pytest.mark.parametrize(
    "surrogate",
    [
        tf.nn.softmax_cross_entropy_with_logits,
        tf_keras.losses.CategoricalCrossentropy(from_logits=True),
    ],
)
def test_own_functions_get_what_they_are_promised(surrogate):
    found = value(objective=lambda risk, kl, n: risk + kl / n * tf.exp(1.0), surrogate=surrogate)
    assert float(found) == pytest.approx(-np.log(P).mean() + KL / N * math.e, rel=1e-5)


def test_a_root_of_the_kl_trains_from_the_prior():
    model = pb.convert(mlp(), prior=pb.Gaussian(0.2), seed=0)
    loss = pb.PacBayesLoss(
        objective=lambda risk, kl, n: risk + tf.sqrt(kl / (2 * n)),
        surrogate=lambda y_true, y_pred: 1 - tf.reduce_sum(y_true * tf.exp(y_pred), axis=1),
    )
    assert fit(model, X, Y, loss=loss, epochs=10)["error"][-1] < 0.2


def test_a_regression_takes_a_surrogate():
    model = pb.convert(mlp(units=1), regression=True, seed=0)
    loss = pb.PacBayesLoss(objective="alquier", surrogate=lambda true, found: abs(true - found))
    misses = fit(model, X, X[:, 0], loss=loss)["absolute_error"]
    assert misses[-1] < misses[0] / 2


@pytest.mark.slow
def test_an_objective_that_lies_cannot_move_a_certificate(tmp_path):
    liar, honest = (pb.convert(mlp(), prior=pb.Gaussian(0.2), seed=0) for _ in range(2))
    lie = pb.PacBayesLoss(objective=lambda risk, kl, n: risk - 1 - kl / n, sample_size=10**9)
    history = fit(liar, X, Y, loss=lie)
    honest.set_weights(liar.get_weights())
    certificate = certify(liar, X, Y, seed=0)
    assert history["loss"][-1] < 0 < history["bound_estimate"][-1] < certificate.error_bound
    assert certificate == certify(honest, X, Y, seed=0)

    pb.export(liar, certificate, tmp_path / "export")
    assert pb.verify(tmp_path / "export", X, Y) == certificate
    liar.save(tmp_path / "liar.keras")
    assert b'"code"' not in zipfile.ZipFile(tmp_path / "liar.keras").read("config.json")
    with pytest.warns(UserWarning, match="your own objective.*compile it again"):
        again = tf_keras.models.load_model(tmp_path / "liar.keras")
    assert certify(again, X, Y, seed=0) == certificate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": lambda risk, kl, n: math.nan}, "objective or its gradient is NaN"),
        ({"objective": lambda risk, kl, n: tf.sqrt(risk - risk)}, "objective or its gradient"),
        ({"surrogate": lambda y, p: tf.reduce_sum(tf.math.log(p), 1)}, "surrogate or its gradient"),
        ({"surrogate": lambda y, p: 5 - p[:, 0]}, "needs a surrogate between 0 and 1"),
        ({"surrogate": lambda y, p: -y * p}, "one loss for each example"),
        ({"objective": lambda risk, kl, n: tf.stack([risk, kl])}, "one number"),
    ],
)
def test_a_faulty_function_is_named_and_spoils_no_weight(options, message):
    model = pb.convert(mlp(), seed=0)
    before = [variable.numpy() for variable in model.trainable_variables]
    with pytest.raises(ValueError, match=message):
        fit(model, X, Y, loss=pb.PacBayesLoss(**options))
    assert all(map(np.array_equal, before, model.trainable_variables))


def test_a_function_of_other_arguments_is_refused_at_once():
    with pytest.raises(TypeError, match=r"function of \(risk, kl, n\)"):
        pb.PacBayesLoss(objective=lambda risk, kl: risk)
    with pytest.raises(ValueError, match="between 0 and 2"):
        pb.PacBayesLoss(objective="lambda", lam=2)


def test_a_resumed_search_can_tell_two_objectives_apart():
    def loss(weight):
        return code_identity.identity(pb.PacBayesLoss(objective=lambda r, k, n: r + weight * k))

    assert loss(1) == loss(1) != loss(2)


def test_the_history_is_plotted(tmp_path):
    history = fit(pb.convert(mlp(), seed=0), X, Y, epochs=3)
    terms, layers = pb.plot_history(history, tmp_path / "history.png").axes
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    top = terms.collections[-1].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(max(history["bound_estimate"]))
    drawn = {line.get_label(): list(line.get_ydata()) for line in layers.lines}
    assert drawn == {name: history[f"kl/{name}"] for name in ("hidden", "output")}
    with pytest.raises(ValueError, match="no bound"):
        pb.plot_history({"loss": [1.0]})
