"""The benchmarks' own arithmetic. No test judges a time."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfpacbayes as pb
from benchmarks import growth, timing
from benchmarks.stablehlo import lower, run
from helpers import blobs, mlp
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.sampler import Sampler


def test_sides_take_turns_and_ratios_are_taken_within_a_round(capsys):
    clock = itertools.count(1.0)
    seconds = timing.race({"a": lambda: next(clock), "b": lambda: next(clock)}, rounds=3)
    assert seconds == {"a": [3, 5, 7], "b": [4, 6, 8]}
    timing.report(seconds, "b", "a")
    assert "1.2 (1.14 to 1.33)" in capsys.readouterr().out


def test_the_stream_has_distinct_examples():
    rows = [row.tobytes() for x, _ in growth.stream(1000).as_numpy_iterator() for row in x]
    assert len(set(rows)) == 1000


@pytest.mark.slow
def test_what_is_lowered_is_the_real_sampler():
    sampler = Sampler(audit(pb.convert(mlp(), seed=0)))
    x, seed = tf.constant(blobs(5)[0]), tf.constant([1, 2])
    np.testing.assert_array_equal(lower.one_chunk(sampler, x, seed), sampler.sample(x, seed))


def test_an_accelerator_that_returns_nan_does_not_agree():
    assert run.relative_error(np.array([3, 5]), np.array([3, 4])) == pytest.approx(0.2)
    assert run.relative_error(np.array([3, np.nan]), np.array([3, 4])) == np.inf
