"""Reads TFRecord files of tf.Example into a matrix. It takes every record, or raises."""

from __future__ import annotations

import array
import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from tfpacbayes.data.source import Examples
from tfpacbayes.errors import DataError

_RECORDS_PER_BATCH = 256
_FILL = "Fill it in beforehand, by a rule that does not look at the other examples"
_LEAVE_OUT = "or list the features to use, without this one, in `features`."
_NUMBER_THE_CLASSES = "Give each example one class, numbered from 0."


def find_files(patterns: Sequence[str]) -> list[str]:
    """The files that the patterns match. Each must match some."""
    files: list[str] = []
    for pattern in patterns:
        try:
            found = sorted(tf.io.gfile.glob(pattern))
        except tf.errors.NotFoundError:
            found = []
        if not found:
            raise DataError(f"No files match {pattern}. Check the path and the split's name.")
        files += found
    return files


class TableReader:
    """Reads several splits into the same columns, which the first record that it sees fixes.

    Args:
        label: The feature that holds the class.
        features: The inputs, in order; by default all others, sorted by name.
    """

    def __init__(self, label: str, features: Sequence[str] | None = None) -> None:
        self._label, self._features = label, features
        self._widths: dict[str, int] = {}

    @property
    def columns(self) -> list[str]:
        """What each column holds. A feature of several values gives NAME[0], NAME[1] and so on."""
        return [
            name if width == 1 else f"{name}[{index}]"
            for name, width in self._widths.items()
            for index in range(width)
        ]

    def read(self, files: Sequence[str]) -> Examples | None:
        """Returns float32 rows and their labels, or None if the files hold no record."""
        x, y = array.array("f"), array.array("q")
        for file in files:
            for number, record in enumerate(_records(file), 1):
                try:
                    example = _parse(record)
                    y.append(self._class(example))
                    x.frombytes(self._row(example).tobytes())
                except DataError as error:
                    raise DataError(f"Record {number:,} of {file}: {error}") from None
        if not y:
            return None
        return Examples(np.frombuffer(x, np.float32).reshape(len(y), -1), np.array(y, np.int64))

    def _class(self, example: Mapping[str, tf.train.Feature]) -> int:
        if self._label not in example:
            raise DataError(
                f"the label {self._label!r} is not among its features ({_names(example)}). "
                "Check `label`, and that every example has one."
            )
        values = _values(example[self._label])
        if len(values) != 1:
            raise DataError(
                f"the label {self._label!r} has {len(values)} values. {_NUMBER_THE_CLASSES}"
            )
        value = values[0]
        if isinstance(value, bytes) or not 0 <= value < 2**31 or value != int(value):
            raise DataError(f"the label {self._label!r} is {value!r:.40}. {_NUMBER_THE_CLASSES}")
        return int(value)

    def _row(self, example: Mapping[str, tf.train.Feature]) -> np.ndarray:
        names = self._features or sorted({*example, *self._widths} - {self._label})
        if not names:
            raise DataError("it holds only the label. Add numeric features.")
        inputs = {name: _numbers(example, name) for name in names}
        self._widths = self._widths or {name: len(values) for name, values in inputs.items()}
        for name, values in inputs.items():
            if name not in self._widths:
                raise DataError(
                    f"it has a feature {name!r} that is missing from earlier records. "
                    f"{_FILL}, {_LEAVE_OUT}"
                )
            if len(values) != self._widths[name]:
                raise DataError(
                    f"the feature {name!r} is ragged: it has {len(values)} value(s) here and "
                    f"{self._widths[name]} in earlier records. Pad it to one length, {_LEAVE_OUT}"
                )
        row = np.array([value for values in inputs.values() for value in values], np.float32)
        finite = np.isfinite(row)
        if not finite.all():
            column = self.columns[finite.argmin()]
            raise DataError(f"the feature {column!r} is NaN or infinite. {_FILL}, {_LEAVE_OUT}")
        return row


def _records(file: str) -> Iterator[bytes]:
    compressed = file.endswith(".gz")
    try:
        if compressed:
            _check_gzip(file)
        dataset = tf.data.TFRecordDataset(file, "GZIP" if compressed else "")
        for batch in dataset.batch(_RECORDS_PER_BATCH).as_numpy_iterator():
            yield from batch
    except (tf.errors.OpError, OSError, EOFError, zlib.error) as error:
        raise DataError(
            f"Cannot read {file} as a TFRecord file, which is gzipped if its name ends in .gz. "
            f"Write the examples again in that format. The cause: {error}"
        ) from error


def _check_gzip(file: str) -> None:
    """TensorFlow takes a stream that is cut off between two records for a whole one."""
    with tf.io.gfile.GFile(file, "rb") as raw, gzip.open(raw) as stream:
        while stream.read(1 << 20):
            pass


def _parse(record: bytes) -> Mapping[str, tf.train.Feature]:
    refusal = "it is not a tf.Example. Write the examples in that format."
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        raise DataError(refusal) from None
    # A tf.SequenceExample parses too, and would lose its sequences.
    size = example.ByteSize()
    example.DiscardUnknownFields()
    if example.ByteSize() != size:
        raise DataError(refusal)
    return example.features.feature


def _numbers(example: Mapping[str, tf.train.Feature], name: str) -> Sequence[float]:
    if name not in example:
        raise DataError(
            f"the feature {name!r} is missing; it has {_names(example)}. {_FILL}, {_LEAVE_OUT}"
        )
    values = _values(example[name])
    if not values:
        raise DataError(f"the value of the feature {name!r} is missing. {_FILL}, {_LEAVE_OUT}")
    if isinstance(values[0], bytes):
        raise DataError(
            f"the feature {name!r} is a string. Encode it as numbers beforehand, with a "
            f"vocabulary that does not come from these examples, {_LEAVE_OUT}"
        )
    return cast(Sequence[float], values)


def _values(feature: tf.train.Feature) -> Sequence[float] | Sequence[bytes]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value if kind else ()


def _names(example: Mapping[str, tf.train.Feature]) -> str:
    names = sorted(example)
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
