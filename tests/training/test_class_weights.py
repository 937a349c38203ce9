import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy.special import log_softmax

import tfpacbayes as pb
from helpers import dataset, fit, learn_prior
from tfpacbayes.training import checkpoints
from tfpacbayes.training.fit.weighting import by_number, weights_of_classes

# The inputs tell nothing, so the weights alone decide which class is predicted.
X, Y = (
    np.random.default_rng(0).normal(0, 0.01, (400, 1)).astype(np.float32),
    np.arange(400) % 4 == 0,
)


def linear():
    return tf_keras.Sequential([tf_keras.Input((1,)), tf_keras.layers.Dense(1, name="output")])


def test_keys_are_numbers_or_names():
    assert by_number({"c": 5, np.int64(0): 2}, 3, "abc") == {0: 2, 1: 1, 2: 5}
    assert by_number({True: 3}, 2, None) == by_number({"1": 3}, 2, None) == {0: 1, 1: 3}
    assert by_number({20: 3}, 2, ("10", "20")) == {0: 1, 1: 3}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("even", '"balanced" or a dict'),
        ({2: 1}, "no class"),
        ({"c": 1}, "no class"),
        ({"a": 1, 0: 2}, "two keys"),
        ({0: -1}, "at least 0"),
        ({0: np.nan}, "finite"),
        ({0: 0, 1: 0}, "not all 0"),
    ],
)
def test_bad_weights_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        by_number(given, 2, "ab")


def test_balanced_gives_each_class_the_same_total():
    labels = np.array([0, 0, 0, 2])
    assert weights_of_classes("balanced", 3, labels) == pytest.approx((2 / 3, 1, 2))
    assert weights_of_classes("balanced", 3, labels, np.uint64([7, 7, 7, 8])) == pytest.approx(
        (1, 1, 1)
    )
    with pytest.raises(ValueError, match="can be counted"):
        weights_of_classes("balanced", 3, None)


def test_the_weighted_risk_is_a_mean():
    logits, n = np.float32([[0, 9], [0, 1]]), tf.constant(1e30, tf.float64)
    losses = 1 - np.exp(log_softmax(logits, axis=1)).diagonal() ** 0.7
    loss = pb.PacBayesLoss(objective="alquier")
    value = loss.bound(tf.eye(2), tf.nn.log_softmax(logits), 0.0, n, tf.constant([1000.0, 1]))
    assert float(value) == pytest.approx(np.average(losses, weights=[1000, 1]), rel=1e-5)


@pytest.mark.slow
def test_fit_follows_the_weights_and_logs_the_plain_error():
    model, names = pb.convert(linear(), seed=0), np.where(Y, "rare", "common")
    weighted = fit(model, X, names, rate=0.2, class_weight={"rare": 30})
    assert weighted["error"][-1] == pytest.approx(0.75, abs=0.03)


@pytest.mark.slow
def test_an_ordinary_loss_is_balanced_on_a_dataset_but_not_in_validation():
    model, batches = pb.convert(linear(), prior=pb.Gaussian(1e-3)), dataset(X, Y).batch(100)
    model.get_layer("output").bias_mean.assign([-1])
    loss = tf_keras.losses.BinaryCrossentropy(from_logits=True)
    options = {"class_weight": "balanced", "validation_data": batches}
    logs = fit(model, batches, loss=loss, rate=0.0, epochs=1, **options)
    common, rare = np.logaddexp(0, [-1, 1])
    difference = (common + rare) / 2 - (3 * common + rare) / 4
    assert logs["loss"][0] - logs["val_loss"][0] == pytest.approx(difference, abs=0.01)
    later = model.fit(batches, verbose=0).history
    assert later["loss"] == pytest.approx(logs["val_loss"], abs=0.01)


@pytest.mark.slow
def test_a_prior_is_balanced_and_its_checkpoints_know(tmp_path):
    model = learn_prior(linear(), X, Y, class_weight="balanced", checkpoints=tmp_path)
    assert abs(model.get_layer("output").bias_centre) < 0.2  # Without weights it nears -1.1.
    with pytest.raises(ValueError, match="other data, another network, seed or settings"):
        learn_prior(linear(), X, Y, class_weight={1: 3}, checkpoints=tmp_path)


def test_a_posteriors_checkpoints_know_the_weights_and_the_groups(monkeypatch):
    monkeypatch.setattr(checkpoints, "resumable_fit", lambda _, __, identity, *a, **k: identity)
    model = pb.convert(linear())
    found = [
        checkpoints.train_posterior(model, X, Y, {"class_weight": weights}, None, "design", groups)
        for weights, groups in ((None, None), ("balanced", None), ({1: 2}, None), (None, Y))
    ]
    assert found[0] == "design"
    assert len(set(found)) == 4
