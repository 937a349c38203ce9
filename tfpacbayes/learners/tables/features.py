"""Turns rows into the features that every member reads, in NumPy and as frozen layers alike."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import Ridge

from tfpacbayes.data import text_rows
from tfpacbayes.data.anonymity import owners_of, pool_values
from tfpacbayes.data.groups import FEWEST_ROWS, Owners, commonest
from tfpacbayes.data.schema import Column, has_text, slices, without_text
from tfpacbayes.encoders.adapters import AdaptedEncoder
from tfpacbayes.graph.traced import feature_cache
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.freezing import TfKerasFrozen
from tfpacbayes.layers.columns import TfKerasColumns
from tfpacbayes.layers.ngrams import TfKerasNGrams, count
from tfpacbayes.layers.table_models import TfKerasRobustScaling
from tfpacbayes.layers.text_column import TfKerasTextColumn
from tfpacbayes.layers.vocabulary import Vocabulary
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.training.fit.fixed_layers import outputs_of
from tfpacbayes.training.priors.training_side import Indices, TrainingSide

Floats = NDArray[np.float32]
Rows = TypeVar("Rows", Floats, tf.Tensor)

_MOST_CATEGORIES = 512
_WIDEST_ONE_HOT = 4096
_MOST_ONE_HOT_KEPT = 768
_MOST_ONE_HOT_CELLS = 30_000_000
_CELLS_FOR_STATISTICS = 4_000_000
_ROWS_AT_ONCE, _ENCODED_ROWS_AT_ONCE = 2048, 4096
_ROWS_FOR_THE_USUAL = 15
_TWO_VALUED_GAP = 1.5  # Standardising a rare category would make it drown the other features.
_SMALLEST_SPREAD = 1e-30
_NEARLY_STRAIGHT = 100  # Standard deviations: a warp that begins so far out bends nothing.

_MOST_NGRAMS = 2**18
_FEWEST_NGRAMS = 2**12
_MOST_WEIGHTS = 2**23  # N-grams × outputs, in all columns: 32 MB of the export.
_MOST_TEXTS, _FEWEST_TEXTS = 100_000, 5000
_MOST_ENTRIES = 3e7  # Of the sparse matrix. A fit takes about 60 bytes for each.
_MOST_WORK = 8e8  # Entries × outputs: about half a minute for one fit.
_TEXTS_FOR_THE_LENGTH = 200
_BETWEEN_WORDS = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")  # As in card_arrival and cardArrival.


class FeatureTensors(NamedTuple):
    """The network's symbolic features. `raw` has all of them, and `scaled` only those kept."""

    raw: tf.Tensor
    scaled: tf.Tensor


class TableFeatures:
    """The frozen start of the network, fitted to some rows, and its outputs on them.

    Args:
        x: The rows. With an encoder, they are from `EncoderFeatures.extend`.
        task: Their format.
        groups: Each row's group, if there are groups.
        encoder: Its features follow any others, standardised.

    Attributes:
        inputs: The network's input.
        owners: Who each row is about. Whatever is stored must be shared by several.
        tensors: What the members' layers are attached to.
        kept: The positions in `tensors.raw` of the features that are used.
        raw: Those features of each row: imputed numbers, flags and one-hot categories.
        scaled: The same, robustly scaled, which bends them. In a regression, the numbers follow
            once more, only standardised: a value may well be linear in them.
        sources: The position in `raw` of each feature of `scaled`.
        is_table: Whether the features came from columns, and so have different units.
        text: The n-grams of any columns of text. If there are no others, `raw` has no feature.
        suits_trees: Whether single features mean enough for boosted trees to be worth their time.
        is_encoded: Whether some come from an encoder.
        encoded: If so, its features of each row. `encoded_tensor` computes them.
        names: With an encoder of text, its features of each class's name, if there are names.
    """

    def __init__(
        self,
        x: Floats,
        task: LearningTask,
        groups: Indices | None = None,
        encoder: EncoderFeatures | None = None,
    ) -> None:
        columns = task.columns
        if encoder:
            x, encoded = np.split(x, [x.shape[1] - encoder.width], axis=1)
        self.owners = owners_of(x if x.size else encoded, groups)
        self.inputs = tf_keras.Input(task.input_shape)
        self.text = None
        if columns and has_text(columns):
            self.text = TextFeatures(x, columns, max(1, task.classes), groups)
        self.raw: Floats = np.empty((len(x), 0), np.float32)
        self.scaled: Floats = self.raw
        self.suits_trees = bool(without_text(columns) if columns else x.size)
        self.is_table, self.is_encoded = bool(without_text(columns)), encoder is not None
        if self.suits_trees:
            self._fit(x, columns, straight=task.regression)
        self.names = None
        if encoder:
            self.encoded, self.encoded_tensor = encoded, encoder.attach(self.inputs)
            self._append(self.encoded, self.encoded_tensor)
            if columns and task.class_names:
                self.names = encoder.of_names(task.class_names)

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
        shared = np.nan_to_num(pool_values(self.raw[:some], owners))
        statistics = np.array(_scaling_statistics(shared))
        if straight:
            numbers = np.flatnonzero(~is_two_valued(self.raw[:some]))
            self.sources = np.append(self.sources, numbers)
            statistics = np.hstack([statistics, _straight_statistics(shared)[:, numbers]])
        scaling = TfKerasRobustScaling(units=len(self.sources), trainable=False)
        self.tensors = FeatureTensors(raw, scaling(raw))
        scaling.set_weights([self.kept[self.sources], *statistics])
        self.scaled = np.concatenate([scaling(first(part)).numpy() for part in parts])

    def _append(self, encoded: Floats, tensor: tf.Tensor) -> None:
        """Adds an encoder's features, which `tensor` computes."""
        every = np.arange(encoded.shape[1])
        scaling = TfKerasRobustScaling(units=len(every), trainable=False)
        tensors = FeatureTensors(tensor, scaling(tensor))
        shared = pool_values(encoded[:_ENCODED_ROWS_AT_ONCE], self.owners[:_ENCODED_ROWS_AT_ONCE])
        scaling.set_weights([every, *_straight_statistics(np.nan_to_num(shared))])
        scaled = outputs_of(scaling, encoded, rows_per_call=_ENCODED_ROWS_AT_ONCE)
        if not self.raw.size:
            self.tensors, self.raw, self.scaled = tensors, encoded, scaled
            self.kept = self.sources = every
            return
        self.kept = np.append(self.kept, self.tensors.raw.shape[1] + every)
        self.sources = np.append(self.sources, self.raw.shape[1] + every)
        self.raw, self.scaled = np.hstack([self.raw, encoded]), np.hstack([self.scaled, scaled])
        pairs = zip(self.tensors, tensors, strict=True)
        self.tensors = FeatureTensors(
            *(tf_keras.layers.Concatenate(trainable=False)(list(pair)) for pair in pairs)
        )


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


def _straight_statistics(values: NDArray[np.float64]) -> NDArray[np.float64]:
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


@dataclasses.dataclass(frozen=True)
class EncoderFeatures:
    """An encoder on a data set's images, or on each of its columns of text.

    Attributes:
        encoder: A pretrained model.
        columns: The table's, or None for images.
    """

    encoder: TracedEncoder
    columns: Sequence[Column] | None

    @property
    def width(self) -> int:
        """How many features a row has."""
        return self.encoder.output_shape[0] * max(1, len(self._texts()))

    def parts(self, x: Rows) -> list[Rows]:
        """What the encoder reads of these rows: the images, or each column of text."""
        if self.columns is None:
            return [x]
        places = slices(self.columns)
        return [x[:, places[index]] for index in self._texts()]

    def features(self, x: Floats) -> Floats:
        """Those of all parts, side by side."""
        return np.hstack([feature_cache.features(self.encoder, part) for part in self.parts(x)])

    def extend(self, x: Floats) -> Floats:
        """A table's rows with their features appended; for images, the features alone."""
        return self.features(x) if self.columns is None else np.hstack([x, self.features(x)])

    def of_names(self, names: Sequence[str]) -> Floats:
        """The features of rows that have a name in each column of text."""
        rows = text_rows.encode(_BETWEEN_WORDS.sub(" ", name) for name in names)
        found = feature_cache.features(self.encoder, rows, progress=False)
        return np.tile(found, len(self._texts()))

    def attach(self, inputs: tf.Tensor, adapted: AdaptedEncoder | None = None) -> tf.Tensor:
        """The layers that compute the features from a network's input, frozen or `adapted`."""
        parts = [inputs]
        if columns := self.columns:
            parts = [TfKerasTextColumn(columns=columns, index=i)(inputs) for i in self._texts()]
        each = adapted.attach(parts) if adapted else [*map(TfKerasFrozen.of(self.encoder), parts)]
        return tf_keras.layers.Concatenate(trainable=False)(each) if each[1:] else each[0]

    def _texts(self) -> list[int]:
        return [index for index, column in enumerate(self.columns or ()) if column.is_text]


class TextFeatures:
    """The vocabularies of a table's columns of text, fitted to some rows.

    Attributes:
        matrix: The TF-IDF of those rows, with the columns' n-grams side by side. It has the rare
            ones too. In a fit they take up what is peculiar to a text, which spares the others.
        served: The same columns as the layers compute them, without the rare n-grams.
    """

    def __init__(
        self,
        x: NDArray[np.float32],
        columns: Sequence[Column],
        outputs: int,
        groups: Owners | None = None,
    ) -> None:
        self._columns = columns
        places = {i: place for i, place in enumerate(slices(columns)) if columns[i].is_text}
        most = int(np.clip(_MOST_WEIGHTS / outputs / len(places), _FEWEST_NGRAMS, _MOST_NGRAMS))
        self._vocabularies = {
            i: Vocabulary.of(x[:, place], most, groups) for i, place in places.items()
        }
        self.matrix = sparse.hstack([each.with_rare for each in self._vocabularies.values()], "csr")
        served = [
            each.features @ sparse.eye(len(each.known), each.with_rare.shape[1], dtype=np.float32)
            for each in self._vocabularies.values()
        ]
        self.served = sparse.hstack(served, "csr")

    def attach(self, inputs: tf.Tensor, kernel: NDArray[np.floating]) -> list[tf.Tensor]:
        """Frozen layers, one for each column, whose outputs sum to `served @ kernel`."""
        outputs, start = [], 0
        for index, vocabulary in self._vocabularies.items():
            size = len(vocabulary.known)
            layer = TfKerasNGrams(units=kernel.shape[1], size=size, trainable=False)
            outputs.append(layer(TfKerasTextColumn(columns=self._columns, index=index)(inputs)))
            layer.set_weights(vocabulary.variables(kernel[start : start + size], size))
            start += vocabulary.with_rare.shape[1]
        return outputs

    def rough_values(self, labels: NDArray[np.floating]) -> NDArray[np.floating]:
        """Each half's standardised labels, as a ridge regression on the other predicts them."""
        values, is_odd = np.zeros(len(labels)), np.arange(len(labels)) % 2 == 1
        for half in (is_odd, ~is_odd) if is_odd.any() else ():
            model = Ridge().fit(self.matrix[~half], labels[~half].clip(-3, 3))
            values[half] = model.predict(self.matrix[half])
        return values


def most_texts(side: TrainingSide, task: LearningTask) -> int:
    """How many rows the learner can afford, by the length of the training side's first texts."""
    if side.total <= _FEWEST_TEXTS and not side.grouped:
        return _FEWEST_TEXTS
    units = max(1, min(_TEXTS_FOR_THE_LENGTH, side.total // 10))
    x = side.take(units, most_rows=_FEWEST_TEXTS, seed=task.seed).x
    columns = task.columns or ()
    texts = [
        x[:, at] for at, column in zip(slices(columns), columns, strict=True) if column.is_text
    ]
    entries = sum(len(count(tf.constant(text)).codes) for text in texts) / len(x)
    affordable = min(_MOST_ENTRIES, _MOST_WORK / max(1, task.classes)) / entries
    return int(np.clip(affordable, _FEWEST_TEXTS, _MOST_TEXTS))
