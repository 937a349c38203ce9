"""Times tfpacbayes beside its baselines, on whichever device TensorFlow finds.

The sides of a ratio take turns. Each line gives the median ratio of the rounds with the least and
the greatest, then the median times, then the target.
"""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import time
import warnings

from benchmarks import timing

_ROUNDS = {
    "training": 15,
    "certifying": 3,
    "draws": 3,
    "startup": 9,
    "growth": 4,
    "leaks": 6,
    "reading": 5,
    "whole_runs": 3,
    "large_runs": 1,
    "serving": 3,
}


def main() -> None:
    """Runs the parts that are asked for."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(_ROUNDS)}; by default all")
    parser.add_argument("--rounds", type=int, help="how often each side runs")
    parser.add_argument("--cpu_seconds", action="store_true", help="for a busy machine")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(_ROUNDS):
        parser.error(f"unknown parts {sorted(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.filterwarnings("ignore", module="tensorflow_probability|tf_keras")
    if flags.cpu_seconds:
        timing.clock = time.process_time
    import tensorflow as tf

    gpus = len(tf.config.list_physical_devices("GPU"))
    print(f"TensorFlow {tf.__version__}, {os.cpu_count()} {platform.machine()} cores, {gpus} GPUs")
    for part in flags.parts or _ROUNDS:
        importlib.import_module(f"benchmarks.{part}").run(flags.rounds or _ROUNDS[part])


if __name__ == "__main__":
    main()
