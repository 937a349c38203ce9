"""Reading a CSV file, beside pandas.read_csv, in CPU seconds."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfpacbayes as pb
from benchmarks.timing import cpu_timed, race, report

_ROWS, _COLUMNS = 200_000, 20
# The safer parser may take three times as long as Arrow's, with which the ratios were 2 and 3.4.
_TARGETS = {"numbers": "at most 6", "mixed": "at most 10"}


def numbers(rows: int, columns: int) -> pd.DataFrame:
    """Two Gaussian classes, to four decimals."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)
    x = rng.normal(size=(2, columns))[y] / 4 + rng.normal(size=(rows, columns))
    return pd.DataFrame(x.round(4)).add_prefix("f").assign(label=y)


def mixed(rows: int, columns: int) -> pd.DataFrame:
    """The same, with a quarter of the columns as words and 2% of the other cells missing."""
    table, rng = numbers(rows, columns), np.random.default_rng(1)
    for position, name in enumerate(table.columns[:-1]):
        if position % 4:
            table[name] = table[name].mask(rng.random(rows) < 0.02)
        else:
            table[name] = rng.choice(["north", "south east", "Paris, Texas", "other"], rows)
    return table


def run(rounds: int) -> None:
    """Prints a ratio for each kind of table."""
    print(f"Reading {_ROWS:,} rows of {_COLUMNS} columns")
    with tempfile.TemporaryDirectory() as folder:
        for make in (numbers, mixed):
            path = Path(folder, "table.csv")
            make(_ROWS, _COLUMNS).to_csv(path, index=False, na_rep="NA")
            readers = {make.__name__: pb.read_data, "pandas.read_csv": pd.read_csv}
            sides = {name: cpu_timed(functools.partial(f, path)) for name, f in readers.items()}
            report(race(sides, rounds), *sides, _TARGETS[make.__name__])
