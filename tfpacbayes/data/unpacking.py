"""Takes rows apart again, into the inputs that a model's callers pass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import Schema


def parts_of(rows: Inputs, schema: Schema) -> list[NDArray[Any]]:
    """A batch for each input, with text where the model takes text."""
    parts: dict[str, NDArray[Any]] = {"x": rows}
    if schema.inputs:
        ends = np.cumsum([math.prod(shape) for _, shape in schema.inputs])
        flat = np.split(rows, ends[:-1], axis=1)
        parts = {
            name: part.reshape(-1, *shape)
            for part, (name, shape) in zip(flat, schema.inputs, strict=True)
        }
    if schema.text:
        parts |= {name: schema.text.decode(parts[name]) for name in schema.text.names}
    return list(parts.values())
