"""The benchmarks' own arithmetic. No test judges a time."""

import itertools

from benchmarks import growth, timing


def test_sides_take_turns_and_ratios_are_taken_within_a_round(capsys):
    clock = itertools.count(1.0)
    seconds = timing.race({"a": lambda: next(clock), "b": lambda: next(clock)}, rounds=3)
    assert seconds == {"a": [3, 5, 7], "b": [4, 6, 8]}
    timing.report(seconds, "b", "a")
    assert "1.2 (1.14 to 1.33)" in capsys.readouterr().out


def test_the_stream_has_distinct_examples():
    rows = [row.tobytes() for x, _ in growth.stream(1000).as_numpy_iterator() for row in x]
    assert len(set(rows)) == 1000
