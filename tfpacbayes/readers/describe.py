"""The rules by which every reader names and describes a data set."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np


def file_title(path: Path) -> str:
    """Returns the name of the data set in a file: "wine" for wine.csv.gz."""
    is_packed = path.name.lower().endswith((".gz", ".csv.zip", ".tsv.zip"))
    return folder_name(Path(path.stem).stem if is_packed else path.stem)


def folder_name(text: str) -> str:
    """Returns `text` as a short name that any file system accepts."""
    return re.sub(r"[^\w.]+", "-", text)[:64].strip("-.") or "data"


def image_shape(row_shape: tuple[int, ...]) -> tuple[int, int, int] | None:
    """Returns (height, width, channels) for rows that look like images, else None."""
    if len(row_shape) == 2:
        return (row_shape[0], row_shape[1], 1)
    if len(row_shape) == 3 and row_shape[2] <= 4:
        return (row_shape[0], row_shape[1], row_shape[2])
    return None


def value_range(dtype: np.dtype) -> float | None:
    """Returns the full scale of a pixel type. Other types say nothing about their values."""
    return {"bool": 1.0, "int8": 127.0, "uint8": 255.0, "uint16": 65535.0}.get(dtype.name)
