"""What the default run certifies for a recall, a regression and abstention, over several seeds.

The folder holds online_shoppers.csv, concrete.csv and adult.csv. Every row counts, so the runs
declare natural duplicates. Each has a new folder, and is one attempt on its own.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import statistics
import tempfile
from pathlib import Path
from typing import Any

import tfpacbayes as pb
from tfpacbayes.pipeline import quiet

# For each table: the goal, and the guarantee that is left free.
TASKS: dict[str, tuple[dict[str, Any], str]] = {
    "online_shoppers": ({"label": "Revenue", "min_recall": {"TRUE": 0.8}}, "precision"),
    "concrete": ({"label": "compressive_strength_mpa", "regression": True}, "within"),
    "adult": ({"label": "income", "abstain": True, "max_error": 0.05}, "answered"),
}


def certified(path: Path, seed: int) -> float:
    """The free guarantee's bound, or for a regression its tolerance."""
    goals, free = TASKS[path.stem]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        result = pb.pipeline.run(
            path, natural_duplicates=True, seed=seed, out=Path(folder, "run"), **goals
        )
    if result.pushed is None:
        raise SystemExit(f"{path.stem}, seed {seed}: {result.reason}")
    (guarantee,) = (found for found in result.certificate.guarantees if found.measure == free)
    print(
        f"{path.stem}, seed {seed}: {guarantee} {result.certificate.remark(guarantee)}", flush=True
    )
    return result.certificate.tolerance or guarantee.bound


def main() -> None:
    """Prints each run's guarantee, and each table's median."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.measures", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    quiet.silence()
    for name in flags.tables:
        found = [certified(flags.folder / f"{name}.csv", seed) for seed in range(flags.seeds)]
        print(
            f"{name}: median {statistics.median(found):.4f}, {min(found):.4f} to {max(found):.4f}"
        )


if __name__ == "__main__":
    main()
