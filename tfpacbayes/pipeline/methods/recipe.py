"""What a pipeline needs to know about a model: how to build, train and certify it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.training_goal import OVERALL_ERROR, TrainingGoal
from tfpacbayes.code_identity import identity, is_ours
from tfpacbayes.data.source import Source
from tfpacbayes.digests import file_digest, json_digest

if TYPE_CHECKING:
    from keras_tuner import HyperParameters

    from tfpacbayes.data.given import GivenInputs, GivenLabels
    from tfpacbayes.encoders.adapters import AdaptedEncoder
    from tfpacbayes.encoders.network import EncoderNetwork
    from tfpacbayes.graph.either_keras import KerasModel
    from tfpacbayes.graph.provenance import PublicWeights
    from tfpacbayes.graph.traced.encoder import TracedEncoder
    from tfpacbayes.pipeline.methods.own_model import OwnModel
    from tfpacbayes.training.model import BayesianModel

LEARNER = "learner.json"  # In `job.folder`: how a default learner found its network.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """What a recipe may use. It never holds the test set.

    Example:
        def build(self, hp, job):
            x, y = job.source.train.x, job.source.train.y
            folder = job.folder / "prior"
            return pb.learn_prior(make_net(), x, y, checkpoints=folder, seed=job.seed)

    Args:
        source: `source.train.x` and `source.train.y` are the examples, in `source.classes` classes.
        folder: For checkpoints. It outlasts an interruption, and a search's trials share it.
        is_trial: Whether this is a trial of a search, which may train for less long.
        natural_duplicates: For `learn_prior`.
        seed: For `convert` and `learn_prior`.
        verbose: For `learn_prior`.
        aim: What will be certified, which a learner may train for.
        encoder: For the built-in methods, the pretrained encoder that the network starts with.
        load_encoder: With `fine_tune`, loads that encoder anew in layers that can be adapted.
        has_fixed_classes: Whether the user listed the classes, so that the sample did not.
    """

    source: Source
    folder: Path
    is_trial: bool
    natural_duplicates: bool
    seed: int
    verbose: int
    aim: TrainingGoal = OVERALL_ERROR
    encoder: TracedEncoder | None = None
    load_encoder: Callable[[], EncoderNetwork] | None = None
    has_fixed_classes: bool = False

    @functools.cached_property
    def adapted_encoder(self) -> AdaptedEncoder | None:
        """With `fine_tune`, the encoder with adapters that can be random."""
        from tfpacbayes.encoders.adapters import AdaptedEncoder

        return self.load_encoder and AdaptedEncoder.of(self.load_encoder())


class Recipe:
    """Subclass it, with `build` at least. Without a search, each hyperparameter has its default.

    Stages are cached by the recipe's attributes and by the file that defines it. They do not
    notice a change in any other file of yours.

    Example:
        class Linear(pb.pipeline.Recipe):
            def build(self, hp, job):
                stack = [keras.Input((64,)), keras.layers.Dense(job.source.classes)]
                return pb.convert(keras.Sequential(stack), seed=job.seed)


            result = pb.pipeline.run("digits", Linear(), out="runs/linear")
    """

    def build(self, hp: HyperParameters, job: Job) -> BayesianModel:
        """Returns a model from `convert` or `learn_prior`, as `build` does for `Tuner`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method build(self, hp, job).")

    def training(self, hp: HyperParameters, job: Job) -> dict[str, Any]:
        """Returns arguments for `compile` and `fit`, as `training` does for `Tuner`."""
        return {"epochs": 20, "batch_size": 128}

    def after_training(
        self, model: BayesianModel, job: Job
    ) -> tuple[BayesianModel, dict[str, object]]:
        """Returns the model to certify, such as a pruned copy, and plain JSON for the record."""
        return model, {}

    def candidates(self, source: Source) -> int:
        """The size of the family that the data helped to choose this recipe from."""
        return 1

    def certify(
        self, model: BayesianModel, x: GivenInputs, y: GivenLabels, **options: Any
    ) -> tuple[KerasModel, Certificate]:
        """Returns what to export. Override it for `certify_draw` or a vote; pass on `options`."""
        from tfpacbayes.certification.certify import certify

        return model, certify(model, x, y, **options)


class TrainingLength(NamedTuple):
    """How long a built-in method trains its posterior."""

    rows: int
    batch_size: int
    epochs: int

    @property
    def steps(self) -> int:
        """In all epochs."""
        return self.epochs * math.ceil(self.rows / self.batch_size)

    def options(self, learning_rate: float) -> dict[str, object]:
        """Arguments for `compile` and `fit`: Adam, with a rate that decays along a cosine."""
        from tf_keras import optimizers

        optimizer = optimizers.Adam(optimizers.schedules.CosineDecay(learning_rate, self.steps))
        return {"optimizer": optimizer, "epochs": self.epochs, "batch_size": self.batch_size}


def public_weights_of(own: OwnModel | None, job: Job) -> PublicWeights:
    """What is declared of a built-in method's network. Naming an encoder declares it public."""
    if job.encoder:
        return "frozen"
    return own.public_weights if own else False


def describe(recipe: Recipe) -> dict[str, Any]:
    """The recipe's attributes and a digest of whatever code of it is the user's, in plain JSON."""
    for name, value in vars(recipe).items():
        if not _is_described(value):
            raise TypeError(
                f"The recipe's attribute {name!r} is a {type(value).__name__}, so a change in it "
                "could not be noticed. Keep numbers, strings, priors and functions, and make the "
                "rest in build."
            )
    classes = [cls for cls in type(recipe).__mro__ if cls is not object and not is_ours(cls)]
    code = [[_file_digest(cls), identity(_members(cls))] for cls in classes]
    name = type(recipe).__qualname__
    return {"class": name, "code": json_digest(code), "attributes": identity(vars(recipe))}


def _members(cls: type) -> dict[str, Any]:
    return {name: value for name, value in vars(cls).items() if not name.startswith("__")}


def _file_digest(cls: type) -> str | None:
    try:
        return file_digest(Path(inspect.getfile(cls)))
    except (OSError, TypeError):  # A notebook or an interactive session has no such file.
        return None


def _is_described(value: object) -> bool:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        return all(map(_is_described, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | numbers.Real) or inspect.isfunction(value)
