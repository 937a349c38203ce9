import numpy as np
import pytest
from scipy.stats import beta

from tfpacbayes.training.learners.learning_curve import grow_training_side


class CountingSide:
    def __init__(self, total):
        self.total, self.largest, self.size = total, total - 8, 0

    def take(self, count):
        assert 1 <= count <= self.largest
        self.size = max(self.size, count)


def grow(total, curve, **options):
    side = CountingSide(total)

    def estimate(rows):
        side.take(rows)
        return curve(rows)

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
