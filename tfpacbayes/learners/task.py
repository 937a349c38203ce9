"""What a learner is given besides its examples, and what it returns. It needs no TensorFlow."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpacbayes.bounds.measures.training_goal import OVERALL_ERROR, TrainingGoal
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import Column, NamedShapes

if TYPE_CHECKING:
    import tf_keras

    from tfpacbayes.encoders.network import EncoderNetwork
    from tfpacbayes.graph.either_keras import KerasModel
    from tfpacbayes.graph.provenance import PublicWeights
    from tfpacbayes.graph.traced.encoder import TracedEncoder

ImageShape = tuple[int, int, int]
_TINY_IMAGE = 12  # Pixels along the shorter side.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearningTask:
    """The data's format and the user's wishes. The examples come from a `TrainingSide` alone.

    Attributes:
        input_shape: The shape of one example as it is stored.
        classes: The number of classes, or `NO_CLASSES` if the labels are values.
        class_names: What the labels call each class, if they are names.
        has_fixed_classes: Declares that those were listed without a look at the examples.
        columns: A table's columns.
        inputs: The names and shapes of several inputs, which are joined in each row.
        image_shape: An image's height, width and channels.
        value_range: The largest value that the images' format allows, if that is known.
        encoder: A pretrained encoder for the images or the texts.
        load_encoder: Loads the same model anew, if it is to be fine-tuned.
        network: The user's own network, of allowed layers.
        public_weights: Declares that its weights owe nothing to this data.
        goal: What will be certified.
        delta: The probability that the bound may fail, which helps to size the training side.
        trials: How many settings to compare on the training side, where that is free.
        seed: Fixes the result.
        folder: For checkpoints. The same task resumes from it.
        verbose: As for Keras's `fit`.
    """

    input_shape: tuple[int, ...]
    classes: int
    class_names: Sequence[str] | None = None
    has_fixed_classes: bool = False
    columns: Sequence[Column] | None = None
    inputs: NamedShapes | None = None
    image_shape: ImageShape | None = None
    value_range: float | None = None
    encoder: TracedEncoder | None = None
    load_encoder: Callable[[], EncoderNetwork] | None = None
    network: KerasModel | None = None
    public_weights: PublicWeights = False
    goal: TrainingGoal = OVERALL_ERROR
    delta: float = 0.05
    trials: int = 0
    seed: int = 0
    folder: Path | None = None
    verbose: int = 0

    @property
    def regression(self) -> bool:
        """Whether the labels are values."""
        return self.classes == NO_CLASSES

    @property
    def seeks_tolerance(self) -> bool:
        """Whether the smallest tolerance for `goal.miss_share` will be certified."""
        return self.regression and self.goal.tolerance is None

    def checkpoints(self, name: str) -> Path | None:
        """The folder for one of the learner's trainings."""
        return self.folder and self.folder / name


@dataclasses.dataclass(frozen=True)
class TrialRow:
    """One trial of a learner or a search. It has an `error` unless it failed."""

    id: str
    values: dict[str, Any]
    error: float | None = None
    failure: str | None = None
    bound: float | None = None
    kl_over_n: float | None = None
    tolerance: float | None = None


@dataclasses.dataclass(frozen=True)
class LearnedNetwork:
    """A trained network, and how it was found.

    Attributes:
        network: An ordinary model. Its trainable layers can become Bayesian; the rest is frozen.
        trials: Every candidate that was tried, with its validated error.
        history: What was measured on the way, as lists by name.
        remarks: What the user should know about the learner's choices.
    """

    network: tf_keras.Model
    trials: list[TrialRow] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    remarks: Sequence[str] = ()


def suits_wavelets(image_shape: ImageShape | None) -> bool:
    """Whether the examples are images that are large enough for wavelets."""
    return image_shape is not None and min(image_shape[:2]) > _TINY_IMAGE
