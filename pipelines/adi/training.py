"""Trains a Gaussian posterior on Alquier's objective with lambda = m: mean NLL + KL / m.

`tfpacbayes.convert` builds only models that can be certified, and the paper's ResNets cannot be:
their batch normalisation is fitted without a KL. So all the paper's networks share this loop.
"""

from __future__ import annotations

import dataclasses
import io
import json
import math
import pathlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from pipelines.adi.datasets import Dataset, Split
from pipelines.adi.store import Record
from tfpacbayes.bounds.divergences import gaussian_kl
from tfpacbayes.storage import write_file

# The paper does not say where the posterior starts. Its KL for wide priors grows like
# log(prior scale / 0.1) per weight, which suggests this ceiling on the first scale.
_WIDEST_START = 0.1
_POOL_MARGIN = 2**17
_FEWEST_DRAWS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. "sgd" is the paper's setting for MLPs and "adam" its setting for ResNets."""

    optimizer: str
    epochs: int
    batch_size: int = 128
    steps_per_epoch: int | None = None
    evaluation_examples: int | None = None
    seed: int = 0


class Posterior:
    """A mean and a scale for each kernel and bias of `net`, under the prior N(0, stddev^2).

    They are kept in two flat vectors, which makes a step of a small network several times faster.
    """

    def __init__(self, net: keras.Model, stddev: float) -> None:
        self.net, self.stddev = net, stddev
        drawn = [v for v in net.trainable_variables if _is_drawn(v)]
        self.mean = tf.Variable(np.concatenate([v.numpy().ravel() for v in drawn]))
        self.size = int(self.mean.shape[0])
        self.sizes = [math.prod(v.shape) for v in drawn]
        self.log_scale = tf.Variable(tf.fill([self.size], math.log(min(stddev, _WIDEST_START))))
        self.plain = [tf.Variable(v.numpy()) for v in net.trainable_variables if not _is_drawn(v)]
        self.statistics = [tf.Variable(v.numpy()) for v in net.non_trainable_variables]
        self.parameters = [self.mean, self.log_scale, *self.plain]

    def loss(self, x: Any, y: Any, noise: Any) -> Any:
        """The mean NLL at the weights mean + scale * noise."""
        logits = self.logits(x, noise)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits))

    def logits(self, x: Any, noise: Any) -> Any:
        """Batch normalisation uses the batch, since each draw of weights has other statistics."""
        drawn = iter(tf.split(self.mean + tf.exp(self.log_scale) * noise, self.sizes))
        plain = iter(self.plain)
        weights = [
            tf.reshape(next(drawn if _is_drawn(v) else plain), v.shape)
            for v in self.net.trainable_variables
        ]
        logits, _ = self.net.stateless_call(
            weights, list(map(tf.identity, self.statistics)), x, training=True
        )
        return logits

    def kl_without_constants(self) -> Any:
        second_moment = tf.square(self.mean) + tf.square(tf.exp(self.log_scale))
        return tf.reduce_sum(second_moment * (0.5 / self.stddev**2) - self.log_scale)

    def kl(self) -> float:
        """The KL to the prior, in float64."""
        mean, log_scale = (v.numpy().astype(np.float64) for v in (self.mean, self.log_scale))
        return float(gaussian_kl(mean, np.exp(log_scale), 0, self.stddev).sum())


def _is_drawn(variable: Any) -> bool:
    return variable.name in ("kernel", "bias")


def train(
    net: keras.Model, data: Dataset, stddev: float, recipe: Recipe, checkpoint: pathlib.Path
) -> Record:
    """Trains from `checkpoint` if it fits the recipe, saves it after each epoch, and evaluates."""
    posterior = Posterior(net, stddev)
    m, batch = len(data.train[1]), recipe.batch_size
    steps = min(math.ceil(m / batch), recipe.steps_per_epoch or m)
    sgd = recipe.optimizer == "sgd"
    optimizer = keras.optimizers.SGD(0.01, momentum=0.9) if sgd else keras.optimizers.Adam(0.001)
    optimizer.build(posterior.parameters)
    state = [*posterior.parameters, *posterior.statistics, *optimizer.variables]

    # XLA speeds up the element-wise work of an MLP, but its CPU convolutions are slower.
    @tf.function(jit_compile=sgd)
    def step(x: Any, y: Any, noise: Any) -> Any:
        with tf.GradientTape() as tape:
            nll = posterior.loss(x, y, noise)
            objective = nll + posterior.kl_without_constants() / m
        optimizer.apply(tape.gradient(objective, posterior.parameters), posterior.parameters)
        return nll

    @tf.function
    def run_epoch(x: Any, y: Any, batches: Any, pool: Any, offsets: Any) -> Any:
        total = 0.0
        for i in tf.range(steps):
            noise = tf.slice(pool, [offsets[i]], [posterior.size])
            total += step(tf.gather(x, batches[i]), tf.gather(y, batches[i]), noise)
        return total

    # A longer run continues a shorter one, so the number of epochs is not part of the key.
    key = dataclasses.replace(recipe, epochs=0, evaluation_examples=None)
    signature = json.dumps([net.name, stddev, data.digest, repr(key)])
    x, y = map(tf.constant, data.train)
    curve = _restore(checkpoint, signature, recipe.epochs, state)
    for epoch in range(len(curve), recipe.epochs):
        if not sgd:
            optimizer.learning_rate.assign(0.001 / 2 ** (epoch // 50))
        # Order and noise depend only on the seed and the epoch, so resuming changes nothing.
        rng = np.random.default_rng([recipe.seed, epoch])
        batches = np.resize(rng.permutation(m), (steps, batch))
        # Fresh noise would cost as much as the step. A window into the epoch's pool is as Gaussian.
        pool = rng.standard_normal(posterior.size + _POOL_MARGIN, dtype=np.float32)
        offsets = rng.choice(_POOL_MARGIN, steps, replace=False)
        curve.append(float(run_epoch(x, y, batches, pool, offsets.astype(np.int32))) / steps)
        if not math.isfinite(curve[-1]):
            return {"diverged_in_epoch": epoch + 1}
        _save(checkpoint, signature, curve, state)
    return {**_evaluate(posterior, data, recipe), "loss_by_epoch": curve}


def _evaluate(posterior: Posterior, data: Dataset, recipe: Recipe) -> Record:
    logits_of = tf.function(posterior.logits)
    rng = np.random.default_rng([recipe.seed, 2**31])

    def loss_and_error(split: Split, sampled: bool) -> tuple[float, float]:
        x, y = (array[: recipe.evaluation_examples] for array in split)
        block = min(math.ceil(len(y) / _FEWEST_DRAWS), 1000)
        noise, parts = np.zeros(posterior.size, np.float32), []
        for start in range(0, len(y), block):
            if sampled:
                noise = rng.standard_normal(posterior.size, dtype=np.float32)
            parts.append(logits_of(x[start : start + block], noise))
        logits = np.concatenate(parts)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
        return float(np.mean(losses, dtype=np.float64)), float(np.mean(logits.argmax(1) != y))

    record, splits = {}, {"train": data.train, "test": data.test}
    for name, split in splits.items():
        record[f"{name}_loss"], record[f"{name}_error"] = loss_and_error(split, True)
        record[f"{name}_loss_at_mean"], _ = loss_and_error(split, False)
    if not all(map(math.isfinite, record.values())):
        return {"diverged_in_epoch": recipe.epochs}
    return {**record, "kl": posterior.kl()}


def _save(path: pathlib.Path, signature: str, curve: list[float], state: list[Any]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, *(v.numpy() for v in state), signature=signature, curve=curve)
    write_file(path, buffer.getvalue())


def _restore(path: pathlib.Path, signature: str, most_epochs: int, state: list[Any]) -> list[float]:
    """Loads a matching checkpoint, and returns the mean loss of each epoch behind it."""
    if not path.exists():
        return []
    with np.load(path) as stored:
        # A checkpoint of release 0.1.0 has only the number of its epochs.
        curve = stored["curve"].tolist() if "curve" in stored else [None] * int(stored["epochs"])
        if stored["signature"] != signature or len(curve) > most_epochs:
            return []
        for index, variable in enumerate(state):
            variable.assign(stored[f"arr_{index}"])
        return list(curve)
