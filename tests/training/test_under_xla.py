"""What a GPU's default would change: XLA compiles the step, and ignores seeds and ranges."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, dataset, mlp
from tfpacbayes.training.fit import xla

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
