"""Each row must be an independent draw of all the weights."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats
from tf_keras import layers

import tfpacbayes as pb
from helpers import every_layer
from tfpacbayes.bounds.theorems import maurer
from tfpacbayes.certification import operations
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.sampler import Sampler

pytestmark = pytest.mark.slow

ROWS = 5000  # More than two chunks.


def dense():
    return [layers.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)]


def convolution():
    first = layers.Conv2D(2, (3, 2), strides=(2, 1), padding="same", activation="relu")
    second = layers.Conv2D(2, 2, dilation_rate=2, use_bias=False)
    return [layers.Input((6, 5, 2)), first, second, layers.GlobalAveragePooling2D()]


def dense_on_rank_three():
    return [layers.Input((6, 3)), layers.Dense(2), layers.Flatten(), layers.Dense(2)]


def shared():
    layer = layers.Dense(2)
    return [layers.Input((2,)), layer, layer, layer]


def sequence():
    first = layers.Conv1D(2, 2, padding="causal", dilation_rate=2, activation="tanh")
    second = layers.Conv1D(2, 3, strides=2, padding="same")
    return [layers.Input((6, 2)), first, second, layers.GlobalAveragePooling1D()]


def volume():
    first = layers.Conv3D(2, (2, 3, 1), strides=(1, 2, 2), padding="same", activation="tanh")
    second = layers.Conv3D(2, 2, dilation_rate=(2, 1, 1))
    return [layers.Input((4, 5, 3, 2)), first, second, layers.GlobalAveragePooling3D()]


def shared_embedding():
    """The inputs round down to the tokens 0 and 1, which recur within and across the two uses."""
    table, mean = layers.Embedding(9, 2), layers.GlobalAveragePooling1D()
    return [layers.Input((6,)), lambda x: mean(table(x)) + mean(table(x + 1))]


def build(stack):
    x, *rest = stack()
    outputs = x
    for layer in rest:
        outputs = layer(outputs)
    return tf_keras.Model(x, outputs)


def draw(model, x, seed=(1, 2), times=None, for_cpu=False):
    sampler = Sampler(audit(model), for_cpu=for_cpu)
    return sampler.sample(tf.constant(x), tf.constant(seed), times).numpy()


def literal_draws(net, model, x):
    """The oracle: the plain network, with all of its weights drawn anew for each prediction."""
    pairs = [
        (variable, getattr(model.get_layer(layer.name), f"{part}_posterior"))
        for layer in net.layers
        for part, variable in zip(("kernel", "bias"), layer.weights, strict=False)
    ]

    def once(_):
        for variable, posterior in pairs:
            variable.assign(
                posterior.mean() + posterior.stddev() * tf.random.normal(variable.shape)
            )
        return net(x)[0]

    return tf.function(lambda: tf.map_fn(once, tf.zeros(ROWS), parallel_iterations=1))().numpy()


@pytest.mark.parametrize(
    "stack", [dense, convolution, dense_on_rank_three, shared, sequence, volume, shared_embedding]
)
def test_rows_follow_the_posterior_and_are_independent(stack):
    tf.random.set_seed(0)
    net = build(stack)
    model = pb.convert(net, prior=pb.Gaussian(0.5), estimator="flipout", seed=0)
    rng = np.random.default_rng(0)
    for variable in model.trainable_weights:
        variable.assign_add(rng.normal(0, 0.3, variable.shape).astype(np.float32))
    # Nearly equal positions make the sharing of weights between them matter most.
    x = rng.normal(1, 0.2, (1, *net.input_shape[1:])).astype(np.float32)

    literal = literal_draws(net, model, x)
    for times, for_cpu in ((None, False), (8, False), (8, True)):
        ours = draw(model, np.repeat(x, ROWS // (times or 1), 0), times=times, for_cpu=for_cpu)
        for direction in ([1, 0], [0, 1], [1, -1]):
            assert stats.ks_2samp(ours @ direction, literal @ direction).pvalue > 1e-4
        assert len(np.unique(ours, axis=0)) > 0.99 * ROWS
        size = np.abs(ours[:, 0] - np.median(ours[:, 0]))
        for lag in (1, Sampler(audit(model)).chunk_size):
            assert abs(stats.spearmanr(size[:-lag], size[lag:]).statistic) < 0.07


def test_drawing_several_times_equals_repeating_the_rows():
    model = pb.convert(every_layer(tf_keras), prior=pb.Gaussian(0.1), public_weights=True)
    x = np.random.default_rng(0).normal(size=(5, *model.input_shape[1:])).astype(np.float32)
    repeated = draw(model, np.repeat(x, 3, axis=0))
    np.testing.assert_allclose(draw(model, x, times=3), repeated, atol=1e-4)


@pytest.mark.parametrize("stack", [convolution, dense_on_rank_three, shared, sequence, volume])
def test_a_product_for_each_row_equals_one_for_all(stack, monkeypatch):
    model = pb.convert(build(stack), prior=pb.Gaussian(0.5), estimator="flipout", seed=0)
    x = np.random.default_rng(0).normal(size=(4, *model.input_shape[1:])).astype(np.float32)
    together = draw(model, np.repeat(x, 3, axis=0), for_cpu=True)
    monkeypatch.setattr(operations, "_PRODUCTS_FOR_A_ROW_ALONE", 0)
    np.testing.assert_allclose(draw(model, x, times=3, for_cpu=True), together, atol=1e-4)


def test_the_noise_for_a_cpu_is_gaussian_and_independent():
    values = operations.box_muller(np.int32([1001, 999]), np.int32([-1, 2]))
    assert (values.shape, values.dtype) == ((1001 * 999,), np.float32)
    assert stats.kstest(values, "norm").pvalue > 1e-3
    assert stats.binomtest((abs(values) > 4).sum(), len(values), 2 * stats.norm.sf(4)).pvalue > 1e-3
    # A sine and a cosine share their radius. They lie half of the values apart.
    others = [operations.box_muller(np.int32([500_000]), np.int32(s)) for s in ([-1, 3], [0, 2])]
    for other in (values[500_000:], values[1:], *others):
        pairs = stats.norm.cdf([values[:400_000], other[:400_000]])
        cells = np.histogram2d(*pairs, bins=20, range=[(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-3


def test_rows_do_not_share_the_size_of_their_perturbation():
    """Flipout's rows do, so its error on a batch is nearly all or nothing."""
    net = tf_keras.Sequential([layers.Input((1,)), layers.Dense(1, use_bias=False)])
    model = pb.convert(net, prior=pb.Gaussian(1.0), estimator="flipout", seed=0)
    model.layers[1].kernel_mean.assign([[1.0]])
    x, truth = np.ones((ROWS, 1), np.float32), stats.norm.cdf(-1)
    assert abs(np.mean(model(x) < 0) - truth) > 0.1
    for seed in range(5):
        assert np.mean(draw(model, x, (seed, 0)) < 0) == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("for_cpu", [False, True])
def test_a_convolutions_error_is_covered_and_would_not_be_by_drawing_its_outputs(for_cpu):
    """One weight meets 64 equal pixels, so noise drawn for each position would average out."""
    stack = [
        layers.Input((8, 8, 1)),
        layers.Conv2D(1, 1, use_bias=False),
        layers.GlobalAveragePooling2D(),
    ]
    net = tf_keras.Sequential([*stack, layers.Dense(1, use_bias=False, trainable=False)])
    net.set_weights([np.ones((1, 1, 1, 1)), np.ones((1, 1))])
    model = pb.convert(net, prior=pb.Gaussian(1.0), public_weights=True)
    measurements, draws, truth = 200, 100, stats.norm.cdf(-1)

    def failures(outputs):
        errors = np.mean(np.reshape(outputs, (measurements, draws)) < 0, axis=1)
        return np.mean([maurer.chernoff(error, draws, 0.1) < truth for error in errors])

    ours = draw(model, np.ones((measurements * draws, 8, 8, 1), np.float32), for_cpu=for_cpu)
    by_position = np.random.default_rng(0).normal(1, 1, (measurements * draws, 64)).mean(axis=1)
    assert failures(ours) <= 0.1 < failures(by_position)
    # The Chernoff term is needed: the observed error alone is too low about half of the time.
    assert np.mean(np.mean(ours.reshape(measurements, draws) < 0, axis=1) < truth) > 0.3


def test_dropout_is_off():
    net = tf_keras.Sequential([layers.Input((50,)), layers.Dropout(0.5), layers.Dense(2)])
    model = pb.convert(net, prior=pb.Gaussian(1e-6))
    assert draw(model, np.ones((20, 50), np.float32)).std(axis=0).max() < 1e-4
