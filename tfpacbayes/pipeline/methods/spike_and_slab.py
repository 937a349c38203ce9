"""`--method=spike-and-slab`: MacAulay's method on the user's data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from tfpacbayes.pipeline.methods.data_free import (
    UntrainedPriorRecipe,
    class_weight_for,
    options_for_the_goal,
    training_length,
    usual_hidden_units,
)
from tfpacbayes.pipeline.methods.recipe import Job

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.bounds.certificate import Certificate
    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.graph.either_keras import KerasModel
    from tfpacbayes.training.model import BayesianModel


class _Scales(NamedTuple):
    """The prior without a search, and the middle of a search's ranges."""

    slab_weight: float
    spike_stddev: float
    slab_stddev: float


# The paper's, with a wider spike: a narrow one pushes many weights onto the costly slab.
_FOR_OWN_NETWORKS = _Scales(slab_weight=0.01, spike_stddev=0.08, slab_stddev=4.0)
_SMALL_NETWORKS_SPIKE = 0.1
_WEIGHTS_ON_THE_SLAB = 20
_SLAB_WEIGHTS = (0.0001, 0.05)
_WIDEST_SLAB = 200.0  # A search's range must end inside the lattice.
_WARM_START_SHARE = 0.2  # Of the posterior's epochs.
_WARM_START_RATE = 0.005


class SpikeAndSlabRecipe(UntrainedPriorRecipe):
    """Pre-trains an ordinary network, then trains it on the bound under a mixture around zero.

    The slab starts narrow, which pulls weights onto the spike, and ends wide. A search tries the
    prior's three scales, and that schedule. Last, it is pruned, and one deterministic network is
    certified.
    """

    def build(self, hp: HyperParameters, job: Job) -> BayesianModel:
        from tfpacbayes.training.priors.data_free_prior import warm_start
        from tfpacbayes.training.priors.plain_training import PlainTraining
        from tfpacbayes.tuning.spaces import spike_and_slab

        source, length = job.source, training_length(job)
        usual = self._usual_scales(job)
        prior = spike_and_slab(
            hp,
            slab_weight=_around(usual.slab_weight),
            spike_stddev=_around(usual.spike_stddev),
            slab_stddev=_around(usual.slab_stddev),
        )
        # Few of a table's columns may matter, but no few pixels or encoded features do.
        rotate = bool(source.image_shape or job.encoder)
        model = self.convert(
            job,
            prior,
            hidden_units=usual_hidden_units(source),
            rotate=rotate,
            covariance="diagonal",
        )
        training = PlainTraining(
            epochs=math.ceil(_WARM_START_SHARE * length.epochs),
            batch_size=length.batch_size,
            learning_rate=_WARM_START_RATE,
            checkpoints=job.folder / "warm_start",
            steps_per_execution=16,
            class_weight=class_weight_for(job),
            verbose=job.verbose,
        )
        warm_start(model, source.train.x, source.train.y, training, job.seed)
        return model

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        from tfpacbayes.tuning.spaces import slab_schedule

        narrow = self._usual_scales(job).slab_stddev / 4
        schedule = slab_schedule(hp, steps=training_length(job).steps, start=_around(narrow))
        return {**super().training(hp, job), "callbacks": [schedule]}

    def after_training(
        self, model: BayesianModel, job: Job
    ) -> tuple[BayesianModel, dict[str, object]]:
        from tfpacbayes.training.pruning import prune

        if job.adapted_encoder:  # `prune` takes no adapter.
            return model, {}
        examples = job.source.train
        pruned, bounds = prune(
            model,
            examples.x,
            examples.y,
            groups=examples.groups,
            batch_size=training_length(job).batch_size,
            verbose=job.verbose,
            **options_for_the_goal(job),
        )
        return pruned, {"bound_by_weights": sorted(bounds.items())}

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        from tfpacbayes.certification.certify_draw import certify_draw

        return certify_draw(model, x, y, **options)

    def _usual_scales(self, job: Job) -> _Scales:
        """For a small network: a few weights of about 1 in its first layer, however wide it is."""
        if self.own:
            return _FOR_OWN_NETWORKS
        from tfpacbayes.pipeline.methods.small_networks import small_network

        units = usual_hidden_units(job.source)
        net, _ = small_network(job.source, job.encoder, hidden_units=units, rotate=False)
        fan_in, units = net.trainable_weights[0].shape
        least, most = _SLAB_WEIGHTS
        slab_weight = _WEIGHTS_ON_THE_SLAB / (fan_in * units)
        return _Scales(
            slab_weight=min(max(slab_weight, least), most),
            spike_stddev=_SMALL_NETWORKS_SPIKE,
            slab_stddev=min(math.sqrt(fan_in), _WIDEST_SLAB),
        )


def _around(usual: float) -> tuple[float, float]:
    """A range whose middle, which is the default, is `usual`."""
    return usual / 4, usual * 4
