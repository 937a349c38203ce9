"""Default runs on 100,000 and on a million rows of a mixed table."""

from __future__ import annotations

import tempfile

from benchmarks.memory import MIB
from benchmarks.reading import mixed
from benchmarks.timing import race
from benchmarks.whole_runs import compare, default_run, saved

_ROWS, _COLUMNS = (1_000_000, 100_000), 20


def run(rounds: int) -> None:
    """Prints the times, and each peak of memory."""
    print(f"A default run on {_COLUMNS} columns")
    with tempfile.TemporaryDirectory() as folder:
        table = mixed(max(_ROWS), _COLUMNS)
        sides = {f"{n:,} rows": default_run(saved(table[:n], folder)) for n in _ROWS}
        usages = race(sides, rounds, warm_up=False)
    compare(usages, *sides, "at most 10")
    peaks = [f"{max(one.memory for one in each) / MIB:,.0f} MiB" for each in usages.values()]
    print(f"  memory at its peak: {' / '.join(peaks)}", flush=True)
