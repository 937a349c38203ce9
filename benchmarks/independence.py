"""The false alarms, the misses and the CPU time of the checks for groups, copies and drift.

Each table is a CSV file whose last column is the label, which is an amount if it holds fractions.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import independence_cases as cases
from tfpacbayes.diagnostics.independence import Doubt, doubts
from tfpacbayes.readers.sources import read_data


def check(frame: pd.DataFrame, label: str = "y") -> tuple[list[Doubt], float]:
    """What the checks find, and their CPU seconds."""
    source = read_data(frame, label=label, regression=frame[label].dtype.kind == "f")
    started = time.process_time()
    return list(doubts(source, source.train)), time.process_time() - started


def _synthetic(seeds: range) -> None:
    for title, family in (
        ("False alarms", {name: (None, case) for name, case in cases.INDEPENDENT.items()}),
        ("Found, with no other warning", cases.DEPENDENT),
    ):
        print(title)
        total = 0
        for name, (expected, case) in family.items():
            found = [check(case(np.random.default_rng(seed)))[0] for seed in seeds]
            hits = sum(
                len(each) == 1 and expected in each[0].warning if expected else bool(each)
                for each in found
            )
            total += hits
            kinds = " ".join(sorted({doubt.kind for each in found for doubt in each}))
            print(f"  {name:<32}{hits:>3} of {len(seeds)}  {kinds}", flush=True)
        print(f"  {'In all':<32}{total:>3} of {len(seeds) * len(family)}")


def _large() -> None:
    for count, width in ((200_000, 20), (2000, 3000)):
        random = np.random.default_rng(0)
        frame = cases.shuffled(random, cases.people(random, count, 5, width, 0.3))
        _show(f"{len(frame):,} rows, {width:,} columns", *check(frame))


def _show(name: str, found: list[Doubt], seconds: float) -> None:
    print(f"{name:<32}{seconds:5.1f} s  {' '.join(doubt.kind for doubt in found)}", flush=True)


def main() -> None:
    """Prints a line for each table and each synthetic family."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.independence", description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="for each synthetic family")
    parser.add_argument("--first_seed", type=int, default=100)
    parser.add_argument("--large", action="store_true", help="also time two large grouped tables")
    flags = parser.parse_args()
    for path in flags.tables:
        frame = pd.read_csv(path)
        _show(path.stem, *check(frame, frame.columns[-1]))
    if flags.seeds:
        _synthetic(range(flags.first_seed, flags.first_seed + flags.seeds))
    if flags.large:
        _large()


if __name__ == "__main__":
    main()
