"""Whether the bound holds on people that a run never saw, over repeated splits.

Each split hides some groups of a CSV file, gives the others to the default run, and measures the
exported model on the hidden ones. The label is the last column.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfpacbayes as pb
from tfpacbayes.pipeline import quiet


def bound_and_error(
    table: pd.DataFrame, group: str, hidden: int, seed: int, *, by_row: bool
) -> tuple[float, float]:
    """The certified bound, and the mean over the hidden groups of their error rates."""
    label = table.columns[-1]
    unseen = table[group].isin(
        np.random.default_rng(seed).permutation(table[group].unique())[:hidden]
    )
    units = {"ignore": [group], "independent": True} if by_row else {"group": group}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        result = pb.pipeline.run(
            table[~unseen], label=label, seed=seed, out=Path(folder, "run"), **units
        )
        predicted = pb.predict(result.export, table[unseen].drop(columns=[group, label]))
    wrong = table[label][unseen].astype(str) != np.asarray(predicted, str)
    return result.certificate.error_bound, float(wrong.groupby(table[group]).mean().mean())


def main() -> None:
    """Prints a row for each split, and how many bounds were below the error."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.groups", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--group", required=True)
    parser.add_argument("--hidden", type=int, required=True, help="How many groups to hide.")
    parser.add_argument("--above", type=float, help="Makes a numeric label two classes.")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--by_row", action="store_true", help="Ignore the groups, wrongly.")
    flags = parser.parse_args()
    quiet.silence()
    table = pd.read_csv(flags.table)
    if flags.above is not None:
        table[table.columns[-1]] = np.where(table.iloc[:, -1] > flags.above, "high", "low")
    found = []
    for seed in range(flags.splits):
        found.append(bound_and_error(table, flags.group, flags.hidden, seed, by_row=flags.by_row))
        print(f"Split {seed}: bound {found[-1][0]:.3f}, error {found[-1][1]:.3f}", flush=True)
    bounds, errors = np.transpose(found)
    print(f"Medians: bound {np.median(bounds):.3f}, error {np.median(errors):.3f}")
    print(f"The bound was below the error in {np.sum(bounds < errors)} of {len(found)} splits.")


if __name__ == "__main__":
    main()
