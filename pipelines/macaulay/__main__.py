"""Runs MacAulay's experiment: python -m pipelines.macaulay --data=MNIST_FOLDER."""

from __future__ import annotations

import sys
from pathlib import Path

from absl import app, flags, logging

from pipelines.macaulay import experiment
from tfpacbayes.data.sources import read_source
from tfpacbayes.errors import DataError

DATA = flags.DEFINE_string("data", "tfds:mnist", "A folder of MNIST's IDX files, or tfds:mnist.")
OUT = flags.DEFINE_string("out", "runs/macaulay", "Where the export and the figures go.")
EPOCHS = flags.DEFINE_integer("pretraining_epochs", 20, "Epochs of SGD.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", 20_000, "Steps of Adam on the bound.", lower_bound=2)
SEED = flags.DEFINE_integer("seed", 0, "Fixes the whole run.", lower_bound=0)


def main(_: list[str]) -> None:
    """Prints the certificate and the table."""
    logging.set_verbosity(logging.WARNING)
    out = Path(OUT.value)
    if (out / "model").exists():
        sys.exit(f"{out} already holds a run. Choose another folder with --out.")
    try:
        source = read_source(DATA.value)
    except DataError as error:
        sys.exit(str(error))
    print(
        experiment.run(
            source, out, pretraining_epochs=EPOCHS.value, steps=STEPS.value, seed=SEED.value
        )
    )


if __name__ == "__main__":
    app.run(main)
