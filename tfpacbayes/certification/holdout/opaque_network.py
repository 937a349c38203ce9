"""Any Keras classifier as certification sees it: rows in, classes out, and digests."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.outcomes import Decision
from tfpacbayes.certification.holdout.model_interface import ModelInterface
from tfpacbayes.data import packing
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import Sample, is_dataset
from tfpacbayes.data.schema import MISSING, TEXT_CODE_WIDTH, Schema, TextCodes
from tfpacbayes.digests import json_digest
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.opaque.opaque_graph import OpaqueGraph, trace_opaque
from tfpacbayes.graph.readout import Readout
from tfpacbayes.layers import input_part


@dataclasses.dataclass(frozen=True)
class OpaqueNetwork:
    """It offers what `Network` does for counting, exporting and verifying."""

    graph: OpaqueGraph
    interface: ModelInterface
    decision: Decision = Decision()  # noqa: RUF009 (it is frozen)
    # A field, so that a copy with another decision still knows the texts behind the rows.
    texts: TextCodes | None = dataclasses.field(default=None, compare=False)
    split = None  # Nothing records which examples it has seen.

    def __post_init__(self) -> None:
        names = [item.name for item in self.interface.inputs if item.dtype == "string"]
        if names and self.texts is None:
            object.__setattr__(self, "texts", TextCodes(names))

    @classmethod
    def of(cls, model: KerasModel, interface: ModelInterface, regression: bool) -> OpaqueNetwork:
        """Traces a model. It takes float32 for every number, as each export does."""

        def pack(*batches: tf.Tensor) -> Any:
            typed = {
                item.name: batch if item.dtype == "string" else tf.cast(batch, item.dtype)
                for item, batch in zip(interface.inputs, batches, strict=True)
            }
            if interface.structure == "dict":
                return typed
            return list(typed.values()) if interface.structure == "list" else typed["x"]

        specs = [
            tf.TensorSpec([None, *item.shape], tf.string if item.dtype == "string" else tf.float32)
            for item in interface.inputs
        ]
        return cls(trace_opaque(model, pack, specs, regression), interface)

    @property
    def classes(self) -> int:
        """The number of classes."""
        return self.graph.classes

    @property
    def readout(self) -> Readout:
        """How its outputs become answers."""
        return Readout(self.graph.head, self.decision)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The labels in the order of the outputs, if they are names."""
        return self.interface.class_names

    @functools.cached_property
    def schema(self) -> Schema:
        """The rows that stand for its inputs."""
        shapes = tuple(
            (name, (*shape, TEXT_CODE_WIDTH) if dtype == "string" else shape)
            for name, shape, dtype in self.interface.inputs
        )
        columns = self.interface.columns
        several = self.interface.structure != "one" and not columns
        packed_size = sum(math.prod(shape) for _, shape in shapes)
        return Schema(
            input_shape=(packed_size,) if several or columns else shapes[0][1],
            inputs=shapes if several else None,
            columns=columns,
            class_names=self.class_names,
            frame_columns=None if columns else self.interface.frame_columns,
            text=self.texts,
        )

    def hashes(self, data: str) -> Hashes:
        """Digests of the graph with its interface, and of the variables. There is no prior."""
        architecture = [self.graph.digest, self.graph.head, self.interface.to_config()]
        return Hashes(
            json_digest(architecture), json_digest(None), self.graph.variables_digest(), data
        )

    def sample(self, x: GivenInputs, y: GivenLabels) -> Sample:
        """Examples as this network takes them."""
        if self.schema.text and is_dataset(x):
            x = x.map(lambda inputs, *rest: (self.with_codes(inputs), *rest))
        elif self.schema.text:
            x = self.with_codes(x)
        return packing.as_sample(x, y, self.schema, self.classes)

    def outputs(self, x: tf.Tensor | Sequence[tf.Tensor]) -> tf.Tensor:
        """The model's outputs for rows, or, if it takes text, for a batch of each input."""
        inputs = self.schema.inputs
        if isinstance(x, Sequence):
            batches = list(x)
        elif inputs:
            batches = [input_part.compute(x, inputs=inputs, index=i) for i in range(len(inputs))]
        elif self.interface.columns:
            cells = tf.where(x == MISSING, math.nan, x)
            batches = [tf.reshape(cells, [-1, *self.interface.inputs[0].shape])]
        else:
            batches = [x]
        return tf.nest.flatten(self.graph.function(*batches))[0]

    def with_codes(self, x: Any) -> Any:
        """The same inputs, with codes in place of the texts."""
        text, names = self.schema.text, [item.name for item in self.interface.inputs]
        assert text is not None

        def coded(part: Any) -> Any:
            if not tf.is_symbolic_tensor(part):
                return text.encode(part)
            codes = tf.numpy_function(text.encode, [part], tf.float32)
            return tf.ensure_shape(codes, part.shape.concatenate([TEXT_CODE_WIDTH]))

        if not self.schema.inputs:
            return coded(x)
        if packing.is_frame(x):
            x = {str(name): x[name] for name in x.columns}
        parts = x if isinstance(x, Mapping) else dict(zip(names, x, strict=False))
        return {name: coded(part) if name in text.names else part for name, part in parts.items()}
