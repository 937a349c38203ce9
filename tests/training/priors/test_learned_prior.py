import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import tfpacbayes as pb
from helpers import blobs, certify, dataset, fit, learn_prior, mean_outputs, mlp
from tfpacbayes.data.sample import fingerprints
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.priors.training_side import shuffled_places

pytestmark = pytest.mark.slow

X, Y = blobs()


def net_with_statistics():
    L = keras.layers  # noqa: N806
    stack = [
        L.Normalization(name="scale"),
        L.Dense(8),
        L.BatchNormalization(),
        L.ReLU(),
        L.Dense(3),
    ]
    return keras.Sequential([keras.Input((4,)), *stack])


@pytest.fixture(scope="module")
def model():
    model = learn_prior(net_with_statistics(), X, Y, fraction=0.4)
    fit(model, X, Y, rate=1e-3)
    return model


@pytest.fixture(scope="module")
def seen(model):
    return np.isin(fingerprints(X, Y), model.provenance.split.fingerprints)


def test_only_the_rest_is_counted_in_any_order(model, seen):
    certificate = certify(model, X, Y)
    assert (seen.sum(), certificate.sample_size) == (120, 180)
    assert certificate.error_bound < 0.3
    assert certify(model, dataset(X, Y).shuffle(300).batch(32)).hashes == certificate.hashes
    assert certify(model, X[~seen], Y[~seen]).hashes == certificate.hashes


def test_only_the_rest_is_measured(seen):
    """The split ignores the data, so the same rows go to the prior whatever they hold."""
    y = np.where(seen, Y, (Y + 1) % 3)
    assert certify(learn_prior(mlp(), X, y, fraction=0.4), X, y).empirical_error > 0.9


def test_the_prior_depends_on_neither_the_rest_nor_the_nets_weights(model, seen):
    other_x, other_y = blobs(seed=9)
    x, y = np.where(seen[:, None], X, 100 * other_x), np.where(seen, Y, other_y)
    net = net_with_statistics()
    net.get_layer("scale").adapt(x)
    assert learn_prior(net, x, y, fraction=0.4).provenance.digest == model.provenance.digest
    inner = X[seen].clip(*np.sort(X[seen], axis=0)[[4, -5]])
    np.testing.assert_allclose(model.get_layer("scale").adapt_mean, inner.mean(0), atol=0.02)


def test_augmentation_sees_only_the_priors_split_and_changes_the_prior(model, seen):
    rows = []

    def augment(x):
        tf.numpy_function(rows.extend, [x], [])
        return -x

    augmented = learn_prior(mlp(), X, Y, fraction=0.4, augment=augment)
    assert set(map(tuple, rows)) == set(map(tuple, X[seen]))
    assert certify(augmented, X, Y).empirical_error > 0.7


def test_the_record_names_the_rows_that_were_seen_even_if_a_dataset_reshuffles():
    rows = []

    def augment(x):
        tf.numpy_function(rows.extend, [x], [])
        return x

    model = learn_prior(mlp(), dataset(X, Y).shuffle(300).batch(32), epochs=1, augment=augment)
    recorded = np.isin(fingerprints(X, Y), model.provenance.split.fingerprints)
    assert set(map(tuple, rows)) == set(map(tuple, X[recorded]))


def test_a_layer_augments_in_training_mode():
    noisy = learn_prior(mlp(), X, Y, augment=keras.layers.GaussianNoise(1.0))
    assert noisy.provenance.digest != learn_prior(mlp(), X, Y).provenance.digest


def test_the_holdout_comparison_is_the_binomial_bound_of_the_priors_network(seen):
    model = learn_prior(mlp(), X, Y, fraction=0.4)
    mistakes = np.sum(mean_outputs(model, X[~seen]).argmax(1) != Y[~seen])
    model.get_layer("output").bias_mean.assign([9, 0, 0])  # The posterior plays no part.
    certificate = certify(model, X, Y, candidates=10)
    assert stats.binom.cdf(mistakes, 180, certificate.holdout_bound) == pytest.approx(0.05 / 10)
    assert "For comparison only" in str(certificate)
    assert certify(pb.convert(mlp()), X, Y).holdout_bound is None


def test_overlap_is_refused(model, seen):
    some = ~seen | (np.cumsum(seen) <= 5)
    with pytest.raises(pb.CertificationError, match="5 of these examples overlap"):
        certify(model, X[some], Y[some])
    with pytest.raises(pb.CertificationError, match="120 of these examples overlap"):
        certify(model, X[seen], Y[seen])
    with pytest.raises(pb.CertificationError, match="121 of these examples overlap"):
        certify(model, np.r_[X, X[seen][:1]], np.r_[Y, Y[seen][:1]])


def test_overlap_cannot_hide_behind_other_preprocessing(model):
    with pytest.raises(pb.CertificationError, match="not the data that learn_prior split"):
        certify(model, X * 1.0001, Y)


def test_many_copies_are_refused_before_training():
    with pytest.raises(pb.CertificationError, match="20 of 320 examples are copies"):
        learn_prior(mlp(), np.r_[X, X[:20]], np.r_[Y, Y[:20]])


def test_a_copy_that_the_prior_has_seen_counts_as_a_mistake_and_is_paid_for(tmp_path):
    x = np.r_[X, X[:12]]
    y = (x[:, 0] > 1.5).astype(int)
    x[:, 0] = 100 * (y - 0.5)  # So that the model makes no mistake of its own.
    model = learn_prior(mlp(units=2), x, y)
    for_prior = shuffled_places(312, derive_seed(0, "split")) < 156
    seen, rest = (set(np.flatnonzero(mask) % 300) for mask in (for_prior, ~for_prior))
    certificate = certify(model, x, y)
    assert certificate.forfeits == len(seen & rest) > 0
    assert certificate.sample_size == len(rest - seen)
    assert certificate.empirical_error == pytest.approx(len(seen & rest) / len(rest - seen))
    assert certificate.holdout_bound > certificate.empirical_error
    scales = pb.bounds.lattice.selection_nats(scales=1, candidates=2)
    assert certificate.selection_nats == pytest.approx(scales + np.log(4 * 156))
    assert "counted as mistakes" in str(certificate)
    pb.export(model, certificate, tmp_path / "model")
    assert pb.verify(tmp_path / "model", x, y) == certificate


def test_natural_duplicates_stay_in_the_rest():
    x = np.sign(X)
    certificate = certify(learn_prior(mlp(), x, Y, natural_duplicates=True), x, Y)
    assert (certificate.sample_size, certificate.natural_duplicates) == (150, True)


def test_a_model_rebuilt_from_the_layers_has_lost_the_record_of_the_split(model):
    rebuilt = tf_keras.Model(model.input, model.output)
    with pytest.raises(pb.CertificationError, match="nothing records which data"):
        certify(rebuilt, X, Y)


def test_a_public_frozen_layer_keeps_its_weights():
    net = mlp()
    net.get_layer("hidden").trainable = False
    with pytest.raises(pb.CertificationError, match="public_weights=True"):
        learn_prior(net, X, Y)
    model = learn_prior(net, dataset(X, Y).batch(50), public_weights=True)
    np.testing.assert_array_equal(model.get_layer("hidden").kernel, net.get_layer("hidden").kernel)
    assert [name for name, _ in certify(model, X, Y).kl_by_layer] == ["output"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 1}, "strictly between"),
        ({"fraction": 0.99}, "Too few examples"),
        ({"prior": pb.Gaussian(zero_mean=True)}, "no centre to learn"),
        ({"natural_duplicates": "false"}, "natural_duplicates"),
        ({"epochs": 0}, "epochs"),
        ({"learning_rate": -1}, "positive learning_rate"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        learn_prior(mlp(), X, Y, **options)


def test_checkpoints_serve_only_the_call_that_made_them(tmp_path, monkeypatch):
    x, y = blobs()
    first = learn_prior(mlp(), x, y, checkpoints=tmp_path)
    monkeypatch.setattr(tf_keras.Model, "fit", pytest.fail)
    assert learn_prior(mlp(), x, y, checkpoints=tmp_path).provenance == first.provenance
    # Another order or seed is another split, and the stored weights have seen its rest.
    changes = ({"seed": 1}, {"epochs": 6}, {"augment": lambda batch: batch})
    for data, options in [((x[::-1], y[::-1]), {}), *(((x, y), change) for change in changes)]:
        with pytest.raises(ValueError, match="other data, another network, seed or settings"):
            learn_prior(mlp(), *data, checkpoints=tmp_path, **options)
