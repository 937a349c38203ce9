"""The module inside an export: its variables and its four signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfpacbayes.data.schema import Schema
from tfpacbayes.graph.heads import Outputs
from tfpacbayes.serving import interface
from tfpacbayes.serving.claims.claim import Claim

Signature: TypeAlias = tf.types.experimental.ConcreteFunction


def build_module(claim: Claim[Any]) -> tuple[tf.Module, dict[str, Signature]]:
    """Returns the module to save, and its signatures by name."""
    graph, schema = claim.predictor().graph(), claim.network.schema
    module = tf.Module()
    for name, variables in graph.variables.items():
        setattr(module, name, variables)

    def certificate() -> Outputs:
        return {"certificate": tf.constant(claim.certificate.to_json())}

    def serving_default(x: tf.Tensor) -> Outputs:
        seed = tf.zeros([2], tf.int32) if claim.certificate.deterministic else _fresh_seed()
        return graph.predict(x, seed)

    seed_spec = tf.TensorSpec([2], tf.int32, "seed")
    return module, {
        "serving_default": _signature("serving_default", serving_default, schema),
        "seeded": _signature("seeded", graph.predict, schema, seed_spec),
        "mean": _signature("mean", graph.mean, schema),
        "certificate": tf.function(certificate, [], autograph=False).get_concrete_function(),
    }


def _signature(
    name: str, predict: Callable[..., Outputs], schema: Schema, *others: tf.TensorSpec
) -> Signature:
    """Gives `predict` the inputs and the outputs that callers know."""
    specs = interface.input_specs(schema)

    def signature(**arguments: tf.Tensor) -> interface.Tensors:
        rows = interface.as_rows([arguments[spec.name] for spec in specs], schema)
        outputs = predict(rows, *(arguments[spec.name] for spec in others))
        return interface.named_outputs(outputs, schema)

    signature.__name__ = name
    # Never under XLA, which gives other numbers for the same seed.
    function = tf.function(signature, autograph=False, jit_compile=False)
    return function.get_concrete_function(**{spec.name: spec for spec in (*specs, *others)})


def checkpoint_key(layer: int, role: str) -> str:
    """Where the export's checkpoint keeps a variable."""
    return f"layers/{layer}/{role}/.ATTRIBUTES/VARIABLE_VALUE"


def _fresh_seed() -> tf.Tensor:
    # The raw operation, because tf.random would bake the exporter's global seed into the graph
    # and every server would replay the same noise.
    return tf.raw_ops.RandomUniformInt(
        shape=[2], minval=tf.int32.min, maxval=tf.int32.max, seed=0, seed2=0
    )
