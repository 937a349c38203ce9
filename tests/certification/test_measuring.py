"""Counting mistakes: fresh noise for every call, and graphs that are reused but never stale."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, certify, fit, mlp
from tfpacbayes.certification import certify_draw, predictors, sampler
from tfpacbayes.certification.audit import audit

pytestmark = pytest.mark.slow


def test_every_call_has_its_own_noise_and_all_draws_are_made(monkeypatch):
    calls, sample = [], sampler._predict

    def recorded(graph, x, seed, times):
        calls.append((tuple(seed), len(x) * times))
        return sample(graph, x, seed, times)

    monkeypatch.setattr(sampler, "_predict", recorded)
    monkeypatch.setattr(sampler, "_FLOATS_AT_ONCE", 3000)
    model = pb.convert(mlp(), seed=0)
    first, again = (certify(model, *blobs(), seed=0) for _ in range(2))
    seeds, draws = zip(*calls[:4], strict=True)
    assert len(set(seeds)) == 4
    assert sum(draws) == first.draws
    assert calls[4:] == calls[:4]
    assert again == first


def behind_a_stem(*head):
    """A fixed layer makes 1,000 floats of each input."""
    stem = [tf_keras.Input((1,)), layers.Dense(1000, trainable=False)]
    return pb.convert(tf_keras.Sequential([*stem, *head]), public_weights=True, seed=0)


def test_draws_behind_a_stem_share_it_and_rise_by_default_whatever_the_labels(monkeypatch):
    calls, checked = [], sampler._predict
    monkeypatch.setattr(sampler, "_predict", lambda *a: calls.append(a[-1]) or checked(*a))
    x, model = np.linspace(-1, 1, 4000)[:, None], behind_a_stem(layers.Dense(2))
    right, wrong = (pb.certify(model, x, y) for y in (x[:, 0] > 0, x[:, 0] <= 0))
    passes = 1000 // (8 * 2)
    assert right.draws == wrong.draws == passes * len(x)
    assert calls == [passes, passes]
    assert pb.certify(model, x, x[:, 0] > 0, draws=8000).draws == 8000


def test_draws_do_not_rise_where_each_repeats_real_work():
    network = audit(behind_a_stem(layers.Dense(2), layers.Dense(100), layers.Dense(2)))
    assert predictors.Randomised(network).default_draws(10**5) == 150_000


def signed(mean, weight):
    """Predicts whether weight * (x - mean) is positive, from statistics that graphs can bake in."""
    scale = layers.Normalization()
    net = tf_keras.Sequential([tf_keras.Input((1,)), scale, layers.Dense(1, use_bias=False)])
    scale.adapt(np.float32([[mean - 1], [mean + 1]]))
    net.layers[-1].set_weights([np.float32([[weight]])])
    return pb.convert(net, prior=pb.Gaussian(1e-4), public_weights=True)


def test_a_second_certificate_traces_nothing_and_measures_its_own_model(monkeypatch):
    x = np.linspace(-1, 1, 100)[:, None]
    y = x[:, 0] > 0
    assert certify(signed(0, 1), x, y).empirical_error == 0
    with monkeypatch.context() as patch:
        patch.setattr(sampler, "_trace", pytest.fail)
        assert certify(signed(0, -1), x, y).empirical_error == 1
    assert certify(signed(0.5, 1), x, y).empirical_error == 0.25


def test_few_features_are_computed_once_for_the_same_rows(monkeypatch):
    x, runs, run = np.linspace(-1, 1, 100, dtype=np.float32)[:, None], [], sampler._run
    sampler._idle.clear()
    monkeypatch.setattr(sampler, "_run", lambda *given: runs.append(len(given)) or run(*given))
    for shift, rows, sign, computed in [(0, x, 1, 1), (0, x, -1, 0), (0, -x, 1, 1), (0.5, x, 1, 1)]:
        runs.clear()
        with predictors.Fixed.at_centre(audit(signed(shift, sign))).open(1, 0) as predict_batch:
            (found,) = predict_batch(rows)
        assert runs.count(2) == computed  # Only the fixed layers take nothing but the rows.
        np.testing.assert_array_equal(found["label"], sign * (rows - shift) > 0)


def test_draws_that_are_measured_together_give_what_each_gives_alone(monkeypatch):
    model = pb.convert(mlp(), prior=pb.Gaussian(0.5), seed=0)
    _, together = pb.certify_draw(model, *blobs(), tries=5, seed=0)
    monkeypatch.setattr(certify_draw, "_FLOATS_AT_ONCE", 1)
    monkeypatch.setattr(sampler, "_FLOATS_AT_ONCE", 400)
    assert pb.certify_draw(model, *blobs(), tries=5, seed=0)[1] == together


@pytest.mark.parametrize("prior", [pb.Gaussian(), pb.SpikeAndSlab()], ids=["gaussian", "mixture"])
def test_a_trained_and_certified_model_leaves_no_graph_or_variable(prior):
    model = pb.convert(mlp(layers.Dense(2048)), prior=prior)
    fit(model, *blobs(), epochs=1, rate=1e-3)
    certify(model, *blobs())
    (step,) = model.train_function._list_all_concrete_functions()[-1:]
    left = [weakref.ref(step.graph), weakref.ref(model.trainable_weights[0])]
    assert isinstance(left[0](), tf.Graph)
    del model, step
    gc.collect()
    assert [reference() for reference in left] == [None, None]
