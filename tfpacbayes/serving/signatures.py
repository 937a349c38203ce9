"""The module inside an export: its variables and its four signatures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.draw import draw
from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.data.schema import Schema
from tfpacbayes.graph import heads
from tfpacbayes.serving import interface

Outputs = dict[str, tf.Tensor]


def build_module(network: Network, certified: Certificate) -> tuple[tf.Module, dict[str, Any]]:
    """Returns the module to save, and its signatures by name."""
    sampler, head = Sampler(network), network.blueprint.head
    module = tf.Module()
    module.layers = sampler.variables
    drawn = None
    if certified.draw_seed is not None:
        drawn = Sampler(draw(network, certified.draw_seed).network)
        module.drawn = [
            {role: v for role, v in variables.items() if not role.endswith(("_stddev", "_centre"))}
            for variables in drawn.variables
        ]

    def named(outputs: tf.Tensor) -> Outputs:
        return {
            "label": heads.predicted_labels(outputs, head),
            "probabilities": heads.probabilities(outputs, head),
        }

    def serving_default(x: tf.Tensor) -> Outputs:
        return named(drawn.mean(x)) if drawn else seeded(x, _fresh_seed())

    def seeded(x: tf.Tensor, seed: tf.Tensor) -> Outputs:
        if drawn:
            return named(drawn.mean(x))
        if certified.votes == 1:
            return named(sampler.sample(x, seed))
        return _vote(lambda seed: named(sampler.sample(x, seed)), seed, certified)

    def mean(x: tf.Tensor) -> Outputs:
        return named(sampler.mean(x))

    def certificate() -> Outputs:
        return {"certificate": tf.constant(certified.to_json())}

    schema = network.schema
    signatures = {
        "serving_default": _signature(serving_default, schema),
        "seeded": _signature(seeded, schema, tf.TensorSpec([2], tf.int32, "seed")),
        "mean": _signature(mean, schema),
        "certificate": tf.function(certificate, [], autograph=False).get_concrete_function(),
    }
    return module, signatures


def _signature(predict: Callable[..., Outputs], schema: Schema, *others: tf.TensorSpec) -> Any:
    """Gives `predict` the inputs and the outputs that callers know."""
    specs = interface.input_specs(schema)

    def signature(**arguments: tf.Tensor) -> interface.Tensors:
        rows = interface.as_rows([arguments[spec.name] for spec in specs], schema)
        outputs = predict(rows, *(arguments[spec.name] for spec in others))
        return interface.named_outputs(outputs, schema)

    signature.__name__ = predict.__name__
    # Never under XLA, which gives other numbers for the same seed.
    function = tf.function(signature, autograph=False, jit_compile=False)
    return function.get_concrete_function(**{spec.name: spec for spec in (*specs, *others)})


def checkpoint_key(layer: int, role: str) -> str:
    """Where the export's checkpoint keeps a variable."""
    return f"layers/{layer}/{role}/.ATTRIBUTES/VARIABLE_VALUE"


def _vote(
    predict: Callable[[tf.Tensor], Outputs], seed: tf.Tensor, certified: Certificate
) -> Outputs:
    """The commonest label of independent draws, with each class's share of the votes."""
    seeds = tf.random.stateless_uniform(
        [certified.votes, 2], seed, None, None, tf.int32, alg="philox"
    )
    labels = tf.map_fn(
        lambda seed: predict(seed)["label"],
        seeds,
        fn_output_signature=tf.int64,
        parallel_iterations=1,
    )
    counts = tf.reduce_sum(tf.one_hot(labels, certified.classes), axis=0)
    return {"label": tf.argmax(counts, axis=1), "probabilities": counts / certified.votes}


def _fresh_seed() -> tf.Tensor:
    # The raw operation, because tf.random would bake the exporter's global seed into the graph
    # and every server would replay the same noise.
    return tf.raw_ops.RandomUniformInt(
        shape=[2], minval=tf.int32.min, maxval=tf.int32.max, seed=0, seed2=0
    )
