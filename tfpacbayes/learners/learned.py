"""What a default learner returns."""

from __future__ import annotations

import dataclasses
from typing import TypedDict

import tf_keras


class Trial(TypedDict):
    """One candidate that was tried on the training side, with its validated `error`."""

    id: str
    values: dict[str, str | float]
    error: float
    failure: str | None


@dataclasses.dataclass(frozen=True)
class Learned:
    """A trained network, and how it was found.

    Attributes:
        network: An ordinary model. Its trainable layers can become Bayesian; the rest is frozen.
        trials: Every candidate that was tried.
        history: What was measured on the way, as lists by name.
    """

    network: tf_keras.Model
    trials: list[Trial] = dataclasses.field(default_factory=list)
    history: dict[str, list[float]] = dataclasses.field(default_factory=dict)
