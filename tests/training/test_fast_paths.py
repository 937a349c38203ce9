"""Whatever makes a step quicker must leave it the same step."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats
from tf_keras import layers, optimizers

import tfpacbayes as pb
from helpers import blobs, dataset, every_layer, fit, mlp
from tfpacbayes.layers import call_mode
from tfpacbayes.training.fit import fusion
from tfpacbayes.training.fit.updates import fuse_updates

pytestmark = pytest.mark.slow


def moved(net, **options):
    model, rng = pb.convert(net, seed=0, **options), np.random.default_rng(0)
    for variable in model.trainable_weights:
        variable.assign_add(rng.normal(0, 0.1, variable.shape).astype(np.float32))
    return model


def gradients_of_a_step(model, x, y):
    before = [variable.numpy() for variable in model.trainable_weights]
    model.compile(optimizers.SGD(1.0), pb.PacBayesLoss(sample_size=50))
    model.train_step((x, y))
    return [old - new for old, new in zip(before, model.trainable_weights, strict=True)]


@pytest.mark.parametrize(
    ("estimator", "prior"),
    [
        ("local", pb.Gaussian()),
        ("flipout", pb.SpikeAndSlab(learn_scales=True)),
        ("reparameterization", pb.SpikeAndSlab()),
    ],
    ids=["local", "flipout", "reparameterization"],
)
def test_a_fused_step_has_the_gradients_of_ordinary_operations(estimator, prior, monkeypatch):
    net = tf_keras.Sequential([tf_keras.Input((4,)), *(layers.Dense(4, "relu") for _ in range(2))])
    x, y = map(tf.constant, blobs(20))
    monkeypatch.setattr(fusion, "MIN_SIZE", 1)
    # Both sides need the same noise, and only a fused step would hash it.
    monkeypatch.setattr(fusion, "HashedNoise", call_mode.Noise)
    used, fused = [], fusion.run_fused
    monkeypatch.setattr(fusion, "run_fused", lambda *a, **k: used.append(1) or fused(*a, **k))

    twin = moved(net, prior=prior, estimator=estimator)
    twin.compile("sgd", pb.PacBayesLoss(sample_size=50))
    with tf.GradientTape() as tape:
        loss = twin.compute_loss(x, y, twin(x))
    expected = tape.gradient(loss, twin.trainable_weights)
    assert not used
    found = gradients_of_a_step(moved(net, prior=prior, estimator=estimator), x, y)
    assert used
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=2e-6)


def test_hashed_noise_is_gaussian_and_fresh():
    counter, like = tf.Variable(0, dtype=tf.int64), tf.zeros((200, 500))
    calls = [fusion.HashedNoise(seed, counter) for seed in (7, 7, 8)]
    draws = [call.normal(like).numpy().ravel() for call in calls for _ in range(2)]
    signs = calls[0].signs(like).numpy().ravel()
    assert all(stats.kstest(draw, "norm").pvalue > 1e-4 for draw in draws)
    uniform = np.float32([-1 + 2**-23, -0.999, -0.5, 2**-23, 0.1, 0.9, 0.99999])
    expected = stats.norm.ppf((1 + np.float64(uniform)) / 2)
    np.testing.assert_allclose(fusion._gaussian(tf.constant(uniform)), expected, rtol=1e-3)
    assert set(signs) == {-1, 1}
    series = [*draws, signs, *(np.roll(draws[0], lag) for lag in (1, 2, 500, 512))]
    correlations = np.corrcoef([*series, *(np.square(draw) for draw in draws)])
    assert np.abs(correlations - np.eye(len(correlations))).max() < 0.015


@pytest.mark.parametrize(
    "make",
    [
        lambda: optimizers.SGD(0.1),
        lambda: optimizers.SGD(0.1, momentum=0.9, nesterov=True, clipnorm=1.0),
        lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 5), momentum=0.5),
        lambda: optimizers.Adam(0.1, beta_1=0.8, epsilon=1e-2, weight_decay=0.1),
    ],
)
def test_a_fused_update_equals_the_stock_one(make):
    stock, ours = make(), make()
    ours.jit_compile = False  # With a GPU it is on, and then the stock update is kept.
    fuse_updates(ours)
    assert ours.update_step.__func__ is not stock.update_step.__func__
    values = []
    for optimizer in (stock, ours):
        variable = tf.Variable([1.0, -2.0, 0.5])
        for _ in range(4):
            optimizer.apply_gradients([(tf.sin(3 * variable), variable)])
        values.append(variable.numpy())
    np.testing.assert_allclose(*values, rtol=1e-4)


class Batches(tf_keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.seen = []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append(batch)


def test_several_steps_a_call_change_nothing_that_a_user_sees():
    x, y = blobs(100)
    unsized = dataset(x, y).filter(lambda x, y: True).batch(50)
    predicting = tf_keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: paced.predict(unsized, verbose=0)
    )
    paced, single, batches = moved(mlp()), moved(mlp()), Batches()
    options = {"batch_size": 2, "shuffle": False, "epochs": 2, "validation_data": unsized}
    ours = fit(paced, x, y, callbacks=[predicting], **options)
    theirs = fit(single, x, y, callbacks=[batches], **options)
    for name in ("loss", "error", "kl_over_n"):
        # Later, the predictions have moved one model's noise on.
        assert ours[name][0] == pytest.approx(theirs[name][0], rel=1e-5)
    assert paced.optimizer.iterations == single.optimizer.iterations == 100
    assert batches.seen == 2 * list(range(50))

    functions = (paced.train_function, paced._steps_per_call._several_steps)
    traces = [function.experimental_get_tracing_count() for function in functions]
    assert min(traces) > 0
    paced.fit(x, y, callbacks=[batches], verbose=0, **options)
    paced.fit(x, y, verbose=0, **options)
    assert paced.optimizer.iterations == 300
    assert paced.train_function is functions[0]
    assert [function.experimental_get_tracing_count() for function in functions] == traces


def test_xla_is_chosen_by_the_device(monkeypatch):
    model = pb.convert(mlp())

    def chosen(gpus, **options):
        monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: ["GPU"] * gpus)
        model.compile("adam", pb.PacBayesLoss(), **options)
        return model.jit_compile

    assert chosen(1)
    assert model.get_compile_config()["jit_compile"] is None  # A saved model chooses again.
    assert not any([chosen(0), chosen(1, jit_compile=False), chosen(1, run_eagerly=True)])
    assert chosen(0, jit_compile=True)


def tokens():
    stack = [layers.Embedding(3, 2), layers.Conv1D(2, 2), layers.Flatten(), layers.Dense(2)]
    return tf_keras.Sequential([tf_keras.Input((3,)), *stack])


def two_inputs():
    inputs = [tf_keras.Input((2,)), tf_keras.Input((2,))]
    return tf_keras.Model(inputs, layers.Dense(2)(layers.Add()(inputs)))


def table():
    columns = pb.layers.Columns([("size", False), ("kind", True)])
    net = tf_keras.Sequential([tf_keras.Input((2,)), columns, layers.Dense(2)])
    columns.adapt(np.float32([[1, 1], [2, 2]] * 5))
    return net


@pytest.mark.parametrize("make", [lambda: every_layer(keras), tokens, two_inputs, table])
def test_a_step_through_every_layer_compiles_under_xla(make, monkeypatch):
    """XLA refuses whatever would leave the graph, so no step needs the host."""
    small = make in (tokens, two_inputs, table)
    monkeypatch.setattr(fusion, "MIN_SIZE", 1 if small else fusion.MIN_SIZE)
    model = pb.convert(make(), public_weights=True, estimator="local" if small else "flipout")
    # TensorFlow 2.21 cannot differentiate softsign twice, so the penalty leaves that network out.
    model.compile("adam", pb.PacBayesLoss(sample_size=100, gradient_penalty=0.1 * small))
    model.optimizer.build(model.trainable_variables)
    step = tf.function(model.train_step, jit_compile=True, autograph=False)
    data = (tf.ones((2, *model.input_shape[1:])), tf.zeros(2))
    assert "ENTRY" in step.experimental_get_compiler_ir(data)(stage="hlo")


@pytest.mark.parametrize("surrogate", ["bounded", "cross_entropy"])
@pytest.mark.parametrize("objective", ["kl", "quadratic", "mcallester", "alquier"])
def test_every_loss_has_the_same_gradient_under_xla(objective, surrogate):
    loss = pb.PacBayesLoss(objective=objective, surrogate=surrogate)

    def gradients(logits, kl):
        with tf.GradientTape() as tape:
            tape.watch([logits, kl])
            n = tf.constant(100, tf.float64)
            value = loss.bound(tf.eye(2), tf.nn.log_softmax(logits), kl, n)
        return tape.gradient(value, [logits, kl])

    arguments = (tf.constant([[2.0, 0], [0, 1]]), tf.constant(5.0))
    compiled = tf.function(gradients, jit_compile=True, autograph=False)(*arguments)
    for ours, theirs in zip(compiled, gradients(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_mixed_precision_is_refused_and_a_global_policy_leaves_float32_models_alone():
    net = mlp()
    tf_keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        with pytest.raises(pb.CertificationError, match="without mixed precision"):
            pb.convert(mlp())
        model = pb.convert(net)
        fit(model, *blobs(), epochs=1)
    finally:
        tf_keras.mixed_precision.set_global_policy("float32")
    assert model(blobs()[0]).dtype == tf.float32
