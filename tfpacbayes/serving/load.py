"""Reads an export back."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.audit import audit
from tfpacbayes.certification.certify_draw import drawn_model
from tfpacbayes.certification.holdout.model_interface import ModelInterface
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.predictors import ExportedGraph
from tfpacbayes.data import packing
from tfpacbayes.data.conventions import conventions_of
from tfpacbayes.data.given import GivenInputs, is_frame
from tfpacbayes.data.schema import CODES, MISSING
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.blueprint import Blueprint, LayerSpec
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.graph.provenance import Provenance
from tfpacbayes.graph.traced.encoder import TracedEncoder, weight_types
from tfpacbayes.graph.traced.graph_defs import GraphDef
from tfpacbayes.graph.traced.model import TracedModel
from tfpacbayes.graph.traced.tracer import by_name
from tfpacbayes.readers.tables import frames
from tfpacbayes.serving import manifest
from tfpacbayes.serving.claim import Claim
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.signatures import checkpoint_key, traced_graph
from tfpacbayes.training.fit.data_summary import FittedOn, Sketch
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.model import BayesianModel, build_model

_ROUNDED = f"An export takes float32, which would round integers of {CODES:,} or more."
_MOST_KEPT = 4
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
    predicts, and should be loaded only if you would run its maker's code. An encoder or a frozen
    backbone is a stored graph too, and is refused if it reads a file, calls Python or has a state.

    The model's `metadata` is what `export` was given, or an empty dict.

    Example:
        model, certificate = load("saved_models/mine")

    Args:
        path: The export's folder.

    Raises:
        CertificationError: The export is missing, damaged or from a newer format.
    """
    folder = Path(path).expanduser()
    claim = read_export(folder)
    model = _as_model(claim)
    model.conventions = manifest.read_input_record(folder, claim.network).conventions
    vars(model)["metadata"] = manifest.read_metadata(folder)  # Keras would wrap it in a tracker.
    return model, claim.certificate


def _as_model(claim: Claim) -> KerasModel:
    network, certificate = claim.network, claim.certificate
    if isinstance(network, TracedNetwork):
        return StoredModel(network)
    if certificate.draw_seed is not None:
        return drawn_model(network, certificate.draw_seed)
    model = build_model(network.blueprint, network.weights)
    model.class_names, model.provenance = network.class_names, network.provenance
    model.frame_columns = network.frame_columns
    model.scales_moved = network.scales_moved
    model.candidates = certificate.candidates
    if not network.split:  # With one, only the same examples can be counted.
        size = certificate.sample_size
        model.fitted_on = FittedOn((Sketch(size, size, b""),))
    model.compile(optimizer="adam", loss=PacBayesLoss(delta=certificate.delta))
    if certificate.evidence.is_held_out:  # It keeps its prior and split, so it can go on training.
        model.predicts_at_centre, model.exported_with = True, certificate
    return model


class StoredModel(keras.Model):
    """Predicts as the certified model did, by running its stored graph. It cannot be trained."""

    def __init__(self, network: TracedNetwork) -> None:
        super().__init__(autocast=False)
        self.network = lambda: network  # Keras would take an attribute's variables for its own.
        self.built = True
        interface = network.interface
        self.class_names = interface.class_names
        self.frame_columns = network.schema.column_names

    def predict(self, x: GivenInputs, *args: object, **kwargs: object) -> np.ndarray:
        """As in Keras. It also takes a DataFrame, as `certify_holdout` does."""
        schema = dataclasses.replace(self.network().schema, conventions=conventions_of(self))
        if is_frame(x) and schema.columns:
            x = frames.encode_frame(x, schema)
            x = np.where(x == MISSING, np.nan, x)
        elif is_frame(x) and schema.inputs:
            x = {name: tf.constant(x[name].tolist()) for name, _ in schema.inputs}
        elif is_frame(x) and schema.text:
            x = tf.constant(packing.by_name(x, schema.frame_columns).to_numpy().tolist())
        elif packing.is_sparse(x) or (is_frame(x) and schema.frame_columns):
            x = packing.as_rows(x, schema)
        return np.asarray(super().predict(x, *args, **kwargs))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        network = self.network()
        wanted = network.interface.inputs
        given = [inputs[item.name] for item in wanted] if isinstance(inputs, dict) else inputs
        batches = []
        for item, batch in zip(wanted, tf.nest.flatten(given), strict=True):
            typed = batch if item.dtype == "string" else tf.cast(batch, tf.float32)
            if "int" in item.dtype:
                tf.debugging.assert_less(tf.abs(typed), float(CODES), _ROUNDED)
            batches.append(tf.reshape(typed, [tf.shape(batch)[0], *item.shape]))
        return network.outputs(batches)


class OpenExport(NamedTuple):
    """An export that is ready to predict. Callers share it, so none may change it."""

    claim: Claim
    record: InputRecord
    graph: ExportedGraph


def open_export(folder: Path) -> OpenExport:
    """Reads every byte of an export, and loads it unless those were loaded from there lately."""
    state = manifest.state_of(folder)
    opened, state_after = _open(folder, state)
    if state_after != state:  # It was replaced while it was read.
        _open.cache_clear()
        return open_export(folder)
    network = opened.claim.network
    if isinstance(network, TracedNetwork):  # It would keep every text of every call.
        network = dataclasses.replace(network, texts=None)
    return opened._replace(claim=Claim(network, opened.claim.certificate))


@functools.lru_cache(_MOST_KEPT)
def _open(folder: Path, state: str) -> tuple[OpenExport, str]:
    claim = read_export(folder)
    record = manifest.read_input_record(folder, claim.network)
    return OpenExport(claim, record, traced_graph(claim)), manifest.state_of(folder)


def read_export(folder: Path) -> Claim:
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
        if certificate.interface:
            interface = ModelInterface.from_config(certificate.interface)
            claim = Claim(_read_traced(folder, description, interface), certificate)
        else:
            claim = Claim(audit(_read_model(folder, description)), certificate)
    except CertificationError:
        raise
    except FileNotFoundError as error:
        raise manifest.damage_error(folder, f"{error.filename} is missing") from error
    except _SIGNS_OF_DAMAGE as error:
        raise manifest.damage_error(
            folder, f"{manifest.MANIFEST} is unreadable ({error})"
        ) from error
    found = claim.mismatches()
    if found:
        raise manifest.damage_error(folder, "; ".join(found))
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
    kept = description.get("kept") or [{}] * len(blueprint.layers)
    weights = [
        _read_variables(reader, index, spec, kept[index])
        for index, spec in enumerate(blueprint.layers)
    ]
    layers = tuple(
        _with_encoder(spec, folder, index, reader.get_tensor)
        if spec.kind in allow_list.PROGRAMS
        else spec
        for index, spec in enumerate(blueprint.layers)
    )
    model = build_model(dataclasses.replace(blueprint, layers=layers), weights)
    model.class_names = description.get("class_names")
    model.frame_columns = description.get("frame_columns")
    model.scales_moved = bool(description.get("scales_moved"))
    if description["provenance"]:
        model.provenance = Provenance.from_config(description["provenance"])
    return model


def _read_variables(
    reader: Any, index: int, spec: LayerSpec, kept: Mapping[str, Mapping[str, list[int]]]
) -> dict[str, np.ndarray]:
    """One layer's, by role. A pruned tensor is stored without its zeros."""
    values = {}
    for role in allow_list.roles_of(spec.kind):
        mask = kept.get(f"{role.partition('_')[0]}_mask")
        if reader.has_tensor(key := checkpoint_key(index, role)):
            values[role] = reader.get_tensor(key)
        elif mask and (role in kept or reader.has_tensor(checkpoint_key(index, f"{role}/kept"))):
            stored = 1 if role in kept else reader.get_tensor(checkpoint_key(index, f"{role}/kept"))
            values[role] = np.zeros(mask["shape"], np.float32)
            values[role].flat[mask["places"]] = stored
    return values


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
        raise manifest.damage_error(
            folder, "its encoder or frozen backbone differs from the certified one"
        )
    return dataclasses.replace(spec, encoder=encoder)
