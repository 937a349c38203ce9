"""A certificate for any trained Keras model."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats

import processes
import tfpacbayes as pb
from helpers import blobs, dataset, mlp, with_evidence

pytestmark = pytest.mark.slow

X, Y = blobs()
BOTH = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])


def refused(message):
    return pytest.raises(pb.CertificationError, match=message)


def clopper_pearson(mistakes, n, delta=0.05):
    return stats.beta.ppf(1 - delta, mistakes + 1, n - mistakes)


def nearest_mean(k=keras, *middle):
    """The best classifier of the blobs, without any training."""
    net = k.Sequential([k.Input((4,)), *middle, k.layers.Dense(3)])
    net.layers[-1].set_weights([np.eye(4, 3), np.zeros(3)])
    return net


def served(net, certificate, folder, **inputs):
    pb.export(net, certificate, folder)
    saved_model = tf.saved_model.load(folder)
    outputs = saved_model.signatures["serving_default"](**inputs)
    return {name: value.numpy() for name, value in outputs.items()}


@BOTH
def test_the_bound_is_the_exact_binomial_one(k):
    mistakes = np.sum(X[:, :3].argmax(1) != Y)
    certificate = pb.certify_holdout(nearest_mean(k), X, Y)
    assert certificate.error_bound == pytest.approx(clopper_pearson(mistakes, 300), rel=1e-9)
    assert (certificate.theorem, certificate.deterministic, certificate.kl) == ("binomial", True, 0)
    assert pb.Certificate.from_json(certificate.to_json()) == certificate
    assert "never saw these examples" in str(certificate)
    several = pb.certify_holdout(nearest_mean(k), dataset(X, Y).batch(7), delta=0.1, candidates=5)
    assert several.error_bound == pytest.approx(clopper_pearson(mistakes, 300, 0.02), rel=1e-9)


def test_copies_add_their_mistakes_but_are_not_counted():
    wrong = np.flatnonzero(X[:, :3].argmax(1) != Y)
    rows = np.r_[np.arange(300), wrong[:5]]
    certificate = pb.certify_holdout(nearest_mean(), X[rows], Y[rows])
    assert certificate.error_bound == pytest.approx(clopper_pearson(len(wrong) + 5, 300))
    with refused("repeated"):
        pb.certify_holdout(nearest_mean(), X.repeat(2, 0), Y.repeat(2))


def sequence_model(k):
    tokens = k.Input((None,), dtype="int32")
    h = k.layers.Embedding(20, 4, mask_zero=True)(tokens)
    h = k.layers.MultiHeadAttention(2, 2, dropout=0.5)(h, h)
    return k.Model(tokens, k.layers.Dense(1, "sigmoid")(k.layers.LSTM(3, dropout=0.5)(h)))


@BOTH
def test_attention_and_recurrence_are_served_verified_and_loaded(k, tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(20, size=(100, 6)), rng.choice(["no", "yes"], 100)
    net = sequence_model(k)
    expected = np.asarray(net(x))[:, 0]
    certificate = pb.certify_holdout(net, x, y)
    assert certificate.empirical_error == np.mean((expected > 0.5) != (y == "yes"))
    outputs = served(net, certificate, tmp_path / "a", x=tf.constant(x, tf.float32))
    np.testing.assert_allclose(outputs["probabilities"][:, 1], expected, atol=1e-5)
    assert list(outputs["label"]) == [b"yes" if p > 0.5 else b"no" for p in expected]
    assert pb.verify(tmp_path / "a", x[::-1], y[::-1]) == certificate
    loaded, _ = pb.load(tmp_path / "a")
    np.testing.assert_allclose(loaded.predict(x, verbose=0)[:, 0], expected, atol=1e-5)
    pb.export(loaded, certificate, tmp_path / "b")
    assert pb.verify(tmp_path / "b") == certificate


class Thresholded(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.shift = keras.layers.Dense(3), 0.0

    def call(self, inputs):
        return self.dense(inputs["a"]) + self.shift * inputs["b"][:, None]


def test_a_subclass_is_served_without_its_code_and_only_while_it_is_unchanged(tmp_path):
    net, x = Thresholded(), {"a": X, "b": X[:, 0]}
    expected = np.argmax(net(x), axis=1)
    certificate = pb.certify_holdout(net, x, Y)
    pb.export(net, pb.Certificate.from_json(certificate.to_json()), tmp_path / "model")
    assert pb.verify(tmp_path / "model", x, Y) == certificate
    program = (
        "import sys, tensorflow as tf; model = tf.saved_model.load(sys.argv[1]);"
        f"print(int(model.signatures['serving_default'](a={X[:1].tolist()}, b=[0.])['label'][0]))"
    )
    output = processes.output("-c", program, tmp_path / "model")
    assert int(output) == expected[0]

    understated = with_evidence(certificate, empirical_error=0.1)
    pb.export(net, understated, tmp_path / "understated")
    with refused("cannot explain"):
        pb.verify(tmp_path / "understated", x, Y)
    net.shift = 1.0
    with refused("its architecture differs"):
        pb.export(net, certificate, tmp_path / "other")
    net.shift = 0.0
    net.dense.bias.assign_add(np.ones(3, np.float32))
    with refused("its posterior differs"):
        pb.export(net, certificate, tmp_path / "other")


@BOTH
def test_text_and_numbers_in_a_frame(k, tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"note": rng.choice(["good film", "bad é", ""], 60), "size": X[:60, 0]})
    words = k.layers.TextVectorization(vocabulary=["good", "bad"], output_mode="multi_hot")
    inputs = {
        "note": k.Input((1,), dtype="string", name="note"),
        "size": k.Input((1,), name="size"),
    }
    joined = k.layers.Concatenate()([k.layers.Flatten()(words(inputs["note"])), inputs["size"]])
    net = k.Model(inputs, k.layers.Dense(3, "softmax")(joined))
    tensors = {
        "note": tf.constant(frame["note"].tolist())[:, None],
        "size": tf.constant(X[:60, :1]),
    }
    certificate = pb.certify_holdout(net, frame, Y[:60])
    assert certificate.empirical_error == np.mean(np.argmax(net(tensors), 1) != Y[:60])
    assert pb.certify_holdout(net, dataset(tensors, Y[:60]).batch(16)) == certificate
    outputs = served(net, certificate, tmp_path / "a", **tensors)
    np.testing.assert_allclose(outputs["probabilities"], net(tensors), atol=1e-6)
    assert pb.verify(tmp_path / "a", frame, Y[:60]) == certificate
    loaded = pb.load(tmp_path / "a")[0].predict(frame, verbose=0)
    np.testing.assert_allclose(loaded, net(tensors), atol=1e-6)
    words.set_vocabulary(["bad", "good"])
    with refused("its architecture differs"):
        pb.export(net, certificate, tmp_path / "b")


class Forced(keras.layers.Layer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x, training=True)


class Counting(keras.layers.Layer):
    calls = 0

    def call(self, x):
        Counting.calls += 1
        return x + float(Counting.calls)


def fills_one_gap(x):
    """Only the last example is affected."""
    return tf.where(x == X[-1, 0], tf.reduce_mean(x, 0), x)


def in_python(x):
    return tf.ensure_shape(tf.numpy_function(np.abs, [x], tf.float32), x.shape)


def step(function):
    return keras.layers.Lambda(function, output_shape=(4,))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: Forced(keras.layers.Dropout(1e-6)), "depend on chance"),
        (Counting, "depend on chance"),
        (lambda: Forced(keras.layers.BatchNormalization()), "changes its own state"),
        (lambda: step(lambda x: x - tf.reduce_mean(x, 0)), "others in its batch"),
        (lambda: step(lambda x: x / tf.reduce_max(x)), "others in its batch"),
        (lambda: step(lambda x: x + tf.roll(x, 1, 0) - x[:1]), "others in its batch"),
        (lambda: step(fills_one_gap), "others in its batch"),
        (lambda: step(lambda x: 1e3 + x - tf.reduce_mean(x, 0)), "others in its batch"),
        (lambda: step(lambda x: x + tf.strings.to_number(tf.io.read_file("absent"))), "ReadFile"),
        (lambda: step(in_python), "into Python"),
        (lambda: step(tf.math.log), "NaN"),
    ],
)
def test_a_model_that_is_not_one_fixed_classifier_is_refused(layer, message):
    net = nearest_mean(keras, layer())
    before = net.get_weights()
    with refused(message):
        pb.certify_holdout(net, X, Y)
    np.testing.assert_equal(net.get_weights(), before)


def test_equal_models_have_equal_hashes():
    def certificate():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(3) for _ in range(5)]
        return pb.certify_holdout(keras.Sequential([keras.Input((4,)), *layers]), X, Y)

    assert certificate().hashes == certificate().hashes


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_rounding_is_not_taken_for_a_dependence_on_the_batch(policy):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(256, "relu", dtype=policy) for _ in range(3)]
    sure = [
        keras.layers.Rescaling(300, dtype=policy),
        keras.layers.Dense(40, "softmax", dtype=policy),
    ]
    assert pb.certify_holdout(keras.Sequential([keras.Input((4,)), *layers, *sure]), X, Y)


def test_overlap_with_the_training_data_is_refused():
    net, train = nearest_mean(), blobs(seed=1)
    assert pb.certify_holdout(net, X, Y, training_data=train) == pb.certify_holdout(net, X, Y)
    leaked = np.r_[train[0], X[:1]], np.r_[train[1], (Y[:1] + 1) % 3]
    for training_data in (leaked, dataset(*leaked).batch(8)):
        with refused("1 of the 300 examples overlap"):
            pb.certify_holdout(net, X, Y, training_data=training_data)
    assert pb.certify_holdout(net, X, Y, training_data=leaked, natural_duplicates=True)
    with refused("too many for natural duplicates"):
        pb.certify_holdout(net, X, Y, training_data=(X, Y), natural_duplicates=True)
    coarse = np.sign(train[0]), train[1]
    assert pb.certify_holdout(net, np.sign(X), Y, training_data=coarse, natural_duplicates=True)


def test_frames_with_their_columns_in_another_order_could_hide_an_overlap():
    frame = pd.DataFrame(X, columns=list("abcd"))
    with refused("order of those"):
        pb.certify_holdout(nearest_mean(), frame, Y, training_data=(frame[list("dcba")], Y))


class Compiled(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.built = inner, True

    @tf.function
    def call(self, x):
        return self.inner(x)


def blend(activation, units=1, join=lambda a, b: 0.5 * a + 0.5 * b):
    x = keras.Input((4,))
    return keras.Model(x, join(*(keras.layers.Dense(units, activation)(x) for _ in range(2))))


@pytest.mark.parametrize(
    ("net", "threshold"),
    [
        (lambda: mlp(units=1), 0),
        (lambda: blend(None), 0),
        (lambda: blend("sigmoid"), 0.5),
        (lambda: Compiled(mlp(keras=keras, units=1, activation="sigmoid")), 0.5),
    ],
)
def test_a_single_output_has_the_threshold_that_its_graph_implies(net, threshold):
    net = net()
    certificate = pb.certify_holdout(net, X, Y > 0)
    assert certificate.empirical_error == np.mean((np.ravel(net(X)) > threshold) != (Y > 0))
    assert ("above a half" in " ".join(certificate.assumptions)) == bool(threshold)


def test_a_blend_of_softmaxes_is_served_as_it_is(tmp_path):
    net = blend("softmax", units=3, join=lambda a, b: keras.layers.Average()([a, b]))
    outputs = served(net, pb.certify_holdout(net, X, Y), tmp_path, x=tf.constant(X))
    np.testing.assert_allclose(outputs["probabilities"], net(X), atol=1e-6)


def test_numbers_as_names_need_labels_as_text():
    with refused("as text"):
        pb.certify_holdout(nearest_mean(), X, 2 - Y, class_names=[2, 1, 0])
    named = pb.certify_holdout(nearest_mean(), X, (2 - Y).astype(str), class_names=[2, 1, 0])
    assert named.empirical_error < 0.1


def test_class_names_set_the_order_of_the_outputs():
    labels = np.array(["z", "a", "m"])[Y]
    named = pb.certify_holdout(nearest_mean(), X, labels, class_names=["z", "a", "m"])
    assert named.empirical_error == pb.certify_holdout(nearest_mean(), X, Y).empirical_error
    assert "order of the classes" in " ".join(
        str(pb.certify_holdout(nearest_mean(), X, labels)).split()
    )


@pytest.mark.parametrize(
    ("net", "x", "message"),
    [
        (lambda: pb.convert(mlp()), X, "Use certify"),
        (lambda: keras.Sequential([keras.layers.Dense(3)]), X, "Expected a trained model"),
        (lambda: np.argmax, X, "Expected a trained model"),
        (nearest_mean, X[:, :3], "Expected inputs of shape"),
        (lambda: mlp(units=1, activation="tanh"), X, "logit or a probability"),
        (lambda: mlp(tf_keras.layers.RepeatVector(2)), X, "one output with a value for each"),
    ],
)
def test_mistakes(net, x, message):
    with refused(message):
        pb.certify_holdout(net(), x, Y)
