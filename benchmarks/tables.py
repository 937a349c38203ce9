"""The default run's bound beside scikit-learn's hold-out bound, as medians over seeds.

Each table is a CSV file whose last column is the label. Both sides count every row, so ours
declares natural duplicates. Each of our runs has a new folder, and is one attempt on its own.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import io
import multiprocessing
import statistics
import tempfile
from pathlib import Path

import pandas as pd

import tfpacbayes as pb
from benchmarks import holdout_baseline
from tfpacbayes.pipeline import quiet


def both_bounds(path: Path, seed: int, encoder: str | None) -> tuple[float, float]:
    """Ours, from the whole pipeline, and the baseline's."""
    quiet.silence()
    table = pd.read_csv(path)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        label = table.columns[-1]
        result = pb.pipeline.run(
            path,
            label=label,
            encoder=encoder,
            natural_duplicates=True,
            seed=seed,
            out=Path(folder, "run"),
        )
    return result.certificate.error_bound, holdout_baseline.bound(table, seed)


def main() -> None:
    """Prints a row for each table, and the geometric mean of the ratios."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--encoder", help="For tables of text.")
    flags = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(flags.processes, context) as pool:
        pending = {
            path: [
                pool.submit(both_bounds, path, seed, flags.encoder) for seed in range(flags.seeds)
            ]
            for path in flags.tables
        }
        print(f"{'Table':<20}{'Ours':>8}{'Baseline':>10}{'Ratio':>7}  Ours, by seed")
        ratios = []
        for path, runs in pending.items():
            ours, theirs = zip(*(run.result() for run in runs), strict=True)
            middle, baseline = statistics.median(ours), statistics.median(theirs)
            ratios.append(middle / baseline)
            each = " ".join(f"{bound:.4f}" for bound in ours)
            print(
                f"{path.stem:<20}{middle:8.4f}{baseline:10.4f}{ratios[-1]:7.3f}  {each}", flush=True
            )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, greatest {max(ratios):.3f}")


if __name__ == "__main__":
    main()
