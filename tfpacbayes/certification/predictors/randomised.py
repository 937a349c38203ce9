"""The predictor that draws fresh weights for each prediction."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from tfpacbayes.certification.measuring import Labeller, Predictions
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors.predictor import Graph
from tfpacbayes.certification.sampling.sampler import Sampler
from tfpacbayes.certification.sampling.traced import traced_sampler
from tfpacbayes.data.sample import Inputs
from tfpacbayes.seeds import derive_seed

_DRAWS_PER_CALL = 2**15


@dataclasses.dataclass(frozen=True)
class Randomised:
    """An independent draw of all weights for each example."""

    network: Network

    @contextlib.contextmanager
    def labeller(self, passes: int, seed: int) -> Iterator[Labeller]:
        # This noise is unrelated to that of training.
        seeds = np.random.default_rng([derive_seed(seed, "certification", half) for half in (0, 1)])
        with traced_sampler(self.network) as sampler:

            def labels(x: Inputs) -> Iterator[Predictions]:
                at_once = max(1, min(sampler.max_times, _DRAWS_PER_CALL // len(x)))
                for done in range(0, passes, at_once):
                    key = seeds.integers(-(2**31), 2**31, 2, np.int32)
                    yield sampler.sample(x, key, min(at_once, passes - done))

            yield labels

    def graph(self) -> Graph:
        sampler, named = Sampler(self.network), self.network.readout.named
        return Graph(
            predict=lambda x, seed: named(sampler.sample(x, seed)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables},
        )
