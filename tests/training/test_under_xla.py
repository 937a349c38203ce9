"""What a GPU's default would change: XLA compiles the step, and ignores seeds and ranges."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, dataset, mlp
from tests.graph import architectures as nets
from tests.graph.backbones import sequences
from tfpacbayes.layers.call_mode import Noise
from tfpacbayes.training.fit import xla
from tfpacbayes.training.fit.fusion import HashedNoise

pytestmark = pytest.mark.slow


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: ["GPU"])


def chooses_xla(model, optimizer="adam", loss=None, **options):
    model.compile(optimizer, loss or pb.PacBayesLoss(), **options)
    return model.jit_compile


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (lambda: [layers.Resizing(2, 2, "nearest")], True),
        (lambda: [layers.Conv2D(1, 1), layers.Resizing(2, 2, "nearest")], False),
        (lambda: [layers.Resizing(2, 2, "gaussian")], False),
    ],
)
def test_xla_is_chosen_only_for_a_network_that_it_can_compile(stack, expected, one_gpu):
    net = tf_keras.Sequential(
        [layers.Input((4, 4, 1)), *stack(), layers.Flatten(), layers.Dense(2)]
    )
    assert chooses_xla(pb.convert(net)) == expected


def with_each_prior():
    """One layer is large enough to be tied."""
    priors = {
        "tied": pb.Gaussian(),
        "mixture": pb.Mixture([0.5, 0.5], [0.1, 0.3], means=[0, 0.1], learn_scales=True),
        "by_unit": pb.Mixture([0.9, 0.1], [0.05, 0.5], group="unit"),
        "laplace": pb.Laplace(),
        "horseshoe": pb.Horseshoe(),
    }
    stack = [
        layers.Dense(128 if name == "tied" else 8, use_bias=False, name=name) for name in priors
    ]
    net = tf_keras.Sequential([layers.Input((6,)), layers.Dense(128), *stack, layers.Dense(2)])
    return pb.convert(net, prior=priors, seed=0)


def with_adapters():
    net = nets.with_adapters(nets.transformer(keras), "words", "query", "head")
    return pb.convert(net, public_weights="frozen", fitted_elsewhere=True, seed=0)


@pytest.mark.parametrize(
    "make",
    [
        with_each_prior,
        with_adapters,
        lambda: pb.convert(nets.masked_transformer(keras), prior=pb.Laplace(), seed=0),
        lambda: pb.convert(nets.masked_gru(keras), seed=0),
        lambda: pb.convert(nets.nested_normalisation(keras), seed=0),
    ],
    ids=["priors", "adapters", "attention", "recurrence", "normalisation"],
)
def test_a_step_with_a_gpus_defaults_is_the_cpus(make, one_gpu, monkeypatch):
    """XLA gets every update, and the whole step unless a layer is traced."""

    def noise(self, like):
        return tf.reshape(tf.sin(tf.range(tf.size(like), dtype=tf.float32)), tf.shape(like))

    for kind in (Noise, HashedNoise):  # One seed gives other noise under XLA.
        monkeypatch.setattr(kind, "normal", noise)
    monkeypatch.setattr(xla, "_network_compiles", lambda model: True)  # The step will show.
    model, (x, y), changes = make(), sequences(16), []
    start = model.get_weights()
    for options in ({}, {"run_eagerly": True}):
        optimizer = tf_keras.optimizers.SGD(0.1)
        optimizer.jit_compile = not options  # As tf_keras sets it beside a GPU.
        loss = pb.PacBayesLoss(sample_size=1000, surrogate="cross_entropy")
        is_compiled = chooses_xla(model, optimizer, loss, **options)
        assert is_compiled == (make is with_each_prior and not options)
        model.set_weights(start)
        model.train_on_batch(x, y)
        changes.append([new - old for new, old in zip(model.get_weights(), start, strict=True)])
    assert model._tied == ({"tied"} if make is with_each_prior else set())
    assert max(np.abs(change).max() for change in changes[0] if change.ndim) > 1e-4
    for compiled, plain in zip(*changes, strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-2, atol=2e-6)


def test_xla_is_not_chosen_for_the_users_own_code(one_gpu, monkeypatch):
    def own(y, outputs):
        return tf.numpy_function(np.mean, [outputs], tf.float32)

    class Schedule(tf_keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return tf.numpy_function(np.float32, [step], tf.float32)

    monkeypatch.setattr(xla, "_network_compiles", lambda model: True)
    model, decay = pb.convert(mlp()), tf_keras.optimizers.schedules.CosineDecay(0.1, 5)
    stock = ["accuracy", tf_keras.metrics.SparseTopKCategoricalAccuracy(2)]
    assert chooses_xla(model, tf_keras.optimizers.SGD(decay), metrics=stock)
    assert not chooses_xla(model, loss=own)
    assert not chooses_xla(model, metrics=[tf_keras.metrics.MeanMetricWrapper(own)])
    assert not chooses_xla(model, tf_keras.optimizers.SGD(Schedule()))


def test_determinism_turns_the_default_off_even_after_compile(one_gpu, monkeypatch):
    monkeypatch.setattr(xla, "_network_compiles", lambda model: True)
    model = pb.convert(mlp())
    assert chooses_xla(model)
    tf.config.experimental.enable_op_determinism()
    try:
        model.fit(*blobs(8), verbose=0)
        assert not model.jit_compile
        assert not chooses_xla(model)
    finally:
        xla.config.disable_op_determinism()


def test_training_noise_follows_the_seed_and_is_fresh_under_xla():
    kinds = ("Dropout", "SpatialDropout1D", "GaussianDropout", "GaussianNoise")
    noisy = [getattr(layers, kind)(0.5, name=kind) for kind in kinds]
    net = tf_keras.Sequential([layers.Input((1, 900)), *noisy, layers.Flatten(), layers.Dense(2)])

    def masks_of(seed):
        model = pb.convert(net, seed=seed)
        model.compile("sgd", pb.PacBayesLoss())
        ones = tf.ones((1, 1, 900))
        return model, lambda: [model.get_layer(kind)(ones, training=True)[0, 0] for kind in kinds]

    model, masks = masks_of(0)
    compiled, start = tf.function(masks, jit_compile=True, autograph=False), model.get_weights()
    first, second = np.array(compiled()), np.array(compiled())
    model.set_weights(start)  # As a checkpoint does.
    np.testing.assert_array_equal(compiled(), first)
    model.set_weights(start)
    of_two_seeds = [*masks(), *masks_of(1)[1]()]
    for series in ([*first, *second], of_two_seeds):
        assert np.abs(np.corrcoef(series) - np.eye(8)).max() < 0.15
    np.testing.assert_allclose(first.mean(axis=1), 1, atol=0.15)
    np.testing.assert_allclose(first.std(axis=1), [1, 1, 1, 0.5], atol=0.1)


def test_unknown_tokens_are_refused_before_a_compiled_step_uses_them():
    size, words = layers.Input((1,), name="size"), layers.Input((2,), name="words")
    looked_up = layers.Embedding(5, 2)(layers.Rescaling(1, 1)(words))
    outputs = layers.Dense(2)(layers.Concatenate()([size, layers.Flatten()(looked_up)]))
    model = pb.convert(tf_keras.Model([size, words], outputs))
    model.compile("sgd", pb.PacBayesLoss(sample_size=8), jit_compile=True)
    before, y = model.get_weights(), np.arange(8) % 2

    def inputs(token):
        return {
            "size": np.full((8, 1), 99, np.float32),
            "words": np.full((8, 2), token, np.float32),
        }

    with pytest.raises(pb.CertificationError, match="5 tokens was given the token 5"):
        model.fit(inputs(4), y, verbose=0)
    with pytest.raises(pb.CertificationError, match="5 tokens was given the token -1"):
        model.fit(dataset(inputs(-2), y).batch(8).repeat(), steps_per_epoch=1, verbose=0)
    with pytest.raises(pb.CertificationError, match="5 tokens was given the token 8"):
        model.predict(inputs(7), verbose=0)
    np.testing.assert_equal(model.get_weights(), before)
    assert np.isfinite(model.predict(inputs(3), verbose=0)).all()
