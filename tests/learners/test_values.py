import numpy as np
import pytest
import tf_keras
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from learners.tasks import learn_from, problem_of
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.graph.building import plain_network
from tfpacbayes.graph.tracing import trace
from tfpacbayes.learners.labels import LabelScale, tolerance_for
from tfpacbayes.learners.tables import kernel, kernel_statistics, learn
from tfpacbayes.learners.tables.blend import fit_value_blend
from tfpacbayes.learners.validation import Fold


def curved(rows, seed):
    """In large units, with noise of 1,000. No linear model comes within 20,000."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 3)).astype(np.float32)
    return x, 5e6 + 1e4 * (x[:, 0] * x[:, 1] + rng.normal(0, 0.1, rows))


def learn_values(x, y):
    return learn_from(x, y, NO_CLASSES)[0]


@pytest.fixture(scope="module")
def network():
    x, y = curved(250, seed=0)
    y[::25] = [1e30, -1e12, 0, 1e7, 6e6] * 2
    return learn_values(x, y).network


@pytest.mark.slow
def test_wild_labels_do_not_spoil_the_other_predictions(network):
    x, y = curved(1000, seed=1)
    assert np.quantile(np.abs(network(x)[:, 0] - y), 0.9) < 2500  # The noise alone gives 1,645.


@pytest.mark.slow
def test_the_trainable_layer_works_at_the_scale_of_its_prior(network):
    x, _ = curved(200, seed=1)
    kernel, bias = network.trainable_weights
    inputs = tf_keras.Model(network.input, network.layers[-2].input)(x).numpy()
    assert np.all((inputs.std(axis=0) < 2) & (np.abs(inputs.mean(axis=0)) < 1))
    assert np.sum(kernel) == pytest.approx(1, abs=0.2)
    assert abs(bias[0]) < 0.2
    source = trace(network, regression=True)
    rebuilt = plain_network(source.blueprint, source.weights())
    np.testing.assert_allclose(rebuilt(x), network(x), atol=5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "kernel", "networks", "boosting"])
def test_the_layers_give_the_values_that_were_validated(kind, monkeypatch):
    monkeypatch.setattr(kernel, "_MOST_CENTRES", 60)  # So that the fold draws them too.
    x, _ = curved(80, seed=0)
    y = 3 * x[:, 0] + x[:, 1]
    problem = problem_of(x, y, NO_CLASSES, rough=True)
    problem.folds = [Fold(np.arange(80), np.arange(80))]
    member = learn.MEMBERS[kind](problem)
    attached = tf_keras.Model(problem.features.inputs, member.attach())
    np.testing.assert_allclose(attached(x), member.scores, atol=5e-3)
    misses = problem.held_out(member.scores).outputs[:, 0] - y
    assert np.median(np.abs(misses)) < (0.02 if kind == "linear" else 0.3)


@pytest.mark.slow
def test_a_constant_label_is_predicted_exactly():
    x, _ = curved(12, seed=0)
    np.testing.assert_array_equal(learn_values(x, np.full(12, 7.5)).network(x), 7.5)


def test_the_blend_centres_skewed_noise_on_its_narrowest_interval():
    rng = np.random.default_rng(0)
    signal, useless = rng.normal(size=(2, 3000, 1))
    labels = signal[:, 0] + 0.2 * rng.exponential(size=3000)
    blend = fit_value_blend([signal, useless], labels, None, tolerance=None, miss_share=0.03)
    misses = blend.outputs([signal, useless])[:, 0] - labels
    # The narrowest is from 0 to the quantile. Around the mean it would be 43% wider.
    assert np.quantile(np.abs(misses), 0.97) < 1.2 * 0.2 * -np.log(0.03) / 2


def test_the_likelihood_is_scipys_and_its_gradient_is_right():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(12, 2)), rng.normal(size=12), rng.uniform(0.5, 2, 12)

    def expected(logs):
        squares = np.sum(((x[:, None] - x) * np.exp(logs[:2])) ** 2, axis=2)
        shape = np.exp(-((squares + 1e-3) ** 0.85)) + np.diag(np.exp(logs[2]) / weights)
        amplitude = y @ np.linalg.solve(shape, y) / 12
        return -multivariate_normal(cov=amplitude * shape).logpdf(y)

    first, second = np.array([[0.1, -0.5, -2], [-1, 0.3, -1]])
    loss, gradient = kernel_statistics.negative_log_likelihood(first, x, y, weights)
    other, _ = kernel_statistics.negative_log_likelihood(second, x, y, weights)
    assert loss - other == pytest.approx(expected(first) - expected(second))
    np.testing.assert_allclose(gradient, approx_fprime(first, expected), atol=1e-4)


def test_a_mostly_zero_label_keeps_a_scale():
    labels = np.append(np.zeros(970), [100, 200, 300] * 10)
    units = LabelScale.of(labels)
    np.testing.assert_allclose(units.restore(units.standardise(labels)), labels, rtol=1e-6)


def test_a_tolerance_counts_each_miss_by_its_weight():
    misses = np.array([-4.0, 1, 3, -2])
    assert tolerance_for(misses, 0.25) == 3
    assert tolerance_for(misses, 0.25, np.array([1.0, 9, 1, 1])) == 1
