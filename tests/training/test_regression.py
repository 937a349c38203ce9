import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy import stats
from tf_keras import layers

import tfpacbayes as pb
from helpers import fit, learn_prior, mlp
from tfpacbayes.data.anonymity import pool_values
from tfpacbayes.data.sample import fingerprints
from tfpacbayes.graph.tracing import trace
from tfpacbayes.training.fit.regression import ValueTargets, stand_in
from tfpacbayes.training.priors import preprocessing

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 2)).astype(np.float32)
Y = X @ [1, -2] + 0.2 * RNG.normal(size=600)  # The best mean miss is 0.16.


def linear(*last, activation=None):
    return tf_keras.Sequential([tf_keras.Input((2,)), layers.Dense(1, activation), *last])


def test_the_stand_in_is_bounded_and_keeps_a_gradient_on_far_misses():
    misses = tf.constant([0, 0.3, 1, 3, 1e4], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(misses)
        losses = stand_in(misses)
    assert losses.numpy() == pytest.approx([0, 0, 0.4, 0.85, 1], abs=0.03)
    assert losses[-1] < 1
    assert tape.gradient(losses, misses)[-1].numpy() == pytest.approx(0.5e-8)


def test_the_logs_describe_the_misses():
    labels, outputs = np.arange(1.0, 1001), np.zeros((1000, 1))

    def logs(**options):
        n = tf.constant(5000, tf.float64)
        found = ValueTargets(pb.PacBayesLoss(**options)).observe(labels, outputs, 30.0, n)
        return {name: float(np.mean(values)) for name, values in found.items()}

    assert logs(tolerance=750) == {"error": 0.25, "absolute_error": 500.5}
    for found, share in ((logs(), 0.1), (logs(miss_share=0.5), 0.5)):
        assert found["tolerance"] == pytest.approx(1001 - 1000 * found["error"])
        gap = stats.entropy([found["error"], 1 - found["error"]], [share, 1 - share])
        assert gap == pytest.approx((30 + 20 + np.log(2 * np.sqrt(5000) / 0.05)) / 5000, rel=0.2)
        assert found["error"] < share


@pytest.mark.slow
@pytest.mark.parametrize("loss", [pb.PacBayesLoss(), "mse"])
def test_a_regression_trains(loss):
    logs = fit(pb.convert(linear(), regression=True, seed=0), X, Y, loss=loss, epochs=10)
    assert logs["absolute_error"][-1] < 0.22
    assert logs["loss"][-1] < logs["loss"][0]


@pytest.mark.slow
def test_a_prior_scales_far_labels_by_its_own_part_and_survives_a_file(tmp_path):
    y = (1e6 + 1e3 * Y).astype(np.float32)
    model = learn_prior(linear(), X, y, regression=True, prior=pb.Gaussian(1e-3))
    own = y[np.isin(fingerprints(X, y), model.provenance.split.fingerprints)].astype(float)
    own = pool_values(own)
    scaling = model.get_layer("output_scaling")
    assert (scaling.offset, scaling.scale) == pytest.approx((own.mean(), own.std()))
    model.compile("adam", pb.PacBayesLoss(tolerance=500))
    model.save(tmp_path / "model.keras")
    logs = tf_keras.models.load_model(tmp_path / "model.keras").evaluate(X, y, return_dict=True)
    assert logs["absolute_error"] < 200
    assert logs["error"] < 0.05


def test_outputs_that_have_a_scale_or_a_limit_keep_it():
    def is_needed(net, public_weights=False):
        return preprocessing.needs_output_scaling(trace(net, regression=True), public_weights)

    published = linear()
    assert is_needed(published, True)
    published.layers[0].bias.assign([40])
    assert is_needed(published)
    assert not is_needed(published, True)
    assert not is_needed(linear(layers.Rescaling(10.0, 40)))
    net, labels = linear(activation="sigmoid"), np.float32([20, 80] * 9 + [999])
    scaling = preprocessing.with_output_scaling(net, trace(net), labels).layers[-1]
    assert (scaling.scale, scaling.offset) == (80, 0)


def test_what_belongs_to_the_other_kind_of_model_is_refused():
    with pytest.raises(pb.CertificationError, match="one numeric output"):
        pb.convert(mlp(), regression=True)
    with pytest.raises(ValueError, match="for a regression"):
        pb.convert(linear()).compile("adam", pb.PacBayesLoss(tolerance=1))
    model = pb.convert(linear(), regression=True)
    with pytest.raises(ValueError, match="no cross-entropy"):
        model.compile("adam", pb.PacBayesLoss(surrogate="cross_entropy"))
    with pytest.raises(ValueError, match="no classes"):
        fit(model, X, Y, class_weight="balanced")
    with pytest.raises(pb.CertificationError, match="numbers as labels"):
        fit(model, X, Y.astype(str))
    for options in ({"tolerance": 0}, {"miss_share": 1}, {"tolerance": 1, "miss_share": 0.1}):
        with pytest.raises(ValueError, match="Expected a"):
            pb.PacBayesLoss(**options)
