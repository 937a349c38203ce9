"""Models of TensorFlow Probability's own layers, from `convert` to `verify`."""

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from scipy import stats
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, certify, fit, mean_outputs

tfd, stock = tfp.distributions, tfp.layers
X, Y = blobs(600)


def sequential(*stack, shape=(4,)):
    return tf_keras.Sequential([layers.Input(shape), *stack])


def one_layer(**options):
    return sequential(stock.DenseFlipout(3, name="only", **options))


def distribution(make):
    """A stock layer's function for a prior or a posterior."""

    def function(dtype, shape, name, trainable, add_variable):
        return tfd.Independent(make(shape, add_variable), len(shape))

    return function


def gaussian_kl(mean, stddev, scale):
    mean, stddev = np.float64(mean), np.float64(stddev)
    return np.sum(np.log(scale / stddev) + (stddev**2 + mean**2) / (2 * scale**2) - 0.5)


@pytest.mark.slow
def test_a_trained_model_keeps_its_error_and_goes_all_the_way(tmp_path):
    def lie(*_):
        return tf.constant(0.0)

    mixture = pb.MixtureDivergence(weights=[0.7, 0.3], stddevs=[0.1, 1.0], sample_size=len(X))
    inner = sequential(
        stock.DenseFlipout(8, "relu", kernel_divergence_fn=mixture, name="first"),
        layers.Dropout(0.1),
        layers.Dense(6, "tanh", name="ordinary"),
    )
    x = layers.Input((4,))
    last = stock.DenseLocalReparameterization(3, "softmax", kernel_divergence_fn=lie, name="last")
    net = tf_keras.Model(x, last(inner(x)))
    net.compile(tf_keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    net.fit(X, Y, epochs=4, verbose=0)
    with pytest.raises(pb.CertificationError, match=r"tfpacbayes\.convert\(model\)"):
        certify(net, X, Y)

    model = pb.convert(net)
    certificate = certify(model, X, Y, draws=30_000)
    error = np.mean([np.argmax(net(X), axis=1) != Y for _ in range(50)])
    assert certificate.empirical_error == pytest.approx(error, abs=0.01)
    assert error < 0.15
    assert model.get_layer("first").prior == mixture.prior
    assert model.get_layer("ordinary").prior == pb.Gaussian(zero_mean=True)
    bias = model.get_layer("last").bias_posterior
    np.testing.assert_array_equal(bias.mean(), last.bias_posterior.mean())
    kl = float(tfd.kl_divergence(last.kernel_posterior, last.kernel_prior))
    kl += gaussian_kl(bias.mean(), bias.stddev(), 1.0)
    assert dict(certificate.kl_by_layer)["last"] == pytest.approx(kl, rel=1e-4)

    with pytest.raises(pb.CertificationError, match=r"export tfpacbayes\.convert\(model\)"):
        pb.export(net, certificate, tmp_path / "export")
    pb.export(model, certificate, tmp_path / "export")
    assert pb.verify(tmp_path / "export") == certificate
    fit(model, X, Y, epochs=5)
    assert certify(model, X, Y).error_bound < certificate.error_bound


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["Flipout", "Reparameterization"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_convolution_predicts_with_the_same_distribution(rank, estimator):
    cls = getattr(stock, f"Convolution{rank}D{estimator}")
    random_bias = {"bias_posterior_fn": stock.default_mean_field_normal_fn()}
    net = sequential(
        cls(2, 2, strides=2, padding="same", activation=tf.nn.tanh, **random_bias),
        layers.Flatten(),
        stock.DenseReparameterization(2, bias_posterior_fn=None),
        shape=(*[3] * rank, 2),
    )
    model = pb.convert(net)
    assert type(model.layers[1]).__name__ == f"Convolution{rank}D{estimator}"
    x = tf.constant(np.random.default_rng(0).normal(size=(1, *net.input_shape[1:])), tf.float32)
    theirs, ours = (
        tf.function(lambda m=m: tf.map_fn(lambda _: m(x)[0, 0], tf.zeros(1500)))()
        for m in (net, model)
    )
    assert stats.ks_2samp(theirs, ours).pvalue > 1e-4


def test_a_given_prior_replaces_the_layers_own_and_lies_around_zero():
    net = one_layer(kernel_prior_fn=None)
    posterior = net.layers[0].kernel_posterior
    for prior in (pb.Gaussian(0.2), {"only": pb.Gaussian(0.2)}):
        layer = pb.convert(net, prior=prior).get_layer("only")
        expected = gaussian_kl(posterior.mean(), posterior.stddev(), 0.2)
        assert float(layer.kl_of("kernel")) == pytest.approx(expected, rel=1e-4)


def test_a_trained_scale_is_kept_and_paid_for():
    def learned(shape, add_variable):
        scale = add_variable("scale", (), initializer=tf_keras.initializers.Constant(0.31234))
        return tfd.Normal(tf.zeros(shape), scale)

    model = pb.convert(one_layer(kernel_prior_fn=distribution(learned)))
    assert model.get_layer("only").prior == pb.Gaussian(0.312, zero_mean=True)
    with pytest.raises(pb.CertificationError, match="prior_fixed=True cannot hold"):
        certify(model, X, Y, prior_fixed=True)


def test_a_variable_in_the_divergence_is_paid_for_or_replaced():
    slab = tf.Variable(0.51234)
    net = one_layer(kernel_divergence_fn=pb.MixtureDivergence(weights=[1], stddevs=[slab]))
    model = pb.convert(net)
    assert (model.get_layer("only").prior.stddevs, model.scales_moved) == ((0.512,), True)
    slab.assign(-0.1)
    with pytest.raises(pb.CertificationError, match=r"'only'.*positive.*prior=tfpacbayes"):
        pb.convert(net)
    assert not pb.convert(net, prior=pb.Gaussian(0.5)).scales_moved


def test_laplaces_prior_is_kept():
    laplace = distribution(lambda shape, _: tfd.Laplace(tf.zeros(shape), 0.25))
    net = one_layer(kernel_prior_fn=laplace, kernel_divergence_fn=None)
    assert pb.convert(net).get_layer("only").prior == pb.Laplace(0.25)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (None, "no prior"),
        (stock.default_mean_field_normal_fn(), "means are not zero"),
        (stock.default_mean_field_normal_fn(loc_initializer="zeros"), "a scale for each weight"),
        (distribution(lambda shape, _: tfd.Cauchy(tf.zeros(shape), 1.0)), "is a Cauchy"),
    ],
)
def test_a_prior_that_cannot_be_paid_for_must_be_replaced(prior, cause):
    net = one_layer(kernel_prior_fn=prior, kernel_divergence_fn=None)
    with pytest.raises(pb.CertificationError, match=rf"'only'.*{cause}.*prior=tfpacbayes"):
        pb.convert(net)
    expected = X[:5] @ net.layers[0].kernel_posterior.mean() + net.layers[0].bias_posterior.mean()
    model = pb.convert(net, prior=pb.Gaussian())
    np.testing.assert_allclose(mean_outputs(model, X[:5]), expected, atol=1e-5)


def test_other_posteriors_and_layers_are_refused():
    class Mine(stock.DenseFlipout):
        pass

    laplace = distribution(lambda shape, add: tfd.Laplace(add("loc", shape), 1.0))
    other = stock.DenseReparameterization(3, kernel_posterior_fn=laplace, kernel_prior_fn=None)
    with pytest.raises(pb.CertificationError, match=r"is a Laplace.*default_mean_field_normal_fn"):
        pb.convert(sequential(other), prior=pb.Gaussian())
    with pytest.raises(pb.CertificationError, match=r"Mine.*no subclass"):
        pb.convert(sequential(Mine(3)))


def test_local_noise_on_a_sequence_becomes_a_draw_of_the_weights():
    net = sequential(stock.DenseLocalReparameterization(2), layers.Flatten(), shape=(2, 2))
    assert type(pb.convert(net).layers[1]) is pb.layers.DenseReparameterization
