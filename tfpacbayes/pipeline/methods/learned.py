"""`--method=learned`: a prior centred on a trained network, and a posterior that stays near it."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

from tfpacbayes import storage
from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.priors import Gaussian
from tfpacbayes.pipeline.methods.own_model import OwnModel
from tfpacbayes.pipeline.methods.recipe import LEARNER, Job, Recipe, public_weights_of

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.graph.keras_types import KerasModel
    from tfpacbayes.training.model import BayesianModel

# It was set before any data was seen, and is never searched, so it costs nothing.
_PRIOR = Gaussian(0.003)
_LEARNING_RATE = 1e-4
_MAX_EPOCHS = 10
# Large data sets get fewer epochs and larger batches.
_EXAMPLES_SEEN = 100_000
_SMALL_DATA = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnedRecipe(Recipe):
    """Its methods import TensorFlow themselves, so that a run with nothing to do stays quick.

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
        from tfpacbayes.data.groups import group_ids
        from tfpacbayes.data.sample import NO_CLASSES, Sample
        from tfpacbayes.graph.tracing import trace
        from tfpacbayes.pipeline.methods.default_learner import designs_of, learn
        from tfpacbayes.seeds import derive_seed
        from tfpacbayes.training.convert import make_bayesian
        from tfpacbayes.training.priors.training_side import TrainingSide

        train, classes = job.source.train, job.source.classes
        x, y, groups = train.x, train.y, None if train.groups is None else group_ids(train.groups)
        sample = Sample(x, y, input_shape=x.shape[1:], classes=classes, groups=groups)
        side = TrainingSide(sample, len(y), derive_seed(job.seed, "split"))
        learned = learn(side, job, self.own, trials=self.trials, delta=self.delta)
        found = {"trials": learned.trials, "history": learned.history, "size": side.size}
        storage.write_record(job.folder / LEARNER, found, version=1)
        public_weights = public_weights_of(self.own, job)
        split = side.split(job.natural_duplicates)
        traced = trace(learned.network, regression=classes == NO_CLASSES)
        model = make_bayesian(traced, _PRIOR, "local", job.seed, public_weights, split)
        if not job.encoder:  # Nothing about an encoder's head was chosen on the design data.
            model.candidates = designs_of(traced.blueprint, job.source, is_own=bool(self.own))
        return model

    def training(self, hp: HyperParameters, job: Job) -> dict[str, object]:
        from tf_keras import optimizers

        count = len(job.source.train.y)
        batch_size = 32 if count < _SMALL_DATA else 128
        epochs = min(_MAX_EPOCHS, math.ceil(_EXAMPLES_SEEN / count))
        steps = epochs * math.ceil(count / batch_size)
        return {
            "optimizer": optimizers.Adam(optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)),
            "epochs": epochs,
            "batch_size": batch_size,
        }

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        return super().certify(model, x, y, prior_fixed=True, **options)
