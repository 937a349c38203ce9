"""Checks that a SavedModel's signatures compute what the certified network does.

It compares behaviour, because the operations in a graph differ between TensorFlow's versions.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.data.categories import codes_of
from tfpacbayes.data.sample import Inputs
from tfpacbayes.graph.readout import Readout
from tfpacbayes.serving import interface
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.interface import Tensors
from tfpacbayes.serving.probes import probe_files, probes_for
from tfpacbayes.serving.signatures import (
    ALWAYS,
    CODES,
    FROM_CODES,
    IMAGE_FILES,
    Call,
    predicting_functions,
    schema_of,
    traced_graph,
)

_Probe: TypeAlias = tuple[Call, Tensors]
_ROUNDING = 1e-4  # What a probability may differ by between equivalent graphs.
_TRIAL_DRAWS = 64  # With fewer, luck can pick a probe whose draws mostly equal the mean network.
_REPEATS = 1024
_FALSE_ALARM = 1e-9
_NO_PROBES = (
    "The encoder or frozen backbone takes none of the made-up inputs, so the served graph was not "
    "compared with the certified network. Verify with the data."
)


def graph_mismatches(
    served: Mapping[str, Call], claim: Claim, record: InputRecord, examples: Inputs | None
) -> Iterator[str]:
    """Probes each signature beside a fresh build of the network, on noise and on `examples`."""
    network, certificate = claim.network, claim.certificate
    expected = predicting_functions(traced_graph(claim), claim, record)
    missing = sorted({*ALWAYS, *([IMAGE_FILES] if record.image_shape else [])} - set(served))
    if missing:
        yield f"it lacks the signatures {', '.join(missing)}"
        return
    if Certificate.from_json(served["certificate"]()["certificate"].numpy()) != certificate:
        yield "its graph serves another certificate"
    if "certificate_rows" in served:
        (text,) = served["certificate_rows"](request=tf.constant([0]))["certificate"].numpy()
        if Certificate.from_json(text) != certificate:
            yield "its signature 'certificate_rows' serves another certificate"

    rng, schema = np.random.default_rng(0), network.schema
    if IMAGE_FILES in served:
        yield from _file_mismatches(served[IMAGE_FILES], expected["serving_default"], claim, record)
    probes = probes_for(network, rng)
    rows = probes if examples is None else np.concatenate([probes, examples])
    if not len(rows):
        warnings.warn(_NO_PROBES, stacklevel=3)
        return
    x = interface.as_arguments(rows, schema)
    if schema.columns:
        x = {name: _with_plain_text(values) for name, values in x.items()}
    seed = tf.constant(rng.integers(-(2**31), 2**31, 2, np.int32))
    repeatable = {"mean": x, "seeded": {**x, "seed": seed}}
    if "seeded_rows" in served:
        seeds = rng.integers(-(2**31), 2**31, (len(rows), 2), np.int32)
        repeatable["seeded_rows"] = {**x, "seed": tf.constant(seeds)}
    if certificate.deterministic:
        repeatable["serving_default"] = x
    if FROM_CODES in served and FROM_CODES in expected:
        repeatable[FROM_CODES] = interface.as_arguments(rows, schema_of(FROM_CODES, schema))
    if CODES in served:
        cells = ["a", " NA ", "7.0"]
        if not np.array_equal(served[CODES](cells=tf.constant(cells))["codes"], codes_of(cells)):
            yield f"its signature {CODES!r} computes another function"
    for name, arguments in repeatable.items():
        if not _agree(served[name](**arguments), expected[name](**arguments), claim):
            yield f"its signature {name!r} computes another function"
    if not certificate.deterministic:
        name = "serving_default"
        yield from _noise_mismatches(name, (served[name], x), (expected[name], x), claim)


def _file_mismatches(
    served: Call, expected: Call, claim: Claim, record: InputRecord
) -> Iterator[str]:
    """Compares the graph's decoding with the reader's, which is what certification used."""
    if record.image_shape is None:
        yield f"it has the signature {IMAGE_FILES!r}, but records no size of image"
        return
    schema = claim.network.schema
    contents, pixels = probe_files(record.image_shape)
    files = {"files": tf.constant(contents)}
    x = interface.as_arguments(pixels.reshape(-1, *(schema.input_shape or ())), schema)
    if not claim.certificate.deterministic:
        yield from _noise_mismatches(IMAGE_FILES, (served, files), (expected, x), claim)
    elif not _agree(served(**files), expected(**x), claim):
        yield f"its signature {IMAGE_FILES!r} computes another function"


def _noise_mismatches(name: str, served: _Probe, expected: _Probe, claim: Claim) -> Iterator[str]:
    """A signature that draws its own seed can only be compared by its distribution."""
    row, column = _most_variable(*expected)
    outputs = [_call_on_copies(*call, row, _REPEATS) for call in (expected, served, served)]
    reference, drawn, again = (_numbers(output)[:, column] for output in outputs)
    if not (_same_distribution(drawn, reference) and _labels_follow(outputs[1], claim)):
        yield f"its signature {name!r} is not the certified classifier"
    elif _varies_widely(reference) and np.array_equal(drawn, again):
        yield f"its signature {name!r} repeats its noise"


def _call_on_copies(signature: Call, x: Tensors, row: int, times: int) -> Tensors:
    """An encoder computes the features of such a batch only once."""
    return signature(**{key: tf.gather(values, [row] * times) for key, values in x.items()})


def _with_plain_text(values: tf.Tensor) -> tf.Tensor:
    """The other cells are integers, which tests no hashing."""
    return tf.concat([["a", " NA "], values[2:]], 0) if values.dtype == tf.string else values


def _most_variable(signature: Call, x: Tensors) -> tuple[int, int]:
    """The probe and the class whose probability varies in most draws, not just in a rare one."""
    rows = range(len(next(iter(x.values()))))
    draws = [_numbers(_call_on_copies(signature, x, row, _TRIAL_DRAWS)) for row in rows]
    drawn = np.nan_to_num(np.stack(draws, axis=1))
    deviations = np.abs(drawn - np.median(drawn, axis=0))
    score = np.log(deviations + _ROUNDING).mean(axis=0)
    row, column = np.unravel_index(score.argmax(), score.shape)
    return int(row), int(column)


def _varies_widely(values: NDArray[np.float32]) -> bool:
    """Whether two honest batches cannot be equal by chance, as a confident vote's can."""
    return bool(np.mean(np.abs(values - np.median(values)) > _ROUNDING) > 0.1)


def _numbers(outputs: Tensors) -> NDArray[np.float32]:
    """The probabilities, or a regression's value on a scale where rounding is as small."""
    if "value" in outputs:
        return np.arcsinh(np.asarray(outputs["value"]))[:, None]
    return np.asarray(outputs["probabilities"])


def _agree(served: Tensors, expected: Tensors, claim: Claim) -> bool:
    if ("value" in served) != ("value" in expected):
        return False
    ours, theirs = _numbers(expected), _numbers(served)
    close = ours.shape == theirs.shape and np.allclose(ours, theirs, 0, _ROUNDING, equal_nan=True)
    # Older exports lack this output.
    flags = interface.UNKNOWN not in served or np.array_equal(
        served[interface.UNKNOWN], expected.get(interface.UNKNOWN, ())
    )
    return close and flags and _labels_follow(served, claim)


def _labels_follow(outputs: Tensors, claim: Claim) -> bool:
    """Whether the answers are those that the certified rule gives for the probabilities."""
    if "value" in outputs:
        return True
    decision, schema = claim.certificate.decision, claim.network.schema
    probabilities, ids = np.nan_to_num(outputs["probabilities"]), interface.class_ids(outputs)
    ruled = Readout("softmax", decision).for_signature(tf.constant(outputs["probabilities"]))
    follows = ids == np.asarray(ruled["label"])
    if decision.rule in ("largest", "abstain"):  # These read the logits, which tell ties apart.
        chosen = np.take_along_axis(probabilities, ids[:, None], axis=1)[:, 0]
        follows = chosen >= probabilities.max(axis=1) - _ROUNDING
    names = interface.named_outputs({"label": ids}, schema)["label"]
    abstains = np.array_equal(outputs.get("abstained", ()), ruled.get("abstained", ()))
    return bool(follows.all()) and abstains and np.array_equal(outputs["label"], names)


def _same_distribution(a: NDArray[np.float32], b: NDArray[np.float32]) -> bool:
    """Compares two empirical distribution functions by the Dvoretzky-Kiefer-Wolfowitz bound."""
    a, b = np.sort(a), np.sort(b)
    gap = max(
        (np.searchsorted(u, u, "right") - np.searchsorted(v, u + _ROUNDING, "right")).max()
        for u, v in ((a, b), (b, a))
    )
    return bool(gap <= math.sqrt(2 * _REPEATS * math.log(4 / _FALSE_ALARM)))
