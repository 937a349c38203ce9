"""The predictor that draws fresh weights for each prediction."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from tfpacbayes.certification.measuring import Labeller
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.predictors.predictor import Graph
from tfpacbayes.certification.sampling.sampler import Sampler
from tfpacbayes.certification.sampling.traced import traced_sampler
from tfpacbayes.seeds import derive_seed

DEFAULT_DRAWS, _MOST_CHEAP_DRAWS = 150_000, 3_000_000


@dataclasses.dataclass(frozen=True)
class Randomised:
    """An independent draw of all weights for each example."""

    network: Network

    @contextlib.contextmanager
    def labeller(self, passes: int, seed: int) -> Iterator[Labeller]:
        # This noise is unrelated to that of training.
        seeds = np.random.default_rng([derive_seed(seed, "certification", half) for half in (0, 1)])
        with traced_sampler(self.network) as sampler:
            yield lambda x: sampler.sample(x, passes, seeds)

    def default_draws(self, rows: int) -> int:
        """More behind a costly stem. It reads no outcome, so their number is fixed beforehand."""
        with traced_sampler(self.network) as sampler:
            return max(DEFAULT_DRAWS, min(sampler.cheap_times * rows, _MOST_CHEAP_DRAWS))

    def graph(self) -> Graph:
        sampler, named = Sampler(self.network), self.network.readout.named
        return Graph(
            predict=lambda x, seed: named(sampler.sample(x, seed)),
            mean=lambda x: named(sampler.mean(x)),
            variables={"layers": sampler.variables},
        )
