"""Checks an export against its certificate."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.slices import Slices
from tfpacbayes.bounds.remeasuring import check_losses, check_rates
from tfpacbayes.certification.certify_predictions import is_of_predictions, verify_predictions
from tfpacbayes.certification.counted_examples import (
    CountedExamples,
    count_examples,
    observe,
    sample_with,
)
from tfpacbayes.certification.predictors import DEFAULT_DRAWS
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels, is_frame
from tfpacbayes.data.sample import Sample
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.gpu_guards import true_float32
from tfpacbayes.readers.tables import frames
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.export_data import read_certified
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.interface import served_predictor
from tfpacbayes.serving.load import read_export
from tfpacbayes.serving.manifest import damage_error, read_input_record
from tfpacbayes.serving.served_graph import graph_mismatches
from tfpacbayes.serving.signatures import Call

_EXAMPLES_AS_PROBES = 32


@true_float32()
def verify(
    path: str | os.PathLike[str],
    x: GivenInputs | str | os.PathLike[str] | None = None,
    y: GivenLabels = None,
    *,
    scores: ArrayLike | None = None,
    groups: GivenGroups = None,
    slices: Mapping[str, ArrayLike] | None = None,
    sheet: str | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Checks an export, and returns its certificate.

    It audits the stored model, recomputes the KL and the bound from its variables, and checks
    that the served graph is that model. Given the data, it also counts the examples and measures
    the error and each guarantee again; without, those figures are taken on trust.

    It runs the stored graph, which is a program, and it catches accidents rather than forgery.

    Example:
        print(verify("saved_models/mine", x, y))

    Args:
        path: The export's folder. Or the file or folder of a certificate of predictions, for
            which `x` is the predictions, or their table.
        x: The inputs that were certified, in any order, or a `tf.data.Dataset` of them. Or
            the file, the folder or the DataFrame that holds their labels too.
        y: Their labels, unless `x` holds them.
        scores: For a certificate of predictions, any scores that it was given.
        groups: Their groups, if the certificate counts groups and `x` does not hold them.
        slices: By name, each example's value of any certified slice that is no column of `x`.
        sheet: The name of the sheet that was certified, if `x` is a workbook with several.
        progress: As for `certify`.

    Raises:
        CertificationError: A check failed.
    """
    if is_of_predictions(path):
        given: dict[str, Any] = {"scores": scores, "groups": groups, "slices": slices}
        return verify_predictions(path, x, y, sheet=sheet, **given)
    if x is None and y is not None:
        raise CertificationError("Expected inputs `x` with the labels `y`.")
    folder = Path(path).expanduser()
    claim = read_export(folder)
    record = read_input_record(folder, claim.network)
    counted = None
    if x is not None:
        counted = _read_examples(claim, record, x, y, groups, slices or {}, sheet)
    examples = next(counted.batches()).x[:_EXAMPLES_AS_PROBES] if counted else None
    try:
        saved_model = tf.saved_model.load(str(folder))
        found = list(graph_mismatches(saved_model.signatures, claim, record, examples))
    except (tf.errors.OpError, OSError, ValueError, TypeError, LookupError) as error:
        if "determinism" in str(error):
            raise CertificationError(
                "The certified signature draws unseeded noise, which enable_op_determinism() "
                "forbids. Verify in a process without it."
            ) from error
        raise damage_error(folder, f"its graph does not run ({error})") from error
    if found:
        raise damage_error(folder, "; ".join(found))
    if counted:
        _measure_again(claim, counted, saved_model.signatures["serving_default"], progress)
    return claim.certificate


def _read_examples(
    claim: Claim,
    record: InputRecord,
    x: Any,
    y: GivenLabels,
    groups: GivenGroups,
    slices: Mapping[str, ArrayLike],
    sheet: str | None,
) -> CountedExamples:
    """Finds the label and the groups in `x` by their names in training, unless they are given."""
    known, names = record.conventions, claim.network.class_names
    if y is None and (is_frame(x) or isinstance(x, str | os.PathLike)):
        is_column = groups is None or isinstance(groups, str)
        found = read_certified(claim, record, x, group=groups if is_column else None, sheet=sheet)
        groups = found["groups"] if is_column else groups
        return certified_examples(claim, found["x"], found["y"], groups, found["slices"])
    if groups is None and claim.certificate.grouped and is_frame(x) and known.group in x.columns:
        groups = known.group
    if names and known.label_type in ("int", "float") and np.ndim(y) == 1:  # type: ignore[arg-type]
        are_positions = np.isin(np.asarray(y), range(len(names))).all()
        y = y if are_positions else np.asarray(y).astype(str)
    return certified_examples(claim, x, y, groups, slices, known)


def _measure_again(
    claim: Claim, counted: CountedExamples, served: Call, progress: bool | None
) -> None:
    """Raises CertificationError if what the stored model does contradicts the evidence."""
    certificate = claim.certificate
    if certificate.evidence.bounded == "loss":
        check_losses(certificate, claim.predictor(), counted.batches())
        return
    # The served graph computes its first layers for each draw, so none is free here.
    draws = min(certificate.draws, DEFAULT_DRAWS)
    passes = 1 if certificate.deterministic else counted.passes_for(draws)
    if certificate.votes > 1:  # The evidence is about single draws, which the served vote hides.
        predictor = claim.predictor().open(passes, secrets.randbits(64))
    else:
        predictor = contextlib.nullcontext(served_predictor(served, claim.network.schema, passes))
    with predictor as predict_batch:
        outcomes = observe(
            counted,
            predict_batch,
            certificate.decision,
            held_out=certificate.evidence.is_held_out,
            passes=passes,
            progress=progress,
        )
    check_rates(certificate, outcomes)


def certified_examples(
    claim: Claim,
    x: GivenInputs,
    y: GivenLabels,
    groups: GivenGroups,
    slices: Mapping[str, ArrayLike],
    conventions: Conventions | None = None,
) -> CountedExamples:
    """The examples that a claim counts. Any others are refused."""
    network, certificate = claim.network, claim.certificate
    if certificate.grouped != (groups is not None):
        raise CertificationError(
            "The certificate counts groups. Pass the same groups= (in the shell, --group)."
            if certificate.grouped
            else "The certificate counts rows, and says nothing of groups. Certify with them."
        )
    names = certificate.slice_names
    measures = [Slices(*names, **{n: slices[n] for n in names if n in slices})] if names else []

    def as_sample(x: GivenInputs) -> Sample:
        schema = dataclasses.replace(network.schema, conventions=conventions or Conventions())
        return network.sample(frames.encode_inputs(x, schema), y)

    sample = sample_with(as_sample, network.schema, x, groups, measures, already_certified=True)
    counted = count_examples(
        sample, network.split, natural_duplicates=certificate.natural_duplicates
    )
    if counted.digest != certificate.hashes.data:
        raise CertificationError(
            "These are not the examples that were certified. Pass the training data with the same "
            "preprocessing, in any order, or verify without data."
        )
    counted.check_counts(certificate)
    return counted
