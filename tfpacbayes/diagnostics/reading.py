"""Reads examples into `Rows`, from a source or a stream, cut to a size that bounds the work."""

from __future__ import annotations

import functools
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data import text_rows
from tfpacbayes.data.class_order import in_order
from tfpacbayes.data.groups import MISSING_SLICE
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import MISSING, TEXT_CODE_WIDTH, TEXT_WIDTH, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import row_batches
from tfpacbayes.diagnostics.rows import Feature, Rows, dense_ranks

_MOST_ROWS = 2**20
_MOST_CELLS = 2**24
_MOST_CELLS_READ = 2**28
_MOST_COLUMNS, _MOST_UNNAMED = 4096, 1024
_STRETCHES = 256
_THUMBNAIL_SIDE = 12
_LEAST_SIDE = 8
_OWN_TEXTS = 0.7

_SKETCH_WIDTH = 64
_BUCKETS = 2**14
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_SPELLING = 0.01  # Keeps texts apart, just, that differ only in letter case or punctuation.


class _Part(NamedTuple):
    """The chosen rows of one split."""

    values: NDArray[np.float32]
    y: np.ndarray
    groups: np.ndarray | None
    ignored: Mapping[str, np.ndarray]


class _ColumnLayout:
    """Turns inputs into the columns of `Rows`."""

    def __init__(self, schema: Schema, shape: tuple[int, ...], image: Sequence[int] | None) -> None:
        self.image, self._width = image, math.prod(shape)
        self._text = None if schema.columns else schema.text
        self._parts: list[tuple[int, bool]] = []  # The width of each, and whether it is text.
        features: list[Feature] = []
        texts = schema.text.names if schema.text else frozenset()
        if schema.columns:
            for column in schema.columns:
                self._parts.append((TEXT_WIDTH if column.is_text else 1, column.is_text))
                feature = Feature(column.name, column.categorical is True, True, True)
                text = [feature._replace(is_text=True)] * _SKETCH_WIDTH
                features += text if column.is_text else [feature]
        elif schema.inputs or texts:
            for name, part in schema.inputs or [(min(texts), shape)]:
                size, is_text = math.prod(part), name in texts
                self._parts.append((size, is_text))
                if is_text:
                    features += [Feature(name, is_named=True, is_text=True)] * _SKETCH_WIDTH
                elif size == 1:
                    features.append(Feature(name, is_named=True))
                else:
                    features += [Feature(f"{name}[{index}]") for index in range(size)]
        elif schema.frame_columns and len(schema.frame_columns) == self._width and not image:
            # pandas numbers the columns that have no names.
            features = [Feature(name, is_named=not name.isdigit()) for name in schema.frame_columns]
        width = len(features) or self._flatten(np.zeros((1, *shape), np.float32)).shape[1]
        self._step = math.ceil(width / (_MOST_COLUMNS if features else _MOST_UNNAMED))
        kept = range(0, width, self._step)
        self.features = tuple(features[i] if features else Feature(f"x[{i}]") for i in kept)

    def read(
        self,
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
        count: int,
        groups: np.ndarray | None,
        ignored: Mapping[str, np.ndarray],
    ) -> _Part:
        """The chosen rows among `count`, whose inputs and labels come in batches."""
        chosen, labels = self._choose_rows(count), [np.zeros(0, np.int64)]
        values, seen, filled = np.empty((len(self.features), len(chosen)), np.float32), 0, 0
        for x, y in batches:
            rows = chosen[filled : np.searchsorted(chosen, seen + len(y))] - seen
            if len(rows):
                flat = self._flatten(np.asarray(x[rows], np.float32))[:, :: self._step]
                known = np.isfinite(flat) & (flat != MISSING)
                values[:, filled : filled + len(rows)] = np.where(known, flat, np.nan).T
                labels.append(y[rows])
            seen, filled = seen + len(y), filled + len(rows)
        chosen = chosen[:filled]
        return _Part(
            values[:, :filled],
            np.concatenate(labels),
            None if groups is None else groups[chosen],
            {name: column[chosen] for name, column in ignored.items()},
        )

    def _choose_rows(self, count: int) -> NDArray[np.intp]:
        """All rows, or of a large split stretches, which keep neighbours together."""
        most = min(_MOST_ROWS, _MOST_CELLS // len(self.features), _MOST_CELLS_READ // self._width)
        if count <= most:
            return np.arange(count)
        length = max(1, most // _STRETCHES)
        starts = np.linspace(0, count - length, max(1, most // length)).astype(np.intp)
        return (starts[:, None] + np.arange(length)).reshape(-1)

    def _flatten(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        """Rows as vectors. Images shrink, so that one which is shifted a little stays near."""
        if any(is_text for _, is_text in self._parts):
            ends = np.cumsum([width for width, _ in self._parts])
            parts = zip(np.split(x.reshape(len(x), -1), ends[:-1], 1), self._parts, strict=True)
            x = np.hstack([self._sketch(part) if text else part for part, (_, text) in parts])
        if self.image:
            x = x.reshape(len(x), *self.image)
            for axis in (1, 2):
                step = math.ceil(x.shape[axis] / _THUMBNAIL_SIDE)
                x = np.add.reduceat(x / step, np.arange(0, x.shape[axis], step), axis=axis)
        return x.reshape(len(x), -1)

    def _sketch(self, codes: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._text is None:
            return _sketch_texts(text_rows.decode(codes))
        texts = self._text.decode(codes.reshape(len(codes), -1, TEXT_CODE_WIDTH))
        return _sketch_texts([b" ".join(row) for row in texts])


def of_source(
    source: Source, examples: Examples, trained_on: Sequence[Examples] = ()
) -> tuple[Rows, Rows | None]:
    """The rows of one split, and if there is training data, those of both together."""
    schema = Schema(
        columns=source.columns,
        inputs=source.inputs,
        frame_columns=source.value_names,
        text=source.text,
    )
    shape = examples.x.shape[1:]
    layout = _ColumnLayout(schema, shape, source.image_shape or _image_shape(schema, shape))
    parts = []
    for split in (examples, *trained_on):
        batches = ((split.x[rows], split.y[rows]) for rows in row_batches(split.x))
        groups = None if split.groups is None else np.asarray(split.groups, str)
        parts.append(layout.read(batches, len(split.y), groups, split.ignored))
    return _rows(layout, parts, not source.classes, source.group_column)


def of_sample(
    sample: Sample, schema: Schema, count: int, trained_on: Sample | None = None
) -> tuple[Rows, Rows | None]:
    """The same for examples that can only be streamed."""
    layout = _ColumnLayout(schema, sample.input_shape, _image_shape(schema, sample.input_shape))
    parts = [layout.read(sample.batches(), count, sample.groups, {})]
    if trained_on is not None:
        trained = sum(len(batch.y) for batch in trained_on.batches())
        parts.append(layout.read(trained_on.batches(), trained, None, {}))
    return _rows(layout, parts, not sample.classes, None)


def _image_shape(schema: Schema, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    is_plain = not (schema.columns or schema.inputs or (schema.text and schema.text.names))
    return shape if is_plain and len(shape) in (2, 3) and min(shape[:2]) >= _LEAST_SIDE else None


def _rows(
    layout: _ColumnLayout, parts: Sequence[_Part], regression: bool, group_name: str | None
) -> tuple[Rows, Rows | None]:
    """Those of the first part, which is counted, and those of all parts if there are more."""

    def join(parts: Sequence[_Part]) -> Rows:
        values = parts[0].values if len(parts) == 1 else np.hstack([part.values for part in parts])
        values, features = _with_categories(values, layout.features)
        groups = parts[0].groups if len(parts) == 1 else None
        return Rows(
            values=values,
            features=features,
            are_pixels=layout.image is not None,
            ignored={
                name: _ranks(np.concatenate([part.ignored[name] for part in parts]))
                for name in parts[0].ignored
                if all(name in part.ignored for part in parts)
            },
            y=np.concatenate([part.y for part in parts]).astype(parts[0].y.dtype),
            regression=regression,
            groups=None if groups is None else dense_ranks(groups),
            group_name=group_name,
            in_training=np.arange(values.shape[1]) >= len(parts[0].y) if parts[1:] else None,
        )

    parts = [parts[0], *(part for part in parts[1:] if len(part.y))]
    return join(parts[:1]), join(parts) if parts[1:] else None


def _with_categories(
    values: NDArray[np.float32], features: tuple[Feature, ...]
) -> tuple[NDArray[np.float32], tuple[Feature, ...]]:
    """Takes a text that recurs in different rows, such as a city's name, for a category."""
    texts = {feature: features.index(feature) for feature in set(features) if feature.is_text}
    if not texts:
        return values, features
    distinct_rows = len(np.unique(values.view(np.uint32).sum(axis=0, dtype=np.uint64)))
    # One number of a sketch is enough to tell texts apart.
    firsts = {i for i in texts.values() if len(np.unique(values[i])) < _OWN_TEXTS * distinct_rows}
    kept = [i for i, f in enumerate(features) if i in firsts or texts.get(f) not in firsts]
    category = {i: Feature(features[i].name, categorical=True, is_named=True) for i in firsts}
    result = values[kept]
    for i in firsts:
        result[kept.index(i)] = _ranks(values[i])
    return result, tuple(category.get(i, features[i]) for i in kept)


def _ranks(cells: np.ndarray) -> NDArray[np.float32]:
    """Where each cell stands among the distinct ones, or NaN if it is missing."""
    if cells.dtype.kind in "biuf":
        return np.where(np.isnan(cells), np.nan, dense_ranks(cells)).astype(np.float32)
    names, positions = np.unique(cells.astype(str), return_inverse=True)
    known = in_order(name for name in names.tolist() if name != MISSING_SLICE)
    rank = {name: number for number, name in enumerate(known)}
    return np.array([rank.get(name, np.nan) for name in names.tolist()], np.float32)[positions]


def _sketch_texts(texts: Sequence[bytes]) -> NDArray[np.float32]:
    """For each text, the sum of a random vector for each distinct word, scaled by their number.

    So texts with nearly the same words lie near each other. An empty text is missing: NaN.
    """
    vectors, sketches = _word_vectors(), np.empty((len(texts), _SKETCH_WIDTH), np.float32)
    for sketch, text in zip(sketches, texts, strict=True):
        words = _WORD.findall(text.decode(errors="replace").lower())
        buckets = sorted({zlib.crc32(word.encode()) % _BUCKETS for word in words})
        sketch[:] = vectors[buckets].sum(axis=0) / max(1, len(buckets)) ** 0.5
        sketch += _SPELLING * vectors[zlib.crc32(text) % _BUCKETS] if text else np.nan
    return sketches


@functools.cache
def _word_vectors() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((_BUCKETS, _SKETCH_WIDTH), np.float32)
