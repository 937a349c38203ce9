"""Times several sides in turn, so that a busy moment of the machine slows all of them."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Side = Callable[[], float]
# `--cpu_seconds` replaces it, for a machine that is busy with other work.
clock: Callable[[], float] = time.perf_counter


def timed(work: Callable[[], Any]) -> Side:
    """A side that returns the seconds of one call."""

    def side() -> float:
        started = clock()
        work()
        return clock() - started

    return side


def cpu_timed(work: Callable[[], Any]) -> Side:
    """A side that returns the CPU seconds of one call, with those of the processes that it ran."""

    def side() -> float:
        started = sum(os.times()[:4])
        work()
        return sum(os.times()[:4]) - started

    return side


def race(sides: Mapping[str, Side], rounds: int, warm_up: bool = True) -> dict[str, list[float]]:
    """Each side's seconds in each round, after one round that only warms up."""
    seconds = [{name: side() for name, side in sides.items()} for _ in range(rounds + warm_up)]
    return {name: [round_[name] for round_ in seconds[warm_up:]] for name in sides}


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, then the least and the greatest."""
    return f"{statistics.median(values):.3g}{unit} ({min(values):.3g} to {max(values):.3g})"


def report(seconds: Mapping[str, Sequence[float]], top: str, bottom: str, target: str = "") -> None:
    """Prints the ratio of two sides, round by round."""
    ratios = [a / b for a, b in zip(seconds[top], seconds[bottom], strict=True)]
    times = " / ".join(_duration(statistics.median(seconds[name])) for name in (top, bottom))
    print(f"  {f'{top} / {bottom}':<48}{spread(ratios):<24}{times:<22}{target}", flush=True)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"
