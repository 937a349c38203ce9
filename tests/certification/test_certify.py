import math
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, certify, dataset, fit, learn_prior, mlp

pytestmark = pytest.mark.slow

X, Y = blobs()
SCALE = math.log(8100)


@pytest.fixture(scope="module")
def model():
    model = pb.convert(mlp(), prior=pb.Gaussian(0.2), seed=0)
    fit(model, X, Y, epochs=10)
    return model


def test_the_evidence_of_a_linear_model_equals_its_closed_form():
    x, y = blobs(classes=2)
    net = tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(1, "sigmoid")])
    model = pb.convert(net, prior=pb.Gaussian(0.5), seed=0)
    fit(model, x, y, epochs=2)
    layer = model.layers[1]
    mean, stddev, centre = (
        np.append(getattr(layer, f"kernel_{role}"), getattr(layer, f"bias_{role}")).astype(float)
        for role in ("mean", "log_stddev", "centre")
    )
    stddev, inputs = np.exp(stddev), np.c_[x, np.ones(300)]
    error = stats.norm.cdf((1 - 2 * y) * (inputs @ mean) / np.sqrt(inputs**2 @ stddev**2)).mean()
    kl = np.sum(np.log(0.5 / stddev) + (stddev**2 + (mean - centre) ** 2) / 0.5 - 0.5)

    certificate = pb.certify(model, x, y, delta=0.01, seed=0)
    assert (certificate.sample_size, certificate.draws, certificate.delta) == (300, 150_000, 0.01)
    assert certificate.empirical_error == pytest.approx(error, abs=0.003)
    assert kl <= certificate.kl <= kl * (1 + 1e-5)


def test_draws_are_whole_passes(model):
    assert certify(model, X, Y, draws=1).draws == 300
    assert certify(model, X, Y, draws=601).draws == 900


def test_every_form_of_the_data_is_the_same_sample(model):
    expected = certify(model, X, Y)
    for data in (
        (X.astype(np.float64)[::-1], Y[::-1].astype(np.float32)),
        (X.tolist(), Y.tolist()),
        (tf.constant(X[..., None]), np.eye(3)[Y]),
        (dataset(X, Y),),
        ((whole := dataset(X, Y)).take(100).concatenate(whole.skip(100)).repeat(1),),
        (dataset(X, np.eye(3)[Y]),),
        (dataset(X, Y[:, None]).shuffle(300).batch(7).prefetch(1),),
        (dataset(X, Y).batch(1).filter(lambda *_: True),),
    ):
        certificate = certify(model, *data)
        assert (certificate.hashes, certificate.sample_size) == (expected.hashes, 300)
        assert certificate.empirical_error == pytest.approx(expected.empirical_error, abs=0.03)


def test_memory_does_not_grow_with_the_data():
    def rows():
        rng = np.random.default_rng(0)
        for _ in range(100):
            yield rng.random((200, 5000), np.float32), np.zeros(200, np.int64)

    specs = (tf.TensorSpec((200, 5000)), tf.TensorSpec((200,), tf.int64))
    model = pb.convert(tf_keras.Sequential([tf_keras.Input((5000,)), tf_keras.layers.Dense(2)]))
    tracemalloc.start()
    certificate = certify(model, tf.data.Dataset.from_generator(rows, output_signature=specs))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert certificate.sample_size == 20_000
    assert peak < 20_000 * 5000 * 4 / 2


def test_progress_is_shown_on_request(model, capsys):
    certify(model, X, Y, progress=False)
    assert "Measuring" not in capsys.readouterr().err
    certify(model, X, Y, progress=True)
    assert "Measuring" in capsys.readouterr().err


def hand_built(*priors):
    layers = [pb.layers.DenseFlipout(3, prior=prior) for prior in priors]
    return tf_keras.Sequential([tf_keras.Input((4,)), *layers])


@pytest.mark.parametrize(
    ("priors", "options", "nats"),
    [
        ([pb.Gaussian(0.1)], {}, SCALE),
        ([pb.Gaussian(0.1)], {"candidates": 2**70}, SCALE + 70 * math.log(2)),
        ([pb.Gaussian(0.1)] * 2, {}, SCALE + math.log(2)),
        ([pb.Gaussian(0.1), pb.Gaussian(0.1), pb.Gaussian(0.2)], {}, 3 * SCALE + math.log(2)),
        ([pb.Gaussian()] * 2, {}, 4 * SCALE),
        ([pb.SpikeAndSlab()] * 2, {}, 3 * SCALE + math.log(2)),
        ([pb.SpikeAndSlab()] * 2, {"prior_fixed": True, "candidates": 5}, math.log(5)),
    ],
)
def test_selection_is_paid(priors, options, nats):
    certificate = certify(hand_built(*priors), X, Y, **options)
    assert certificate.selection_nats == pytest.approx(nats)
    declared = "scales were fixed" in " ".join(certificate.assumptions)
    assert declared == ("prior_fixed" in options)


def test_a_slab_moved_by_hand_is_snapped_and_paid_for_each_layer():
    model = hand_built(pb.SpikeAndSlab(), pb.SpikeAndSlab())
    model.layers[0].slab_stddev.assign(1.23456)
    certificate = certify(model, X, Y)
    assert certificate.selection_nats == pytest.approx(6 * SCALE + math.log(2))
    model.layers[0].slab_stddev.assign(1.23)
    assert certify(model, X, Y).kl == certificate.kl


def test_learned_scales_cannot_be_declared_fixed():
    with pytest.raises(pb.CertificationError, match="learns its scales"):
        certify(hand_built(pb.Gaussian()), X, Y, prior_fixed=True)


def test_a_shared_layers_kl_counts_once():
    layer, x = pb.layers.DenseFlipout(4, prior=pb.SpikeAndSlab()), tf_keras.Input((4,))
    once, twice = tf_keras.Model(x, layer(x)), tf_keras.Model(x, layer(layer(x)))
    assert certify(pb.convert(twice), X, Y).kl == certify(once, X, Y).kl


def test_given_statistics_are_named_among_the_assumptions():
    model = pb.convert(mlp(tf_keras.layers.Normalization(mean=1, variance=2, name="given")))
    assert any("layer 'given'" in text for text in certify(model, X, Y).assumptions)


def test_a_few_copies_add_their_errors_but_not_to_n(model):
    wrong = (Y + 1) % 3
    original = certify(model, X, Y, draws=30_000)
    x, y = np.r_[X, np.repeat(X[:1], 12, axis=0)], np.r_[Y, np.repeat(wrong[:1], 12)]
    certificate = certify(model, x, y, draws=30_000)
    assert certificate.sample_size == 301
    assert certificate.empirical_error > original.empirical_error + 0.025


def test_duplicates_count_when_declared_natural(model):
    certificate = certify(model, np.sign(X), Y, natural_duplicates=True)
    assert certificate.sample_size == 300
    assert "equal examples are independent" in str(certificate)


@pytest.mark.parametrize("learned", [False, True])
def test_random_labels_give_a_bound_no_better_than_chance(learned):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 100)), rng.integers(2, size=200)
    net = tf_keras.Sequential([tf_keras.Input((100,)), *map(tf_keras.layers.Dense, (50, 2))])
    model = learn_prior(net, x, y) if learned else pb.convert(net, seed=0)
    # Overstating n makes the training memorise the labels.
    history = fit(model, x, y, epochs=30, rate=0.01, loss=pb.PacBayesLoss(sample_size=10**9))
    assert history["error"][-1] < 0.2
    certificate = certify(model, x, y)
    assert certificate.error_bound >= 0.5
    assert "vacuous" in str(certificate)
