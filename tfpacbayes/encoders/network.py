"""An encoder while it is still in keras-hub's layers, where it can be given adapters."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.cut import Cut
from tfpacbayes.encoders.preset import Preset
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.tracer import trace_encoder


class EncoderNetwork(abc.ABC):
    """A function from raw rows to features. There is a subclass for text, and one for images.

    Attributes:
        preset: Its files.
        backbone: The pretrained layers.
        input_shape: That of one row.
        rows_per_call: How many rows `features` should get at once.
        holding: Whatever owns its lookup tables.
    """

    preset: Preset
    backbone: keras.Model
    input_shape: tuple[int, ...]
    rows_per_call: int
    holding: Sequence[object] = ()

    @abc.abstractmethod
    def features(self, rows: tf.Tensor) -> tf.Tensor:
        """One vector for each row."""

    def features_for_training(self, rows: tf.Tensor) -> tf.Tensor:
        """The same for a small batch, without a loop, so that gradients are quick."""
        return self.features(rows)

    @abc.abstractmethod
    def count_tokens(self, rows: Inputs) -> NDArray[np.int64]:
        """About how often each row meets each of the backbone's weights."""

    @abc.abstractmethod
    def made_up_rows(self) -> Inputs:
        """A few that owe nothing to any data, and show roughly what its layers receive."""

    @abc.abstractmethod
    def before(self, cut: Cut, rows: tf.Tensor) -> tf.Tensor:
        """What crosses the cut, in one shape for all rows."""

    @abc.abstractmethod
    def after(self, cut: Cut, states: tf.Tensor) -> tf.Tensor:
        """The features, from what `before` gives."""

    @abc.abstractmethod
    def warnings(self, source: Source) -> list[str]:
        """What the user should know about how it reads this data."""

    def traced(
        self, part: Callable[[tf.Tensor], tf.Tensor] | None = None, *, title: str | None = None
    ) -> TracedEncoder:
        """A frozen copy of it as it is now, or of its first `part`."""
        return trace_encoder(
            part or self.features,
            self.input_shape,
            title=title or self.preset.exact_title,
            holding=self.holding,
            rows_per_call=self.rows_per_call,
        )
