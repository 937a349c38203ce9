"""Simulated streams: how often the evidence raises a false alarm, and how soon a true one."""

import numpy as np
import pytest

from benchmarks.monitoring import delay, false_alarms
from tfpacbayes.monitoring.evidence import Evidence
from tfpacbayes.monitoring.monitor import LEVEL_FOR_INPUTS
from tfpacbayes.monitoring.state import Seen
from tfpacbayes.serving.reference import Spread, Watched

pytestmark = pytest.mark.slow


def test_looking_after_every_batch_keeps_the_level_where_a_binomial_test_does_not():
    ours, binomial = false_alarms(streams=200, rows=10_000)
    assert ours <= 0.05 < 0.2 < binomial


@pytest.mark.parametrize(("good", "most"), [(0, 175), (5000, 325)])
def test_a_long_good_history_does_not_hide_a_change(good, most):
    assert 0 < delay(25, good, batch=25) <= most


def spread_of(values, units=None):
    units = np.arange(len(values)) if units is None else units
    return Spread.of(Watched(values), units, units)


def is_raised(evidence, spread, values, units=None):
    units = np.arange(len(values)) if units is None else units
    evidence.add_counts(spread, spread.tally(values, units), units.max() + 1)
    return evidence.strength >= 1


@pytest.mark.parametrize("group_size", [1, 10])
def test_a_small_reference_does_not_make_an_unchanged_stream_look_changed(group_size):
    """One column gets the whole level here, and the rows of a group are equal."""
    rng, alarms = np.random.default_rng(2), 0
    for _ in range(100):
        first, *later = (np.repeat(np.arange(n), group_size) for n in (500, 100, 1000, 4000))
        spread = spread_of(rng.normal(size=500)[first], first)
        evidence = Evidence(LEVEL_FOR_INPUTS / 2)
        alarms += any(is_raised(evidence, spread, rng.normal(size=4000)[u], u) for u in later)
    assert alarms <= 1


@pytest.mark.parametrize("zeros", [0, 0.5, 0.85])
def test_a_zeroed_column_among_100_shows_within_500_rows(zeros):
    rng = np.random.default_rng(3)

    def values(size):
        return rng.lognormal(size=size) * (rng.random(size) >= zeros)

    spread, evidence = spread_of(values(2000)), Evidence(LEVEL_FOR_INPUTS / 2 / 100)
    assert not any(is_raised(evidence, spread, values(100)) for _ in range(100))
    assert any(is_raised(evidence, spread, np.zeros(100)) for _ in range(5))
    assert evidence.strongest == len(spread.edges) + spread.points.index(0)


def test_a_reference_holds_no_value_or_count_of_a_few_rows():
    values = np.r_[np.random.default_rng(4).normal(size=96), 0, 0, 1e9, 2e9].astype(np.float32)
    spread = spread_of(values)
    assert not np.isin(np.float32(spread.edges), values).any()
    assert max(spread.edges) < np.sort(values)[-4]
    assert not np.any(np.array(spread.counts) % 5)
    assert spread.counts[-1] == 0


def test_rows_that_coincide_count_and_a_batch_that_recurs_does_not():
    rng, seen = np.random.default_rng(5), Seen()
    first, second, third = rng.integers(2000, size=(3, 500)).astype(np.uint64)
    assert seen.add(first, may_coincide=True).all()
    assert seen.add(second, may_coincide=True).all()
    assert not seen.add(second[::-1], may_coincide=True).any()
    assert seen.add(np.r_[first, second, third], may_coincide=True).sum() == 500


@pytest.mark.parametrize("grows_at", ["end", "start"])
def test_a_growing_file_of_few_possible_rows_counts_each_row_once(grows_at):
    rng, seen = np.random.default_rng(6), Seen()
    stream = rng.choice(rng.integers(2**64, size=8, dtype=np.uint64), 1000)
    for size in range(100, 1001, 100):
        rows = stream[:size] if grows_at == "end" else stream[-size:]
        assert seen.add(rows, may_coincide=True).sum() == 100
    fresh = [rng.choice(stream, 50) for _ in range(20)]
    assert all(seen.add(rows, may_coincide=True).all() for rows in fresh)
    assert not seen.add(np.concatenate(fresh[3:9]), may_coincide=True).any()
