"""A front end as one file, which the trials of a search share."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

import numpy as np

from tfpacbayes.errors import DamagedError
from tfpacbayes.graph.frozen.frozen_graph import FORMAT_VERSION, FrozenGraph


def write_graph(graph: FrozenGraph, folder: Path) -> None:
    """Writes it whole or not at all, unless it is there already."""
    path = _path(folder, graph.digest)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.{path.name}")
        np.savez(partial, *graph.to_parts())
        partial.replace(path)


def read_graph(folder: Path, digest: str, title: str, rows_per_call: int) -> FrozenGraph:
    """Undoes `write_graph`."""
    path = _path(folder, digest)
    try:
        with np.load(path, allow_pickle=False) as stored:
            parts = (stored[f"arr_{number}"] for number in range(len(stored)))
            return FrozenGraph.from_parts(parts, title, rows_per_call)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise DamagedError(f"{path} is missing or damaged. Restore it, or search anew.") from error


def _path(folder: Path, digest: str) -> Path:
    return folder / f"{FORMAT_VERSION}-{digest}.npz"
