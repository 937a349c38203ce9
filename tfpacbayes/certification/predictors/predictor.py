"""What every predictor offers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import tensorflow as tf

from tfpacbayes.certification.measuring import Labeller
from tfpacbayes.graph.heads import Outputs


class Graph(NamedTuple):
    """A predictor as an export holds it.

    Attributes:
        predict: From rows and an int32[2] seed to the certified predictions.
        mean: From rows to the predictions of the mean weights.
        variables: What to store, by the name that it has in the checkpoint.
    """

    predict: Callable[[tf.Tensor, tf.Tensor], Outputs]
    mean: Callable[[tf.Tensor], Outputs]
    variables: Mapping[str, Sequence[object]]


class Predictor(Protocol):
    """A rule that turns a network into predictions."""

    def labeller(self, passes: int, seed: int) -> AbstractContextManager[Labeller]:
        """The predictions that a certificate's evidence is about."""

    def graph(self) -> Graph:
        """The predictions that an export serves."""
