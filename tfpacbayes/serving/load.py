"""Reads an export back."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.holdout.model_interface import ModelInterface
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec
from tfpacbayes.graph.graph_defs import GraphDef
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.graph.provenance import Provenance
from tfpacbayes.graph.traced_encoder import TracedEncoder, weight_types
from tfpacbayes.graph.traced_model import TracedModel, by_name
from tfpacbayes.serving import manifest
from tfpacbayes.serving.claims.by_theorem import CLAIMS
from tfpacbayes.serving.claims.claim import Claim
from tfpacbayes.serving.claims.opaque import OpaqueClaim
from tfpacbayes.serving.signatures import checkpoint_key
from tfpacbayes.training.model import BayesianModel, build_model

_SIGNS_OF_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    DecodeError,
    tf.errors.OpError,
)


def load(path: str | os.PathLike[str]) -> tuple[KerasModel, Certificate]:
    """Returns an export's model and certificate, after checking that they belong together.

    The model can go on training; it is compiled with Adam and the default `PacBayesLoss`.
    For an export of `certify_draw` it is the plain Keras 3 network. None of the stored graph is
    run, except for an export of `certify_holdout`: that holds nothing else, so its model only
    predicts, and should be loaded only if you would run its maker's code. A front end is a stored
    graph too, and is refused if one of its operations reads a file, calls Python or has a state.

    ```python
    model, certificate = load("saved_models/mine")
    ```

    Args:
        path: The export's folder.

    Raises:
        CertificationError: The export is missing, damaged or from a newer format.
    """
    claim = read_export(Path(path).expanduser())
    return claim.as_model(), claim.certificate


def read_export(folder: Path) -> Claim[Any]:
    """Returns the stored network and its certificate, once their evidence agrees."""
    if not (folder / "assets.extra").is_dir():
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise CertificationError(
            f"There is no export at {folder}: expected a folder with saved_model.pb and "
            f"{manifest.CERTIFICATE}.{hint}"
        )
    manifest.check_path(folder)
    try:
        certificate = Certificate.from_json((folder / manifest.CERTIFICATE).read_bytes())
        description = manifest.read_manifest(folder)
        claim: Claim[Any]
        if certificate.interface:
            interface = ModelInterface.from_config(certificate.interface)
            claim = OpaqueClaim(_read_traced(folder, description, interface), certificate)
        else:
            claim = CLAIMS[certificate.theorem](
                audit(_read_model(folder, description)), certificate
            )
    except CertificationError:
        raise
    except FileNotFoundError as error:
        raise manifest.damaged(folder, f"{error.filename} is missing") from error
    except _SIGNS_OF_DAMAGE as error:
        raise manifest.damaged(folder, f"{manifest.MANIFEST} is unreadable ({error})") from error
    found = claim.mismatches()
    if found:
        raise manifest.damaged(folder, "; ".join(found))
    return claim


def _read_traced(
    folder: Path, description: Mapping[str, Any], interface: ModelInterface
) -> TracedNetwork:
    stored = tf.saved_model.load(str(folder))
    # Empty lists are not stored.
    variables, resources = (list(getattr(stored, name, ())) for name in ("weights", "resources"))
    model = TracedModel(stored.functions[0], by_name(variables), resources)
    return TracedNetwork(model, **description["opaque"], interface=interface)


def _read_model(folder: Path, description: Mapping[str, Any]) -> BayesianModel:
    blueprint = Blueprint.from_config(description["blueprint"])
    reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    weights = [
        {
            role: reader.get_tensor(checkpoint_key(index, role))
            for role in allow_list.roles_of(spec.kind)
            if reader.has_tensor(checkpoint_key(index, role))
        }
        for index, spec in enumerate(blueprint.layers)
    ]
    layers = tuple(
        _with_encoder(spec, folder, index, reader.get_tensor) if spec.kind == "Frozen" else spec
        for index, spec in enumerate(blueprint.layers)
    )
    model = build_model(dataclasses.replace(blueprint, layers=layers), weights)
    model.class_names = description.get("class_names")
    model.frame_columns = description.get("frame_columns")
    model.scales_moved = bool(description.get("scales_moved"))
    if description["provenance"]:
        model.provenance = Provenance.from_config(description["provenance"])
    return model


def _with_encoder(
    spec: LayerSpec, folder: Path, index: int, read: Callable[[str], np.ndarray]
) -> LayerSpec:
    settings = spec.settings
    program = GraphDef.FromString((folder / manifest.program_file(settings["digest"])).read_bytes())
    values = (
        tf.constant(read(checkpoint_key(index, f"variable_{number}")), dtype)
        for number, dtype in enumerate(weight_types(program).values())
    )
    encoder = TracedEncoder(program, values, settings["title"], settings["rows_per_call"])
    if encoder.digest != settings["digest"]:
        raise manifest.damaged(folder, "its front end differs from the certified one")
    return dataclasses.replace(spec, encoder=encoder)
