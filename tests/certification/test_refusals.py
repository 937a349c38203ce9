"""What `certify` cannot account for."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from tf_keras import layers

import tfpacbayes as pb
from helpers import blobs, certify, dataset, mlp
from tfpacbayes.certification import counted_examples

X, Y = blobs()


def refused(message):
    return pytest.raises(pb.CertificationError, match=message)


def hand_built(*before):
    return tf_keras.Sequential(
        [layers.Input((4,)), *before, pb.layers.DenseFlipout(3, name="last")]
    )


@pytest.fixture
def model():
    return pb.convert(mlp(), seed=0)


def test_a_model_that_was_not_converted():
    with refused(r"tfpacbayes\.convert"):
        certify(mlp(), X, Y)


def test_a_trainable_variable_outside_the_kl(model):
    with refused(r"\(Dense\): its variables are trainable and outside the KL"):
        certify(hand_built(layers.Dense(4)), X, Y)
    model.temperature = tf.Variable(1.0, name="temperature")
    with refused("'temperature:0' is trainable and outside the KL"):
        certify(model, X, Y)


def test_a_variable_hidden_in_a_setting():
    with refused("one of its settings is a variable"):
        certify(hand_built(layers.Rescaling(tf.Variable(1.0, trainable=False))), X, Y)


@pytest.mark.slow
def test_statistics_that_saw_the_data():
    adapted, batch_norm = (
        layers.Normalization(),
        layers.BatchNormalization(center=False, scale=False),
    )
    adapted.adapt(X)
    for layer in (adapted, batch_norm, layers.Dense(4, trainable=False)):
        with refused(r"may have seen the certification data.*learn_prior"):
            certify(hand_built(layer), X, Y)


@pytest.mark.slow
def test_a_public_layer_that_was_then_fitted():
    model = pb.convert(mlp(layers.BatchNormalization(name="norm")), public_weights=True)
    assert "owe nothing" in " ".join(certify(model, X, Y).assumptions)
    model.get_layer("norm").trainable = True
    model(X, training=True)
    model.get_layer("norm").trainable = False
    with refused("frozen layer has changed"):
        certify(model, X, Y)


def test_a_centre_moved_to_the_posterior(model):
    layer = model.get_layer("hidden")
    layer.kernel_mean.assign_add(tf.ones((4, 8)))
    layer.kernel_centre.assign(layer.kernel_mean)
    with refused("not the initialisation that its seed gives"):
        certify(model, X, Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "NaN"), (-200, "collapsed"), (99, "exploded")]
)
def test_broken_weights(model, value, message):
    model.get_layer("output").bias_log_stddev.assign([0, value, 0])
    with refused(f"'output'.*{message}"):
        certify(model, X, Y)


def test_every_violation_is_reported_at_once():
    model = hand_built(
        layers.Lambda(tf.abs),
        tfp.layers.DistributionLambda(tfp.distributions.Deterministic),
        layers.PReLU(),
        layers.BatchNormalization(),
    )
    model.get_layer("last").kernel_mean.assign(np.full((4, 3), np.nan))
    with refused("5 problems") as caught:
        certify(model, X, Y)
    causes = ("does not know", "in a distribution", "outside the KL", "outside the KL", "NaN")
    assert all(map(str.__contains__, caught.value.violations, causes))


@pytest.mark.slow
def test_models_whose_own_predictions_are_another_classifier():
    local = pb.layers.DenseLocalReparameterization(2)
    with refused("drawing its outputs is not drawing its weights"):
        certify(hand_built(layers.Reshape((2, 2)), local, layers.Flatten()), X, Y)
    shared, x = pb.layers.DenseFlipout(4), layers.Input((4,))
    plain = tf_keras.Model(x, shared(shared(x)))
    with refused("draws new weights for each use"):
        certify(plain, X, Y)


def test_a_prior_replaced_by_one_with_another_centre(model):
    model.get_layer("hidden").prior = pb.Gaussian(0.1, zero_mean=True)
    with refused("its prior was replaced"):
        certify(model, X, Y)


def test_a_slab_left_half_way_is_not_fixed_in_advance():
    model = pb.convert(mlp(), prior=pb.SpikeAndSlab())
    model.get_layer("hidden").slab_stddev.assign(1.2)
    with refused("left the slab at another width"):
        certify(model, X, Y, prior_fixed=True)


def test_a_repeat_is_not_excused_as_natural(model):
    with refused("is repeated"):
        certify(model, dataset(X, Y).repeat(5), natural_duplicates=True)


def changed(array, value):
    array = array.astype(float)
    array[17] = value
    return array


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (changed(X, np.nan), Y, "Example 17 holds NaN"),
        (changed(X, 1e300), Y, "Example 17 holds NaN or infinity"),
        (X * 1e30, Y, "outputs overflow"),
        (X, changed(Y, 3), "labels from 0 to 2.*example 17 has 3"),
        (X, changed(Y, -1), "example 17 has -1"),
        (X, changed(Y, 0.5), "example 17 has 0.5"),
        (X, changed(Y, np.nan), "example 17 has nan"),
        (X, changed(np.eye(3)[Y], [0.5, 0.5, 0]), "one-hot.*example 17"),
        (X, changed(np.eye(3)[Y], 0), "one-hot.*example 17"),
        (X, np.eye(4)[Y], "one unit for each class"),
        (X, Y.astype(str), "knows its classes only by number"),
        (X.astype(str), Y, "numeric inputs"),
        (X[:, :3], Y, r"shape \(4,\), received \(3,\)"),
        (X, Y[:-1], "one label for each input"),
        ([[1, 2], [3]], [0, 1], "one shape"),
        (X, None, "no labels"),
        ((X, Y, np.ones(300)), None, "weights are refused"),
        (X[:7], Y[:7], "Too few examples: 7"),
        (X[:0], Y[:0], "Too few examples: 0"),
        (np.r_[X, X[:50]], np.r_[Y, Y[:50]], "50 of 350 examples are copies"),
    ],
)
def test_bad_arrays(model, x, y, message):
    with refused(message):
        certify(model, x, y)


def generated(rows):
    specs = (tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int64))
    return tf.data.Dataset.from_generator(rows, output_signature=specs)


def jittered(x, y):
    return x + tf.random.normal(tf.shape(x)), y


def read_once():
    rows = iter([(X[:100], Y[:100]), (X[100:], Y[100:])])
    return generated(lambda: rows)


def jittered_in_python():
    rng = np.random.default_rng(0)
    return generated(lambda: [(X + rng.normal(size=X.shape), Y)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dataset(X, Y).repeat().batch(10), "endless"),
        (lambda: dataset(X, Y).repeat().batch(999).filter(lambda *_: True), "repeated"),
        (lambda: generated(lambda: itertools.repeat((X, Y))), "repeated"),
        (lambda: dataset(X, Y).repeat(2), "is repeated"),
        (lambda: dataset(X, Y).map(jittered).batch(10), "randomly augmented"),
        (lambda: dataset(X, Y).repeat(3).map(jittered).cache(), "randomly augmented"),
        (lambda: dataset(X, Y).batch(9).flat_map(lambda *b: dataset(*b).map(jittered)), "randomly"),
        (lambda: dataset(X, Y).concatenate(dataset(X, Y)), "300 of 600 examples are copies"),
        (lambda: (d := dataset(X, Y)).concatenate(d.map(lambda x, y: (-x, y))), "altered copies"),
        (jittered_in_python, "changed between two readings"),
        (read_once, "changed between two readings"),
        (lambda: dataset(X, Y).shuffle(300).batch(64, drop_remainder=True), "changed between"),
        (lambda: dataset(X, Y).map(lambda x, y: (x, y, 1.0)), "weights are refused"),
        (lambda: dataset(X, Y).map(lambda x, y: {"x": x, "y": y}), "as_supervised"),
        (lambda: dataset(X, Y).take(0), "Too few"),
    ],
)
def test_bad_datasets(model, make, message):
    tf.random.set_seed(0)  # Then TensorFlow's augmentation is the same in each pass.
    with refused(message):
        certify(model, make())


@pytest.mark.slow
def test_an_endless_stream_of_new_examples(model, monkeypatch):
    monkeypatch.setattr(counted_examples, "_MAX_UNSTATED_LENGTH", 20_000)
    with refused("seems endless"):
        certify(model, generated(lambda: (blobs(seed=seed) for seed in itertools.count())))


@pytest.mark.slow
@pytest.mark.parametrize("delta", [0, 1, -0.1, 5, np.nan, "0.05", None])
def test_delta_outside_the_unit_interval(model, delta):
    with refused("delta strictly between 0 and 1"):
        certify(model, X, Y, delta=delta)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"draws": 0}, {"candidates": 0}, {"candidates": 0.5}])
def test_bad_counts(model, options):
    with refused("an integer of at least 1"):
        certify(model, X, Y, **options)


@pytest.mark.parametrize("value", ["false", 1, None])
@pytest.mark.parametrize(
    "name", ["natural_duplicates", "prior_fixed", "independent", "random_subset"]
)
def test_a_declaration_is_true_or_false(name, value):
    with pytest.raises(pb.CertificationError, match=f"{name} to be True or False"):
        pb.certify(mlp(), *blobs(), **{name: value})
