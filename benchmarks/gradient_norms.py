"""The cost of gradient norms against a forward pass, and memory against the number of draws.

Run as `python benchmarks/gradient_norms.py`. The two sides alternate, and each figure is a median.
"""

from __future__ import annotations

import argparse
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

import tfpacbayes as pb
from tfpacbayes.complexity import architectures, draw_from_prior, squared_gradient_norms
from tfpacbayes.complexity.gradient_norms import Probe

BATCH = 256
CASES = [
    ("linear", (784,), 60_000),
    ("mlp2", (784,), 60_000),
    ("mlp5", (784,), 60_000),
    ("cnn3", (32, 32, 3), 4096),
    ("resnet18", (32, 32, 3), 64),
]


def trace_forward(net: Any, x: np.ndarray) -> Callable[[], np.ndarray]:
    """A compiled forward pass over `x`, with no Keras loop around it."""
    spec = tf.TensorSpec((None, *x.shape[1:]))
    run = tf.function(lambda batch: net(batch, training=False)).get_concrete_function(spec)
    starts = range(0, len(x), BATCH)
    return lambda: np.concatenate([run(tf.convert_to_tensor(x[i : i + BATCH])) for i in starts])


def compare(sides: list[Callable[[], Any]], repeats: int) -> list[tuple[float, float]]:
    """The wall and the CPU seconds of each side."""
    samples: list[list[tuple[float, float]]] = [[] for _ in sides]
    for _ in range(repeats + 1):
        for side, record in zip(sides, samples, strict=True):
            wall, cpu = time.perf_counter(), time.process_time()
            side()
            record.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [
        (statistics.median(t[0] for t in s[1:]), statistics.median(t[1] for t in s[1:]))
        for s in samples
    ]


def examples(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Random inputs and labels."""
    rng = np.random.default_rng(0)
    return rng.random((count, *shape), dtype=np.float32), rng.integers(
        10, size=count, dtype=np.int32
    )


def report_time(name: str, shape: tuple[int, ...], count: int, repeats: int) -> None:
    """Prints the ratios for a traced pass, as each prior draw pays it, and for a whole call."""
    net = architectures.build(name, shape, 10)
    x, y = examples(shape, count)
    probe = Probe(net, x, loss="nll", batch_size=BATCH)
    forward, norms, first_forward, first_norms = compare(
        [
            trace_forward(net, x),
            lambda: probe.measure(x, y),
            lambda: trace_forward(net, x)(),
            lambda: squared_gradient_norms(net, x, y, batch_size=BATCH),
        ],
        repeats,
    )
    ratios = np.concatenate([np.divide(norms, forward), np.divide(first_norms, first_forward)])
    columns = "".join(f"{ratio:9.2f}" for ratio in ratios)
    print(f"{name:9}{count:9}{forward[0]:11.3f}{norms[0]:9.3f}{columns}", flush=True)


def report_memory() -> None:
    """Prints the peak of Python's and NumPy's memory, and the size of the whole process."""
    net = architectures.build("mlp2", (784,), 10)
    x, y = examples((784,), 2000)
    print("\ndraws  peak allocated MiB  process MiB   (mlp2, 2000 examples)")
    for index, draws in enumerate((2, 10, 100, 1000)):
        tracemalloc.start()
        draw_from_prior(net, x, y, prior=pb.Gaussian(0.1), draws=draws, repaired=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if index:  # The first call only warms up.
            size = psutil.Process().memory_info().rss
            print(f"{draws:5} {peak / 2**20:19.1f} {size / 2**20:12.0f}", flush=True)


def main() -> None:
    """Runs both parts."""
    names = [name for name, _, _ in CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="*", default=names, choices=names)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--memory", action=argparse.BooleanOptionalAction, default=True)
    flags = parser.parse_args()
    print(f"{'traced ratio':>56}{'with tracing':>18}")
    print("network   examples  forward s  norms s     wall      CPU     wall      CPU")
    for name, shape, count in CASES:
        if name in flags.networks:
            report_time(name, shape, count, flags.repeats)
    if flags.memory:
        report_memory()


if __name__ == "__main__":
    main()
