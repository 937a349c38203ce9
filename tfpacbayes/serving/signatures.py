"""The module inside an export: its variables and its four signatures."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpacbayes.certification.network import Network
from tfpacbayes.certification.sampler import Sampler
from tfpacbayes.modeling import heads

Outputs = dict[str, tf.Tensor]


def build_module(network: Network, certificate_json: str) -> tuple[tf.Module, dict[str, Any]]:
    """Returns the module to save, and its signatures by name."""
    sampler, head = Sampler(network), network.blueprint.head

    def named(outputs: tf.Tensor) -> Outputs:
        return {
            "label": heads.predicted_labels(outputs, head),
            "probabilities": heads.probabilities(outputs, head),
        }

    def serving_default(x: tf.Tensor) -> Outputs:
        return named(sampler.sample(x, _fresh_seed()))

    def seeded(x: tf.Tensor, seed: tf.Tensor) -> Outputs:
        return named(sampler.sample(x, seed))

    def mean(x: tf.Tensor) -> Outputs:
        return named(sampler.mean(x))

    def certificate() -> Outputs:
        return {"certificate": tf.constant(certificate_json)}

    x = tf.TensorSpec([None, *network.blueprint.input_shape], tf.float32, "x")
    seed = tf.TensorSpec([2], tf.int32, "seed")
    module = tf.Module()
    module.layers = sampler.variables
    signatures = {}
    for function, arguments in (
        (serving_default, [x]),
        (seeded, [x, seed]),
        (mean, [x]),
        (certificate, []),
    ):
        # Never under XLA, which gives other numbers for the same seed.
        compiled = tf.function(function, arguments, autograph=False, jit_compile=False)
        signatures[function.__name__] = compiled.get_concrete_function()
    return module, signatures


def checkpoint_key(layer: int, role: str) -> str:
    """Where the export's checkpoint keeps a variable."""
    return f"layers/{layer}/{role}/.ATTRIBUTES/VARIABLE_VALUE"


def _fresh_seed() -> tf.Tensor:
    # The raw operation, because tf.random would bake the exporter's global seed into the graph
    # and every server would replay the same noise.
    return tf.raw_ops.RandomUniformInt(
        shape=[2], minval=tf.int32.min, maxval=tf.int32.max, seed=0, seed2=0
    )
