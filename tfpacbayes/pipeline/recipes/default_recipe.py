"""The recipe of `tfpacbayes run`: a learned prior, and a posterior that stays near it."""

from __future__ import annotations

import math
from typing import Any

from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.data.source import Source
from tfpacbayes.pipeline.recipes.recipe import Job, Recipe

# The recipe was chosen with public data sets in view, so every run pays for its family: two
# widths, a hidden layer or none, two rates of dropout, a fraction of 0.5 or 0.7, two lengths of
# training, and batch normalisation or none.
CANDIDATES = 2**6
# Images like those that Wavelets and its classifier were designed on pay for that search too.
_DESIGN_SHAPES = ((28, 28, 1), (32, 32, 3))
_MAX_EPOCHS = 30
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_FOR_THE_PRIOR = 600_000
_EXAMPLES_FOR_THE_POSTERIOR = 300_000
_SMALL_DATA = 10_000


class DefaultRecipe(Recipe):
    """Its methods import TensorFlow themselves, so that a run with nothing to do stays quick."""

    public_weights = False

    def network(self, hp: Any, job: Job) -> tuple[Any, str]:
        """An ordinary network, and a name for the choices that made it."""
        from tfpacbayes.pipeline.recipes.default_network import default_network

        width, more_dropout = hp.Choice("width", [1, 2, 4]), hp.Boolean("more_dropout")
        net = default_network(job.source, width=width, more_dropout=more_dropout)
        return net, f"{width}-{int(more_dropout)}"

    def build(self, hp: Any, job: Job) -> Any:
        from tfpacbayes.training.learned_prior import learn_prior
        from tfpacbayes.tuning.spaces import gaussian

        net, name = self.network(hp, job)
        fraction = hp.Choice("prior_fraction", [0.5, 0.3, 0.7])
        examples = job.source.train
        return learn_prior(
            net,
            examples.x,
            examples.y,
            fraction=fraction,
            prior=gaussian(hp, stddev=(0.00125, 0.02)),
            epochs=_epochs(_EXAMPLES_FOR_THE_PRIOR, len(examples.y) * fraction),
            batch_size=_batch_size(job),
            public_weights=self.public_weights,
            natural_duplicates=job.natural_duplicates,
            # Trials that differ only in the scale share one centre.
            checkpoints=job.folder / f"prior-{name}-{fraction}",
            seed=job.seed,
            verbose=job.verbose,
        )

    def training(self, hp: Any, job: Job) -> dict[str, Any]:
        from tf_keras import optimizers

        count, batch_size = len(job.source.train.y), _batch_size(job)
        epochs = _epochs(_EXAMPLES_FOR_THE_POSTERIOR, count)
        rate = hp.Float("learning_rate", 1e-5, 1e-3, sampling="log", default=1e-4)
        schedule = optimizers.schedules.CosineDecay(rate, epochs * math.ceil(count / batch_size))
        return {
            "optimizer": optimizers.Adam(schedule),
            "steps_per_execution": 16,
            "epochs": epochs,
            "batch_size": batch_size,
        }

    def candidates(self, source: Source) -> int:
        return CANDIDATES * wavelet_designs(source)


def wavelet_designs(source: Source) -> int:
    """How many candidates the wavelet layer costs on this data."""
    return WAVELET_DESIGNS if source.image_shape in _DESIGN_SHAPES else 1


def _batch_size(job: Job) -> int:
    return 32 if len(job.source.train.y) < _SMALL_DATA else 128


def _epochs(budget: int, examples: float) -> int:
    return min(_MAX_EPOCHS, math.ceil(budget / examples))
