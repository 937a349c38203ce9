"""Default runs on tables, each in a new process and a new folder, in CPU seconds."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

from benchmarks import plain_keras
from benchmarks.reading import numbers
from benchmarks.timing import Side, cpu_timed, race, report

_SHAPES = ((20_000, 50), (1000, 1000), (1000, 3000))


def run(rounds: int) -> None:
    """Prints every ratio."""
    print("A default run")
    with tempfile.TemporaryDirectory() as folder:
        cancer = _saved(load_breast_cancer(as_frame=True).frame, folder)
        sides = {
            "breast cancer": _ours(cancer),
            "plain Keras": _program(plain_keras.__file__, cancer),
        }
        report(race(sides, rounds), *sides, "at most 1.5")

        sides = {f"{n:,} x {d:,}": _ours(_saved(numbers(n, d), folder)) for n, d in _SHAPES}
        long, wide, wider = sides
        # The imports are warm by now.
        seconds = race(sides, rounds, warm_up=False)
        report(seconds, wide, long, "at most 1")
        report(seconds, wider, wide, "at most 3")


def _saved(table: pd.DataFrame, folder: str) -> str:
    path = Path(folder, f"{table.shape[1]}.csv")
    table.to_csv(path, index=False)
    return str(path)


def _ours(table: str) -> Side:
    return _program("-m", "tfpacbayes.cli", "run", "--data", table, "--out")


def _program(*arguments: str) -> Side:
    """Python with these arguments, and then a folder to make."""

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            words = [sys.executable, *arguments, Path(folder, "out")]
            subprocess.run(words, check=True, capture_output=True)

    return cpu_timed(work)
