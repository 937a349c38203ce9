"""Writes a certified model as a SavedModel."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.complexity.estimate import ComplexityEstimate
from tfpacbayes.data.schema import Column
from tfpacbayes.data.source import Source
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.serving import manifest
from tfpacbayes.serving.claims.by_theorem import CLAIMS
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.claims.opaque import OpaqueClaim
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.signatures import build_module
from tfpacbayes.serving.verify import certified_examples
from tfpacbayes.storage import staged_folder


def export(
    model: KerasModel,
    certificate: Certificate,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    estimate: ComplexityEstimate | None = None,
    source: Source | None = None,
) -> None:
    """Writes a SavedModel that holds its certificate and loads with TensorFlow alone.

    The folder appears whole or not at all.

    ```python
    export(model, certify(model, x, y), "saved_models/mine")
    ```

    Args:
        model: The model as it was when it was certified, or the network from `certify_draw`.
        certificate: What one of the `certify` functions returned for it.
        path: A new or empty folder.
        overwrite: Whether to replace an earlier export. Nothing else is ever replaced.
        estimate: Metadata for `assets.extra/complexity_estimate.json`. It is no part of the
            certificate, and `verify` does not check it.
        source: What `read_data` returned, if the model takes its examples as they are. The export
            then records the range of their values and a table's names, and takes files if they are
            images.

    Raises:
        CertificationError: The model has changed since its certificate.
        FileExistsError: Something is in the way.
    """
    if not isinstance(certificate, Certificate):
        raise CertificationError(
            f"Expected the Certificate from certify, received {type(certificate).__name__}. "
            "An export needs a bound; an estimate can go beside it, as `estimate=`."
        )
    if estimate is not None and not isinstance(estimate, ComplexityEstimate):
        raise TypeError(f"Expected a ComplexityEstimate, received {type(estimate).__name__}.")
    destination = Path(path).expanduser().resolve()
    check_destination(destination, overwrite=overwrite)
    kind = OpaqueClaim if certificate.interface else CLAIMS[certificate.theorem]
    claim = kind.about(model, certificate)
    found = claim.mismatches()
    if found:
        raise CertificationError(
            f"The model has changed since its certificate: {'; '.join(found)}. Certify it again."
        )
    record = InputRecord.of(model, claim.network, source)
    if (
        source
        and source.columns
        and not (certificate.interface or claim.network.schema.column_names)
    ):
        claim = _with_names(claim, source.columns)
    if claim.network.split and claim.network.split.mask is None:
        _find_mask(claim, source)
    module, signatures = build_module(claim, record)
    with staged_folder(destination, replace=overwrite) as folder:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            tf.saved_model.save(module, str(folder), signatures, options)
        except tf.errors.OpError as error:
            raise OSError(f"Could not write {destination}: {error.message}") from error
        (folder / manifest.CERTIFICATE).parent.mkdir()
        (folder / manifest.CERTIFICATE).write_bytes(certificate.to_json().encode())
        if estimate is not None:
            (folder / manifest.ESTIMATE).write_bytes(estimate.to_json().encode())
        manifest.write_manifest(folder, claim.network, record)


def _with_names(claim: Claim[Any], columns: Sequence[Column]) -> Claim[Any]:
    """A model that was fitted on a table's array learns the names of its columns."""
    if claim.network.schema.inputs or any(column.categorical for column in columns):
        return claim
    named = dataclasses.replace(claim.network, frame_columns=tuple(c.name for c in columns))
    return dataclasses.replace(claim, network=named)


def _find_mask(claim: Claim[Any], source: Source | None) -> None:
    """An earlier release's split has only fingerprints. A census of its data gives it a mask."""
    if source:
        examples = source.train
        certified_examples(claim, examples.x, examples.y, examples.groups, examples.slices)
    if claim.network.split.mask is None:
        warnings.warn(
            "This model is from an older format, and its new export holds no fingerprints, so it "
            "can be verified only without data. Keep the original. For an export that finds its "
            "training side again, pass source=, or first certify the model on its whole data.",
            stacklevel=3,
        )


def check_destination(
    destination: Path, *, overwrite: bool, option: str = "overwrite=True"
) -> None:
    """Raises FileExistsError if exporting to `destination` would lose something."""
    manifest.check_path(destination)
    if destination == Path.cwd() or os.path.ismount(destination):
        raise FileExistsError(
            f"{destination} is the working directory or a mount point, which cannot be replaced. "
            "Export to a folder inside it."
        )
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return
    if not (destination / manifest.CERTIFICATE).is_file():
        raise FileExistsError(f"{destination} exists and is not an export. Choose another path.")
    if not overwrite:
        raise FileExistsError(
            f"{destination} already holds an export. Choose another path, or pass {option}."
        )
    entries = {entry.relative_to(destination).as_posix() for entry in destination.rglob("*")}
    others = sorted(entries - manifest.contents(destination))
    if others:
        raise FileExistsError(
            f"{destination} holds {', '.join(others[:5])} beside its export. Move that away, "
            "or choose another path."
        )
