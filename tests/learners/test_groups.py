import numpy as np
import pytest

from learners.tasks import learn_from, problem_of, side_of

SIZES = np.array([1, 400, 3, 20, 20, 7, 20, 20])
GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(8), SIZES))


def people(count, seed):
    """A person's rows share a label. Four features name the person; one tells the label."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(count), 8)
    y = rng.integers(2, size=count)[person]
    x = np.column_stack([rng.normal(size=(count, 4))[person], rng.normal(2 * y - 1)])
    return x.astype(np.float32), y, person


@pytest.mark.slow
def test_the_learner_is_not_fooled_by_features_that_name_the_group():
    x, y, person = people(60, seed=0)
    learned, size = learn_from(x, y, 2, person)
    x, y, _ = people(300, seed=1)
    assert np.mean(np.argmax(learned.network(x), axis=1) != y) < 0.23  # The best is 0.16.
    assert min(trial.error for trial in learned.trials) > 0.1  # Rows would validate at 0.
    assert 20 <= size <= 36


def test_a_cap_on_rows_thins_the_large_groups_and_keeps_the_rows_whole():
    groups = np.repeat(np.arange(24), [2, 10, 300] * 8)
    x = np.column_stack([groups, np.arange(len(groups))]).astype(np.float32)
    found = side_of(x, np.arange(len(x)) % 2, 2, groups).take(16, most_rows=200)
    assert 185 < len(found.y) <= 200
    assert len(set(zip(found.groups, found.x[:, 0], strict=True))) == 16
    assert np.unique(np.bincount(found.groups))[:2].tolist() == [2, 10]
    np.testing.assert_array_equal(found.y, found.x[:, 1] % 2)
    assert len(set(found.x[:, 1])) == len(found.y)


def test_no_fold_parts_a_group_and_all_groups_count_alike():
    x = np.arange(len(GROUPS), dtype=np.float32)[:, None]
    problem = problem_of(x, GROUPS % 2, 2, GROUPS)
    for train, validation in problem.folds:
        assert len(train) + len(validation) == len(x)
        assert len(validation)
        assert not set(GROUPS[train]) & set(GROUPS[validation])
    for weights in (problem.weights, problem.validation_weights):
        assert np.bincount(GROUPS, weights) == pytest.approx([weights.sum() / 8] * 8)
    always_even = np.tile([1, 0], (len(x), 1))
    assert problem.error(always_even) == pytest.approx(0.5)
