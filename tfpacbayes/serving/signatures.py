"""The module inside an export: its variables and its signatures."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tfpacbayes.certification.predictors import ExportedGraph, Predictor
from tfpacbayes.data.categories import category_codes
from tfpacbayes.data.schema import Column, Schema, has_text
from tfpacbayes.graph.readout import Outputs
from tfpacbayes.readers.images import Shape
from tfpacbayes.serving import image_graph, interface
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord

Signature: TypeAlias = tf.types.experimental.ConcreteFunction
Call: TypeAlias = Callable[..., interface.Tensors]
# Every export has these. Later ones also have a form of the last two for TensorFlow Serving.
ALWAYS = ("serving_default", "mean", "seeded", "certificate")
IMAGE_FILES = "image_files"
# TFLite cannot hash strings, so these part `serving_default` in two for a table with categories.
CODES, FROM_CODES = "category_codes", "from_codes"
_FILES = tf.TensorSpec([None], tf.string, "files")
_CELLS = tf.TensorSpec([None], tf.string, "cells")
_SEED = tf.TensorSpec([2], tf.int32, "seed")
_SEED_FOR_EACH_ROW = tf.TensorSpec([None, 2], tf.int32, "seed")
_SEEDS = {"seeded": _SEED, "seeded_rows": _SEED_FOR_EACH_ROW}
_REQUEST = tf.TensorSpec([None], tf.int32, "request")
# Never under XLA, which gives other numbers for the same seed.
_function = functools.partial(tf.function, autograph=False, jit_compile=False)


def build_module(claim: Claim, record: InputRecord) -> tuple[tf.Module, dict[str, Signature]]:
    """Returns the module to save, and its signatures by name."""
    graph, schema = traced_graph(claim), claim.network.schema
    module = tf.Module()
    for name, variables in graph.variables.items():
        setattr(module, name, variables)

    def certificate() -> Outputs:
        return {"certificate": tf.constant(claim.certificate.to_json())}

    def certificate_rows(request: tf.Tensor) -> Outputs:
        return {"certificate": tf.fill(tf.shape(request), certificate()["certificate"])}

    def codes(cells: tf.Tensor) -> Outputs:
        return {"codes": category_codes(cells)}

    signatures = {}
    for name, function in predicting_functions(graph, claim, record).items():
        specs = {spec.name: spec for spec in interface.input_specs(schema_of(name, schema))}
        seed = {"seed": _SEEDS[name]} if name in _SEEDS else {}
        signatures[name] = _function(function).get_concrete_function(**specs, **seed)
    signatures["certificate"] = _function(certificate).get_concrete_function()
    signatures["certificate_rows"] = _function(certificate_rows).get_concrete_function(_REQUEST)
    if record.image_shape:
        default = functools.partial(_with_own_seed, graph, claim)
        signatures[IMAGE_FILES] = _files_signature(schema, record.image_shape, default)
    if FROM_CODES in signatures:
        signatures[CODES] = _function(codes).get_concrete_function(_CELLS)
    return module, signatures


def traced_graph(claim: Claim, predictor: Predictor | None = None) -> ExportedGraph:
    """A predictor, by default the certified one, traced once however many signatures call it."""
    graph, schema = (predictor or claim.predictor()).graph(), claim.network.schema
    rows = tf.TensorSpec([None, *(schema.input_shape or ())])
    taken = interface.input_specs(schema) if schema.text else rows
    return graph._replace(
        predict=_function(graph.predict, input_signature=[taken, _SEED]),
        mean=_function(graph.mean, input_signature=[taken]),
    )


def predicting_functions(
    graph: ExportedGraph, claim: Claim, record: InputRecord
) -> dict[str, Call]:
    """What the signatures compute. Tracing one takes long for a wide table, and calling it not."""
    default = functools.partial(_with_own_seed, graph, claim)

    def seeded_rows(x: tf.Tensor, seeds: tf.Tensor) -> Outputs:
        deterministic = claim.certificate.deterministic
        return default(x) if deterministic else _row_by_row(graph.predict, x, seeds)

    on_rows: dict[str, Callable[..., Outputs]] = {
        "serving_default": default,
        "mean": graph.mean,
        "seeded": graph.predict,
        "seeded_rows": seeded_rows,
    }
    schema = claim.network.schema
    has_strings = any(column.categorical for column in schema.columns or ())
    if has_strings and not has_text(schema.columns) and claim.certificate.deterministic:
        on_rows[FROM_CODES] = default
    return {name: _for_callers(name, predict, schema, record) for name, predict in on_rows.items()}


def schema_of(signature: str, schema: Schema) -> Schema:
    """What one of the predicting signatures takes."""
    if signature != FROM_CODES:
        return schema
    columns = tuple(Column(column.name, False) for column in schema.columns or ())
    return dataclasses.replace(schema, columns=columns)


def _with_own_seed(graph: ExportedGraph, claim: Claim, x: tf.Tensor) -> Outputs:
    seed = tf.zeros([2], tf.int32) if claim.certificate.deterministic else _fresh_seed()
    return graph.predict(x, seed)


def _for_callers(
    name: str, predict: Callable[..., Outputs], schema: Schema, record: InputRecord
) -> Call:
    """Gives `predict` the inputs and the outputs that callers know."""
    names, taken = interface.argument_names(schema), schema_of(name, schema)

    def signature(**arguments: tf.Tensor) -> interface.Tensors:
        rows = interface.as_rows([arguments[argument] for argument in names], taken)
        seeds = [_checked_seed(arguments["seed"], _SEEDS[name], rows)] if name in _SEEDS else []
        outputs = dict(interface.named_outputs(predict(rows, *seeds), schema))
        if record.categories:
            outputs[interface.UNKNOWN] = record.categories.unknown(rows, schema)
        return outputs

    signature.__name__ = name
    return signature


def _checked_seed(
    seed: tf.Tensor, spec: tf.TensorSpec, rows: tf.Tensor | list[tf.Tensor]
) -> tf.Tensor:
    seed = tf.ensure_shape(seed, spec.shape, name="shape_of_seed")
    # A fixed network never reads its seed, so the check above would be pruned without this one.
    is_right = tf.reduce_all(seed >= tf.int32.min)
    if spec is _SEED_FOR_EACH_ROW:
        is_right &= _count(seed) == _count(rows)
    tf.Assert(is_right, ["Expected one seed for each row."])
    return seed


def _count(rows: tf.Tensor | list[tf.Tensor]) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(rows)[0])[0]


def _files_signature(
    schema: Schema, shape: Shape, predict: Callable[[tf.Tensor], Outputs]
) -> Signature:
    def image_files(files: tf.Tensor) -> interface.Tensors:
        pixels = image_graph.pixels(tf.ensure_shape(files, [None], name="shape_of_files"), shape)
        rows = tf.reshape(pixels, [-1, *(schema.input_shape or ())])
        return interface.named_outputs(predict(rows), schema)

    return _function(image_files).get_concrete_function(files=_FILES)


def _row_by_row(
    predict: tf.types.experimental.PolymorphicFunction, x: tf.Tensor, seeds: tf.Tensor
) -> Outputs:
    """A row's draw then depends on its own seed alone, however a server batches requests."""

    def one(row: tf.Tensor) -> Outputs:
        return {name: values[0] for name, values in predict(x[row : row + 1], seeds[row]).items()}

    outputs = predict.get_concrete_function().structured_outputs
    types = {name: values.dtype for name, values in outputs.items()}
    return dict(tf.map_fn(one, tf.range(tf.shape(x)[0]), fn_output_signature=types))


def checkpoint_key(layer: int, role: str) -> str:
    """Where the export's checkpoint keeps a variable."""
    return f"layers/{layer}/{role}/.ATTRIBUTES/VARIABLE_VALUE"


def _fresh_seed() -> tf.Tensor:
    # The raw operation, because tf.random would bake the exporter's global seed into the graph
    # and every server would replay the same noise.
    return tf.raw_ops.RandomUniformInt(
        shape=[2], minval=tf.int32.min, maxval=tf.int32.max, seed=0, seed2=0
    )
