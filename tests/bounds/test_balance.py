import dataclasses

import numpy as np
import pytest
from scipy import stats

import tfpacbayes as pb

pytestmark = pytest.mark.filterwarnings("ignore::tfpacbayes.errors.UselessBoundWarning")

LABELS = np.repeat(["fine", "fraud"], 1000)
PREDICTIONS = np.repeat(["fraud", "fine", "fraud"], [20, 1080, 900])  # 20 and 100 mistakes.
RARE = {"fraud": 0.01, "fine": 0.99}


def certified(*measures):
    return pb.certify_predictions(LABELS, PREDICTIONS, measures=measures)


def bounds(found):
    return {(one.measure, one.of): one.bound for one in found.guarantees}


def test_it_follows_from_the_bounds_on_each_class():
    stored = pb.Certificate.from_json(certified(pb.Recall()).to_json())
    found = stored.at_balance(RARE)
    alarms, missed = (stats.beta.isf(0.05 / 4, k + 1, 1000 - k) for k in (20, 100))
    assert found.error_bound == pytest.approx(0.99 * alarms + 0.01 * missed)
    right = 0.01 * (1 - missed)
    assert bounds(found)["precision", "fraud"] == pytest.approx(right / (right + 0.99 * alarms))
    assert bounds(found)["recall", "fraud"] == pytest.approx(1 - missed)
    printed = np.ceil(1e4 * (0.99 * alarms + 0.01 * missed)) / 100
    assert f"with 1% 'fraud', 99% 'fine' is at most {printed:.2f}%" in " ".join(str(found).split())
    assert stored.at_balance({"FRAUD": 1}).error_bound == pytest.approx(missed)


def test_it_says_that_a_model_that_abstains_is_judged_by_its_best_guess():
    scores = np.where(PREDICTIONS == "fraud", 0.9, 0.3)
    measures = [pb.Recall(), pb.Abstain(threshold=0.8)]
    found = pb.certify_predictions(LABELS, scores=scores, measures=measures).at_balance(RARE)
    assert "is about that guess, on all examples" in " ".join(str(found).split())


def test_a_bound_on_all_classes_stands_for_each():
    worst, balanced = certified(pb.WorstClass()), certified(pb.BalancedError())
    unnamed = dataclasses.replace(worst, interface=None)  # As from `certify`.
    assert unnamed.at_balance(RARE).error_bound == pytest.approx(worst.guarantees[0].bound)
    for share, times in ((0.5, 1), (0.01, 1.98)):
        found = balanced.at_balance({"fraud": share, "fine": 1 - share})
        assert found.error_bound == pytest.approx(times * balanced.guarantees[0].bound)


@pytest.mark.parametrize(
    ("measures", "balance", "message"),
    [
        ([], RARE, r"measures=\[Recall\(\)\]"),
        ([pb.Recall("fraud"), pb.Precision()], RARE, "no bound on the class 'fine'"),
        ([pb.Recall()], {"fraud": 1, "fine": 99}, "add up to 1"),
        ([pb.Recall()], {"fraud": -0.5, "fine": 1.5}, "add up to 1"),
        ([pb.Recall()], [0.01, 0.99], "add up to 1"),
        ([pb.WorstClass()], {"frauds": 0.01, "fine": 0.99}, "each class once"),
        ([pb.Recall()], {"fine": 0.01, "Fine": 0.99}, "each class once"),
    ],
)
def test_what_does_not_follow_is_refused(measures, balance, message):
    with pytest.raises(ValueError, match=message):
        certified(*measures).at_balance(balance)


@pytest.mark.parametrize("measure", [pb.Recall(), pb.WorstClass(), pb.BalancedError()])
def test_coverage_at_all_balances_at_once(measure):
    """Each class alone is the hardest balance. A worst class's own rates would fail it."""
    classes, delta, error, random = 8, 0.2, 0.3, np.random.default_rng(0)
    y, failures = np.repeat(np.arange(classes), 100), []
    balances = [{number: 1} for number in range(classes)] + [dict.fromkeys(range(classes), 1 / 8)]
    for _ in range(150):
        predicted = np.where(random.random(len(y)) < error, y ^ 1, y)
        certificate = pb.certify_predictions(y, predicted, measures=measure, delta=delta)
        found = [certificate.at_balance(balance) for balance in balances]
        is_too_good = max(bounds(found[-1]).values()) > 1 - error
        failures.append(is_too_good or min(one.error_bound for one in found) < error)
    assert np.mean(failures) <= delta
