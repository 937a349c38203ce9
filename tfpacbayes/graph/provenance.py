"""Where the weights that a prior takes for granted came from."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

from tfpacbayes.data.given import GivenInputs
from tfpacbayes.data.sample import Fingerprints
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Weights

# Which of a network's weights are declared to be from other data: none, all, or the frozen ones.
PublicWeights = bool | Literal["frozen"]
_MOST_NAMED = 6


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Vouches for a model's given centres and frozen variables, as long as they are unchanged.

    Attributes:
        digest: `weights_digest` of those variables when they were vouched for.
        public_weights: Whether the user declared the original weights to be from other data.
        split: The examples that they were trained on, if `learn_prior` trained them.
        fitted_elsewhere: Whether the user declared that any fitting of the public weights, of
            which there may be signs, was on other data.
    """

    digest: str
    public_weights: PublicWeights
    split: PriorSplit | None
    fitted_elsewhere: bool = False

    def to_config(self) -> dict[str, Any]:
        """Describes the provenance in plain JSON."""
        return {**vars(self), "split": self.split and self.split.to_full_config()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Provenance:
        """Undoes `to_config`."""
        split = config["split"] and PriorSplit.from_config(config["split"])
        fitted_elsewhere = config.get("fitted_elsewhere", False)
        return cls(config["digest"], config["public_weights"], split, fitted_elsewhere)


def weights_digest(weights: Weights, *, posterior: bool) -> str:
    """The SHA-256 of the posterior's variables, or of all the others."""
    digest = hashlib.sha256()
    for index, values in enumerate(weights):
        for role, value in sorted(values.items()):
            if allow_list.is_posterior(role) == posterior:
                digest.update(f"{index}/{role}/{list(value.shape)}".encode())
                digest.update(value.astype("<f4").tobytes())
    return digest.hexdigest()


def unvouched_variables(layer_label: str, names: Sequence[str]) -> str:
    """The refusal of deterministic variables, which may have been fitted to the sample."""
    listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    return (
        f"{layer_label}: its weights or statistics are deterministic ({listed}) and may have seen "
        "the certification data, which makes the KL infinite. If they are trainable, convert "
        "makes those of its random_layers random, and learn_prior fits the others on a split of "
        'their own. If the frozen layers never saw this data, public_weights="frozen" (in the '
        "shell, --public_weights=frozen) keeps them and starts the others afresh. Pass "
        "public_weights=True only if no weight at all has seen it, not even of the head."
    )


@runtime_checkable
class Converted(Protocol):
    """What certification reads of a model from `convert`, `learn_prior` or `load`."""

    provenance: Provenance | None
    candidates: int
    class_names: tuple[str, ...] | None
    frame_columns: tuple[str, ...] | None
    scales_moved: bool
    regression: bool

    def fitted_superset(self, prints: Fingerprints, *, rows_recur: bool) -> int | None:
        """How many examples it was fitted on, if these are only some of them."""

    def encode(self, x: GivenInputs) -> GivenInputs:
        """A DataFrame as rows of numbers, if the model takes a table."""


def selection_behind(layers: Iterable[Any]) -> tuple[int, bool]:
    """The `candidates` and `scales_moved` of all the converted models that these layers are from.

    A model that nests or rewires a search's winner has the winner's prior, and so its price.
    """
    models = {layer.converted_model() for layer in layers if hasattr(layer, "converted_model")}
    return math.prod(one.candidates for one in models), any(one.scales_moved for one in models)
