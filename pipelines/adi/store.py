"""Results on disk, one file per cell, so that an interrupted run loses at most one cell."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]
Cells = dict[tuple[str, str, float], Record]


def write_atomically(path: pathlib.Path, content: bytes) -> None:
    """Leaves the old file or the whole new one, wherever the process is stopped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(content)
    partial.replace(path)


def ensure_cell(folder: pathlib.Path, settings: Record, compute: Callable[[], Record]) -> Record:
    """Returns the stored cell if it was made with these settings, and otherwise computes it."""
    path = cell_path(folder, settings)
    if path.exists():
        stored: Record = json.loads(path.read_text())
        if all(stored.get(key) == value for key, value in settings.items()):
            return stored
    record = {**settings, **compute()}
    write_atomically(path, json.dumps(record, indent=1).encode())
    return record


def cell_path(folder: pathlib.Path, settings: Record) -> pathlib.Path:
    """Where the cell with these settings is stored."""
    return folder / "{dataset}_{architecture}_{stddev}.json".format(**settings)


def read_cells(folder: pathlib.Path) -> Cells:
    """Every finished cell, by data set, architecture and prior scale."""
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    return {(r["dataset"], r["architecture"], r["stddev"]): r for r in records}
