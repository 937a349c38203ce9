"""Tied variances. The oracle is the untied step, and a stock optimiser on two plain vectors."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers, optimizers

import tfpacbayes as pb
from helpers import blobs, mlp
from tfpacbayes.training.fit import tied_variances
from tfpacbayes.training.fit.updates import fuse_updates

X, Y = blobs(64)


@pytest.fixture
def small_layers_tie(monkeypatch):
    monkeypatch.setattr(tied_variances, "MIN_SIZE", 1)
    monkeypatch.setattr(tied_variances, "_LEAST_WIDTH", 3)


def is_tied(matrix):
    matrix = np.float64(matrix)
    rest = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
    return np.abs(rest).max() < 2e-6


def log_stddev(model):
    return model.get_layer("hidden").kernel_log_stddev


@pytest.mark.parametrize(
    ("prior", "use_bias", "penalty"),
    [(pb.Gaussian(), True, 0), (pb.Gaussian(0.2, zero_mean=True), False, 0.5)],
)
def test_a_step_is_the_untied_one_averaged_over_rows_and_columns(
    prior, use_bias, penalty, small_layers_tie
):
    hidden = layers.Dense(3, "tanh", use_bias=use_bias, name="hidden")
    net = tf_keras.Sequential([tf_keras.Input((4,)), hidden, layers.Dense(3)])
    changes, losses = {}, {}
    for tie in (True, False):
        model, rng = pb.convert(net, prior=prior, seed=0), np.random.default_rng(0)
        model.tie_variances = tie
        for variable in model.trainable_weights:
            is_matrix = variable is log_stddev(model)
            shapes = [(4, 1), (3,)] if is_matrix else [variable.shape]
            variable.assign_add(np.float32(sum(rng.normal(0, 0.3, shape) for shape in shapes)))
        loss = pb.PacBayesLoss(sample_size=50, gradient_penalty=penalty)
        model.compile(optimizers.SGD(1.0), loss, run_eagerly=True)
        before = model.get_weights()
        losses[tie] = model.train_on_batch(X, Y)
        changes[tie] = [new - old for new, old in zip(model.get_weights(), before, strict=True)]
    assert losses[True] == pytest.approx(losses[False], rel=1e-5)
    for variable, ours, theirs in zip(model.weights, changes[True], changes[False], strict=True):
        if variable is log_stddev(model):
            assert not is_tied(theirs)
            theirs = theirs.mean(axis=0) + theirs.mean(axis=1, keepdims=True)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "jit_compile"),
    [
        (lambda: optimizers.SGD(0.1, momentum=0.9, nesterov=True), False),
        (lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 5), momentum=0.5), False),
        (lambda: optimizers.Adam(0.1, beta_1=0.8, epsilon=1e-2), False),
        (lambda: optimizers.AdamW(0.1, weight_decay=0.3), True),  # As on a GPU.
    ],
)
def test_the_factors_move_as_two_vectors_would_under_the_stock_optimiser(make, jit_compile):
    stock, ours, rng = make(), make(), np.random.default_rng(0)
    ours.jit_compile = jit_compile
    fuse_updates(ours)
    if not isinstance(stock, optimizers.SGD):  # Two factors share Adam's rate, but not its decay.
        stock.learning_rate, stock.weight_decay = 0.05, 2 * (stock.weight_decay or 0)
    rows, columns = (tf.Variable(rng.normal(size=size), dtype=tf.float32) for size in (7, 3))
    matrix = tf.Variable(rows[:, None] + columns)
    for _ in range(4):
        of_rows, of_columns = tf.sin(3 * rows), tf.cos(columns)
        stock.apply_gradients([(of_rows / 3, rows), (of_columns / 7, columns)])
        gradient = tied_variances.packed(tied_variances.Factors(of_rows, of_columns), None)
        ours.apply_gradients([(gradient, matrix)])
    np.testing.assert_allclose(matrix, rows[:, None] + columns, atol=1e-5)


def test_only_large_hidden_layers_under_a_gaussian_prior_are_tied():
    sizes = {"large": 200, "frozen": 200, "mixed": 200, "small": 70, "wide": 600, "thin": 30}
    sizes |= {"after_thin": 600, "last": 70}
    stack = [layers.Dense(units, name=name) for name, units in sizes.items()]
    net = tf_keras.Sequential([tf_keras.Input((100,)), *stack])
    model = pb.convert(net, prior={"mixed": pb.SpikeAndSlab()})
    model.get_layer("frozen").trainable = False

    def tied(model, optimizer="adam"):
        model.compile(optimizer, pb.PacBayesLoss())
        model.make_train_function()
        return model._tied

    class Own(optimizers.SGD):
        pass

    assert tied(model) == tied(model, "sgd") == {"large", "wide"}
    assert not any(tied(model, other) for other in ("rmsprop", Own(), optimizers.legacy.Adam()))
    assert not tied(pb.convert(net, estimator="flipout"))


@pytest.mark.slow
def test_training_resumes_from_a_file_and_a_posterior_that_is_not_tied_is_kept(
    small_layers_tie, tmp_path
):
    options = {"batch_size": 2, "shuffle": False, "verbose": 0}  # Several steps in each call.
    model = pb.convert(mlp(), seed=0)
    model.compile(optimizers.Adam(0.01), pb.PacBayesLoss())
    model.fit(X, Y, **options)
    model.save(tmp_path / "model.keras")
    loaded = tf_keras.models.load_model(tmp_path / "model.keras")
    for one in (model, loaded):
        one.fit(X, Y, **options)
    assert is_tied(log_stddev(model))
    assert np.ptp(log_stddev(model)) > 0.01
    np.testing.assert_array_equal(log_stddev(loaded), log_stddev(model))

    # As BackupAndRestore does with a checkpoint of the release.
    free = np.random.default_rng(0).normal(-2, 0.5, (4, 8)).astype(np.float32)
    restore = tf_keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: log_stddev(model).assign(free)
    )
    model.optimizer.learning_rate = 0
    model.fit(X, Y, epochs=2, callbacks=[restore], **options)
    np.testing.assert_array_equal(log_stddev(model), free)
    assert model.optimizer.iterations == 4 * 32
