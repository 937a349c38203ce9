"""Guards a search's folder: against other data, code and settings, and against other owners."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from tfpacbayes import storage
from tfpacbayes.code_identity import PACKAGE, Json, identity
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError

FORMAT_VERSION = 2
FILE = "search.json"
# What the two releases of version 1 digested where no `training` was given.
_NO_TRAINING = [
    [f"def _no_options({signature}:\n    return {{}}", {"(defaults)": [None, None]}]
    for signature in ("hp: Any) -> dict[str, Any]", "hp: kt.HyperParameters) -> Options")
]


def prepare(folder: Path, *, overwrite: bool) -> None:
    """Refuses a folder that holds anything but a search, and discards a search if asked to."""
    if any(folder.glob("[!.]*")) and not (folder / FILE).exists():
        raise FileExistsError(
            f"{folder} holds other files than a search. Choose another directory."
        )
    if overwrite and "KERASTUNER_ORACLE_IP" in os.environ:
        raise ValueError(
            "With overwrite=True, each worker would discard the others' trials. Delete the "
            "directory before starting the chief."
        )
    if overwrite and folder.exists():
        with owned(folder):
            # The record goes last, so that a half-deleted folder is still known for a search.
            for path in sorted(folder.glob("[!.]*"), key=lambda path: path.name == FILE):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


@contextlib.contextmanager
def owned(folder: Path) -> Iterator[None]:
    """Only one process may own the oracle; workers reach it through the chief."""
    try:
        held = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise BlockingIOError(
            f"Another process is searching in {folder}. Wait for it, or run both as workers under "
            "keras-tuner's chief."
        ) from None
    with held:
        yield


def claim(folder: Path, settings: Mapping[str, object], *, candidates: int) -> None:
    """Records the settings, or refuses a folder that records others."""
    described = {name: identity(value) for name, value in settings.items()}
    digests = {name: json_digest(value) for name, value in described.items()}
    record = {"digests": digests, "candidates": candidates}
    if not (folder / FILE).exists():
        storage.write_record(folder / FILE, record, version=FORMAT_VERSION)
    stored = storage.read_record(folder / FILE, newest=FORMAT_VERSION)
    is_version_1 = "digests" not in stored
    changed = [name for name in digests if stored.get("digests", stored).get(name) != digests[name]]
    if is_version_1:
        changed = [name for name in changed if _differs(described[name], name, stored.get(name))]
    # Version 1 digested the source of any function of ours, which is gone.
    unknown = [n for n in changed if is_version_1 and f'"{PACKAGE}.' in json.dumps(described[n])]
    if changed != unknown:
        differences = " and ".join(name for name in changed if name not in unknown)
        raise CertificationError(
            f"{folder} holds a search that differs in its {differences}, so its scores do not "
            "apply. Restore that to go on with it, or choose another directory for a new search."
        )
    if unknown:
        warnings.warn(
            f"An earlier release stored the search in {folder}, and its {' and '.join(unknown)} "
            "cannot be compared with yours. All else agrees, so it goes on.",
            stacklevel=2,
        )
    if is_version_1:
        storage.write_record(folder / FILE, record, version=FORMAT_VERSION)


def _differs(described: Json, name: str, digest: str | None) -> bool:
    """Whether a setting is still another when it is described as in version 1."""
    if name == "code" and isinstance(described, list) and described[1] is None:
        return all(json_digest([described[0], absent]) != digest for absent in _NO_TRAINING)
    return True


def declared_candidates(folder: Path) -> int:
    """What the search in `folder` was told about choices made outside it."""
    if not (folder / FILE).exists():
        return 1
    return int(storage.read_record(folder / FILE, newest=FORMAT_VERSION)["candidates"])
