"""`--method=learned` and `--method=holdout`: two certificates from one trained network.

The recipes import TensorFlow only when they are used, so that a run with nothing to do is quick.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.lattice import WAVELET_DESIGNS
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.data.design_data import recognise
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.source import Source
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import (
    LEARNER,
    Job,
    Recipe,
    TrainingLength,
    public_weights_of,
)
from tfpacbayes.report.records import LearnerLog
from tfpacbayes.seeds import derive_seed

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.graph.blueprint import Blueprint
    from tfpacbayes.graph.either_keras import KerasModel
    from tfpacbayes.training.model import BayesianModel

# It was set before any data was seen, and is never searched, so it costs nothing.
_PRIOR = Gaussian(0.003)
_LEARNING_RATE = 1e-4
_MAX_EPOCHS = 10
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_SEEN = 100_000
_SMALL_DATA = 10_000
# The default convolutions were tried on the same data as the wavelets, in fewer forms than this.
_CONVOLUTION_DESIGNS = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedRecipe(Recipe):
    """A prior that is centred on a learner's network, and a posterior that stays near it.

    Every choice is made on the training side, where it is free.

    Attributes:
        own: The user's network, in place of a default learner's.
        trials: How many more settings the learner compares.
        delta: What the learner expects the bound to spend, when it sizes the training side.
    """

    own: OwnModel | None = None
    trials: int = 0
    delta: float = 0.05

    def build(self, hp: HyperParameters, job: Job) -> BayesianModel:
        from tfpacbayes.graph.tracing import trace
        from tfpacbayes.learners.default import learn
        from tfpacbayes.training.convert import make_bayesian
        from tfpacbayes.training.priors.training_side import TrainingSide

        task, train = self._task(job), job.source.train
        groups = None if train.groups is None else group_ids(train.groups)
        sample = Sample(
            train.x, train.y, input_shape=task.input_shape, classes=task.classes, groups=groups
        )
        side = TrainingSide(sample, len(train.y), derive_seed(job.seed, "split"))
        learned = learn(side, task)
        log = LearnerLog(side.size, learned.trials, learned.history, list(learned.remarks))
        storage.write_record(job.folder / LEARNER, dataclasses.asdict(log), version=1)
        split = side.split(job.natural_duplicates)
        traced = trace(learned.network, regression=task.regression)
        model = make_bayesian(traced, _PRIOR, "local", job.seed, task.public_weights, split)
        if not job.encoder:  # Nothing about an encoder's head was chosen on the design data.
            model.candidates = designs_of(traced.blueprint, job.source, is_own=bool(self.own))
        return model

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        count = len(job.source.train.y)
        batch_size = 32 if count < _SMALL_DATA else 128
        epochs = min(_MAX_EPOCHS, math.ceil(_EXAMPLES_SEEN / count))
        return TrainingLength(count, batch_size, epochs).options(_LEARNING_RATE)

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        return super().certify(model, x, y, prior_fixed=True, **options)

    def _task(self, job: Job) -> LearningTask:
        """All that the learner knows, besides the examples that it takes."""
        source = job.source
        return LearningTask(
            input_shape=source.train.x.shape[1:],
            classes=source.classes,
            class_names=source.class_names,
            has_fixed_classes=job.has_fixed_classes,
            columns=source.columns,
            inputs=source.inputs,
            image_shape=source.image_shape,
            value_range=source.value_range,
            encoder=job.encoder,
            load_encoder=job.load_encoder,
            network=self.own.network(source) if self.own else None,
            public_weights=public_weights_of(self.own, job),
            goal=job.aim,
            delta=self.delta,
            trials=self.trials,
            seed=job.seed,
            folder=job.folder / "learner",
            verbose=job.verbose,
        )


class HoldoutRecipe(LearnedRecipe):
    """The exact binomial bound on the prior's centre. It can share a training with the other."""

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        return {"epochs": 0}

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        from tfpacbayes.certification.holdout.certify_holdout import certify_centre
        from tfpacbayes.layers.bayesian_layer import BayesianLayer

        # So that the export holds nothing that has seen the counted examples.
        for layer in model.layers:
            if isinstance(layer, BayesianLayer):
                layer.return_to_prior()
        del options["seed"]  # Nothing is drawn.
        return model, certify_centre(model, x, y, **options)


def designs_of(built: Blueprint, source: Source, *, is_own: bool) -> int:
    """How many candidates a learned network costs, for what was designed on this data.

    The learner was chosen by a look at the training side, and this looks at all rows. If only one
    of the two recognises design data, it is believed.
    """
    kinds = {spec.kind for spec in built.layers}
    recognised = recognise(source.train.x, source.image_shape) is not None
    if recognised and "Wavelets" in kinds:
        return WAVELET_DESIGNS
    # A default learner has convolutions only if it recognised the training side.
    return _CONVOLUTION_DESIGNS if not is_own and (recognised or "Conv2D" in kinds) else 1
