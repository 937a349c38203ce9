import numpy as np
import pytest
import tf_keras

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import NO_CLASSES, Sample
from tfpacbayes.learners.own_network import learn_own_network
from tfpacbayes.training.priors.training_side import TrainingSide

pytestmark = pytest.mark.slow


def learn(x, y, folder, *, classes, aim, groups=None, trials=0):
    stack = [tf_keras.layers.Dense(16, "relu"), tf_keras.layers.Dense(1)]
    net = tf_keras.Sequential([tf_keras.Input((1,)), *stack])
    side = TrainingSide(Sample(x, y, input_shape=(1,), classes=classes, groups=groups), len(y), 0)
    usual = {"public_weights": False, "delta": 0.05, "seed": 0, "verbose": 0, "folder": folder}
    return learn_own_network(side, net, regression=not classes, aim=aim, trials=trials, **usual)


def test_it_learns_values_in_large_units_despite_a_wild_label(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 1)).astype(np.float32)
    truth = 1e6 + 1e4 * x[:, 0]
    y, groups = np.where(np.arange(600) % 100, truth, 1e15), group_ids(np.arange(600) // 3)
    learned = learn(x, y, tmp_path, classes=NO_CLASSES, aim=Aim(), groups=groups)
    assert np.quantile(np.abs(learned.network(x)[:, 0] - truth), 0.9) < 2500  # The spread is 1e4.


def test_a_balanced_aim_finds_the_rare_class(tmp_path):
    rng = np.random.default_rng(0)
    y = (rng.random(800) < 0.08).astype(int)
    x = rng.normal(1.5 * y)[:, None].astype(np.float32)
    network = learn(x, y, tmp_path, classes=2, aim=Aim(balanced=True)).network
    wrong = (network(x).numpy()[:, 0] > 0) != y
    assert wrong[y == 1].mean() < 0.3  # For the overall error, it would miss 80% of them.
    assert wrong[y == 0].mean() < 0.5
