"""Default runs on tables, each in a new process and a new folder."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
from sklearn.datasets import load_breast_cancer

from benchmarks import plain_keras
from benchmarks.reading import numbers
from benchmarks.timing import race, report

_SHAPES = ((20_000, 50), (1000, 1000), (1000, 3000))


class Usage(NamedTuple):
    """What a process took: seconds on the clock and of the CPU, and resident bytes at its peak."""

    wall: float
    cpu: float
    memory: int


def run(rounds: int) -> None:
    """Prints every ratio."""
    print("A default run")
    with tempfile.TemporaryDirectory() as folder:
        cancer = saved(load_breast_cancer(as_frame=True).frame, folder)
        sides = {
            "breast cancer": default_run(cancer),
            "plain Keras": _program(plain_keras.__file__, cancer),
        }
        compare(race(sides, rounds), *sides, "at most 1.2")

        sides = {f"{n:,} x {d:,}": default_run(saved(numbers(n, d), folder)) for n, d in _SHAPES}
        long, wide, wider = sides
        # The imports are warm by now.
        usages = race(sides, rounds, warm_up=False)
        compare(usages, wide, long, "at most 1")
        compare(usages, wider, wide, "at most 3")


def compare(usages: Mapping[str, Sequence[Usage]], top: str, bottom: str, target: str) -> None:
    """Prints the ratios of two sides' wall times and CPU times."""
    for clock in ("wall", "cpu"):
        seconds = {name: [getattr(one, clock) for one in each] for name, each in usages.items()}
        report(seconds, top, bottom, f"{target} ({clock})")


def saved(table: pd.DataFrame, folder: str) -> str:
    """The path of a new CSV file."""
    path = Path(folder, "{}x{}.csv".format(*table.shape))
    table.to_csv(path, index=False)
    return str(path)


def default_run(table: str) -> Callable[[], Usage]:
    """A side that runs the command with no flags."""
    return _program("-m", "tfpacbayes.cli", "run", "--data", table, "--out")


def _program(*arguments: str) -> Callable[[], Usage]:
    """Python with these arguments, and then a folder to make."""

    def side() -> Usage:
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
            words = [sys.executable, *arguments, Path(folder, "out")]
            started, cpu, peak = time.perf_counter(), sum(os.times()[2:4]), 0
            process = psutil.Popen(words, stdout=log, stderr=subprocess.STDOUT)
            while process.poll() is None:  # The kernel's own peak may be that of this parent.
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
            if process.returncode:
                raise RuntimeError(Path(log.name).read_text())
            return Usage(time.perf_counter() - started, sum(os.times()[2:4]) - cpu, peak)

    return side
