"""The bound that two estimators reach in the same CPU time, on 784-600-600-600-10 and MNIST."""

from __future__ import annotations

import argparse
import time

import numpy as np
import tf_keras

import tfpacbayes as pb
from benchmarks import networks
from tfpacbayes.readers.sources import read_data
from tfpacbayes.training import feeding

_BATCH_SIZE = 250
_STEPS_PER_CHECK = 32


def train(model: tf_keras.Model, x: np.ndarray, y: np.ndarray, seconds: float) -> int:
    """Returns the number of steps. The first ones, which trace and compile, are not timed."""
    ends: list[float] = []

    def check(epoch: int, logs: object) -> None:
        ends.append(time.process_time())
        model.stop_training = ends[-1] - ends[0] >= seconds

    model.compile("adam", pb.PacBayesLoss(sample_size=len(y)))
    batches = feeding.batches(x, y, _BATCH_SIZE, seed=0).repeat()
    timer = tf_keras.callbacks.LambdaCallback(on_epoch_end=check)
    model.fit(batches, steps_per_epoch=_STEPS_PER_CHECK, epochs=10**6, callbacks=[timer], verbose=0)
    return len(ends) * _STEPS_PER_CHECK


def main() -> None:
    """Prints each estimator's steps and certificate."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.equal_time", description=__doc__)
    parser.add_argument("mnist", help="a folder of IDX files")
    parser.add_argument("--seconds", type=float, default=30)
    flags = parser.parse_args()
    examples = read_data(flags.mnist).train
    x, y = examples.x.reshape(-1, networks.INPUTS) / np.float32(255), examples.y
    for estimator in ("local", "reparameterization"):
        model = pb.convert(networks.mlp(networks.WIDE), estimator=estimator, seed=0)
        steps = train(model, x, y, flags.seconds)
        found = pb.certify(model, x, y, draws=len(y), seed=0, progress=False)
        print(
            f"{estimator}: {steps} steps, bound {found.error_bound:.3f}, "
            f"observed error {found.empirical_error:.3f}, KL {found.kl:,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
