"""Results on disk, one file per cell, so that an interrupted run loses at most one cell."""

from __future__ import annotations

import dataclasses
import json
import pathlib
from collections.abc import Callable
from typing import Any

from tfpacbayes import __version__
from tfpacbayes.pipeline.runner import Artifact, open_run
from tfpacbayes.storage import write_record

Record = dict[str, Any]
Cells = dict[tuple[str, str, float], Record]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cell(Artifact):
    """One cell's settings and results."""

    record: Record


def ensure_cell(folder: pathlib.Path, settings: Record, compute: Callable[[], Record]) -> Record:
    """Computes the cell unless these settings are cached, and makes it the one that is reported."""
    path = cell_path(folder, settings)
    # A run for each cell, so that several processes can fill one table.
    with open_run(path.with_suffix(""), code=__version__, announce=lambda _: None) as runner:
        cell = runner.stage(
            "Results", Cell, lambda _: Cell(record=settings | compute()), (), settings
        )
        write_record(path, cell.record, version=1)
    return cell.record


def cell_path(folder: pathlib.Path, settings: Record) -> pathlib.Path:
    """Where the cell with these settings is stored."""
    return folder / "{dataset}_{architecture}_{stddev}.json".format(**settings)


def read_cells(folder: pathlib.Path) -> Cells:
    """Every finished cell, by data set, architecture and prior scale."""
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    return {(r["dataset"], r["architecture"], r["stddev"]): r for r in records}
