"""All that a user can say of a run, as one record."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfpacbayes.checks import check_count, check_delta, checked_declaration, checked_public_weights
from tfpacbayes.data.names import name_of
from tfpacbayes.data.source import Source
from tfpacbayes.declarations import Declarations
from tfpacbayes.encoders.preset import EncoderName
from tfpacbayes.pipeline.goals import Goals
from tfpacbayes.pipeline.methods.methods import Method, methods_of
from tfpacbayes.pipeline.methods.own_model import OwnModel, find_model_file
from tfpacbayes.pipeline.methods.recipe import Recipe, describe
from tfpacbayes.pipeline.trained_model import TrainedModel

if TYPE_CHECKING:
    import pandas

GivenData: TypeAlias = "str | os.PathLike[str] | Source | pandas.DataFrame"
# Each is about one way to get a model, and is refused with the other.
FOR_TRAINING = (
    "method", "trials", "seed", "text", "model", "public_weights", "encoder", "fine_tune",
    "fitted_elsewhere",
)  # fmt: skip
FOR_A_TRAINED_MODEL = ("train_data",)


@dataclasses.dataclass(frozen=True)
class RunOptions(Goals):
    """The arguments of `run`, which describes each of them.

    Making one checks that they go together, and opens no file. The properties do.
    """

    data: GivenData
    recipe: Recipe | None = None
    _: dataclasses.KW_ONLY
    # How the data is read, and what is declared of it.
    label: str | None = None
    sheet: str | None = None
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    skip_unlabelled: bool = False
    natural_duplicates: bool = False
    independent: bool = False
    # How a model is trained.
    method: str = "best"
    trials: int = 0
    seed: int = 0
    model: str | os.PathLike[str] | None = None
    public_weights: bool | Literal["frozen"] = False
    encoder: str | os.PathLike[str] | None = None
    fine_tune: bool = False
    fitted_elsewhere: bool = False
    # A model that is trained already.
    trained_model: str | os.PathLike[str] | None = None
    train_data: GivenData | None = None
    class_names: Sequence[str] = ()
    # The certificate and its folder.
    delta: float = 0.05
    out: str | os.PathLike[str] | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name in (field.name for field in dataclasses.fields(self) if field.type == "bool"):
            object.__setattr__(self, name, checked_declaration(name, getattr(self, name)))
        object.__setattr__(self, "public_weights", checked_public_weights(self.public_weights))
        check_count("trials", self.trials, minimum=0)
        check_count("seed", self.seed, minimum=0)
        check_delta(self.delta)
        for name, plain in (("trials", int), ("seed", int), ("delta", float)):  # Not NumPy's.
            object.__setattr__(self, name, plain(getattr(self, name)))
        super().__post_init__()
        self._check_the_model()

    def _check_the_model(self) -> None:
        if self.trained_model is None:
            if self.train_data is not None:
                raise ValueError("train_data is about a trained_model.")
            if len(self.class_names) and self.encoder is None:
                raise ValueError("--class_names is about a trained_model, or for --encoder.")
        elif given := [
            name
            for name in ("recipe", *FOR_TRAINING)
            if getattr(self, name) not in (getattr(RunOptions, name), [])
        ]:
            raise ValueError(f"A trained_model is certified as it is. Leave out {given[0]}.")
        if self.regression and len(self.class_names):
            raise ValueError("A regression has no classes. Leave out --class_names.")
        if isinstance(self.data, Source) and self.encoder is not None and len(self.class_names):
            raise ValueError("A Source has its classes already. Pass class_names with its file.")
        if self.public_weights and self.model is None:
            raise ValueError("--public_weights is about the weights in --model, which is absent.")
        if self.encoder is not None and (self.model is not None or self.recipe is not None):
            raise ValueError("--encoder gets the method's own head: leave out --model or a recipe.")
        if self.fine_tune and self.encoder is None:
            raise ValueError("--fine_tune trains adapters in an encoder. Name one with --encoder.")
        if self.fitted_elsewhere and self.encoder is None and not self.public_weights:
            raise ValueError("--fitted_elsewhere is about --public_weights or --encoder.")
        if self.recipe is None:
            return
        if self.model is not None or self.method != "best":
            raise ValueError("A recipe builds its own model. Pass it, or `model` and `method`.")
        if not isinstance(self.recipe, Recipe):
            raise TypeError(
                f"Expected an instance of a subclass of Recipe, received {self.recipe!r}."
            )

    @property
    def declared(self) -> Declarations:
        """The user's word on what the Checker looks for."""
        return Declarations(independent=self.independent, use=self.use, recurring=self.categorical)

    @property
    def has_own_inputs(self) -> bool:
        """Whether the user's network fixes the columns, so that none can be changed or left out."""
        return any(given is not None for given in (self.recipe, self.model, self.trained_model))

    @functools.cached_property
    def own_model(self) -> OwnModel | None:
        """The file that `model` names."""
        if self.model is None:
            return None
        return OwnModel.of(self.model, self.public_weights, self.regression)

    @functools.cached_property
    def trained_file(self) -> TrainedModel | None:
        """The file that `trained_model` names."""
        if self.trained_model is None:
            return None
        return TrainedModel(*find_model_file(self.trained_model), tuple(self.class_names) or None)

    @functools.cached_property
    def encoder_name(self) -> EncoderName | None:
        """What `encoder` names."""
        return None if self.encoder is None else EncoderName.of(self.encoder)

    def methods(self) -> list[Method]:
        """The ways in which a model is trained; none if it is trained already."""
        if self.trained_model is not None:
            return []
        if self.recipe is not None:
            return [Method("recipe", 1.0, self.recipe, self.recipe, self.trials)]
        return methods_of(self.method, self.own_model, self.trials, self.delta)

    def for_read_data(self) -> dict[str, Any]:
        """The arguments of `read_data`. Stored runs are recognised by a digest of these."""
        optional = ("group", "slices", "regression", "sheet")
        found = {
            "label": self.label,
            "ignore": self.ignore,
            "skip_unlabelled": self.skip_unlabelled,
            **{name: getattr(self, name) for name in optional if getattr(self, name)},
        }
        if self.trained_model is not None:
            return found
        return {
            **found,
            # A network says what its columns hold.
            "categorical": self.categorical if self.model is None else (),
            "text": self.text,
            # The user's own networks were written for one value in each column.
            "detect_text": not self.has_own_inputs,
        }

    def choices(self) -> dict[str, Any]:
        """All that can change a prediction, and so makes a new attempt, in plain JSON.

        No declaration does, and nor does `train_data`.
        """
        if trained := self.trained_file:
            model = {"model": trained.digest, "class_names": trained.class_names}
            return {**model, **self.goal_settings()}
        own = self.own_model
        return {
            "method": self.method,
            "trials": self.trials,
            "seed": self.seed,
            "delta": self.delta,
            "model": own and own.digest,
            "public_weights": own and own.public_weights,
            "encoder": self.encoder_name and self.encoder_name.identity(),
            "fine_tune": self.fine_tune,
            "class_names": list(map(name_of, self.class_names)),
            "recipe": self.recipe and describe(self.recipe),
            **self.goal_settings(),
        }
