"""Compares priors and objectives on two-class MNIST: python -m pipelines.study --data=MNIST."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from absl import app, flags

import tfpacbayes as pb
from pipelines.study.comparison import study

DATA = flags.DEFINE_string("data", "tfds:mnist", "A folder of MNIST's IDX files, or tfds:mnist.")
OUT = flags.DEFINE_string("out", "runs/study", "Where the table and the plot go.")
EPOCHS = flags.DEFINE_integer("epochs", 20, "Of each posterior.", lower_bound=1)
SEEDS = flags.DEFINE_integer("seeds", 3, "Runs of each row.", lower_bound=1)


def main(_: list[str]) -> None:
    """Prints the table."""
    try:
        train = pb.read_data(DATA.value).train
    except pb.DataError as error:
        sys.exit(str(error))
    x, y = np.asarray(train.x), train.y >= 5
    print(study(x, y, Path(OUT.value), epochs=EPOCHS.value, seeds=SEEDS.value).round(4).to_string())


if __name__ == "__main__":
    app.run(main)
