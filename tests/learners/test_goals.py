from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from learners.tasks import problem_of
from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.errors import DivergedError
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.learners.validation import HeldOut, best_settings

RNG = np.random.default_rng(0)
Y = (RNG.random(3000) < 0.08).astype(np.int64)
X = RNG.normal(2 * Y)[:, None].astype(np.float32)
TRUE_LOGITS = np.column_stack([0 * Y, 2 * X[:, 0] - 2 + np.log(0.08 / 0.92)]).astype(np.float32)


def blended(**goal):
    problem = problem_of(X, Y, 2, **goal)
    scores = [TRUE_LOGITS / 2 + [0, 0.5]]
    return problem.blend(scores).outputs(scores)


def test_stressing_a_rare_class_leaves_its_probabilities_calibrated():
    found, truth = (softmax(each, 1)[:, 1] for each in (blended(rare_class=1), TRUE_LOGITS))
    assert np.abs(found - truth).mean() < 0.015


def test_a_balanced_goal_errs_on_both_classes_alike():
    wrong = blended(balanced=True).argmax(axis=1) != Y
    assert [wrong[Y == 0].mean(), wrong[Y == 1].mean()] == pytest.approx([norm.sf(1)] * 2, abs=0.05)


def search(validate, classes, **goal):
    task = LearningTask(input_shape=(1,), classes=classes, goal=TrainingGoal(**goal))
    return best_settings(task, [{"width": 1}, {"width": 2}], validate)


@pytest.mark.parametrize("goal", [{"rare_class": 1}, {"balanced": True}])
def test_a_search_prefers_a_good_ranking_to_never_finding_the_class(goal):
    rivals = [HeldOut(np.tile([9.0, 0], (len(Y), 1)), Y), HeldOut(TRUE_LOGITS, Y)]
    best, trials = search(rivals.__getitem__, 2, **goal)
    assert [trial.error for trial in trials] == pytest.approx([0.5, norm.sf(1)], abs=0.03)
    assert trials[best].values == {"width": 2}


def test_the_trials_are_no_part_of_a_distributed_search(monkeypatch):
    for name, value in {"ORACLE_IP": "127.0.0.1", "ORACLE_PORT": "none", "TUNER_ID": "a"}.items():
        monkeypatch.setenv(f"KERASTUNER_{name}", value)
    rivals = [HeldOut(-TRUE_LOGITS, Y), HeldOut(TRUE_LOGITS, Y)]
    with mock.patch("grpc.insecure_channel", side_effect=AssertionError("It called a chief.")):
        assert search(rivals.__getitem__, 2)[0] == 1


def test_regressions_are_compared_at_one_tolerance():
    misses = np.arange(1.0, 101)[:, None]
    rivals = [HeldOut(misses, np.zeros(100)), HeldOut(2 * misses, np.zeros(100))]
    _, trials = search(rivals.__getitem__, 0)
    assert [trial.error for trial in trials] == pytest.approx([0.1, 0.55])


def test_a_candidate_that_diverges_fails_quietly_but_a_full_disk_ends_the_search(capsys):
    def fail_first(number):
        if number == 0:
            raise error
        return HeldOut(TRUE_LOGITS, Y)

    error = DivergedError("It diverged.")
    best, trials = search(fail_first, 2)
    assert (best, [trial.failure for trial in trials]) == (1, ["It diverged.", None])
    assert capsys.readouterr() == ("", "")
    error = OSError("The disk is full.")
    with pytest.raises(OSError, match="disk is full"):
        search(fail_first, 2)
