import numpy as np
import pytest
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from tfpacbayes.certification.audit import audit
from tfpacbayes.data.anonymity import clip_lengths, pool_values
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.seeds import derive_seed
from tfpacbayes.training.priors.data_free_prior import (
    convert_with_scaling,
    mean_network,
    warm_start,
)
from tfpacbayes.training.priors.plain_training import PlainTraining
from tfpacbayes.training.priors.training_side import shuffled_places

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(5, 3, (200, 2)) @ [[1, 1], [0, 1]], RNG.integers(0, 4, 200)].astype("f4")
Y = (X[:, 0] > 5).astype(np.int64)
TENTH = shuffled_places(200, derive_seed(0, "split")) < 20


def sequential(*stack):
    return tf_keras.Sequential([tf_keras.Input((3,)), *stack, layers.Dense(2, name="output")])


def converted(x, y, prior, folder):
    net = sequential(
        TfKerasColumns([("a", False), ("b", False), ("c", True)], categories=4),
        layers.Dense(9, name="axes"),
        layers.Dense(4, name="hidden"),
        layers.BatchNormalization(),
        layers.Normalization(),
        layers.LayerNormalization(),
    )
    model = convert_with_scaling(net, x, y, prior=prior, principal_axes="axes")
    training = PlainTraining(epochs=2, batch_size=20, learning_rate=0.05, checkpoints=folder)
    warm_start(model, x, y, training, seed=0)
    return model


@pytest.mark.parametrize("prior", [pb.Gaussian(), pb.SpikeAndSlab()])
def test_the_prior_owes_nothing_to_the_counted_rows_or_to_any_label(prior, tmp_path):
    model = converted(X, Y, prior, tmp_path / "first")
    other = converted(np.where(TENTH[:, None], X, X + 1), 1 - Y, prior, tmp_path / "other")
    for ours, theirs in zip(audit(model).weights, audit(other).weights, strict=True):
        for role in ours:
            is_warmed = role in ("kernel_mean", "bias_mean")
            assert np.array_equal(ours[role], theirs[role]) != is_warmed, role
    assert not model.get_layer("hidden").given_centre
    certificate = pb.certify(model, X, Y, draws=1)
    assert (certificate.sample_size, certificate.holdout_bound) == (180, None)


def test_the_statistics_are_those_of_the_tenth():
    x = X.copy()
    x[TENTH, 2] = 7
    net = sequential(
        layers.Normalization(name="scaling"),
        layers.Dense(4, name="axes"),
        layers.Dense(3, name="hidden"),
        layers.BatchNormalization(epsilon=1e-5, name="inner"),
    )
    model = mean_network(
        convert_with_scaling(net, x, Y, prior=pb.Gaussian(), principal_axes="axes")
    )
    scaling = model.get_layer("scaling")
    usual = pool_values(x[TENTH])
    assert scaling.adapt_mean.numpy() == pytest.approx(usual.mean(axis=0))
    assert scaling.adapt_variance.numpy() == pytest.approx([*usual[:, :2].var(axis=0), 1])
    outputs = [model.get_layer(name).output for name in ("scaling", "inner")]
    scaled, inner = tf_keras.Model(model.input, outputs)(x[TENTH])
    shared = pool_values(scaled.numpy())
    rotated = (
        clip_lengths(shared - np.median(shared, axis=0)) @ model.get_layer("axes").kernel.numpy()
    )
    covariance = np.cov(rotated, rowvar=False)
    assert covariance == pytest.approx(np.diag(np.diag(covariance)), abs=1e-3)
    assert np.mean(inner, axis=0) == pytest.approx(0, abs=1e-4)
    assert np.std(inner, axis=0) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("public_weights", [False, True])
def test_no_row_is_spent_when_nothing_needs_fitting(public_weights):
    net = sequential(*[layers.BatchNormalization()] * public_weights)
    model = convert_with_scaling(net, X, Y, prior=pb.Gaussian(), public_weights=public_weights)
    assert audit(model).split is None
    centre = model.get_layer("output").kernel_centre
    assert np.array_equal(centre, net.get_layer("output").kernel) == public_weights


def test_the_seed_alone_fixes_both_kernels_of_a_separable_convolution():
    x = np.random.default_rng(0).normal(size=(100, 4, 4, 1)).astype(np.float32)
    y = (x[:, 0, 0, 0] > 0).astype(int)

    def kernels(global_seed):
        tf_keras.utils.set_random_seed(global_seed)
        separable = layers.SeparableConv2D(2, 3, name="separable")
        stack = [tf_keras.Input(x.shape[1:]), separable, layers.Flatten(), layers.Dense(2)]
        model = convert_with_scaling(tf_keras.Sequential(stack), x, y, prior=pb.Gaussian(), seed=0)
        return model.get_layer("separable").get_weights()

    np.testing.assert_equal(kernels(1), kernels(2))
