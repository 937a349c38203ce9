import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from helpers import blobs, every_layer, fit, mean_outputs, mlp
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.tracing import trace

both_kerases = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])


@pytest.mark.slow
@both_kerases
def test_conversion_preserves_the_function_of_every_allowed_layer(k):
    net, x = every_layer(k), np.random.default_rng(1).normal(size=(5, 9, 8, 2)).astype(np.float32)
    model = pb.convert(net, public_weights=True)
    np.testing.assert_allclose(mean_outputs(model, x), net(x), atol=2e-5)
    kinds = {spec.kind for spec in trace(net).blueprint.layers}
    # The other two take tokens and tables, as in tests/serving/test_own_inputs.py.
    assert kinds | {"Embedding"} >= {*allow_list._STANDARD, "Wavelets"}


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize(
    ("units", "activation"), [(2, None), (2, "softmax"), (1, "sigmoid"), (1, None)]
)
def test_every_head_trains(k, units, activation):
    x, y = blobs(classes=2)
    model = pb.convert(mlp(keras=k, units=units, activation=activation), seed=0)
    assert fit(model, x, y)["error"][-1] < 0.15


@pytest.mark.slow
def test_where_the_posterior_starts():
    net = mlp()
    kernel = net.get_layer("hidden").kernel.numpy()
    sparse = pb.convert(net, prior=pb.SpikeAndSlab()).get_layer("hidden")
    np.testing.assert_array_equal(sparse.kernel_mean, kernel)

    model = pb.convert(net, prior=pb.Gaussian(0.1), seed=3)
    assert float(model.kl()) == pytest.approx(0, abs=1e-4)
    other_weights = pb.convert(mlp(), prior=pb.Gaussian(0.1), seed=3)
    for ours, theirs in zip(model.get_weights(), other_weights.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

    public = pb.convert(net, public_weights=True).get_layer("hidden")
    np.testing.assert_array_equal(public.kernel_centre, kernel)


def test_the_seeded_centre_never_changes():
    """Stored exports are audited against it."""
    centre = pb.convert(mlp(), seed=0).get_layer("hidden").kernel_centre.numpy()
    assert centre[0, :2].tobytes().hex() == "c9c76cbf66106fbe"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "convolution", "on_images", "flat"),
    [
        ("local", "Reparameterization", "Reparameterization", "LocalReparameterization"),
        ("flipout", "Flipout", "Flipout", "Flipout"),
        ("reparameterization", "Reparameterization", "Reparameterization", "Reparameterization"),
    ],
)
def test_estimators_choose_layers_that_sample_the_same_classifier(
    estimator, convolution, on_images, flat
):
    L = tf_keras.layers  # noqa: N806
    net = tf_keras.Sequential(
        [L.Input((4, 4, 1)), L.Conv2D(2, 2), L.Dense(2), L.Flatten(), L.Dense(2)]
    )
    kinds = [type(layer).__name__ for layer in pb.convert(net, estimator=estimator).layers[1:]]
    assert kinds == [f"Convolution2D{convolution}", f"Dense{on_images}", "Flatten", f"Dense{flat}"]


@pytest.mark.parametrize("estimator", ["local", "flipout"])
def test_a_shared_layer_has_one_draw_in_a_prediction(estimator):
    x, shared = tf_keras.Input((4,)), tf_keras.layers.Dense(3)
    net = tf_keras.Model(x, tf_keras.layers.Subtract()([shared(x), shared(x)]))
    assert not np.any(pb.convert(net, estimator=estimator)(blobs()[0]))


def test_a_hand_built_model_keeps_its_layers():
    layer = pb.layers.DenseFlipout(3, prior=pb.Gaussian(0.2), name="mine")
    net = tf_keras.Sequential([tf_keras.Input((4,)), layer])
    layer.kernel_mean.assign_add(tf.ones((4, 3)))
    model = pb.convert(net)
    assert float(model.kl()) == pytest.approx(12 / 0.2**2 / 2, rel=1e-5)


@pytest.mark.slow
def test_the_users_keras_3_model_is_untouched_and_still_trains():
    net, (x, y) = mlp(keras=keras, activation="softmax"), blobs()
    before = net.get_weights()
    fit(pb.convert(net, prior=pb.SpikeAndSlab()), x, y, epochs=1)
    assert all(map(np.array_equal, before, net.get_weights()))
    net.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    assert net.fit(x, y, epochs=5, verbose=0).history["loss"][-1] < 0.3


def relu(x):
    return x - tf.reduce_mean(x)


class Subclass(tf_keras.layers.Dense):
    pass


def refusals(net):
    with pytest.raises(pb.CertificationError) as caught:
        pb.convert(net)
    return caught.value.violations


@both_kerases
def test_all_problems_are_reported_at_once(k):
    untraceable = mlp(
        k.layers.Activation(relu, name="c"),
        k.layers.Softmax(axis=0, name="d"),
        k.layers.Dense(2, dtype="mixed_bfloat16", name="f"),
        keras=k,
    )
    unsound = mlp(k.layers.Dense(2, trainable=False, name="e"), keras=k, activation="sigmoid")
    expected = [
        "'c' gives for an example depends on the others",
        "'d' gives for an example depends on the others",
        "'f' (Dense): its dtype policy is mixed_bfloat16",
        "A sigmoid over 3 output(s)",
        "'e' (Dense): its weights or statistics are deterministic (e.kernel, e.bias)",
    ]
    for violation, text in zip(refusals(untraceable) + refusals(unsound), expected, strict=True):
        assert text in violation


def functional(k, body, shape=(4,)):
    x = k.Input(shape)
    return k.Model(x, body(x))


def own_call(k):
    class Net(k.Model):
        def call(self, x):
            return x

    return Net()


def nested_by_name(k):
    b, a = k.Input((4,), name="b"), k.Input((4,), name="a")
    inner = k.Model([b, a], k.layers.Subtract()([a, b]))
    return functional(k, lambda x: inner({"a": x, "b": k.layers.Dense(4)(x)}))


def two_outputs(x, k):
    return [k.layers.Dense(2)(x), k.layers.Dense(2)(x)]


def through(*layers):
    return lambda k: k.Sequential(
        [k.Input((4,)), *(make(k.layers) for make in layers), k.layers.Flatten(), k.layers.Dense(2)]
    )


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (own_call, "Sequential or functional"),
        (lambda k: "model.keras", "Sequential or functional"),
        (lambda k: k.Sequential([k.layers.Dense(2)]), "no input shape"),
        (lambda k: functional(k, lambda x: two_outputs(x, k)), "Expected one output, received 2"),
        (lambda k: functional(k, k.layers.Dense(2), (None, 4)), "fixed shape"),
        (lambda k: functional(k, k.layers.Dense(2), (3, 4)), "one output for each class"),
        (lambda k: functional(k, k.layers.Softmax()), "no trainable weights"),
        (lambda k: mlp(keras=k, units=1, activation="softmax"), "softmax over 1"),
        (lambda k: mlp(keras=k, units=1, activation="relu"), "logit or a probability"),
        (lambda k: pb.convert(mlp(keras=k)), "already converted"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_models_that_cannot_be_converted(k, make, message):
    net = make(k)
    with pytest.raises(pb.CertificationError, match=message):
        pb.convert(net)


@both_kerases
@pytest.mark.parametrize(
    "make",
    [
        nested_by_name,
        lambda k: functional(k, lambda x: 2 / k.layers.Dense(4)(x) ** 2),
        through(lambda L: L.Reshape((1, 2, 2)), lambda L: L.Conv2D(2, 1, groups=2)),  # noqa: N803
        through(lambda L: L.Lambda(lambda x: x[:, :2]), lambda L: L.Dense(2, tf.sin)),  # noqa: N803
    ],
)
def test_what_the_allow_list_lacks_is_traced(k, make):
    net, x = make(k), blobs(5)[0]
    model = pb.convert(net, prior=pb.Gaussian(zero_mean=True))
    np.testing.assert_allclose(mean_outputs(model, x), net(x), rtol=1e-4, atol=1e-6)


def test_a_subclass_is_traced_and_noise_in_predictions_is_refused():
    assert "Traced" in [spec.kind for spec in trace(pb.convert(mlp(Subclass(2)))).blueprint.layers]
    noise = tf_keras.layers.Dropout(0.5, name="noise")
    with pytest.raises(pb.CertificationError, match=r"'noise'.*depend on chance"):
        pb.convert(functional(tf_keras, lambda x: mlp()(noise(x, training=True))))


@both_kerases
def test_augmentation_is_left_out_with_a_warning(k):
    stack = [k.layers.RandomFlip(name="flip"), k.layers.Flatten(), k.layers.Dense(2)]
    net, x = k.Sequential([k.Input((2, 2, 1)), *stack]), np.float32(np.r_[:32].reshape(8, 2, 2, 1))
    with pytest.warns(UserWarning, match="flip act only in training"):
        model = pb.convert(net, public_weights=True)
    np.testing.assert_allclose(mean_outputs(model, x), net(x, training=False), atol=1e-4)


def test_any_keras_3_name_converts():
    model = pb.convert(mlp(keras.layers.Dense(2, name="_my layer"), keras=keras))
    assert model.get_layer("my_layer").units == 2


@pytest.mark.slow
def test_the_default_data_format_does_not_change_the_function():
    net = every_layer(tf_keras)
    x = np.random.default_rng(1).normal(size=(2, 9, 8, 2)).astype(np.float32)
    tf_keras.backend.set_image_data_format("channels_first")
    try:
        outputs = mean_outputs(pb.convert(net, public_weights=True), x)
    finally:
        tf_keras.backend.set_image_data_format("channels_last")
    np.testing.assert_allclose(outputs, net(x), atol=2e-5)


def test_bad_options():
    with pytest.raises(ValueError, match="Expected an estimator in"):
        pb.convert(mlp(), estimator="fast")
    with pytest.raises(TypeError, match="Expected prior"):
        pb.convert(mlp(), prior="gaussian")


@both_kerases
def test_public_weights_on_a_fitted_network_are_refused(k):
    net = mlp(keras=k)
    net.compile("sgd", k.losses.SparseCategoricalCrossentropy(from_logits=True))
    pb.convert(net, public_weights=True)
    net.train_on_batch(*blobs(8))
    with pytest.raises(pb.CertificationError, match="has been fitted"):
        pb.convert(net, public_weights=True)
