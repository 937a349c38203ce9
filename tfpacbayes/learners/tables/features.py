"""Turns rows into the features that every member reads, in NumPy and as frozen layers alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.data.anonymity import FEWEST_ROWS, Owners, commonest, owners_of, pooled
from tfpacbayes.data.schema import Column, has_text, without_text
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.table_models import TfKerasRobustScaling
from tfpacbayes.learners.text_features import TextFeatures

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_MOST_CATEGORIES = 512
_WIDEST_ONE_HOT = 4096
_MOST_ONE_HOT_KEPT = 768
_MOST_ONE_HOT_CELLS = 30_000_000
_CELLS_FOR_STATISTICS = 4_000_000
_ROWS_AT_ONCE = 2048
_ROWS_FOR_THE_USUAL = 15
_TWO_VALUED_GAP = 1.5  # Standardising a rare category would make it drown the other features.
_SMALLEST_SPREAD = 1e-30
_NEARLY_STRAIGHT = 100  # Standard deviations: a warp that begins so far out bends nothing.


class Tensors(NamedTuple):
    """The network's symbolic features. `raw` has all of them, and `scaled` only those kept."""

    raw: tf.Tensor
    scaled: tf.Tensor


class Features:
    """The frozen start of the network, fitted to some rows, and its outputs on them.

    Attributes:
        inputs: The network's input.
        owners: Who each row is about. Whatever is stored must be shared by several.
        tensors: What the members' layers are attached to.
        kept: The positions in `tensors.raw` of the features that are used.
        raw: Those features of each row: imputed numbers, flags and one-hot categories.
        scaled: The same, robustly scaled, which bends them. With `straight`, the numbers follow
            once more, only standardised: a value may well be linear in them.
        sources: The position in `raw` of each feature of `scaled`.
        is_table: Whether the features came from columns, and so have different units.
        text: The n-grams of any columns of text. If there are no others, `raw` has no feature.
        suits_trees: Whether single features mean enough for boosted trees to be worth their time.
        linear_effort: How many times the usual work the linear model may take.
    """

    suits_trees = True
    linear_effort = 1

    def __init__(
        self,
        x: Floats,
        columns: Sequence[Column] | None,
        *,
        straight: bool = False,
        outputs: int = 1,
        groups: Indices | None = None,
    ) -> None:
        self.owners = owners_of(x, groups)
        self.is_table = bool(columns)
        self.inputs = tf_keras.Input(x.shape[1:])
        self.text = None
        if columns and has_text(columns):
            self.text = TextFeatures(x, columns, outputs, groups)
        self.raw: Floats = np.empty((len(x), 0), np.float32)
        self.scaled: Floats = self.raw
        if without_text(columns) or not columns:
            self._fit(x, columns, straight)

    def _fit(self, x: Floats, columns: Sequence[Column] | None, straight: bool) -> None:
        width = len(without_text(columns)) or math.prod(x.shape[1:])
        some = max(2000, _CELLS_FOR_STATISTICS // width)
        owners = self.owners[:some]
        first = _columns_layer(x[:some], columns, owners) if columns else tf_keras.layers.Flatten()
        first.trainable = False
        raw = first(self.inputs)
        first_one_hot = raw.shape[1]
        if columns:
            first.adapt(x[:some], owners)
            first_one_hot = 2 * sum(not column.categorical for column in columns)
        parts = np.array_split(x, math.ceil(len(x) / _ROWS_AT_ONCE))
        self.kept = _useful_features(first, parts, first_one_hot)
        self.raw = np.concatenate([first(part).numpy()[:, self.kept] for part in parts])
        self.sources = np.arange(len(self.kept))
        shared = np.nan_to_num(pooled(self.raw[:some], owners))
        statistics = np.array(_scaling_statistics(shared))
        if straight:
            numbers = np.flatnonzero(~is_two_valued(self.raw[:some]))
            self.sources = np.append(self.sources, numbers)
            statistics = np.hstack([statistics, straight_statistics(shared)[:, numbers]])
        scaling = TfKerasRobustScaling(units=len(self.sources), trainable=False)
        self.tensors = Tensors(raw, scaling(raw))
        scaling.set_weights([self.kept[self.sources], *statistics])
        self.scaled = np.concatenate([scaling(first(part)).numpy() for part in parts])


def frozen_dense(
    inputs: tf.Tensor, kernel: Floats, bias: Floats, activation: str | None = None
) -> tf.Tensor:
    """Applies a Dense layer that has these weights and never trains."""
    layer = tf_keras.layers.Dense(
        len(bias), activation, kernel_initializer="zeros", trainable=False
    )
    outputs = layer(inputs)
    layer.set_weights([kernel, bias])
    return outputs


def _columns_layer(x: Floats, columns: Sequence[Column], owners: Owners) -> TfKerasColumns:
    coded = [i for i, column in enumerate(without_text(columns)) if column.categorical]
    repeated = [len(commonest(x[:, position], owners)) for position in coded]
    affordable = min(_MOST_CATEGORIES, max(8, _WIDEST_ONE_HOT // max(1, len(repeated))))
    categories = min(affordable, max([1, *repeated]))
    return TfKerasColumns(columns, categories=categories, standardise=False)


def _useful_features(
    first: tf_keras.layers.Layer, parts: list[Floats], first_one_hot: int
) -> Indices:
    """The features in which several rows leave the usual value, without the rarest categories."""
    usual = np.quantile(first(parts[0][:_ROWS_FOR_THE_USUAL]), 0.5, axis=0, method="nearest")
    unusual = np.zeros(usual.size, int)
    counts = np.zeros(usual.size - first_one_hot, int)
    for part in parts:
        raw = first(part).numpy()
        unusual += np.sum(raw != usual, axis=0)
        counts += np.count_nonzero(raw[:, first_one_hot:], axis=0)
    varies = unusual >= FEWEST_ROWS
    room = min(_MOST_ONE_HOT_KEPT, _MOST_ONE_HOT_CELLS // sum(map(len, parts)))
    commonest_first = np.argsort(-counts, kind="stable")
    varies[first_one_hot + commonest_first[room:]] = False
    return np.flatnonzero(varies) if varies.any() else np.array([0])


def _scaling_statistics(values: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """The centre, spread, offset and scale of `RobustScaling`, from pooled values."""
    low, centre, high = np.quantile(values, [0.01, 0.5, 0.99], axis=0)
    centre = centre.astype(np.float32).astype(np.float64)
    # The mean deviation, unlike the quartiles, is not zero for a column that is mostly zero.
    spread = np.abs(np.clip(values, low, high) - centre).mean(axis=0)
    spread = np.where(spread > 0, spread, np.abs(values - centre).mean(axis=0))
    spread = np.where(spread > _SMALLEST_SPREAD, spread, 1)
    warped = np.arcsinh(np.clip((values - centre) / spread, -1e6, 1e6))
    size = np.where(is_two_valued(values), np.ptp(warped, axis=0) / _TWO_VALUED_GAP, warped.std(0))
    return [centre, spread, warped.mean(axis=0), 1 / np.where(size > 1e-6, size, 1)]


def straight_statistics(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Those with which `RobustScaling` only standardises, and clips, from pooled values."""
    usual = np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0))
    stddev = np.where(np.ptp(usual, axis=0) > 0, usual.std(axis=0), values.std(axis=0))
    spread = np.clip(_NEARLY_STRAIGHT * stddev, _SMALLEST_SPREAD, np.finfo(np.float32).max)
    constants = np.tile([[0], [_NEARLY_STRAIGHT]], len(spread))
    return np.vstack([usual.mean(axis=0), spread, constants])


def is_two_valued(features: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Whether each feature takes at most two values."""
    is_extreme = (features == features.min(axis=0)) | (features == features.max(axis=0))
    return np.all(is_extreme, axis=0)
