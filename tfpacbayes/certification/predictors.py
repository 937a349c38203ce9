"""What a certificate can be about. One object is measured, served and verified."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds.theorems.alquier import project
from tfpacbayes.bounds.theorems.evidence import Evidence, Setup
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.certification.sampler import Sampler, traced_sampler
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.graph.readout import Outputs
from tfpacbayes.seeds import derive_seed

DEFAULT_DRAWS, _MOST_CHEAP_DRAWS = 150_000, 3_000_000


class Graph(NamedTuple):
    """A predictor as an export holds it.

    Attributes:
        predict: From rows and an int32[2] seed to the certified predictions.
        mean: From rows to the predictions of the mean weights.
        variables: What to store, by the name that it has in the checkpoint.
    """

    predict: Callable[[tf.Tensor, tf.Tensor], Outputs]
    mean: Callable[[tf.Tensor], Outputs]
    variables: Mapping[str, Sequence[object]]


class Predictor(Protocol):
    """A rule that turns a network into predictions."""

    def open(self, passes: int, seed: int) -> AbstractContextManager[PredictBatch]:
        """The predictions that a certificate's evidence is about."""

    def graph(self) -> Graph:
        """The predictions that an export serves."""


@dataclasses.dataclass(frozen=True)
class Randomised:
    """An independent draw of all weights for each example."""

    network: Network

    @contextlib.contextmanager
    def open(self, passes: int, seed: int) -> Iterator[PredictBatch]:
        # This noise is unrelated to that of training.
        seeds = np.random.default_rng([derive_seed(seed, "certification", half) for half in (0, 1)])
        with traced_sampler(self.network) as sampler:
            yield lambda x: sampler.sample(x, passes, seeds)

    def default_draws(self, rows: int) -> int:
        """More behind costly fixed layers. It reads no outcome, so N is fixed beforehand."""
        with traced_sampler(self.network) as sampler:
            return max(DEFAULT_DRAWS, min(sampler.cheap_times * rows, _MOST_CHEAP_DRAWS))

    def graph(self) -> Graph:
        sampler, named = Sampler(self.network), self.network.readout.named
        return Graph(
            predict=lambda x, seed: named(sampler.sample(x, seed)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables},
        )


@dataclasses.dataclass(frozen=True)
class Vote(Randomised):
    """The commonest label of `votes` draws. Its evidence is about the single draws."""

    votes: int

    def graph(self) -> Graph:
        single = super().graph()

        def predict(x: tf.Tensor, seed: tf.Tensor) -> Outputs:
            seeds = tf.random.stateless_uniform(
                [self.votes, 2], seed, None, None, tf.int32, alg="philox"
            )
            labels = tf.map_fn(
                lambda seed: single.predict(x, seed)["label"],
                seeds,
                fn_output_signature=tf.int64,
                parallel_iterations=1,
            )
            counts = tf.reduce_sum(tf.one_hot(labels, self.network.classes), axis=0)
            return {"label": tf.argmax(counts, axis=1), "probabilities": counts / self.votes}

        return single._replace(predict=predict)


@dataclasses.dataclass(frozen=True)
class Projected(Randomised):
    """What a bound on the NLL with outside="project" is about."""

    radius: float

    @contextlib.contextmanager
    def open(self, passes: int, seed: int) -> Iterator[PredictBatch]:
        with super().open(passes, seed) as labels:
            yield lambda x: labels(project(x, self.radius).astype(np.float32))

    def graph(self) -> Graph:
        plain = super().graph()
        return plain._replace(
            predict=lambda x, seed: plain.predict(self._shortened(x), seed),
            mean=lambda x: plain.mean(self._shortened(x)),
        )

    def _shortened(self, x: tf.Tensor) -> tf.Tensor:
        axes = list(range(1, x.shape.rank))
        # In float64, because the square of a large float32 overflows.
        return tf.cast(tf.clip_by_norm(tf.cast(x, tf.float64), self.radius, axes), tf.float32)


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A deterministic network.

    Attributes:
        network: The posterior that it comes from.
        means: For each layer, what stands in for the posterior's means.
        log_ratios: For a draw w, each Bayesian layer's log Q(w)/P(w), rounded up.
    """

    network: Network
    means: Weights
    log_ratios: dict[str, float]

    @classmethod
    def drawn(cls, network: Network, seed: int) -> Fixed:
        """One draw of all weights, which anyone can repeat."""
        # Unlike NumPy's newer generators and TensorFlow's, this one is frozen for good.
        generator = np.random.RandomState(seed)
        means: list[dict[str, NDArray[np.float32]]] = [{} for _ in network.weights]
        log_ratios = {}
        for layer in network.random_layers():
            total = 0.0
            for name, tensor in layer.tensors.items():
                means[layer.position][f"{name}_mean"], log_ratio = tensor.draw(generator)
                total += log_ratio
            log_ratios[layer.name] = total + KL_MARGIN * abs(total)
        return cls(network, means, log_ratios)

    @classmethod
    def at_centre(cls, network: Network) -> Fixed:
        """The network at the prior's centre, which has seen no counted example."""
        means: list[dict[str, NDArray[np.float32]]] = [{} for _ in network.weights]
        for layer in network.random_layers():
            for name, tensor in layer.tensors.items():
                centre = (
                    np.zeros_like(tensor.log_stddev) if tensor.centre is None else tensor.centre
                )
                means[layer.position][f"{name}_mean"] = centre
        return cls(network, means, {})

    @property
    def weights(self) -> Weights:
        """All the network's variables, with these means."""
        return [{**a, **b} for a, b in zip(self.network.weights, self.means, strict=True)]

    def open(self, passes: int, seed: int) -> contextlib.AbstractContextManager[PredictBatch]:
        return side_by_side([self] * passes)

    def graph(self) -> Graph:
        sampler, named = Sampler(self.network), self.network.readout.named
        means = [{role: tf.Variable(v, False) for role, v in layer.items()} for layer in self.means]
        return Graph(
            predict=lambda x, seed: named(sampler.mean(x, means)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables, "drawn": means},
        )


@contextlib.contextmanager
def side_by_side(predictors: Sequence[Fixed]) -> Iterator[PredictBatch]:
    """One pass for each of several networks from one posterior. They share its fixed layers."""
    with traced_sampler(predictors[0].network) as sampler:
        yield lambda x: [sampler.means(x, [predictor.means for predictor in predictors])]


def predictor_for(network: Network, theorem: type[Evidence], setup: Setup) -> Randomised | Fixed:
    """The predictor that a theorem's evidence about this network is about."""
    if theorem.is_held_out:
        return Fixed.at_centre(network)
    if setup.draw_seed is not None:
        return Fixed.drawn(network, setup.draw_seed)
    if setup.projected:
        return Projected(network, setup.radius)
    return Randomised(network) if setup.votes == 1 else Vote(network, setup.votes)
