"""The predictor with one value for each weight: a seeded draw, or the prior's centre."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.certification.measuring import Labeller
from tfpacbayes.certification.network import KL_MARGIN, Network
from tfpacbayes.certification.predictors.predictor import Graph
from tfpacbayes.certification.sampling.sampler import Sampler
from tfpacbayes.certification.sampling.traced import traced_sampler
from tfpacbayes.graph.blueprint import Weights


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

    def labeller(self, passes: int, seed: int) -> contextlib.AbstractContextManager[Labeller]:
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
def side_by_side(predictors: Sequence[Fixed]) -> Iterator[Labeller]:
    """One pass for each of several networks from one posterior. They share its fixed stem."""
    with traced_sampler(predictors[0].network) as sampler:
        yield lambda x: [sampler.means(x, [predictor.means for predictor in predictors])]
