"""Guards a search's folder: against other data, code and settings, and against other owners."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from tfpacbayes import storage
from tfpacbayes.code_identity import identity
from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError

FORMAT_VERSION = 1
FILE = "search.json"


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
    digests = {name: json_digest(identity(value)) for name, value in settings.items()}
    if not (folder / FILE).exists():
        storage.write_record(
            folder / FILE, {**digests, "candidates": candidates}, version=FORMAT_VERSION
        )
    stored = storage.read_record(folder / FILE, newest=FORMAT_VERSION)
    changed = [name for name in digests if stored.get(name) != digests[name]]
    if changed:
        raise CertificationError(
            f"{folder} holds a search that differs in its {' and '.join(changed)}, so its scores "
            "do not apply. Choose another directory, or pass overwrite=True to discard it."
        )


def declared_candidates(folder: Path) -> int:
    """What the search in `folder` was told about choices made outside it."""
    if not (folder / FILE).exists():
        return 1
    return int(storage.read_record(folder / FILE, newest=FORMAT_VERSION)["candidates"])
