"""A training step through `fit`, beside plain Keras and stock TensorFlow Probability."""

from __future__ import annotations

import functools
import math
from typing import Any

import keras
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

import tfpacbayes as pb
from benchmarks import networks, timing
from benchmarks.timing import Side, race, report

STOCK = {
    "local": tfp.layers.DenseLocalReparameterization,
    "flipout": tfp.layers.DenseFlipout,
    "reparameterization": tfp.layers.DenseReparameterization,
}
_EXAMPLES, _FOR_ATTENTION = 10_000, 3_200


def step(
    model: Any, batch_size: int, loss: Any = None, count: int = _EXAMPLES, *, adam: bool = False
) -> Side:
    """The seconds of one step of SGD with momentum, or of Adam, averaged over an epoch."""
    family = keras if isinstance(model, keras.Model) else tf_keras
    loss = loss or family.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(family.optimizers.Adam() if adam else family.optimizers.SGD(1e-3, 0.9), loss)
    x, y = networks.examples(count)
    clock: list[float] = []

    def read_clock(epoch: int, logs: Any) -> None:
        clock.append(timing.clock())

    timer = family.callbacks.LambdaCallback(on_epoch_begin=read_clock, on_epoch_end=read_clock)

    def side() -> float:
        model.fit(x, y, batch_size=batch_size, verbose=0, callbacks=[timer])
        return (clock[-1] - clock[-2]) / math.ceil(count / batch_size)

    return side


def ours(net: keras.Model, batch_size: int, count: int = _EXAMPLES, **options: Any) -> Side:
    """`step` for the converted network, with every default."""
    return step(pb.convert(net, seed=0, **options), batch_size, pb.PacBayesLoss(), count)


def run(rounds: int) -> None:
    """Prints every ratio."""
    print("Training step: 784-600-600-600-10, batch 250, Gaussian prior")
    wide = functools.partial(networks.mlp, networks.WIDE)
    untied = pb.convert(wide(), seed=0)
    untied.tie_variances = False
    sides = {
        "plain Keras": step(wide(), 250),
        "local, untied": step(untied, 250, pb.PacBayesLoss()),
        "plain Keras, Adam": step(wide(), 250, adam=True),
        "local, Adam": step(pb.convert(wide(), seed=0), 250, pb.PacBayesLoss(), adam=True),
    }
    for name, layer in STOCK.items():
        sides[name] = ours(wide(), 250, estimator=name)
        stock = functools.partial(layer, kernel_divergence_fn=_stock_kl)
        sides[f"stock {name}"] = step(networks.stock_mlp(networks.WIDE, stock), 250)
    seconds = race(sides, rounds)
    for name in (*STOCK, "local, untied"):
        report(seconds, name, "plain Keras", "at most 1.35" if name == "local" else "")
    report(seconds, "local, Adam", "plain Keras, Adam")
    for name in STOCK:
        report(seconds, f"stock {name}", name, "at least 1.5")
    for name in ("flipout", "reparameterization"):
        report(seconds, f"stock {name}", "local")

    print("Training step: FC-300-100, batch 100, spike-and-slab")
    net, prior = networks.mlp(networks.FC_300_100), pb.SpikeAndSlab()
    naive = functools.partial(tfp.layers.DenseFlipout, kernel_divergence_fn=_naive_mixture_kl)
    sides = {
        "stock flipout": step(networks.stock_mlp(networks.FC_300_100, naive), 100),
        "local": ours(net, 100, prior=prior),
        "flipout": ours(net, 100, prior=prior, estimator="flipout"),
    }
    seconds = race(sides, rounds)
    for name in ("local", "flipout"):
        report(seconds, "stock flipout", name, "at least 2")

    print("Training step: a transformer of two blocks, batch 100, Gaussian prior")
    sides = {
        "plain Keras": step(networks.transformer(), 100, count=_FOR_ATTENTION),
        "traced": ours(networks.transformer(), 100, count=_FOR_ATTENTION),
    }
    report(race(sides, rounds), "traced", "plain Keras")


def _stock_kl(posterior: Any, prior: Any, sample: Any) -> tf.Tensor:
    return tfp.distributions.kl_divergence(posterior, prior) / _EXAMPLES


def _naive_mixture_kl(posterior: Any, prior: Any, sample: Any) -> tf.Tensor:
    """The mixture's bound as one would first write it: a KL to each component, then logsumexp."""
    normal = posterior.distribution
    components = pb.SpikeAndSlab().components(normal.loc.shape[0]).each()
    terms = [
        math.log(weight) - normal.kl_divergence(tfp.distributions.Normal(0.0, stddev))
        for weight, stddev, _ in components
    ]
    return -tf.reduce_sum(tf.reduce_logsumexp(tf.stack(terms), axis=0)) / _EXAMPLES
