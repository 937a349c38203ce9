"""Checks an export against its certificate."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.census import Census, take_census
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.errors import CertificationError
from tfpacbayes.readers.tables import frames
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.manifest import damaged, read_input_record
from tfpacbayes.serving.served_graph import graph_mismatches
from tfpacbayes.serving.served_labels import served_labeller

_EXAMPLES_AS_PROBES = 32


def verify(
    path: str | os.PathLike[str],
    x: GivenInputs | None = None,
    y: GivenLabels = None,
    *,
    progress: bool | None = None,
) -> Certificate:
    """Checks an export, and returns its certificate.

    It audits the stored model, recomputes the KL and the bound from its variables, and checks
    that the served graph is that model. Given the data, it also counts the examples and measures
    the served error again; without, those two figures are taken on trust.

    It runs the stored graph, which is a program, and it catches accidents rather than forgery.

    ```python
    print(verify("saved_models/mine", x, y))
    ```

    Args:
        path: The export's folder.
        x: The inputs that were certified, in any order, or a `tf.data.Dataset` of them.
        y: Their labels, unless `x` is a dataset.
        progress: As for `certify`.

    Raises:
        CertificationError: A check failed.
    """
    if x is None and y is not None:
        raise CertificationError("Expected inputs `x` with the labels `y`.")
    folder = Path(path).expanduser()
    claim = read_export(folder)
    census = None if x is None else _certified_census(claim, x, y)
    examples = next(census.batches()).x[:_EXAMPLES_AS_PROBES] if census else None
    record = read_input_record(folder, claim.network)
    try:
        saved_model = tf.saved_model.load(str(folder))
        found = list(graph_mismatches(saved_model.signatures, claim, record, examples))
    except (tf.errors.OpError, OSError, ValueError, TypeError, LookupError) as error:
        if "determinism" in str(error):
            raise CertificationError(
                "The certified signature draws unseeded noise, which enable_op_determinism() "
                "forbids. Verify in a process without it."
            ) from error
        raise damaged(folder, f"its graph does not run ({error})") from error
    if found:
        raise damaged(folder, "; ".join(found))
    if census:
        signature = saved_model.signatures["serving_default"]
        served = functools.partial(served_labeller, signature, claim.network.schema)
        claim.check_observation(census, served, progress)
    return claim.certificate


def _certified_census(claim: Claim[Any], x: GivenInputs, y: GivenLabels) -> Census:
    network, certificate = claim.network, claim.certificate
    sample = network.sample(frames.encoded(x, network.schema), y)
    census = take_census(sample, network.split, natural_duplicates=certificate.natural_duplicates)
    if census.digest != certificate.hashes.data:
        raise CertificationError(
            "These are not the examples that were certified. Pass the training data with the same "
            "preprocessing, in any order, or verify without data."
        )
    if (census.size, census.forfeits) != (certificate.sample_size, certificate.forfeits):
        raise CertificationError(
            f"The certificate counts {certificate.sample_size:,} examples and "
            f"{certificate.forfeits:,} copies of the prior's, but its data has {census.size:,} and "
            f"{census.forfeits:,}. Certify the model again."
        )
    return census
