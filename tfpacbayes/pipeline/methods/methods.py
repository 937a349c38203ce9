"""What each value of `--method` runs, and how it shares delta."""

from __future__ import annotations

import dataclasses

from tfpacbayes.pipeline.methods.data_free import DataFreeRecipe
from tfpacbayes.pipeline.methods.learned import HoldoutRecipe, LearnedRecipe
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Recipe
from tfpacbayes.pipeline.methods.spike_and_slab import SpikeAndSlabRecipe

# The bounds of one run hold together, so the tightest may be kept, because these sum to at most 1.
# The hold-out bound gets most: it is usually the tightest, and the most sensitive to delta.
SHARES = {
    "best": {"holdout": 0.9, "learned": 0.1},
    "all": {"holdout": 0.85, "learned": 0.05, "data-free": 0.05, "spike-and-slab": 0.05},
    "holdout": {"holdout": 1.0},
    "learned": {"learned": 1.0},
    "data-free": {"data-free": 1.0},
    "spike-and-slab": {"spike-and-slab": 1.0},
}


@dataclasses.dataclass(frozen=True)
class Method:
    """One way to a certificate.

    Attributes:
        name: As in `--method`.
        share: Its share of delta.
        recipe: What certifies the model.
        trainer: What trains it. Methods with equal trainers share one training.
        trials: The size of the search that the bound pays for.
    """

    name: str
    share: float
    recipe: Recipe
    trainer: Recipe
    trials: int


def methods_of(choice: str, own: OwnModel | None, trials: int, delta: float) -> list[Method]:
    """The methods that a value of `--method` stands for."""
    if choice not in SHARES:
        raise ValueError(f"Expected a method among {', '.join(SHARES)}, received {choice!r}.")
    shares = SHARES[choice]
    holdout = HoldoutRecipe(own=own, trials=trials, delta=delta)
    learned = LearnedRecipe(own=own, trials=trials, delta=delta)
    data_free, spike_and_slab = DataFreeRecipe(own), SpikeAndSlabRecipe(own)
    # The first two search on the training side, and not on the bound.
    ways = {
        "holdout": (holdout, learned if "learned" in shares else holdout, 0),
        "learned": (learned, learned, 0),
        "data-free": (data_free, data_free, trials),
        "spike-and-slab": (spike_and_slab, spike_and_slab, trials),
    }
    return [Method(name, share, *ways[name]) for name, share in shares.items()]
