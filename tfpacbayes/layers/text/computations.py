"""What the layers for text compute."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfpacbayes.data.columns import Kind, as_columns, slices


def text_column(rows: tf.Tensor, *, columns: Sequence[tuple[str, Kind]], index: int) -> tf.Tensor:
    """Column number `index`, as `text_rows.unpacked` takes it."""
    return rows[:, slices(as_columns(columns))[index]]
