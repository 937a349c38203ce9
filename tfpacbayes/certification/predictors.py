"""What a certificate can be about. One object is measured, served and verified.

`certify_draw`, `certify_linear_nll` and `certify_holdout` each add a predictor of their own. A
vote is measured by its single draws, so it is only in `serving.claim`.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.bounds.theorems.evidence import ModelTerms, Setup
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.kept_weights import as_variables
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import Sampler, traced_sampler
from tfpacbayes.graph.blueprint import Weights
from tfpacbayes.graph.readout import Outputs
from tfpacbayes.seeds import derive_seed

DEFAULT_DRAWS, _MOST_CHEAP_DRAWS = 150_000, 3_000_000
Self = TypeVar("Self", bound="Predictor")


class ExportedGraph(NamedTuple):
    """A predictor as an export holds it.

    Attributes:
        predict: From rows and an int32[2] seed to the certified predictions.
        mean: From rows to the predictions of the mean weights.
        variables: What to store, by the name that it has in the checkpoint.
    """

    predict: Callable[[tf.Tensor, tf.Tensor], Outputs]
    mean: Callable[[tf.Tensor], Outputs]
    variables: Mapping[str, Sequence[object]]


@dataclasses.dataclass(frozen=True)
class Predictor(ModelTerms, abc.ABC):
    """A rule that turns a `Network` or a `TracedNetwork` into predictions."""

    network: Any

    @abc.abstractmethod
    def open(self, passes: int, seed: int) -> AbstractContextManager[PredictBatch]:
        """The predictions that a certificate's evidence is about."""

    @abc.abstractmethod
    def graph(self) -> ExportedGraph:
        """The predictions that an export serves."""

    def with_decision(self: Self, decision: Decision) -> Self:
        """The same predictor, answering by this rule."""
        network = dataclasses.replace(self.network, decision=decision)
        return dataclasses.replace(self, network=network)


@dataclasses.dataclass(frozen=True)
class _FromPosterior(Predictor):
    """What a theorem may ask of any predictor that comes from an audited network."""

    network: Network

    @property
    def unseen_rows(self) -> int:
        return self.network.split.rest_size if self.network.split else 0

    def kl_by_layer(self) -> dict[str, float]:
        return self.network.kl_by_layer()

    def price_of_the_prior(self, setup: Setup) -> float:
        return self.network.price_of_the_prior(setup.candidates, setup.prior_fixed)


class Randomised(_FromPosterior):
    """An independent draw of all weights for each example."""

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

    def graph(self) -> ExportedGraph:
        sampler, named = Sampler(self.network), self.network.readout.for_signature
        return ExportedGraph(
            predict=lambda x, seed: named(sampler.sample(x, seed)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables},
        )


@dataclasses.dataclass(frozen=True)
class Fixed(_FromPosterior):
    """A deterministic network. For each layer, `means` stands in for the posterior's means."""

    means: Weights

    @classmethod
    def at_centre(cls, network: Network) -> Fixed:
        """The network at the prior's centre, which has seen no counted example."""
        means = network.means_of(
            lambda one: np.zeros_like(one.log_stddev) if one.centre is None else one.centre
        )
        return cls(network, means)

    @property
    def weights(self) -> Weights:
        """All the network's variables, with these means."""
        return [{**a, **b} for a, b in zip(self.network.weights, self.means, strict=True)]

    def open(self, passes: int, seed: int) -> AbstractContextManager[PredictBatch]:
        return side_by_side([self] * passes)

    def graph(self) -> ExportedGraph:
        sampler, named = Sampler(self.network), self.network.readout.for_signature
        means = list(map(as_variables, self.means, self.network.weights))
        return ExportedGraph(
            predict=lambda x, seed: named(sampler.mean(x, means)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables, "drawn": means},
        )


@contextlib.contextmanager
def side_by_side(predictors: Sequence[Fixed]) -> Iterator[PredictBatch]:
    """One pass for each of several networks from one posterior. They share its fixed layers."""
    with traced_sampler(predictors[0].network) as sampler:
        yield lambda x: [sampler.means(x, [predictor.means for predictor in predictors])]
