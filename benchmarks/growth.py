"""Time and memory at ten times the examples, the draws or the weights."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

import tfpacbayes as pb
from benchmarks import memory, networks, training
from benchmarks.certifying import first_certificate
from benchmarks.timing import Side, race, report, timed

_EXAMPLES = 60_000
_TEN_TIMES_WIDE = (2270, 2270, 2270)
_BATCH_SIZE = 250


def stream(count: int) -> tf.data.Dataset:
    """Distinct examples that are made as they are read."""
    x, y = map(tf.constant, networks.examples(_BATCH_SIZE))
    shifts = tf.data.Dataset.range(count // _BATCH_SIZE, output_type=tf.float32)
    return shifts.map(lambda shift: (x + shift / 2**12, y))


def run(rounds: int) -> None:
    """Prints every ratio."""
    model = pb.convert(networks.mlp(networks.FC_300_100), seed=0)
    model.compile("adam", pb.PacBayesLoss())
    small, large = stream(_EXAMPLES), stream(10 * _EXAMPLES)

    print("FC-300-100 on 600,000 streamed examples, against 60,000")
    _compare("fit", rounds, *(timed(functools.partial(_epoch, model, d)) for d in (small, large)))
    base = first_certificate(model, small, draws=1)
    _compare("certify", rounds, base, first_certificate(model, large, draws=1), with_memory=True)
    print("FC-300-100 at 600,000 draws, against 60,000")
    more = first_certificate(model, small, draws=10 * _EXAMPLES)
    _compare("certify", rounds, base, more, with_memory=True)

    print("12.1 million weights, against 1.2 million")
    nets = [networks.mlp(widths) for widths in (networks.WIDE, _TEN_TIMES_WIDE)]
    _compare("step", rounds, *(training.ours(net, _BATCH_SIZE, count=2500) for net in nets))
    few = stream(_EXAMPLES // 10)
    models = (pb.convert(net, seed=0) for net in nets)
    _compare("certify", rounds, *(first_certificate(m, few, draws=1) for m in models))


def _epoch(model: Any, dataset: tf.data.Dataset) -> None:
    model.fit(dataset, verbose=0)


def _compare(name: str, rounds: int, small: Side, large: Side, with_memory: bool = False) -> None:
    report(race({name: small, f"{name} x10": large}, rounds), f"{name} x10", name, "at most 10")
    if with_memory:
        rises = [f"{memory.peak_rise(side) / memory.MIB:.0f} MiB" for side in (large, small)]
        print(f"  added memory at its peak: {' / '.join(rises)}", flush=True)
