"""What the two methods whose prior is never trained have in common."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpacbayes.bounds.priors import Prior
from tfpacbayes.data.design_data import wavelet_designs
from tfpacbayes.data.groups import GroupIds, group_ids
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import has_text
from tfpacbayes.data.source import Source
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Job, Recipe, public_weights_of

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.training.fit.weighting import ClassWeight
    from tfpacbayes.training.model import BayesianModel

_TINY_IMAGE = 12  # Pixels along the shorter side.
# With fewer examples, a hidden layer's KL costs more than its lower error saves.
_EXAMPLES_FOR_A_HIDDEN_LAYER = 5000
_EXAMPLES_PER_HIDDEN_UNIT = 300
_HIDDEN_UNITS_PER_CLASS = 6
_MOST_HIDDEN_UNITS = 128
_RATE_FOR_SMALL_NETWORKS = 0.03
_RATE_FOR_OWN_NETWORKS = 0.005
# A regression's output unit, in the labels' standard deviations. With it, a small network's
# weights are of the size that they have in a classifier, which the rates and the slab suit.
_SMALL_NETWORKS_OUTPUT_UNIT = 0.25
_STEPS_PER_EPOCH = 50
_BATCH_SIZES = (8, 256)
_MOST_EPOCHS = 30
_MOST_EXAMPLES_SEEN = 1_800_000


@dataclasses.dataclass(frozen=True)
class LabelFreeRecipe(Recipe):
    """Its methods import TensorFlow themselves, so that a run with nothing to do stays quick.

    Attributes:
        own: The user's network, in place of a small one.
    """

    own: OwnModel | None = None

    def candidates(self, source: Source) -> int:
        if self.own is None:
            return (
                wavelet_designs(source.train.x, source.image_shape) if gets_wavelets(source) else 1
            )
        designs = wavelet_designs(source.train.x, source.image_shape)
        return designs if designs > 1 and self.own.has_wavelets() else 1

    def learning_rate(self, hp: HyperParameters) -> float:
        """Adam's first rate. The user's network may be deep, so it gets a cautious one."""
        usual = _RATE_FOR_OWN_NETWORKS if self.own else _RATE_FOR_SMALL_NETWORKS
        return float(hp.Float("learning_rate", usual / 5, usual * 5, sampling="log", default=usual))

    def converted(
        self, job: Job, prior: Prior, *, hidden_units: int, rotate: bool, covariance: str
    ) -> BayesianModel:
        """The untrained model, with its scaling fitted. The options are `small_network`'s."""
        from tfpacbayes.pipeline.methods.small_networks import small_network
        from tfpacbayes.training.priors.scaling_split import convert_with_scaling

        source = job.source
        if self.own:
            net, axes = self.own.network(source), None
        else:
            net, axes = small_network(
                source,
                hidden_units=hidden_units,
                wavelets=gets_wavelets(source),
                rotate=rotate,
                encoder=job.encoder,
            )
        return convert_with_scaling(
            net,
            source.train.x,
            source.train.y,
            prior=prior,
            covariance=covariance,
            groups=_groups(source),
            regression=source.classes == NO_CLASSES,
            output_unit=1.0 if self.own else _SMALL_NETWORKS_OUTPUT_UNIT,
            principal_axes=axes,
            public_weights=public_weights_of(self.own, job),
            natural_duplicates=job.natural_duplicates,
            seed=job.seed,
        )


@dataclasses.dataclass(frozen=True)
class Budget:
    """How long a posterior trains."""

    batch_size: int
    epochs: int
    steps: int

    @classmethod
    def of(cls, job: Job) -> Budget:
        """Small data gets small batches, for enough steps, and large data fewer passes."""
        count = len(job.source.train.y)
        smallest, largest = _BATCH_SIZES
        batch_size = min(max(count // _STEPS_PER_EPOCH, smallest), largest)
        epochs = min(_MOST_EPOCHS, math.ceil(_MOST_EXAMPLES_SEEN / count))
        return cls(batch_size, epochs, epochs * math.ceil(count / batch_size))

    def options(self, learning_rate: float) -> dict[str, object]:
        """Arguments for `compile` and `fit`: Adam, with a rate that decays along a cosine."""
        from tf_keras import optimizers

        return {
            "optimizer": optimizers.Adam(
                optimizers.schedules.CosineDecay(learning_rate, self.steps)
            ),
            "steps_per_execution": _STEPS_PER_EPOCH // 2,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
        }


def aimed(job: Job) -> dict[str, Any]:
    """Arguments for `compile` and `fit` that steer the posterior to what will be certified."""
    from tfpacbayes.training.loss import PacBayesLoss

    aim = job.aim
    if job.source.classes != NO_CLASSES:
        return {"class_weight": class_weight_for(job)}
    if aim.tolerance:
        return {"loss": PacBayesLoss(tolerance=aim.tolerance)}
    return {"loss": PacBayesLoss(miss_share=aim.miss_share)}


def class_weight_for(job: Job) -> ClassWeight:
    """A class that is asked about weighs as much as all the others. Only a posterior may use it."""
    if job.aim.balanced:
        return "balanced"
    if job.aim.rare_class is None:
        return None
    share = float(np.mean(job.source.train.y == job.aim.rare_class))
    return {job.aim.rare_class: (1 - share) / share} if 0 < share < 1 else None


def gets_wavelets(source: Source) -> bool:
    """Whether the examples are images that are large enough for wavelets."""
    return source.image_shape is not None and min(source.image_shape[:2]) > _TINY_IMAGE


def usual_hidden_units(source: Source) -> int:
    """A width from the number of independent examples alone, so that it is free. 0 means linear."""
    groups = _groups(source)
    # With groups, the number of rows is something that the sample tells.
    count = len(source.train.y) if groups is None else len(np.unique(groups))
    if count < _EXAMPLES_FOR_A_HIDDEN_LAYER or gets_wavelets(source) or has_text(source.columns):
        return 0
    affordable = count // _EXAMPLES_PER_HIDDEN_UNIT
    return min(affordable, _HIDDEN_UNITS_PER_CLASS * max(source.classes, 2), _MOST_HIDDEN_UNITS)


def _groups(source: Source) -> GroupIds | None:
    return None if source.train.groups is None else group_ids(source.train.groups)
