import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from tfpacbayes.bounds.measures.measure import TrainingGoal as Aim
from tfpacbayes.learners.forecasts import Guesses, comparable_errors
from tfpacbayes.learners.tables.class_problem import ClassProblem
from tfpacbayes.learners.tables.features import Features

RNG = np.random.default_rng(0)
Y = (RNG.random(3000) < 0.08).astype(np.int64)
X = RNG.normal(2 * Y)[:, None].astype(np.float32)
TRUE_LOGITS = np.column_stack([0 * Y, 2 * X[:, 0] - 2 + np.log(0.08 / 0.92)]).astype(np.float32)


def blended(aim):
    problem = ClassProblem(Features(X, None), Y, classes=2, aim=aim, seed=0)
    scores = [TRUE_LOGITS / 2 + [0, 0.5]]
    return problem.blend(scores).outputs(scores)


def test_stressing_a_rare_class_leaves_its_probabilities_calibrated():
    found, truth = (softmax(each, 1)[:, 1] for each in (blended(Aim(rare_class=1)), TRUE_LOGITS))
    assert np.abs(found - truth).mean() < 0.015


def test_a_balanced_aim_errs_on_both_classes_alike():
    wrong = blended(Aim(balanced=True)).argmax(axis=1) != Y
    assert [wrong[Y == 0].mean(), wrong[Y == 1].mean()] == pytest.approx([norm.sf(1)] * 2, abs=0.05)


@pytest.mark.parametrize("aim", [Aim(rare_class=1), Aim(balanced=True)])
def test_a_search_prefers_a_good_ranking_to_never_finding_the_class(aim):
    rivals = [Guesses(TRUE_LOGITS, Y), Guesses(np.tile([9.0, 0], (len(Y), 1)), Y)]
    errors = comparable_errors(rivals, aim, regression=False)
    assert errors == pytest.approx([norm.sf(1), 0.5], abs=0.03)


def test_regressions_are_compared_at_one_tolerance():
    misses = np.arange(1.0, 101)[:, None]
    rivals = [Guesses(2 * misses, np.zeros(100)), Guesses(misses, np.zeros(100))]
    assert comparable_errors(rivals, Aim(), regression=True) == pytest.approx([0.55, 0.1])
