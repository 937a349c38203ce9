"""Runs what `lower.py` wrote on JAX's first device, compares it with the CPU, and times it.

    python FOLDER/run.py FOLDER

It needs JAX and NumPy, and nothing else of this project. It fails if true float32 gives other
numbers than the CPU did.
"""

from __future__ import annotations

import argparse
import gzip
import json
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PRECISIONS = ("float32", "TF32")
_BASELINES = {"step": "plain step", "sampler": "forward pass"}
# One unit on the other side of a ReLU moves a gradient far more than rounding moves an output.
_TOLERANCE_OF_RESULTS, _TOLERANCE_OF_VARIABLES = 5e-5, 1e-2
_VALUES_COMPARED = 4096


def thinned(array: np.ndarray) -> np.ndarray:
    """A fixed sample of a variable's values, which keeps the folder small."""
    return array.ravel()[np.random.RandomState(0).permutation(array.size)[:_VALUES_COMPARED]]


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The norm of the difference over that of `expected`. NaN counts as infinite."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    error = np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)
    return float(np.nan_to_num(error, nan=np.inf))


class Compiled:
    """One module on the device. A step's variables carry over from call to call, as in `fit`."""

    def __init__(
        self, program: Mapping[str, Any], precision: str, arrays: Mapping[str, np.ndarray]
    ) -> None:
        import jax
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)
        device = jax.devices()[0]
        self._executable = device.client.compile_and_load(
            program["modules"][precision], [device], backend.get_compile_options(1, 1)
        )
        self._changed = program["changed"]
        self.arguments = [jax.numpy.array(arrays[key]) for key in program["arguments"]]

    def __call__(self) -> Sequence[Any]:
        outputs = self._executable.execute(self.arguments)
        for index, value in zip(self._changed, outputs[1:], strict=True):
            self.arguments[index] = value
        return outputs

    def seconds(self, calls: int) -> float:
        """The time of one call among so many in a row, including their launch from Python."""
        started = time.perf_counter()
        for _ in range(calls):
            outputs = self()
        outputs[0].block_until_ready()
        return (time.perf_counter() - started) / calls


def compare(
    compiled: Compiled, program: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[bool, str]:
    """Whether the first call agrees with the CPU's, and by how much it differs."""
    result, *variables = map(np.array, compiled())
    expected = arrays[program["result"]]
    error = relative_error(result, expected)
    if not variables:
        flipped = int((result.argmax(1) != expected.argmax(1)).sum())
        text = f"outputs {error:.1e}, labels {flipped} of {len(result)}"
        return error < _TOLERANCE_OF_RESULTS, text
    # The momenta start at zero, so they hold the gradient.
    pairs = zip(variables, program["after"], strict=True)
    worst = max(relative_error(thinned(found), arrays[key]) for found, key in pairs)
    agrees = error < _TOLERANCE_OF_RESULTS and worst < _TOLERANCE_OF_VARIABLES
    return agrees, f"logs {error:.1e}, the worst variable or gradient {worst:.1e}"


def report_times(sides: Mapping[str, Compiled], rounds: int, calls: int) -> None:
    """The sides take turns, after one round that only warms up."""
    seconds = [{name: sides[name].seconds(calls) for name in sides} for _ in range(rounds + 1)][1:]
    for ours, plain in _BASELINES.items():
        ratios = [round_[ours] / round_[plain] for round_ in seconds]
        top, bottom = (statistics.median(round_[n] for round_ in seconds) for n in (ours, plain))
        print(
            f"  {ours} / {plain}: {statistics.median(ratios):.3g} ({min(ratios):.3g} to "
            f"{max(ratios):.3g}), {top * 1e3:.3g} ms / {bottom * 1e3:.3g} ms"
        )


def main() -> None:
    """Prints the differences and the times of each network, in each precision."""
    import jax

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=15, help="how often each side runs")
    parser.add_argument("--calls", type=int, default=200, help="the calls of a side in a round")
    flags = parser.parse_args()
    contents = json.loads(gzip.decompress((flags.folder / "programs.json.gz").read_bytes()))
    arrays = dict(np.load(flags.folder / "arrays.npz"))
    print(
        f"StableHLO from TensorFlow {contents['tensorflow']}, through JAX {jax.__version__}, "
        f"on {jax.devices()[0].device_kind}"
    )
    wrong = []
    for network in dict.fromkeys(program["network"] for program in contents["programs"]):
        for precision in PRECISIONS:
            print(f"{network}, in {precision}")
            sides = {}
            for program in (p for p in contents["programs"] if p["network"] == network):
                sides[program["name"]] = compiled = Compiled(program, precision, arrays)
                agrees, differences = compare(compiled, program, arrays)
                print(f"  {program['name']} against the CPU: {differences}", flush=True)
                if precision == "float32" and not agrees:
                    wrong.append(f"the {program['name']} of {network}")
            report_times(sides, flags.rounds, flags.calls)
    if wrong:
        sys.exit(f"In true float32, these differ from the CPU's: {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
