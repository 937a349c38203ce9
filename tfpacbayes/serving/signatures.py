"""The module inside an export: its variables and its signatures."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfpacbayes.data.schema import Schema
from tfpacbayes.graph.heads import Outputs
from tfpacbayes.readers.images.decoding import Shape
from tfpacbayes.serving import interface
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.images import decoding
from tfpacbayes.serving.input_record import InputRecord

Signature: TypeAlias = tf.types.experimental.ConcreteFunction
# Every export has these. Later ones also have a form of the last two for TensorFlow Serving.
ALWAYS = ("serving_default", "mean", "seeded", "certificate")
IMAGE_FILES = "image_files"
_FILES = tf.TensorSpec([None], tf.string, "files")
_SEED = tf.TensorSpec([2], tf.int32, "seed")
_SEED_FOR_EACH_ROW = tf.TensorSpec([None, 2], tf.int32, "seed")
_REQUEST = tf.TensorSpec([None], tf.int32, "request")
# Never under XLA, which gives other numbers for the same seed.
_function = functools.partial(tf.function, autograph=False, jit_compile=False)


def build_module(claim: Claim[Any], record: InputRecord) -> tuple[tf.Module, dict[str, Signature]]:
    """Returns the module to save, and its signatures by name."""
    graph, schema = claim.predictor().graph(), claim.network.schema
    deterministic = claim.certificate.deterministic
    module = tf.Module()
    for name, variables in graph.variables.items():
        setattr(module, name, variables)
    # As a function, it is traced and stored once, however many signatures call it.
    predict = _function(graph.predict)

    def serving_default(x: tf.Tensor) -> Outputs:
        return dict(predict(x, tf.zeros([2], tf.int32) if deterministic else _fresh_seed()))

    def seeded_rows(x: tf.Tensor, seeds: tf.Tensor) -> Outputs:
        return serving_default(x) if deterministic else _row_by_row(predict, x, seeds)

    def certificate() -> Outputs:
        return {"certificate": tf.constant(claim.certificate.to_json())}

    def certificate_rows(request: tf.Tensor) -> Outputs:
        return {"certificate": tf.fill(tf.shape(request), certificate()["certificate"])}

    signature = functools.partial(_signature, schema, record)
    signatures = {
        "serving_default": signature("serving_default", serving_default),
        "mean": signature("mean", graph.mean),
        "seeded": signature("seeded", predict, _SEED),
        "seeded_rows": signature("seeded_rows", seeded_rows, _SEED_FOR_EACH_ROW),
        "certificate": _function(certificate).get_concrete_function(),
        "certificate_rows": _function(certificate_rows).get_concrete_function(_REQUEST),
    }
    if record.image_shape:
        signatures[IMAGE_FILES] = _files_signature(schema, record.image_shape, serving_default)
    return module, signatures


def _signature(
    schema: Schema,
    record: InputRecord,
    name: str,
    predict: Callable[..., Outputs],
    *others: tf.TensorSpec,
) -> Signature:
    """Gives `predict` the inputs and the outputs that callers know."""
    specs = interface.input_specs(schema)

    def signature(**arguments: tf.Tensor) -> interface.Tensors:
        rows = interface.as_rows([arguments[spec.name] for spec in specs], schema)
        seeds = [_checked_seed(arguments[spec.name], spec, rows) for spec in others]
        outputs = dict(interface.named_outputs(predict(rows, *seeds), schema))
        if record.categories:
            outputs[interface.UNKNOWN] = record.categories.unknown(rows, schema)
        return outputs

    signature.__name__ = name
    arguments = {spec.name: spec for spec in (*specs, *others)}
    return _function(signature).get_concrete_function(**arguments)


def _checked_seed(
    seed: tf.Tensor, spec: tf.TensorSpec, rows: tf.Tensor | list[tf.Tensor]
) -> tf.Tensor:
    seed = tf.ensure_shape(seed, spec.shape, name="shape_of_seed")
    if spec is _SEED_FOR_EACH_ROW:
        seed = tf.reshape(seed, [_count(rows), 2], name="one_seed_for_each_row")
    # A fixed network never reads its seed, so the checks would be pruned without this.
    tf.Assert(tf.reduce_all(seed >= tf.int32.min), [seed])
    return seed


def _count(rows: tf.Tensor | list[tf.Tensor]) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(rows)[0])[0]


def _files_signature(
    schema: Schema, shape: Shape, predict: Callable[[tf.Tensor], Outputs]
) -> Signature:
    def image_files(files: tf.Tensor) -> interface.Tensors:
        pixels = decoding.pixels(tf.ensure_shape(files, [None], name="shape_of_files"), shape)
        rows = tf.reshape(pixels, [-1, *(schema.input_shape or ())])
        return interface.named_outputs(predict(rows), schema)

    return _function(image_files).get_concrete_function(files=_FILES)


def _row_by_row(
    predict: tf.types.experimental.PolymorphicFunction, x: tf.Tensor, seeds: tf.Tensor
) -> Outputs:
    """A row's draw then depends on its own seed alone, however a server batches requests."""

    def one(row: tf.Tensor) -> Outputs:
        return {name: values[0] for name, values in predict(x[row : row + 1], seeds[row]).items()}

    outputs = predict.get_concrete_function(x, tf.TensorSpec([2], tf.int32)).structured_outputs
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
