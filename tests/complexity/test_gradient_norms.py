import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy.special import expit, softmax

from tfpacbayes.complexity import squared_gradient_norms

both_kerases = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 5)).astype(np.float32)
Y = RNG.integers(3, size=23)
W = RNG.normal(size=(5, 3)).astype(np.float32)
B = RNG.normal(size=3).astype(np.float32)


def linear(k, *, before=(), after=(), activation=None, scale=1.0):
    dense = k.layers.Dense(3, activation=activation)
    net = k.Sequential([k.Input((5,)), *before, dense, *after])
    dense.set_weights([W * scale, B])
    return net


def closed_form(scale=1.0):
    w = W.astype(np.float64) * scale
    return (((softmax(X @ w + B, axis=1) - np.eye(3)[Y]) @ w.T) ** 2).sum(axis=1)


def randomise(net):
    rng = np.random.default_rng(1)
    net.set_weights([rng.uniform(-0.5, 1, w.shape) for w in net.get_weights()])


@both_kerases
def test_nll_matches_the_closed_form_of_a_linear_model(k):
    norms = squared_gradient_norms(linear(k), X, Y)
    assert norms.dtype == np.float64
    np.testing.assert_allclose(norms, closed_form(), rtol=1e-5)


@pytest.mark.slow
@both_kerases
def test_hinge_matches_the_closed_form_of_a_linear_model(k):
    worst = (X @ W + B + 1 - np.eye(3)[Y]).argmax(axis=1)
    expected = ((W[:, worst] - W[:, Y]) ** 2).sum(axis=0)
    assert 0 < (expected == 0).sum() < len(Y)
    norms = squared_gradient_norms(linear(k), X, Y, loss="hinge")
    np.testing.assert_allclose(norms, expected, rtol=1e-5)


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize("loss", ["nll", "hinge"])
def test_a_cnn_matches_finite_differences(k, loss):
    wide = {"dtype": "float64"}
    net = k.Sequential(
        [
            k.Input((6, 6, 2), **wide),
            k.layers.Conv2D(3, 3, activation="relu", **wide),
            k.layers.MaxPooling2D(**wide),
            k.layers.Flatten(**wide),
            k.layers.Dense(3, **wide),
        ]
    )
    randomise(net)
    x, y = np.random.default_rng(2).normal(size=(4, 6, 6, 2)) / 3, [0, 1, 2, 0]

    def losses(images, label):
        z = np.asarray(net(images))
        if loss == "nll":
            return -np.log(softmax(z, axis=1)[:, label])
        return (z + 1 - np.eye(3)[label]).max(axis=1) - z[:, label]

    steps = 1e-6 * np.eye(72).reshape(72, 6, 6, 2)
    expected = [
        (((losses(image + steps, label) - losses(image - steps, label)) / 2e-6) ** 2).sum()
        for image, label in zip(x, y, strict=True)
    ]
    assert max(expected) > 0.1
    np.testing.assert_allclose(squared_gradient_norms(net, x, y, loss=loss), expected, rtol=1e-6)


@pytest.mark.slow
@both_kerases
def test_convolutions_match_tensorflow_and_stay_trainable(k):
    def wide(size, filters=64, **options):
        return k.layers.Conv2D(filters, size, activation="tanh", **{"padding": "same", **options})

    layers = [wide((3, 5), 70), wide(1), wide(2), wide(3, dilation_rate=2)]
    layers += [wide(3, padding="valid"), wide(3, strides=2), k.layers.Flatten(), k.layers.Dense(3)]
    net = k.Sequential([k.Input((5, 6, 64)), *layers])
    rng = np.random.default_rng(3)
    net.set_weights([rng.normal(0, 0.05, w.shape) for w in net.get_weights()])
    x = tf.constant(rng.normal(size=(4, 5, 6, 64)), tf.float32)
    norms = squared_gradient_norms(net, x, Y[:4])

    with tf.GradientTape() as tape:
        tape.watch(x)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(Y[:4], net(x))
    by_input, by_weight = tape.gradient(losses, (x, net.trainable_weights))
    np.testing.assert_allclose(norms, np.square(by_input).sum(axis=(1, 2, 3)), rtol=1e-4)
    assert all(gradient is not None for gradient in by_weight)


@pytest.mark.slow
@both_kerases
def test_batch_normalisation_and_dropout_do_not_depend_on_the_batch(k):
    norm = k.layers.BatchNormalization(epsilon=1e-3)
    net = linear(k, before=[norm, k.layers.Dropout(0.5)])
    norm.set_weights([np.ones(5), np.zeros(5), np.zeros(5), np.full(5, 4 - 1e-3)])
    for batch_size in (1, 7, 1000):
        norms = squared_gradient_norms(net, X, Y, batch_size=batch_size)
        np.testing.assert_allclose(norms, closed_form(0.5), rtol=1e-5)


@pytest.mark.slow
@both_kerases
def test_forced_batch_statistics_are_refused_and_leave_no_trace(k):
    class Forced(k.layers.BatchNormalization):
        def call(self, x, training=None):
            return super().call(x, training=True)

    net = linear(k, before=[Forced()])
    before = net.get_weights()
    with pytest.raises(ValueError, match="depend on the rest of its batch"):
        squared_gradient_norms(net, X, Y)
    np.testing.assert_equal(net.get_weights(), before)


def test_a_random_network_is_refused():
    noise = tf_keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x), seed=0))
    with pytest.raises(ValueError, match="random"):
        squared_gradient_norms(linear(tf_keras, before=[noise]), X, Y)


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize("as_layer", [False, True])
def test_a_final_softmax_gives_the_answer_of_its_logits(k, as_layer):
    # At this scale some probabilities are 0 in float32, and their logarithm would be useless.
    ending = {"after": [k.layers.Softmax()]} if as_layer else {"activation": "softmax"}
    norms = squared_gradient_norms(linear(k, scale=40, **ending), X, Y)
    np.testing.assert_allclose(norms, closed_form(40), rtol=1e-3, atol=1e-20)


@pytest.mark.slow
@both_kerases
@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_unit_is_logistic_regression(k, activation):
    net = k.Sequential([k.Input((5,)), k.layers.Dense(1, activation)])
    net.set_weights([W[:, :1], B[:1]])
    expected = (expit(X @ W[:, 0].astype(float) + B[0]) - Y % 2) ** 2 * (W[:, 0] ** 2).sum()
    np.testing.assert_allclose(squared_gradient_norms(net, X, Y % 2), expected, rtol=1e-5)


def test_other_probabilities_are_refused():
    by_hand = keras.layers.Lambda(lambda z: tf.exp(z) / tf.reduce_sum(tf.exp(z), 1, keepdims=True))
    for net in (linear(keras, after=[by_hand]), linear(keras, activation="sigmoid")):
        with pytest.raises(ValueError, match="returns probabilities"):
            squared_gradient_norms(net, X, Y)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_beyond_float32_are_right(scale):
    norms = squared_gradient_norms(linear(keras, scale=scale), X, Y)
    np.testing.assert_allclose(norms, closed_form(scale), rtol=1e-5)


@both_kerases
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_embedding_is_not_differentiable(k, dtype):
    layers = [k.layers.Embedding(9, 2), k.layers.Flatten(), k.layers.Dense(3)]
    net = k.Sequential([k.Input((5,), dtype=dtype), *layers])
    with pytest.raises(ValueError, match=r"^The .* not differentiable"):
        squared_gradient_norms(net, np.ones((23, 5), int), Y)


def test_a_nan_gradient_is_an_error():
    net = linear(keras, before=[keras.layers.Lambda(lambda x: tf.sqrt(x * x))])
    x = X.copy()
    x[4, 1] = 0
    with pytest.raises(ValueError, match="gradient is NaN or infinite for 1 of 23"):
        squared_gradient_norms(net, x, Y)


@pytest.mark.parametrize("loss", ["nll", "hinge"])
def test_nan_weights_are_an_error(loss):
    with pytest.raises(ValueError, match="logits are NaN or infinite"):
        squared_gradient_norms(linear(keras, scale=np.nan), X, Y, loss=loss)


@pytest.mark.slow
def test_labels_and_inputs_may_take_several_forms():
    net, whole = linear(keras), np.abs(X * 9).astype(np.uint8)
    expected = squared_gradient_norms(net, whole.astype(np.float64), Y)
    for x, y in (
        (whole, np.eye(3)[Y]),
        (tf.constant(whole), Y[:, None]),
        (whole.tolist(), Y * 1.0),
    ):
        np.testing.assert_array_equal(squared_gradient_norms(net, x, y), expected)


@pytest.mark.slow
@both_kerases
def test_an_unbuilt_subclassed_model_is_built(k):
    class Net(k.Model):
        def __init__(self):
            super().__init__()
            start = {"kernel_initializer": lambda shape, dtype: tf.constant(W)}
            self.dense = k.layers.Dense(3, use_bias=False, **start)

        def call(self, x):
            return self.dense(x) + B

    np.testing.assert_allclose(squared_gradient_norms(Net(), X, Y), closed_form(), rtol=1e-5)
    assert squared_gradient_norms(k.Sequential([k.layers.Dense(3)]), X, Y).shape == (23,)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(np.arange(23)[:, None] == 6, np.nan, X)}, "Example 6 of x holds NaN"),
        ({"x": X[:0]}, "at least one example"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"y": Y + 1}, "from 0 to 2.*has 3"),
        ({"y": Y + 0.5}, r"from 0 to 2.*has \d\.5"),
        ({"y": Y[1:]}, r"shapes \(23,\) and \(22,\)"),
        ({"y": np.full((23, 3), 1 / 3)}, "Expected one-hot"),
        ({"loss": "mse"}, '"nll" or "hinge"'),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        squared_gradient_norms(linear(keras), **{"x": X, "y": Y, **change})


def test_other_kinds_of_model_and_data_are_named():
    with pytest.raises(TypeError, match="Keras 3 or tf_keras"):
        squared_gradient_norms(np.tanh, X, Y)
    with pytest.raises(TypeError, match="take a sample"):
        squared_gradient_norms(linear(keras), tf.data.Dataset.from_tensors(X), Y)
    with pytest.raises(ValueError, match=r"Dense\(1\)"):
        squared_gradient_norms(linear(keras, after=[keras.layers.Dense(1, "tanh")]), X, Y % 2)
    a, b = keras.Input((5,)), keras.Input((5,))
    with pytest.raises(ValueError, match="one input"):
        squared_gradient_norms(keras.Model([a, b], a + b), X, Y)
    with pytest.raises(ValueError, match="one tensor"):
        squared_gradient_norms(keras.Model(a, [a + 1, a + 2]), X, Y)


def test_a_nan_that_a_relu_turns_into_zero_is_still_refused():
    def hide_a_nan(x):
        hidden = tf.nn.relu(x + tf.constant([np.nan, 0, 0]))
        return tf.where(tf.math.is_nan(hidden), 0.0, hidden)  # As some processors do unasked.

    net = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(hide_a_nan)])
    net.add(keras.layers.Dense(2))
    with pytest.raises(ValueError, match="hidden layer's values are NaN"):
        squared_gradient_norms(net, np.ones((4, 3), np.float32), [0, 1, 0, 1])
