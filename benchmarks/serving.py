"""`predict` on raw rows of a default export, beside scikit-learn's boosted trees on the same rows.

The tables are in `$TFPACBAYES_SHARED/tables`, each a CSV file whose last column is the label.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import tfpacbayes as pb
from benchmarks.timing import race, report, timed

_TABLES = ("adult.csv", "online_shoppers.csv")
_ROWS, _SINGLE_CALLS = 100_000, 20


def run(rounds: int) -> None:
    """Makes a default export of each table, and prints its ratios."""
    for name in _TABLES:
        path = Path(os.environ.get("TFPACBAYES_SHARED", "."), "tables", name)
        if not path.exists():
            print(f"Predicting: skipped, as there is no {path}")
            continue
        table = pd.read_csv(path)
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            flags = {"label": table.columns[-1], "out": Path(folder, "run")}
            export = pb.pipeline.run(path, natural_duplicates=True, **flags).pushed
            size = sum(file.stat().st_size for file in export.rglob("*") if file.is_file())
            print(f"Predicting with the default export of {name}, of {size / 1e6:.2g} MB")
            compare(export, table, rounds)


def compare(export: Path, table: pd.DataFrame, rounds: int) -> None:
    """Prints the ratios for many rows, in a first call and in a later one, and for one row."""
    warnings.filterwarnings("ignore", "The column")  # Of rare categories.
    rows = table.iloc[:, :-1].sample(_ROWS, replace=True, random_state=0, ignore_index=True)
    ours, theirs = functools.partial(pb.predict, export), _boosting(table)

    def first_call() -> float:
        copy = shutil.copytree(export, tempfile.mkdtemp(dir=export.parent), dirs_exist_ok=True)
        return timed(lambda: pb.predict(copy, rows))()

    sides = {
        f"{_ROWS:,} rows, with loading": first_call,
        f"{_ROWS:,} rows": timed(lambda: ours(rows)),
        "boosting": timed(lambda: theirs(rows)),
    }
    seconds = race(sides, rounds)
    for name in list(sides)[:2]:
        report(seconds, name, "boosting", "at most 2")
    row = rows[:1]
    sides = {"one row": timed(lambda: ours(row)), "boosting": timed(lambda: theirs(row))}
    report(race(sides, rounds * _SINGLE_CALLS), *sides, "at most 5")


def _boosting(table: pd.DataFrame) -> Callable[[pd.DataFrame], np.ndarray]:
    """Its predictions at its default settings. All that it needs is text as pandas's categories."""
    x = table.iloc[:, :-1]
    types = dict.fromkeys(x.select_dtypes(exclude=["number", "bool"]), "category")
    model = HistGradientBoostingClassifier(random_state=0).fit(x.astype(types), table.iloc[:, -1])
    return lambda rows: model.predict(rows.astype(types))
