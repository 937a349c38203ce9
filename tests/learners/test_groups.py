import numpy as np
import pytest

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.learners import taken
from tfpacbayes.learners.tables.class_problem import ClassProblem
from tfpacbayes.learners.tables.features import Features
from tfpacbayes.learners.tables.learn import learn_table
from tfpacbayes.training.priors.training_side import TrainingSide

SIZES = np.array([1, 400, 3, 20, 20, 7, 20, 20])
GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(8), SIZES))


def side_of(x, y, groups):
    sample = Sample(x, y, input_shape=x.shape[1:], classes=2, groups=group_ids(groups))
    return TrainingSide(sample, len(y), seed=0)


def people(count, seed):
    """A person's rows share a label. Four features name the person; one tells the label."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(count), 8)
    y = rng.integers(2, size=count)[person]
    x = np.column_stack([rng.normal(size=(count, 4))[person], rng.normal(2 * y - 1)])
    return x.astype(np.float32), y, person


@pytest.mark.slow
def test_the_learner_is_not_fooled_by_features_that_name_the_group():
    side = side_of(*people(60, seed=0))
    learned = learn_table(side, input_shape=(5,), columns=None, classes=2, delta=0.05)
    x, y, _ = people(300, seed=1)
    assert np.mean(np.argmax(learned.network(x), axis=1) != y) < 0.23  # The best is 0.16.
    assert min(trial["error"] for trial in learned.trials) > 0.1  # Rows would validate at 0.
    assert 20 <= side.size <= 36


def test_a_cap_on_rows_thins_the_large_groups_and_keeps_the_rows_whole():
    groups = np.repeat(np.arange(24), [2, 10, 300] * 8)
    x = np.column_stack([groups, np.arange(len(groups))]).astype(np.float32)
    found = taken.take(side_of(x, np.arange(len(x)) % 2, groups), 16, most_rows=200, seed=0)
    assert 185 < len(found.y) <= 200
    assert len(set(zip(found.groups, found.x[:, 0], strict=True))) == 16
    assert np.unique(np.bincount(found.groups))[:2].tolist() == [2, 10]
    np.testing.assert_array_equal(found.y, found.x[:, 1] % 2)
    assert len(set(found.x[:, 1])) == len(found.y)


def test_no_fold_parts_a_group_and_all_groups_count_alike():
    x = np.arange(len(GROUPS), dtype=np.float32)[:, None]
    problem = ClassProblem(Features(x, None), GROUPS % 2, GROUPS, classes=2, aim=Aim(), seed=0)
    for train, validation in [*problem.folds, taken.hold_out(len(x), 390, GROUPS)]:
        assert len(train) + len(validation) == len(x)
        assert len(validation)
        assert not set(GROUPS[train]) & set(GROUPS[validation])
    for weights in (problem.weights, problem.validation_weights):
        assert np.bincount(GROUPS, weights) == pytest.approx([weights.sum() / 8] * 8)
    always_even = np.tile([1, 0], (len(x), 1))
    assert problem.error(always_even) == pytest.approx(0.5)
