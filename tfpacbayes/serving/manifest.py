"""The files of an export, and the manifest that describes its model and holds their digests."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfpacbayes.bounds.certificate import check_format_version
from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.digests import file_digest, json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.traced.encoder import encoder_of
from tfpacbayes.serving.input_record import InputRecord
from tfpacbayes.serving.interface import argument_names

FORMAT_VERSION = 4
CERTIFICATE = "assets.extra/certificate.json"
MANIFEST = "assets.extra/model.json"
ESTIMATE = "assets.extra/complexity_estimate.json"
METADATA = "assets.extra/metadata.json"
_DIGESTED = (
    CERTIFICATE,
    "saved_model.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
_OTHER_CONTENTS = {
    MANIFEST,
    ESTIMATE,
    METADATA,
    "fingerprint.pb",
    "variables",
    "assets",
    "assets.extra",
}


def write_manifest(folder: Path, network: Network | TracedNetwork, record: InputRecord) -> None:
    """Describes the model, and the files that are already in `folder`."""
    assets = sorted(f"assets/{path.name}" for path in (folder / "assets").glob("*"))
    for spec in network.blueprint.programs if isinstance(network, Network) else ():
        assets.append(program_file(spec.settings["digest"]))
        (folder / assets[-1]).write_bytes(encoder_of(spec).program.SerializeToString())
    manifest = {
        "format_version": FORMAT_VERSION,
        **_description(network),
        "class_names": network.class_names,
        "arguments": argument_names(network.schema),
        "inputs": record.to_config(network),
        "files": {name: file_digest(folder / name) for name in (*_DIGESTED, *assets)},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")


def program_file(digest: str) -> str:
    """Where the operations of an encoder are. Its variables are in the checkpoint."""
    return f"assets.extra/front_end_{digest[:16]}.pb"


def read_manifest(folder: Path) -> dict[str, Any]:
    """Returns the manifest of an export whose files are all as they were written."""
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    check_format_version(manifest, "export", FORMAT_VERSION)
    stored = manifest["files"]
    folders = (Path("assets"), Path("assets.extra"))
    names = dict.fromkeys([*_DIGESTED, *(name for name in stored if Path(name).parent in folders)])
    changed = [name for name in names if file_digest(folder / name) != stored[name]]
    if changed:
        raise damage_error(folder, f"{' and '.join(changed)} changed after it was written")
    return manifest


def read_input_record(folder: Path, network: Network | TracedNetwork) -> InputRecord:
    """What the export of this network records about its inputs."""
    try:
        config = json.loads((folder / MANIFEST).read_bytes()).get("inputs", {})
        return InputRecord.from_config(config, network)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise damage_error(folder, f"{MANIFEST} is unreadable ({error})") from error


def metadata_as_json(metadata: Mapping[str, object]) -> str:
    """The user's own record, as it is stored. NumPy's numbers and arrays become plain ones."""

    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return plain(value.tolist())
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        if not all(isinstance(key, str) for key in value):  # JSON would rename them, or merge two.
            raise TypeError(f"the keys {list(value)[:5]} are not all strings")
        return {key: plain(item) for key, item in value.items()}

    if not isinstance(metadata, Mapping):
        raise TypeError(f"Expected metadata to be a dict, received {type(metadata).__name__}.")
    try:
        return json.dumps(plain(metadata), indent=1, allow_nan=False) + "\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"The metadata is not JSON: {error}. Use dicts with string keys, lists, strings, "
            "finite numbers, booleans and None."
        ) from None


def read_metadata(folder: Path) -> dict[str, Any]:
    """What the export was given as `metadata`, or an empty dict."""
    try:
        return dict(json.loads((folder / METADATA).read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise damage_error(folder, f"{METADATA} is unreadable ({error})") from error


def contents(folder: Path) -> set[str]:
    """The files and folders that belong to the export in `folder`."""
    found = {*_DIGESTED, *_OTHER_CONTENTS}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # It may be damaged.
        found.update(json.loads((folder / MANIFEST).read_bytes())["files"])
    return found


def state_of(folder: Path) -> str:
    """A digest of where an export is, and of its files. Their sizes and times would miss edits."""
    paths = [path for part in ("*.pb", "variables/*", "assets*/*") for path in folder.glob(part)]
    files = {str(path): file_digest(path) for path in paths if path.is_file()}
    return json_digest([os.path.realpath(folder), files])


def check_path(folder: Path) -> None:
    """Refuses a path that TensorFlow would read as a pattern, and so could not load."""
    if "[" in str(folder):
        raise CertificationError(
            f"TensorFlow cannot load a SavedModel from {folder}, because the path holds '['. "
            "Use a path without it."
        )


def damage_error(folder: Path, cause: object) -> CertificationError:
    """The error for an export that cannot be trusted."""
    return CertificationError(
        f"The export at {folder} is damaged: {cause}. Copy it again from its source, or export "
        "the model again."
    )


def _description(network: Network | TracedNetwork) -> dict[str, object]:
    if isinstance(network, TracedNetwork):
        return {"opaque": {key: getattr(network, key) for key in ("digest", "head", "classes")}}
    network = _without_fingerprints(network)
    return {
        "blueprint": network.blueprint.to_config(),
        "provenance": network.provenance and network.provenance.to_config(),
        "scales_moved": network.scales_moved,
        "frame_columns": network.frame_columns,
        "kept": places if any(places := network.kept_places()) else None,
    }


def _without_fingerprints(network: Network) -> Network:
    """The same network with the same hashes, but nothing in it identifies an example or a group."""
    if not (network.split and len(network.split.fingerprints)):
        return network
    anonymous = network.with_split(**vars(network.split.anonymous()))
    prior_hashes = {anonymous.hashes(data="").prior: network.hashes(data="").prior}
    return anonymous.with_split(prior_hashes=prior_hashes)
