"""The predictor that is a user's own trained model, just as it is."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds.outcomes import Predictions, as_predictions
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.holdout.independence import checked_outputs
from tfpacbayes.certification.holdout.opaque_network import OpaqueNetwork
from tfpacbayes.certification.predictors import Graph
from tfpacbayes.data.packing import parts_of
from tfpacbayes.data.sample import Inputs
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import heads
from tfpacbayes.graph.precision import rounding_for, true_float32

_EXACT_INTEGERS = 2**24


@dataclasses.dataclass(frozen=True)
class Opaque:
    """One call of the traced model."""

    network: OpaqueNetwork

    @true_float32()
    def outputs(self, x: Inputs) -> NDArray[np.float32]:
        """The model's outputs for one batch of rows."""
        network = self.network
        parts = parts_of(x, network.schema)
        for item, part in zip(network.interface.inputs, parts, strict=True):
            if "int" in item.dtype and np.abs(part).max() >= _EXACT_INTEGERS:
                raise CertificationError(
                    f"The input {item.name!r} holds integers of {_EXACT_INTEGERS:,} or more, which "
                    "an export's float32 would round. Number them from 0, or pass them as text."
                )
        given = [tf.constant(part) for part in parts] if network.schema.text else tf.constant(x)
        try:
            outputs = np.asarray(network.outputs(given))
        except tf.errors.InvalidArgumentError as error:
            raise CertificationError(
                f"The model fails on these examples: {error.message.strip()[-300:]}\nPass them as "
                "you would to its predict(), and let it take batches of any size."
            ) from None
        if len(outputs) != len(x) or not np.isfinite(outputs).all():
            raise CertificationError(
                "Expected one row of finite outputs for each example, but the model gives NaN, "
                "infinity or another number of rows. Fill in missing values, and scale the inputs "
                "as in training."
            )
        return outputs

    @contextlib.contextmanager
    def open(self, passes: int, seed: int) -> Iterator[PredictBatch]:
        def labels(x: Inputs) -> list[Predictions]:
            outputs = checked_outputs(self.outputs, x, self._rounding())
            found = self.network.readout.measured(tf.constant(outputs))
            return [as_predictions(found)[:, None]] * passes

        yield labels

    def graph(self) -> Graph:
        traced = self.network.graph

        def predict(x: tf.Tensor) -> heads.Outputs:
            return self.network.readout.named(self.network.outputs(x))

        return Graph(
            predict=lambda x, seed: predict(x),
            mean=predict,
            variables={
                "functions": [traced.function],
                "weights": list(traced.variables),
                "resources": list(traced.resources),
            },
        )

    def _rounding(self) -> float:
        operations = self.network.graph.function.graph.get_operations()
        return rounding_for(tensor.dtype for one in operations for tensor in one.outputs)
