"""What a reader is told, besides the data set's name."""

from __future__ import annotations

import dataclasses

from tfpacbayes.data.schema import Schema


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `read_data`."""

    label: str | None
    categorical: tuple[str, ...]
    ignore: tuple[str, ...]
    schema: Schema
    skip_unlabelled: bool
    group: str | None = None
    slices: tuple[str, ...] = ()
    regression: bool = False
    to_predict: bool = False  # Every row is then read, with a label or without.
    text: tuple[str, ...] = ()
    detect_text: bool = False
