"""What an export records about its inputs, beside the network. It changes no graph."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.data.anonymity import owners_of, pool_values
from tfpacbayes.data.conventions import Conventions, conventions_of
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING, Schema, fits, without_text
from tfpacbayes.data.source import Source, image_shape_of
from tfpacbayes.data.spool import row_batches
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.either_keras import KerasModel
from tfpacbayes.layers import column_features
from tfpacbayes.readers.images import Shape
from tfpacbayes.serving.image_graph import CHANNELS

_PIXEL_RANGE = 255
_MOST_RANGES = 4096  # A longer array has one range for all its values.
_BUCKETS = 1024
# The extremes are not stored, and a long tail puts them far out. Its length is that of so many
# buckets. With this margin, new rows are about as seldom far as they would be from the true range.
_TAIL, _MARGIN_IN_TAILS = 25, 10
_DEVIATIONS = 4  # Without a recorded range, it is taken to be so wide on each side of the mean.
_MARGIN_IN_REACHES = 3


class Categories(NamedTuple):
    """The variable and the setting by which a `Columns` layer knows its categories."""

    vocabulary: list[list[float]]
    spellings: str

    def unknown(self, rows: tf.Tensor, schema: Schema) -> tf.Tensor:
        """For each row and categorical column, whether the network has no feature for the cell."""
        coded = [i for i, column in enumerate(without_text(schema.columns)) if column.categorical]
        found = column_features.matches(
            tf.gather(rows, coded, axis=1), tf.constant(self.vocabulary), self.spellings
        )
        return ~tf.reduce_any(found, axis=2)

    def known(self) -> list[NDArray[np.float32]]:
        """For each categorical column, the codes that are not `unknown`."""
        pairs = column_features.unpack_spellings(self.spellings, len(self.vocabulary))
        by_column = zip(np.array(self.vocabulary, np.float32), *pairs, strict=True)
        return [np.append(kept, other[np.isin(meant, kept)]) for kept, other, meant in by_column]


class Ranges(NamedTuple):
    """The range of each value of a row, or of all, without its extremes. None if it is unknown.

    Attributes:
        lowest: Several rows reach down to it.
        highest: Likewise, up.
        margin: A value that lies further outside is far. In an older export it is the width.
    """

    lowest: list[float | None]
    highest: list[float | None]
    margin: list[float | None] | None = None


@dataclasses.dataclass(frozen=True)
class InputRecord:
    """Each field is None where it does not apply, or is not known.

    Attributes:
        categories: For a table with categorical columns.
        ranges: Of the data that was certified.
        image_shape: If the network takes pixels from 0 to 255: (height, width, channels).
        conventions: How its data was laid out and written.
        reference: How its data and its predictions were spread; see `serving.reference`.
    """

    categories: Categories | None = None
    ranges: Ranges | None = None
    image_shape: Shape | None = None
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    reference: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls, model: KerasModel, network: Network | TracedNetwork, source: Source | None
    ) -> InputRecord:
        """The record of a model that is to be exported, and of its data if that is given."""
        schema = network.schema
        if source is not None:
            _check_source(source, schema)
        of_source = source.conventions if source else Conventions()
        if isinstance(network, TracedNetwork):  # It was trained on other data.
            of_source = of_source.without_empty_columns()
        return cls(
            _of_network(network) if isinstance(network, Network) else _of_layers(model),
            None if source is None or schema.text else _ranges(source, schema),
            _image_shape(model, schema, source),
            conventions_of(model).updated(schema.conventions).updated(of_source),
        )

    def usual_ranges(self, network: Network | TracedNetwork) -> np.ndarray | None:
        """The lowest, the highest and the margin of each value, or of all; NaN where not known."""
        if self.ranges:
            lowest, highest = np.array(self.ranges[:2], np.float64)
            return np.array([lowest, highest, self.ranges.margin or highest - lowest], np.float64)
        if self.image_shape:
            return np.array([[0], [_PIXEL_RANGE], [_PIXEL_RANGE]], np.float64)
        columns = without_text(network.schema.columns)
        fitted = fitted_columns(network) if columns and isinstance(network, Network) else {}
        if "centre" not in fitted:
            return None
        centre, spread = fitted["centre"], fitted["spread"].astype(float)
        # A spread of 1 is that of a column that too few rows have, or vary in.
        reach = _DEVIATIONS * np.where(spread == 1, np.nan, spread)
        is_number = [not column.categorical for column in columns]
        found = np.full((3, len(is_number)), np.nan)
        found[:, is_number] = centre - reach, centre + reach, _MARGIN_IN_REACHES * reach
        return found

    def as_read(self, x: np.ndarray, schema: Schema) -> Inputs:
        """Flat rows, which are equal if they differ only in how a category was spelled."""
        rows = mark_gaps(x)
        if self.categories:
            coded = [i for i, one in enumerate(without_text(schema.columns)) if one.categorical]
            spellings = self.categories.spellings
            rows[:, coded] = column_features.respell(rows[:, coded], len(coded), spellings)
        return rows

    def to_config(self, network: Network | TracedNetwork) -> dict[str, Any]:
        """Describes it in plain JSON, without what the network's own description holds."""
        categories = None if isinstance(network, Network) else self.categories
        return {
            "categories": categories and categories._asdict(),
            "ranges": self.ranges and self.ranges._asdict(),
            "image_shape": self.image_shape,
            "conventions": self.conventions.to_config(),
            "reference": self.reference,
        }

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], network: Network | TracedNetwork
    ) -> InputRecord:
        """Undoes `to_config`. The config of an older export is empty."""
        stored, ranges, shape = map(config.get, ("categories", "ranges", "image_shape"))
        categories = Categories(**stored) if stored else None
        return cls(
            _of_network(network) if isinstance(network, Network) else categories,
            Ranges(**ranges) if ranges else None,
            (shape[0], shape[1], shape[2]) if shape else None,
            Conventions.from_config(config.get("conventions")),
            config.get("reference") or {},
        )


def mark_gaps(x: np.ndarray) -> Inputs:
    """A copy of the rows, flat and in float32, with `MISSING` for NaN."""
    return np.nan_to_num(x.reshape(len(x), -1).astype(np.float32), copy=False, nan=MISSING)


def fitted_columns(network: Network) -> Mapping[str, NDArray[np.float32]]:
    """The variables of a network's `Columns` layer. It may have no such layer."""
    pairs = zip(network.blueprint.layers, network.weights, strict=True)
    return next((values for spec, values in pairs if spec.kind == "Columns"), {})


def _of_network(network: Network) -> Categories | None:
    blueprint = network.blueprint
    for node in blueprint.nodes:
        spec, values = blueprint.layers[node.layer], network.weights[node.layer]
        if spec.kind == "Columns" and node.inputs == (0,) and "vocabulary" in values:
            return Categories(values["vocabulary"].tolist(), spec.settings.get("spellings", ""))
    return None


def _of_layers(model: KerasModel) -> Categories | None:
    for layer in model.layers:
        if allow_list.kind_of(layer) == "Columns" and hasattr(layer, "vocabulary"):
            return Categories(layer.vocabulary.numpy().tolist(), layer.spellings)
    return None


def _check_source(source: Source, schema: Schema) -> None:
    if not isinstance(source, Source):
        raise TypeError(f"Expected the Source from read_data, received {type(source).__name__}.")
    shape = source.train.x.shape[1:]
    if math.prod(shape) != math.prod(schema.input_shape or ()):
        raise CertificationError(
            f"The source has examples of shape {shape}, but the model takes {schema.input_shape}. "
            "Pass the source only if the model takes its examples as they are."
        )


def _ranges(source: Source, schema: Schema) -> Ranges | None:
    x, columns = source.train.x, without_text(schema.columns)
    if schema.columns and not columns:
        return None
    x = x.reshape(len(x), -1)[:, : len(columns)] if columns else x
    is_vector = x.ndim == 2 and source.image_shape is None
    each = schema.columns or schema.frame_columns or (is_vector and x[0].size <= _MOST_RANGES)
    width = x[0].size if each else 1
    # The extremes of each bucket. A group, or a row with its copies, has a say in only one.
    least, greatest = np.full((2, _BUCKETS, width), np.nan, np.float32)
    groups = None if source.train.groups is None else group_ids(source.train.groups)
    buckets = owners_of(source.train.x, groups) % _BUCKETS
    for rows in row_batches(x):
        values = x[rows].astype(np.float32)
        values = np.where(np.isfinite(values) & (values != MISSING), values, np.nan)
        values = values.reshape(len(values), -1, width)
        np.fmin.at(least, buckets[rows], np.fmin.reduce(values, axis=1))
        np.fmax.at(greatest, buckets[rows], np.fmax.reduce(values, axis=1))
    lows, highs = np.sort(pool_values(least), axis=0), -np.sort(-pool_values(greatest), axis=0)
    tails = np.fmax.reduce(np.vstack([lows[:_TAIL] - lows[0], highs[0] - highs[:_TAIL]]))
    spans = np.where(highs[0] > lows[0], highs[0] - lows[0], np.nan)
    found = np.stack([lows[0], highs[0], spans + _MARGIN_IN_TAILS * tails])
    if columns:
        found[:, [bool(column.categorical) for column in columns]] = np.nan
    return Ranges(*map(_as_json, found))


def _as_json(values: NDArray[np.float64]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _image_shape(model: KerasModel, schema: Schema, source: Source | None) -> Shape | None:
    """A model that takes other values than a file's pixels must not be offered files."""
    if schema.columns or schema.inputs or schema.text:
        return None
    taken = schema.input_shape or ()
    if source is not None:
        shape = source.image_shape if source.value_range == _PIXEL_RANGE else None
    else:
        shape = image_shape_of(taken) if _rescales_pixels(model) else None
    if shape is None or shape[2] not in CHANNELS:
        return None
    return shape if len(taken) == 1 or fits(shape, taken) else None


def _rescales_pixels(model: KerasModel) -> bool:
    """Whether its first layer takes 0 to 255 to a range one or two wide."""
    layers = (layer for layer in model.layers if type(layer).__name__ != "InputLayer")
    first = next(layers, None)
    if first is None or allow_list.kind_of(first) != "Rescaling":
        return False
    return any(np.allclose(np.multiply(first.scale, _PIXEL_RANGE), span, 0.01) for span in (1, 2))
