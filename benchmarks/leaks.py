"""What repeated fits, certificates and trials leave behind in one process."""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from benchmarks import memory, networks

_WARM_UP = 2


def run(rounds: int) -> None:
    """Prints the rise for each repetition. A model and its optimiser's state take 32 MiB."""
    x, y = networks.examples(1000)

    def trained(model: Any = None) -> Any:
        if model is None:
            model = pb.convert(networks.mlp(networks.WIDE))
            model.compile("adam", pb.PacBayesLoss())
        model.fit(x, y, batch_size=250, verbose=0)
        return model

    def plain() -> None:
        model = networks.stock_mlp(networks.WIDE, tf_keras.layers.Dense)
        model.compile("adam", "sparse_categorical_crossentropy")
        trained(model)

    def build(hp: Any) -> Any:
        prior = pb.tuning.gaussian(hp, stddev=(0.01, 0.1))
        return pb.convert(networks.mlp(networks.WIDE), prior=prior)

    def search() -> None:
        with tempfile.TemporaryDirectory() as folder:
            tuner = pb.Tuner(build, directory=folder, max_trials=2, oracle="random")
            tuner.search(x, y, batch_size=250, verbose=0)

    model = trained()
    print("Left behind by each repetition, with 784-600-600-600-10")
    _repeat("fit of one model", lambda: trained(model), 4 * rounds)
    _repeat("certify", lambda: pb.certify(model, x, y, draws=1, progress=False), 4 * rounds)
    _repeat("new model, fit and certify", lambda: pb.certify(trained(), x, y, draws=1), rounds)
    _repeat("new plain tf_keras model and fit", plain, rounds)
    _repeat("search of two trials", search, rounds)


def _repeat(name: str, work: Callable[[], Any], times: int) -> None:
    states = []
    for count in (_WARM_UP, times):
        for _ in range(count):
            work()
        gc.collect()
        states.append((memory.in_use(), sum(type(item) is _Graph for item in gc.get_objects())))
    size, graphs = ((after - before) / times for before, after in zip(*states, strict=True))
    print(f"  {name:<48}{size / memory.MIB:+.2f} MiB, {graphs:+.1f} graphs", flush=True)


_Graph = type(tf.function(lambda: None, autograph=False).get_concrete_function().graph)
