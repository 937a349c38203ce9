"""Checks an export against its certificate."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems import chernoff
from tfpacbayes.certification.census import Census, take_census
from tfpacbayes.certification.classifier import ROWS_PER_FORWARD_PASS
from tfpacbayes.certification.monte_carlo import count_mistakes, with_progress
from tfpacbayes.certification.network import Network
from tfpacbayes.errors import CertificationError
from tfpacbayes.serving import interface
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.manifest import damaged
from tfpacbayes.serving.served_graph import graph_mismatches

# How often sampling noise alone may make each of the two measurements look wrong.
_FALSE_ALARM = 1e-6
# The share of a deterministic network's labels that another processor's rounding may flip.
_NEAR_TIES = 1e-4
_EXAMPLES_AS_PROBES = 32


def verify(
    path: str | os.PathLike[str], x: Any = None, y: Any = None, *, progress: bool | None = None
) -> Certificate:
    """Checks an export, and returns its certificate.

    It audits the stored model, recomputes the KL and the bound from its variables, and checks
    that the served graph is that model. Given the data, it also counts the examples and measures
    the served error again; without, those two figures are taken on trust.

    It runs the stored graph, which is a program, and it catches accidents rather than forgery.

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
    model, network, certificate = read_export(folder)
    census = None if x is None else _certified_census(network, certificate, model.encode(x), y)
    examples = next(census.batches())[0][:_EXAMPLES_AS_PROBES] if census else None
    try:
        saved_model = tf.saved_model.load(str(folder))
        found = list(graph_mismatches(saved_model.signatures, network, certificate, examples))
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
        passes = certificate.draws // certificate.sample_size
        if certificate.votes > 1:  # The evidence is about single draws, which a vote hides.
            seed = secrets.randbits(64)
            mistakes = count_mistakes(network, census, passes, seed, progress=progress)
        else:
            served = saved_model.signatures["serving_default"]
            mistakes = _served_mistakes(served, network, census, passes, progress)
        _compare_errors(census.with_forfeits(mistakes, passes), census.rows * passes, certificate)
    return certificate


def _certified_census(network: Network, certificate: Certificate, x: Any, y: Any) -> Census:
    sample = network.sample(x, y)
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


def _served_mistakes(
    signature: Any, network: Network, census: Census, passes: int, progress: bool | None
) -> int:
    mistakes = 0
    for x, y in with_progress(census, passes, progress):
        draws = len(y) * passes
        for start in range(0, draws, ROWS_PER_FORWARD_PASS):
            rows = np.arange(start, min(start + ROWS_PER_FORWARD_PASS, draws)) % len(y)
            outputs = signature(**interface.as_arguments(x[rows], network.schema))
            mistakes += int((interface.class_ids(outputs) != y[rows]).sum())
    return mistakes


def _compare_errors(mistakes: int, draws: int, certificate: Certificate) -> None:
    error = mistakes / draws
    if certificate.deterministic:
        too_high = error > certificate.empirical_error + max(_NEAR_TIES, 1.5 / draws)
    else:
        at_least = 1 - chernoff(1 - error, draws, _FALSE_ALARM)
        too_high = at_least > chernoff(certificate.empirical_error, certificate.draws, _FALSE_ALARM)
    if too_high:
        raise CertificationError(
            f"The stored model errs on {error:.2%} of the certified data, not the stated "
            f"{certificate.empirical_error:.2%}; noise cannot explain that. Do not rely "
            "on this certificate: certify the model again."
        )
