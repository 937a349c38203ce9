"""A whole call of `certify`, beside one plain forward pass over the same examples."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfpacbayes as pb
from benchmarks import networks
from benchmarks.timing import Side, race, report, timed
from tfpacbayes.certification import sampler

_EXAMPLES = 60_000
_BATCH_SIZE = 250


def forward_pass(net: keras.Model, x: np.ndarray) -> Side:
    """A traced network, with no Keras loop around it: quicker than `predict`."""
    spec = tf.TensorSpec((None, *x.shape[1:]))
    graph = tf.function(lambda batch: net(batch, training=False)).get_concrete_function(spec)
    return timed(lambda: [graph(batch).numpy() for batch in np.split(x, len(x) // _BATCH_SIZE)])


def first_certificate(model: Any, *data: Any, **options: Any) -> Side:
    """With the audit, both readings of the data, and the tracing that a second one is spared."""

    def certify() -> None:
        sampler._idle.clear()
        pb.certify(model, *data, progress=False, **options)

    return timed(certify)


def run(rounds: int) -> None:
    """Prints every ratio."""
    cases = {
        "784-600-600-600-10": (networks.mlp(networks.WIDE), _EXAMPLES, "at most 12"),
        "the MNIST record": (networks.record(), _EXAMPLES, "at most 40"),
        # This one is slow. With fewer examples, the checks and the tracing weigh more in its ratio.
        "a learned CNN": (networks.cnn(), _EXAMPLES // 10, "at most 5"),
    }
    for name, case in cases.items():
        compare(name, *case, rounds)


def compare(name: str, net: keras.Model, count: int, target: str, rounds: int) -> None:
    """Prints the ratio for one network, with three passes of draws."""
    x, y = networks.examples(count)
    print(f"Certifying {name}: {count:,} examples, {3 * count:,} draws")
    ours = first_certificate(pb.convert(net, seed=0), x, y, draws=3 * count)
    seconds = race({"certify": ours, "forward pass": forward_pass(net, x)}, rounds)
    report(seconds, "certify", "forward pass", target)
