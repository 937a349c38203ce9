"""The Bayesian layers, against stock TensorFlow Probability."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

import tfpacbayes as pb

pytestmark = pytest.mark.slow

NAMES = [name for name in pb.layers.__all__ if name.startswith(("Dense", "Convolution"))]
tfd = tfp.distributions


def arguments(name):
    if "Dense" in name:
        return {"units": 3}, (5,)
    rank = int(name.removeprefix("Convolution")[0])
    return {"filters": 3, "kernel_size": 2, "strides": 2, "padding": "same"}, (*[3] * rank, 2)


def model_of(name, **options):
    shape_arguments, shape = arguments(name)
    layer = getattr(pb.layers, name)(**shape_arguments, **{"seed": 1, **options})
    return tf_keras.Sequential([tf_keras.Input(shape), layer]), layer


def moved(layer):
    rng = np.random.default_rng(0)
    for variable in layer.trainable_weights:
        variable.assign_add(rng.normal(0, 0.3, variable.shape).astype(np.float32))
    return layer


def inputs(name, rows=2):
    return np.random.default_rng(1).normal(size=(rows, *arguments(name)[1])).astype(np.float32)


def stock_twin(name, layer):
    def prior(centre):
        return lambda *_: tfd.Independent(tfd.Normal(centre.numpy(), 0.3), len(centre.shape))

    return getattr(tfp.layers, name)(
        **arguments(name)[0],
        kernel_posterior_fn=lambda *_: layer.kernel_posterior,
        bias_posterior_fn=lambda *_: layer.bias_posterior,
        kernel_prior_fn=prior(layer.kernel_centre),
        bias_prior_fn=prior(layer.bias_centre),
    )


@pytest.mark.parametrize("name", NAMES)
def test_outputs_and_kl_equal_the_stock_layers(name):
    tf.random.set_seed(0)
    _, layer = model_of(name, prior=pb.Gaussian(0.3))
    stock, x = stock_twin(name, moved(layer)), tf.constant(inputs(name))
    assert isinstance(layer, type(stock))
    stock(x)
    assert float(layer.kl()) == pytest.approx(float(sum(stock.losses)), rel=1e-5)

    def draws(function):
        def many():
            return tf.map_fn(lambda _: function(x), tf.zeros(2000), parallel_iterations=1)

        return tf.function(many)().numpy()

    stock.kernel_divergence_fn = stock.bias_divergence_fn = None
    ours, theirs = draws(layer), draws(stock)
    np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.16 * theirs.std(0).max())
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.12)


@pytest.mark.parametrize("prior", [pb.Gaussian(), pb.Gaussian(0.3), pb.SpikeAndSlab()], ids=str)
def test_the_training_kl_equals_the_float64_one(prior):
    layer = moved(model_of("DenseFlipout", prior=prior)[1])
    expected = 0
    for part in layer.parts:
        posterior = getattr(layer, f"{part}_posterior")
        offset = posterior.mean() - getattr(layer, f"{part}_centre", 0)
        expected += prior.kl(np.float64(offset), np.float64(posterior.stddev()), fan_in=5)
    assert float(layer.kl()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
def test_a_saved_model_comes_back_with_its_prior_and_its_noise(name, suffix, tmp_path):
    model, layer = model_of(name, prior=pb.SpikeAndSlab(spike_weight=0.9), activation="tanh")
    moved(layer).slab_stddev.assign(0.5)
    model.save(tmp_path / f"model{suffix}")
    loaded = tf_keras.models.load_model(tmp_path / f"model{suffix}")
    assert loaded.layers[0].current_prior() == pb.SpikeAndSlab(spike_weight=0.9, slab_stddev=0.5)
    np.testing.assert_array_equal(loaded(inputs(name)), model(inputs(name)))


@pytest.mark.parametrize("name", NAMES)
def test_the_config_is_plain_json_and_clones(name):
    model, layer = model_of(name, use_bias=False)
    config = json.loads(json.dumps(layer.get_config()))
    assert type(layer).from_config(config).get_config() == layer.get_config()
    clone = tf_keras.models.clone_model(model)
    np.testing.assert_array_equal(clone(inputs(name)), model(inputs(name)))


@pytest.mark.parametrize("name", NAMES)
def test_noise_under_xla_is_fresh_and_follows_the_seed(name):
    first, second = (tf.function(model_of(name)[0], jit_compile=True) for _ in range(2))
    x = inputs(name)
    drawn = first(x)
    np.testing.assert_array_equal(second(x), drawn)
    assert not np.array_equal(first(x), drawn)


def test_layers_of_one_shape_start_differently():
    layers = [model_of("DenseFlipout", seed=None)[1] for _ in range(2)]
    assert not np.array_equal(*(layer.kernel_mean for layer in layers))


def test_a_layer_called_twice_adds_its_kl_once():
    layer, x = pb.layers.DenseFlipout(4), tf_keras.Input((4,))
    model = tf_keras.Model(x, layer(layer(x)))
    model(tf.ones((1, 4)))
    moved(layer)
    assert float(sum(model.losses)) == pytest.approx(float(layer.kl()))


def test_an_all_zero_row_has_finite_gradients():
    model, _ = model_of("DenseLocalReparameterization", use_bias=False)
    with tf.GradientTape() as tape:
        outputs = model(tf.zeros((1, 5)))
    assert all(np.isfinite(g).all() for g in tape.gradient(outputs, model.trainable_weights))


def test_arguments_that_cannot_be_certified_are_refused():
    with pytest.raises(TypeError, match="kernel_prior_fn cannot be certified"):
        pb.layers.DenseFlipout(3, kernel_prior_fn=None)
    with pytest.raises(ValueError, match="need float32"):
        pb.layers.DenseFlipout(3, dtype="mixed_bfloat16")
    with pytest.raises(TypeError, match="Expected prior"):
        pb.layers.DenseFlipout(3, prior=pb.Gaussian)


@pytest.mark.parametrize("name", NAMES)
def test_the_mixture_divergence_works_in_a_stock_layer(name):
    slab = tf.Variable(0.2)
    divergence = pb.MixtureDivergence(weights=[0.9, 0.1], stddevs=[0.01, slab])
    stock = getattr(tfp.layers, name)(**arguments(name)[0], kernel_divergence_fn=divergence)

    @tf.function
    def kl():
        stock(inputs(name))
        return sum(stock.losses)

    for width in (0.2, 1.0):
        slab.assign(width)
        value, posterior = kl(), stock.kernel_posterior
        exact = pb.bounds.mixture_kl(
            posterior.mean(), posterior.stddev(), [0.9, 0.1], [0.01, width]
        )
        assert float(value) == pytest.approx(exact.sum(), rel=1e-5)


def test_the_mixture_divergence_has_the_right_gradient():
    divergence = pb.MixtureDivergence.from_config(
        pb.MixtureDivergence(weights=[0.9, 0.09, 0.01], stddevs=[0.01, 0.2, 1]).get_config()
    )
    mean = tf.constant([0.0, 0.03, 0.05, -0.7, 30.0], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(mean)
        kl = divergence(tfd.Normal(mean, tf.constant(0.02, tf.float64)))
    above, below = (
        pb.bounds.mixture_kl(mean + step, 0.02, divergence.weights, divergence.stddevs)
        for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(tape.gradient(kl, mean), (above - below) / 2e-6, rtol=1e-5)


def test_the_mixture_divergence_refuses_a_point_mass():
    with pytest.raises(TypeError, match="Expected a Normal posterior"):
        pb.MixtureDivergence(weights=[1.0], stddevs=[1.0])(tfd.Deterministic(0.0))
