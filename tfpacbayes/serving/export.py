"""Writes a certified model as a SavedModel."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.certify_draw import posterior_of
from tfpacbayes.certification.holdout.model_interface import ModelInterface
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.complexity.estimate import ComplexityEstimate
from tfpacbayes.data.source import Source
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.serving import manifest
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.load import StoredModel
from tfpacbayes.serving.reference import reference_of
from tfpacbayes.serving.signatures import build_module
from tfpacbayes.serving.verify import certified_examples
from tfpacbayes.storage import staged_folder


def export(
    model: KerasModel,
    certificate: Certificate,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    metadata: Mapping[str, object] | None = None,
    estimate: ComplexityEstimate | None = None,
    source: Source | None = None,
) -> None:
    """Writes a SavedModel that holds its certificate and loads with TensorFlow alone.

    The folder appears whole or not at all.

    Example:
        export(model, certify(model, x, y), "saved_models/mine")

    Args:
        model: The model as it was when it was certified, or the network from `certify_draw`.
        certificate: What one of the `certify` functions returned for it.
        path: A new or empty folder.
        overwrite: Whether to replace an earlier export. Nothing else is ever replaced.
        metadata: Your own JSON, for `assets.extra/metadata.json`. After `load` it is the model's
            `metadata`. It is no part of the certificate, and `verify` does not check it.
        estimate: For `assets.extra/complexity_estimate.json`. That is not checked either.
        source: What `read_data` returned, if the model takes its examples as they are. The export
            then records a table's names and how the values are spread, for `predict` and `monitor`,
            and takes files if they are images.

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
    notes = None if metadata is None else manifest.metadata_as_json(metadata)
    destination = Path(path).expanduser().resolve()
    check_destination(destination, overwrite=overwrite)
    claim = _claim_about(model, certificate)
    found = claim.mismatches()
    if found:
        raise CertificationError(
            f"The model has changed since its certificate: {'; '.join(found)}. Certify it again."
        )
    record = InputRecord.of(model, claim.network, source)
    if isinstance(claim.network, Network):
        network = _with_names(claim.network, source)
        claim = Claim(_with_mask(network, certificate, source), certificate)
    if source is not None:
        record = dataclasses.replace(record, reference=reference_of(claim, record, source))
    module, signatures = build_module(claim, record)
    with staged_folder(destination, replace=overwrite) as folder:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        try:
            tf.saved_model.save(module, str(folder), signatures, options)
        except tf.errors.OpError as error:
            raise OSError(f"Could not write {destination}: {error.message}") from error
        (folder / manifest.CERTIFICATE).parent.mkdir()
        (folder / manifest.CERTIFICATE).write_bytes(certificate.to_json().encode())
        if notes is not None:
            (folder / manifest.METADATA).write_bytes(notes.encode())
        if estimate is not None:
            (folder / manifest.ESTIMATE).write_bytes(estimate.to_json().encode())
        manifest.write_manifest(folder, claim.network, record)


def _claim_about(model: KerasModel, certificate: Certificate) -> Claim:
    """The model's network, in the form that was certified."""
    if certificate.is_of_predictions:
        raise CertificationError("This certificate is about no stored model. Use certify_holdout.")
    if certificate.interface:
        interface = ModelInterface.from_config(certificate.interface)
        if isinstance(model, StoredModel) and model.network().interface == interface:
            stored = Claim(model.network(), certificate)
            if not stored.mismatches():  # Tracing it again would wrap its graph in another.
                return stored
        regression = certificate.tolerance is not None
        return Claim(TracedNetwork.of(model, interface, regression), certificate)
    if certificate.draw_seed is not None:  # Its posterior is stored, so anyone can repeat the draw.
        return Claim(posterior_of(model, certificate.draw_seed), certificate)
    return Claim(audit(model), certificate)


def _with_names(network: Network, source: Source | None) -> Network:
    """A model that was fitted on a table's array learns the names of its columns."""
    columns, schema = source and source.columns, network.schema
    if not columns or schema.column_names or schema.inputs or any(c.categorical for c in columns):
        return network
    return dataclasses.replace(network, frame_columns=tuple(column.name for column in columns))


def _with_mask(network: Network, certificate: Certificate, source: Source | None) -> Network:
    """An earlier release's split has only fingerprints. Counting its data finds its mask."""
    if not network.split or network.split.mask:
        return network
    if source:
        claim, given = Claim(network, certificate), source.train
        counted = certified_examples(claim, given.x, given.y, given.groups, given.slices)
        if counted.found_mask:
            return network.with_split(mask=counted.found_mask)
    warnings.warn(
        "This model is from an older format, and its new export holds no fingerprints, so it "
        "can be verified only without data. Keep the original. For an export that finds its "
        "training side again, pass source=, or first certify the model on its whole data.",
        stacklevel=3,
    )
    return network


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
