"""Lowers our step and sampler, and plain Keras's, to StableHLO, with inputs and the CPU's results.

    python -m benchmarks.stablehlo.lower FOLDER

The folder also gets a copy of `run.py`, and is then all that the other machine needs.
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

import tfpacbayes as pb
from benchmarks import networks
from benchmarks.stablehlo.run import PRECISIONS, thinned
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.operations import LayerOutputs
from tfpacbayes.certification.sampler import Sampler

Program = tuple[Callable[..., tf.Tensor], tuple[np.ndarray, ...]]
_BATCH_SIZE = 250
_SAMPLE_SIZE = 60_000


def training_step(model: keras.Model | tf_keras.Model, loss: object) -> Program:
    """What `fit` compiles on one GPU: the loss, its gradient, the update and the metrics."""
    family = keras if isinstance(model, keras.Model) else tf_keras
    model.compile(family.optimizers.SGD(1e-3, momentum=0.9), loss, jit_compile=True)
    model.optimizer.build(model.trainable_variables)
    model.make_train_function()  # Ours then chooses the layers whose variances it ties.

    def step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.stack(list(model.train_step((x, y)).values()))

    return step, networks.examples(_BATCH_SIZE)


def one_chunk(sampler: Sampler, x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """The body of the loop in `Sampler.sample`. XLA cannot take the loop's changing shapes."""
    operations = sampler._operations
    shape = [len(operations), 2, 2]
    seeds = tf.random.stateless_uniform(shape, seed, None, None, tf.int32, alg="philox")
    layers = [each.with_noise(each.scales(), seeds[i]) for i, each in enumerate(operations)]
    return sampler._blueprint.run(
        LayerOutputs(x), lambda index, rows: layers[index](rows)
    ).repeated()


def programs(net: keras.Model) -> Iterator[tuple[str, Program]]:
    """Each of ours after the plain one that it is compared with."""
    model = pb.convert(net, seed=0)
    for variable in model.trainable_variables:  # At the prior, the KL would be all rounding.
        if "log_stddev" in variable.name:
            by_unit = np.linspace(-0.5, 0.5, variable.shape[-1], dtype="f4")  # It can be tied.
            variable.assign_add(np.broadcast_to(by_unit, variable.shape))
    sampler = Sampler(audit(model))
    x, _ = networks.examples(sampler.chunk_size)

    yield "forward pass", (lambda x: net(x, training=False), (x,))
    yield "sampler", (lambda x, seed: one_chunk(sampler, x, seed), (x, np.int32([1, 2])))
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    yield "plain step", training_step(net, cross_entropy)
    yield "step", training_step(model, pb.PacBayesLoss(sample_size=_SAMPLE_SIZE))


class Bundle:
    """The folder that `run.py` reads."""

    def __init__(self) -> None:
        self._programs: list[dict[str, object]] = []
        self._arrays: dict[str, np.ndarray] = {}

    def add(self, network: str, name: str, program: Program) -> None:
        """Lowers a program in both precisions, and runs it once under XLA on the CPU."""
        function, inputs = program[0], [tf.constant(array) for array in program[1]]
        modules, allowed = {}, tf.config.experimental.tensor_float_32_execution_enabled()
        compiled = tf.function(function, jit_compile=True, autograph=False)
        for precision in PRECISIONS:
            # The switch that `certify` turns is all that tells the two modules apart.
            tf.config.experimental.enable_tensor_float_32_execution(precision == "TF32")
            modules[precision] = compiled.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
        tf.config.experimental.enable_tensor_float_32_execution(allowed)
        # XLA takes the variables after the inputs, and returns those that change after the result.
        arguments = [*inputs, *compiled.get_concrete_function(*inputs).captured_inputs]
        changed = [int(n) for n in re.findall(r"parameter_number = (\d+)", modules["float32"])]
        before = [self._keep(_value(argument)) for argument in arguments]
        result = compiled(*inputs).numpy()
        self._programs.append(
            {
                "network": network,
                "name": name,
                "modules": modules,
                "arguments": before,
                "changed": changed,
                "result": self._keep(result),
                "after": [self._keep(thinned(_value(arguments[index]))) for index in changed],
            }
        )

    def save(self, folder: Path) -> None:
        """Writes the programs, their arrays and the script that runs them."""
        folder.mkdir(parents=True, exist_ok=True)
        contents = {"tensorflow": tf.__version__, "programs": self._programs}
        (folder / "programs.json.gz").write_bytes(gzip.compress(json.dumps(contents).encode()))
        np.savez_compressed(folder / "arrays.npz", **self._arrays)
        shutil.copy(Path(__file__).with_name("run.py"), folder)

    def _keep(self, array: np.ndarray) -> str:
        """Equal arrays, such as a mean and its prior's centre, are stored once."""
        key = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        self._arrays[key] = array
        return key


def _value(tensor: tf.Tensor) -> np.ndarray:
    """A graph captures a variable as its handle."""
    if tensor.dtype == tf.resource:
        dtype = tensor._handle_data.shape_and_type[0].dtype
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)
    return tensor.numpy()


def main() -> None:
    """Lowers both networks."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stablehlo.lower")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    keras.utils.set_random_seed(0)
    bundle = Bundle()
    with tf.device("CPU"):
        cases = {"784-600-600-600-10": networks.mlp(networks.WIDE), "CNN": networks.cnn()}
        for network, net in cases.items():
            for name, program in programs(net):
                bundle.add(network, name, program)
    bundle.save(folder)


if __name__ == "__main__":
    main()
