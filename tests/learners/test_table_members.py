import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from learners.tasks import problem_of
from tfpacbayes.data.schema import MISSING, Column
from tfpacbayes.learners.tables import kernel, linear
from tfpacbayes.learners.tables.blend import fit_blend
from tfpacbayes.learners.tables.boosting import fit_boosting
from tfpacbayes.learners.tables.kernel import fit_kernel
from tfpacbayes.learners.tables.networks import (
    Perceptron,
    PerceptronSettings,
    PerceptronWeights,
    fit_networks,
)
from tfpacbayes.learners.tables.problem import Member
from tfpacbayes.learners.tables.thinning import thin
from tfpacbayes.learners.validation import Fold

COLUMNS = [Column("constant", False), Column("a", False), Column("b", False), Column("c", True)]


def table(rows, classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    # Neighbouring floats put a tree's threshold between two values that float32 cannot part.
    close = 1 + np.finfo(np.float32).eps * (y + rng.integers(3, size=rows))
    x = np.column_stack([np.ones(rows), close, rng.normal(y), rng.integers(3, size=rows)])
    x[::7, 2] = MISSING
    return x.astype(np.float32), y


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit", [linear.fit_linear, fit_kernel, fit_networks, fit_boosting])
def test_the_layers_give_the_scores_that_were_validated(fit, classes, monkeypatch):
    monkeypatch.setattr(kernel, "_MOST_CENTRES", 60)  # So that the fold draws them too.
    x, y = table(80, classes)
    problem = problem_of(x, y, classes, columns=COLUMNS, rough=True)
    # With one fold that trains on every row, the validated model is the one that is attached.
    problem.folds = [Fold(np.arange(80), np.arange(80))]
    member = fit(problem)
    network = tf_keras.Model(problem.features.inputs, member.attach())
    np.testing.assert_allclose(network(x), member.scores, atol=2e-3)
    assert np.mean(member.scores.argmax(axis=1) == y) > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("fit", [fit_networks, fit_boosting])
def test_the_layers_give_the_mean_of_the_copies_that_are_kept(fit):
    x, y = table(150, 3)
    problem = problem_of(x, y, 3, columns=COLUMNS, rough=True)
    problem.folds = problem.folds[:3]
    problem.validated = np.concatenate([fold.validation for fold in problem.folds])
    member = fit(problem)
    copies = [member.copy_scores(copy, np.arange(150)) for copy in range(2)]
    network = tf_keras.Model(problem.features.inputs, member.attach(2))
    np.testing.assert_allclose(network(x), np.mean(copies, axis=0), atol=1e-4)


@pytest.mark.slow
def test_trees_that_never_split_give_a_constant():
    problem = problem_of(np.ones((60, 1), np.float32), np.arange(60) % 3 // 2, 2, rough=True)
    network = tf_keras.Model(problem.features.inputs, fit_boosting(problem).attach())
    np.testing.assert_allclose(softmax(network(np.float32([[0], [2]])), 1)[:, 1], 1 / 3, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "needed"), [(0.05, 1), (0.35, 2), (1.5, None)])
def test_thinning_keeps_only_what_the_loss_needs(noise, needed):
    """The truth is a + b. The kernel repeats the networks' a, and the trees' copies blur b."""
    rng = np.random.default_rng(0)
    a, b, *blurs = rng.normal(size=(5, 3000, 1)).astype(np.float32) * np.float32([0, 1])
    b *= 2
    y = np.argmax(a + b + rng.gumbel(size=a.shape), axis=1)
    problem = problem_of(a, y, 2)
    problem.folds = [Fold(None, rows) for rows in np.split(np.arange(3000), 3)]
    copies = [b + noise * blur for blur in blurs]
    trees = Member.of_copies({}, problem, lambda i, rows: copies[i][rows], lambda count=None: count)
    members = {"networks": Member({}, a, None), "kernel": Member({}, a, None), "boosting": trees}
    kept, blend = thin(problem, members, problem.blend([a, a, trees.scores]))
    assert list(kept) == ["networks", "boosting"]
    assert blend.weights[0] == pytest.approx(1, abs=0.2)
    assert kept["boosting"].attach() == needed


@pytest.mark.slow
def test_a_kernel_is_not_flattered_by_features_that_fit_the_labels_by_chance():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 500)).astype(np.float32), rng.integers(2, size=60)
    member = fit_kernel(problem_of(x, y, 2))
    assert np.mean(member.scores.argmax(axis=1) != y) > 0.3


@pytest.mark.slow
def test_a_kernel_holds_no_row_and_errs_no_more_than_the_exact_one():
    x = np.random.default_rng(0).normal(size=(1300, 3)).astype(np.float32)
    y = (np.sin(2 * x[:, 0]) > x[:, 1] * x[:, 2]).astype(int)
    problem = problem_of(x[:300], y[:300], 2)
    member = fit_kernel(problem)
    network = tf_keras.Model(problem.features.inputs, member.attach())
    scale, centres = network.layers[-2].get_weights()
    assert cdist(problem.features.scaled * scale, centres).min() > 1e-3
    found = network(x[300:])
    assert np.mean(np.argmax(found, axis=1) != y[300:]) < problem.error(member.scores) + 0.02 < 0.15


def test_logistic_regression_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=200)
    x = rng.normal(y[:, None], size=(200, 4)).astype(np.float32)
    counts, start = rng.uniform(0, 2, 200).astype(np.float32), np.zeros((5, 3), np.float32)
    weights = linear.logistic(x, np.eye(3, dtype=np.float32)[y], counts, 4.0, start)
    expected = LogisticRegression(C=1 / 4).fit(x, y, counts).predict_proba(x)
    np.testing.assert_allclose(softmax(x @ weights[:-1] + weights[-1], 1), expected, atol=0.02)


def test_the_perceptrons_gradients_are_tensorflows():
    rng = np.random.default_rng(0)
    network = Perceptron(3, 2, PerceptronSettings(units=5, batch_size=4, steps=1, dropout=0), rng)
    network.weights.gates[:] = [0.5, 2, -1]
    x, targets = rng.normal(size=(4, 3)).astype(np.float32), np.eye(2, dtype="f")[[0, 1, 1, 0]]
    network.differentiate(x, targets)
    w = PerceptronWeights(*map(tf.Variable, network.weights))
    with tf.GradientTape() as tape:
        hidden = tf.nn.relu((x * w.gates) @ w.kernel_1 + w.bias_1)
        logits = tf.nn.relu(hidden @ w.kernel_2 + w.bias_2) @ w.kernel_3 + w.bias_3
        loss = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
    for found, expected in zip(network.gradients, tape.gradient(loss, w), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_blend_finds_the_true_logits_among_its_members():
    rng = np.random.default_rng(0)
    logits, noise = rng.normal(0, 2, (2, 4000, 3))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    np.testing.assert_allclose(fit_blend([logits / 2, noise], labels).weights, [2, 0], atol=0.1)


def test_one_wild_value_does_not_flatten_its_column():
    x = np.linspace(0, 1, 300, dtype=np.float32)[:, None]
    x[-1] = 3e38
    assert np.std(problem_of(x, np.arange(300) % 2, 2).features.scaled[:-1]) > 0.5
