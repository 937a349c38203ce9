"""Training on rows that come in groups, of which a certificate weighs each alike."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import groups as grouping
from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.names import tidy
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import CertificationError


def taken_from(
    x: GivenInputs, groups: GivenGroups, schema: Schema
) -> tuple[GivenInputs, GroupIds | None]:
    """The features and each example's group. It refuses a model that reads the group's column."""
    features, ids = grouping.taken_from(x, groups)
    if not (isinstance(groups, str) and is_frame(x)):
        return features, ids
    read = [name for name, _ in schema.columns or schema.inputs or ()] or schema.frame_columns
    width = math.prod(schema.input_shape or ())
    if {groups, tidy(groups)} & set(read) if read else width == x.shape[1]:
        raise CertificationError(
            f"The network takes the column {groups!r} as an input, but the group is never a "
            f"feature: new groups have new names. Build it for frame.drop(columns={groups!r})."
        )
    return features, ids


def row_weights(groups: NDArray[np.integer]) -> NDArray[np.float64]:
    """Weights of mean 1 that give every group the same total."""
    _, positions, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(len(groups) / (len(sizes) * sizes[positions]))


def one_epoch(weights: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.intp]:
    """As many rows as there are, each as often as its weight says, rounded up or down at random."""
    order = rng.permutation(len(weights))
    marks = np.arange(len(weights)) + rng.random()
    return order[np.searchsorted(np.cumsum(weights[order]), marks).clip(max=len(weights) - 1)]
