import numpy as np
import pytest
from scipy.stats import beta

from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.learners.learning_curve import grow_training_side, size_training_side
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.learners.validation import Forecast, HeldOut


class CountingSide:
    def __init__(self, total, grouped=False):
        self.total, self.largest, self.size, self.grouped = total, total - 8, 0, grouped

    def take(self, count):
        assert 1 <= count <= self.largest
        self.size = max(self.size, count)


def grow(total, curve, **options):
    side = CountingSide(total)

    def estimate(rows):
        side.take(rows)
        return Forecast(curve(rows))

    return side, grow_training_side(side, estimate, delta=0.05, **options)


@pytest.mark.parametrize(
    ("total", "curve"),
    [
        (1_000, lambda rows: 0.25 + 1 / rows),
        (2_000, lambda rows: 10 * rows**-0.8),
        (20_000, lambda rows: 8 * rows**-0.6),
        (50_000, lambda rows: 0.12 + rows**-0.5),
    ],
)
def test_the_chosen_size_gives_nearly_the_best_bound(total, curve):
    def bound(rows):
        left = total - rows
        return beta.ppf(0.95, curve(rows) * left + 1, (1 - curve(rows)) * left)

    side, history = grow(total, curve)
    assert bound(side.size) <= 1.04 * bound(np.arange(total // 10, total - 8)).min()
    assert history["validation_error"] == [curve(rows) for rows in history["rows"]]


def test_a_learner_that_makes_no_mistakes_leaves_most_examples_to_the_certificate():
    side, _ = grow(1_000, lambda rows: 0.0)
    assert 250 <= side.size <= 400


@pytest.mark.parametrize(("total", "most", "size"), [(20, None, 10), (10**6, 5_000, 5_000)])
def test_no_curve_is_measured_where_there_is_nothing_to_weigh(total, most, size):
    side, history = grow(total, curve=None, most=most)
    assert (side.size, history) == (size, {})


def test_a_steep_curve_stops_at_what_the_learner_can_use():
    side, _ = grow(10_000, lambda rows: 30 / rows, most=4_000)
    assert side.size == 4_000


def size_for(total, goal, *, frequency=0.5, grouped=False, regression=False):
    """The size for a learner whose classes move apart as it gets more examples."""
    side, rng = CountingSide(total, grouped), np.random.default_rng(0)

    def validate(units):
        side.take(units)
        groups = np.repeat(np.arange(units), 50) if grouped else None
        y = rng.random(50 * units if grouped else 20_000) < frequency
        gap = 2.6 - 1.5 * (100 * units / total) ** -0.5
        odds = gap * rng.normal(gap * (y - 0.5)) + np.log(frequency / (1 - frequency))
        return HeldOut(np.column_stack([0 * odds, odds]), y.astype(int), groups)

    task = LearningTask(input_shape=(1,), classes=0 if regression else 2, goal=goal)
    size_training_side(side, task, validate, most=total)
    return side.size


@pytest.mark.parametrize("goal", [TrainingGoal(rare_class=1), TrainingGoal(balanced=True)])
def test_the_rarer_the_class_the_more_examples_are_left_to_certify_it(goal):
    assert size_for(10_000, goal, frequency=0.003) < 0.8 * size_for(10_000, goal, frequency=0.4)


def test_abstention_leaves_more_examples_for_its_two_bounds():
    assert size_for(10_000, TrainingGoal(abstains=True)) < size_for(10_000, TrainingGoal())


def test_a_few_groups_are_mostly_left_to_the_certificate():
    sizes = [size_for(total, TrainingGoal(), grouped=True) for total in (9, 15, 42, 1000)]
    assert sizes[0] == 1
    assert 4 <= sizes[1] <= 6
    assert 10 <= sizes[2] <= 20
    assert sizes[3] > 500


@pytest.mark.parametrize(("total", "share"), [(45, 0.1), (1000, 0.1), (450, 0.01)])
def test_a_regression_leaves_enough_to_certify_a_tolerance(total, share):
    size = size_for(total, TrainingGoal(miss_share=share), regression=True)
    assert size > total // 10
    assert beta.ppf(0.95, 1, total - size) < share
