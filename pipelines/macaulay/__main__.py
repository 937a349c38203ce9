"""Runs MacAulay's experiment: python -m pipelines.macaulay --data=MNIST_FOLDER."""

from __future__ import annotations

import sys
from pathlib import Path

from absl import app, flags, logging

from pipelines.macaulay import experiment
from pipelines.macaulay.recipe import MacAulay
from tfpacbayes.readers.sources import read_data

DATA = flags.DEFINE_string("data", "tfds:mnist", "A folder of MNIST's IDX files, or tfds:mnist.")
OUT = flags.DEFINE_string("out", "runs/macaulay", "The pipeline's folder.")
EPOCHS = flags.DEFINE_integer("pretraining_epochs", 20, "Epochs of SGD.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", 20_000, "Steps of Adam on the bound.", lower_bound=2)
TRIALS = flags.DEFINE_integer("trials", 0, "Searches the prior and the schedule.", lower_bound=0)
SEED = flags.DEFINE_integer("seed", 0, "Fixes the whole run.", lower_bound=0)


def main(_: list[str]) -> None:
    """Prints the certificate and the table."""
    logging.set_verbosity(logging.WARNING)
    method = MacAulay(pretraining_epochs=EPOCHS.value, steps=STEPS.value, search=TRIALS.value > 0)
    try:
        source = read_data(DATA.value)
        print(experiment.run(source, Path(OUT.value), method, trials=TRIALS.value, seed=SEED.value))
    except (ValueError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    app.run(main)
