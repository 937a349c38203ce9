import numpy as np
import pytest
import tf_keras

from learners.tasks import learn_from
from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.data.sample import NO_CLASSES

pytestmark = pytest.mark.slow


def learn(x, y, folder, **task):
    stack = [tf_keras.layers.Dense(16, "relu"), tf_keras.layers.Dense(1)]
    net = tf_keras.Sequential([tf_keras.Input((1,)), *stack])
    return learn_from(x, y, network=net, folder=folder, **task)[0]


def test_it_learns_values_in_large_units_despite_a_wild_label(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 1)).astype(np.float32)
    truth = 1e6 + 1e4 * x[:, 0]
    y, groups = np.where(np.arange(600) % 100, truth, 1e15), np.arange(600) // 3
    learned = learn(x, y, tmp_path, classes=NO_CLASSES, groups=groups)
    assert np.quantile(np.abs(learned.network(x)[:, 0] - truth), 0.9) < 2500  # The spread is 1e4.


def test_a_balanced_goal_finds_the_rare_class(tmp_path):
    rng = np.random.default_rng(0)
    y = (rng.random(800) < 0.08).astype(int)
    x = rng.normal(1.5 * y)[:, None].astype(np.float32)
    network = learn(x, y, tmp_path, classes=2, goal=TrainingGoal(balanced=True)).network
    wrong = (network(x).numpy()[:, 0] > 0) != y
    assert wrong[y == 1].mean() < 0.3  # For the overall error, it would miss 80% of them.
    assert wrong[y == 0].mean() < 0.5
