"""A user's own trained model as certification sees it: rows in, predictions out, and digests."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import Hashes
from tfpacbayes.bounds.outcomes import Decision, Predictions, as_predictions
from tfpacbayes.certification.counted_examples import PredictBatch
from tfpacbayes.certification.holdout.model_interface import ModelInterface, row_shapes
from tfpacbayes.certification.predictors import ExportedGraph, Predictor
from tfpacbayes.certification.sampler import split_rows
from tfpacbayes.data import packing
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import NO_CLASSES, Inputs, Sample, is_dataset
from tfpacbayes.data.schema import MISSING, TEXT_CODE_WIDTH, Schema, TextCodes
from tfpacbayes.data.source import parts_of
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import Head
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.readout import Outputs, Readout
from tfpacbayes.graph.traced.graph_defs import (
    graph_digest,
    tensor_digest,
)
from tfpacbayes.graph.traced.meaning import meaning_of
from tfpacbayes.graph.traced.model import Function, TracedModel, Values
from tfpacbayes.graph.traced.tracer import trace_model
from tfpacbayes.layers.input_part import InputPart

_EXACT_INTEGERS = 2**24
# Nothing says how much memory an example needs, so the batches are small.
_FIRST_BATCHES, _SECOND_BATCHES = 128, 37
_ALONE = 8


@dataclasses.dataclass(frozen=True)
class TracedNetwork:
    """It offers what `Network` does for counting, exporting and verifying.

    Attributes:
        model: From a batch of each input to one row of outputs for each example.
        digest: Of all that defined the model when it was traced, except its weights' values.
        head: What the outputs are.
        classes: The number of classes.
        interface: What the Keras model takes.
        decision: The rule that decides from the outputs.
    """

    model: TracedModel
    digest: str
    head: Head
    classes: int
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
    def of(cls, model: KerasModel, interface: ModelInterface, regression: bool) -> TracedNetwork:
        """Traces a model. It takes float32 for every number, as each export does."""

        def pack(*batches: tf.Tensor) -> Any:
            typed = {
                item.name: batch if item.dtype == "string" else tf.cast(batch, item.dtype)
                for item, batch in zip(interface.inputs, batches, strict=True)
            }
            if interface.structure == "dict":
                return typed
            return list(typed.values()) if interface.structure == "list" else typed["x"]

        def call(*batches: tf.Tensor) -> list[tf.Tensor]:
            found = tf.nest.flatten(model(pack(*batches), training=False))
            return [part[:, None] if part.shape.rank == 1 else part for part in found]

        specs = [
            tf.TensorSpec([None, *item.shape], tf.string if item.dtype == "string" else tf.float32)
            for item in interface.inputs
        ]
        traced = trace_model(call, specs, holding=[model])
        units = _units(traced.function)
        if regression and units != 1:
            raise CertificationError(
                f"Expected one numeric output for a regression, received {units}. Certify one "
                "value."
            )
        head: Head = "value" if regression else _head_of(traced.function, units)
        classes = NO_CLASSES if regression else max(2, units)
        return cls(traced, _function_digest(traced), head, classes, interface)

    @property
    def readout(self) -> Readout:
        """How its outputs become answers."""
        return Readout(self.head, self.decision)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The labels in the order of the outputs, if they are names."""
        return self.interface.class_names

    @functools.cached_property
    def schema(self) -> Schema:
        """The rows that stand for its inputs."""
        shapes, columns = row_shapes(self.interface.inputs), self.interface.columns
        several = self.interface.structure != "one" and not columns
        packed_size = sum(math.prod(shape) for _, shape in shapes)
        return Schema(
            input_shape=(packed_size,) if several or columns else shapes[0][1],
            inputs=shapes if several else None,
            columns=columns,
            class_names=self.class_names,
            frame_columns=None if columns else self.interface.frame_columns,
            text=self.texts,
            conventions=self.interface.conventions,
        )

    def hashes(self, data: str) -> Hashes:
        """Digests of the graph with its interface, and of the weights. There is no prior."""
        interface = dataclasses.replace(self.interface, conventions=Conventions())
        architecture = [self.digest, self.head, interface.to_config()]
        weights = [*map(tensor_digest, self.model.weights.values())]
        return Hashes(json_digest(architecture), json_digest(None), json_digest(weights), data)

    def sample(self, x: GivenInputs, y: GivenLabels) -> Sample:
        """Examples as this network takes them."""
        if self.schema.text and is_dataset(x):
            x = x.map(lambda inputs, *rest: (self.with_codes(inputs), *rest))
        elif self.schema.text:
            x = self.with_codes(x)
        return packing.as_sample(x, y, self.schema, self.classes)

    def outputs(self, x: tf.Tensor | Sequence[tf.Tensor]) -> tf.Tensor:
        """The model's outputs for rows, or, if it takes text, for a batch of each input."""
        return self.model(*(x if isinstance(x, Sequence) else self._batches(x)))

    def compute(self, x: Inputs) -> Values:
        """The model's checked outputs for one batch of rows."""
        parts = parts_of(x, self.schema)
        self.refuse_rounded(parts)
        return self.model.compute(*(parts if self.schema.text else self._batches(tf.constant(x))))

    def refuse_rounded(self, parts: Sequence[Any]) -> None:
        """Refuses integer inputs that float32 cannot hold, given a batch of each input."""
        for item, part in zip(self.interface.inputs, parts, strict=True):
            if "int" in item.dtype and np.abs(part).max() >= _EXACT_INTEGERS:
                raise CertificationError(
                    f"The input {item.name!r} holds integers of {_EXACT_INTEGERS:,} or more, which "
                    "an export's float32 would round. Number them from 0, or pass them as text."
                )

    def with_codes(self, x: Any) -> Any:
        """The same inputs, with codes in place of the texts."""
        text, names = self.schema.text, [item.name for item in self.interface.inputs]
        assert text is not None

        def encode_part(part: Any) -> Any:
            if not tf.is_symbolic_tensor(part):
                return text.encode(part)
            codes = tf.numpy_function(text.encode, [part], tf.float32)
            return tf.ensure_shape(codes, part.shape.concatenate([TEXT_CODE_WIDTH]))

        if not self.schema.inputs:
            by_name = packing.by_name(x, self.schema.frame_columns) if packing.is_frame(x) else x
            return encode_part(packing.only_one(by_name))
        if packing.is_frame(x):
            x = {str(name): x[name] for name in x.columns}
        parts = x if isinstance(x, Mapping) else dict(zip(names, x, strict=False))
        return {
            name: encode_part(part) if name in text.names else part for name, part in parts.items()
        }

    def _batches(self, x: tf.Tensor) -> list[tf.Tensor]:
        inputs = self.schema.inputs
        if inputs:
            return [InputPart.compute(x, inputs=inputs, index=i) for i in range(len(inputs))]
        if self.interface.columns:
            cells = tf.where(x == MISSING, math.nan, x)
            return [tf.reshape(cells, [-1, *self.interface.inputs[0].shape])]
        return [x]


@dataclasses.dataclass(frozen=True)
class TracedPredictor(Predictor):
    """One call of the traced model."""

    network: TracedNetwork

    @contextlib.contextmanager
    def open(self, passes: int, seed: int) -> Iterator[PredictBatch]:
        def predict_batch(x: Inputs) -> list[Predictions]:
            found = self.network.readout.for_measuring(tf.constant(self._independent_outputs(x)))
            return [as_predictions(found)[:, None]] * passes

        yield predict_batch

    def graph(self) -> ExportedGraph:
        model = self.network.model

        def predict(x: tf.Tensor) -> Outputs:
            return self.network.readout.for_signature(self.network.outputs(x))

        return ExportedGraph(
            predict=lambda x, seed: predict(x),
            mean=predict,
            variables={
                "functions": [model.function],
                "weights": list(model.weights.values()),
                "resources": list(model.resources),
            },
        )

    def _independent_outputs(self, x: Inputs) -> Values:
        """Computes every example twice, in different company, and a few alone."""

        def in_batches(rows: Inputs, size: int) -> Values:
            return np.concatenate([self.network.compute(part) for part in split_rows(rows, size)])

        first, order = in_batches(x, _FIRST_BATCHES), np.random.default_rng(0).permutation(len(x))
        for rows, size in ((order, _SECOND_BATCHES), (order[:_ALONE], 1)):
            self.network.model.check_independence(in_batches(x[rows], size), first, rows)
        return first


def _function_digest(model: TracedModel) -> str:
    constants = [one for one in model.function.captured_inputs if one.dtype != tf.resource]
    graph = graph_digest(model.function.graph.as_graph_def())
    tables = [*map(_table_digest, model.tables)]
    return json_digest([graph, [*map(tensor_digest, constants)], tables])


def _table_digest(table: Any) -> object:
    if not hasattr(table, "export"):  # A tokeniser, say, which is made once and never changes.
        return type(table).__name__
    keys, values = (tensor.numpy().tolist() for tensor in table.export())
    return json_digest(sorted(map(repr, zip(keys, values, strict=True))))


def _units(function: Function) -> int:
    shapes = [output.shape for output in function.outputs]
    if len(shapes) != 1 or shapes[0].rank != 2 or not shapes[0][1]:
        raise CertificationError(
            f"Expected one output with a value for each class, received the shapes {shapes}. Keep "
            "the output for the classes, and end it with a Dense layer on a flat input."
        )
    return int(shapes[0][1])


def _head_of(function: Function, units: int) -> Head:
    """Whether the function gives probabilities or scores. Several scores are taken for logits.

    It is read from the graph, because a threshold must not depend on the examples.
    """
    meaning = meaning_of(function.outputs[0].name, function.graph.as_graph_def())
    if meaning == "probability":
        return "softmax" if units > 1 else "sigmoid"
    if meaning == "score" or units > 1:
        return "logits"
    raise CertificationError(
        "It is unclear whether the single output is a logit or a probability. End the model with "
        "Dense(1) or Dense(1, activation='sigmoid'), or give it one output for each class."
    )
