"""`--method=data-free`, and what `spike-and-slab` shares with it: a prior that is never trained.

The recipes import TensorFlow only when they are used, so that a run with nothing to do is quick.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.bounds.priors import Gaussian, Prior
from tfpacbayes.data.design_data import recognise
from tfpacbayes.data.groups import GroupIds, group_ids
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import has_text
from tfpacbayes.data.source import Source
from tfpacbayes.learners.task import suits_wavelets
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import Job, Recipe, TrainingLength, public_weights_of

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.bounds.certificate import Certificate
    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.graph.either_keras import KerasModel
    from tfpacbayes.training.fit.weighting import ClassWeight
    from tfpacbayes.training.model import BayesianModel

_HIDDEN_UNITS = (0, 8, 24, 64)  # What a search tries, besides the usual width.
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
# With adapters, in multiplications. Each is about five minutes on one core.
_WORK_IN_TRAINING, _WORK_IN_DRAWS = 6e12, 2e13
_BATCH_SIZE_WITH_ADAPTERS = 24  # A batch shares one draw of them, and is padded to its longest.


@dataclasses.dataclass(frozen=True)
class UntrainedPriorRecipe(Recipe):
    """A method whose prior is never trained, and whose posterior trains on the bound.

    Attributes:
        own: The user's network, in place of a small one.
    """

    own: OwnModel | None = None

    def candidates(self, source: Source) -> int:
        if not (self.own or suits_wavelets(source.image_shape)):
            return 1
        pays = recognise(source.train.x, source.image_shape)
        return WAVELET_DESIGNS if pays and (not self.own or self.own.has_wavelets()) else 1

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        """A search tries the learning rate."""
        # The user's network may be deep, so it gets a cautious rate.
        usual = _RATE_FOR_OWN_NETWORKS if self.own else _RATE_FOR_SMALL_NETWORKS
        rate = hp.Float("learning_rate", usual / 5, usual * 5, sampling="log", default=usual)
        return {
            **training_length(job).options(float(rate)),
            "steps_per_execution": _STEPS_PER_EPOCH // 2,
            **options_for_the_goal(job),
            **({"verbose": job.verbose or 2} if job.load_encoder and not job.is_trial else {}),
        }

    def convert(
        self, job: Job, prior: Prior, *, hidden_units: int, rotate: bool, covariance: str
    ) -> BayesianModel:
        """The untrained model, with its scaling fitted. The options are `small_network`'s."""
        from tfpacbayes.pipeline.methods.small_networks import small_network
        from tfpacbayes.training.priors.data_free_prior import convert_with_scaling

        source = job.source
        if self.own:
            net, axes = self.own.network(source), None
        else:
            net, axes = small_network(
                source, job.encoder, job.adapted_encoder, hidden_units=hidden_units, rotate=rotate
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


class DataFreeRecipe(UntrainedPriorRecipe):
    """Trains a small network on the bound itself. Each layer learns its prior's scale.

    A search tries the width of the hidden layer, which it pays for, and the learning rate.
    """

    def build(self, hp: HyperParameters, job: Job) -> BayesianModel:
        if self.own:
            return self.convert(job, Gaussian(), hidden_units=0, rotate=False, covariance="full")
        usual = usual_hidden_units(job.source)
        units = hp.Choice("hidden_units", sorted({usual, *_HIDDEN_UNITS}), default=usual)
        # A random centre tells hidden units apart; a linear model would only pay to undo it.
        prior = Gaussian(zero_mean=units == 0)
        return self.convert(job, prior, hidden_units=units, rotate=True, covariance="full")

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        from tfpacbayes.certification.predictors import DEFAULT_DRAWS
        from tfpacbayes.encoders.adapters import ADAPTED, work_of

        for layer in model.layers:
            if layer.name == ADAPTED and not self.own:
                affordable = int(_WORK_IN_DRAWS / work_of(layer.encoder))
                options["draws"] = min(max(affordable, 1), DEFAULT_DRAWS)
        return super().certify(model, x, y, **options)


def training_length(job: Job) -> TrainingLength:
    """Small data gets small batches, for enough steps, and large data fewer passes."""
    count = len(job.source.train.y)
    smallest, largest = _BATCH_SIZES
    batch_size = min(max(count // _STEPS_PER_EPOCH, smallest), largest)
    epochs = min(_MOST_EPOCHS, math.ceil(_MOST_EXAMPLES_SEEN / count))
    if job.adapted_encoder:
        from tfpacbayes.encoders.adapters import work_of

        affordable = _WORK_IN_TRAINING / work_of(job.adapted_encoder.rest) / count
        epochs = min(epochs, max(1, int(affordable)))
        batch_size = min(batch_size, _BATCH_SIZE_WITH_ADAPTERS)
    return TrainingLength(count, batch_size, epochs)


def options_for_the_goal(job: Job) -> dict[str, Any]:
    """Arguments for `compile` and `fit` that steer the posterior to what will be certified."""
    from tfpacbayes.training.loss import PacBayesLoss

    goal = job.aim
    if job.source.classes != NO_CLASSES:
        return {"class_weight": class_weight_for(job)}
    if goal.tolerance:
        return {"loss": PacBayesLoss(tolerance=goal.tolerance)}
    return {"loss": PacBayesLoss(miss_share=goal.miss_share)}


def class_weight_for(job: Job) -> ClassWeight:
    """A class that is asked about weighs as much as all the others. Only a posterior may use it."""
    if job.aim.balanced:
        return "balanced"
    if job.aim.rare_class is None:
        return None
    share = float(np.mean(job.source.train.y == job.aim.rare_class))
    return {job.aim.rare_class: (1 - share) / share} if 0 < share < 1 else None


def usual_hidden_units(source: Source) -> int:
    """A width from the number of independent examples alone, so that it is free. 0 means linear."""
    groups = _groups(source)
    # With groups, the number of rows is something that the sample tells.
    count = len(source.train.y) if groups is None else len(np.unique(groups))
    if (
        count < _EXAMPLES_FOR_A_HIDDEN_LAYER
        or suits_wavelets(source.image_shape)
        or has_text(source.columns)
    ):
        return 0
    affordable = count // _EXAMPLES_PER_HIDDEN_UNIT
    return min(affordable, _HIDDEN_UNITS_PER_CLASS * max(source.classes, 2), _MOST_HIDDEN_UNITS)


def _groups(source: Source) -> GroupIds | None:
    return None if source.train.groups is None else group_ids(source.train.groups)
