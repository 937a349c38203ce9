"""Labelled examples from arrays or tf.data, as checked batches, and the fingerprint of each."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.schema import Column, are_codes, fits, without_text
from tfpacbayes.data.spool import chunks
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED, CertificationError

if TYPE_CHECKING:
    import tensorflow as tf

Inputs = NDArray[np.float32]
Labels = NDArray[Any]  # Class numbers in int64, or a regression's values. See `Sample.batches`.
Fingerprints = NDArray[np.uint64]  # Eight bytes that identify each example.
NO_CLASSES = 0  # The number of classes of a regression.

_VALUES_PER_BATCH = 2**22  # 16 MB of inputs.
_MAX_BATCH_SIZE = 8192


class Batch(NamedTuple):
    """Some examples, as a model takes them."""

    x: Inputs
    y: Labels


class Sample:
    """Examples for a model with the given input shape and number of classes.

    Args:
        x: An array of inputs, or a `tf.data.Dataset` of (inputs, labels), batched or not.
        y: Integer or one-hot labels, or None with a dataset.
        input_shape: The shape of one input.
        classes: The number of classes, or `NO_CLASSES` if the labels are values.
        soft_labels: Whether a row of labels may be any probability vector, as in training.
        columns: For a table, what each value of an input is.
        groups: Each example's group, if the examples are not independent.
    """

    def __init__(
        self,
        x: GivenInputs,
        y: GivenLabels,
        *,
        input_shape: tuple[int, ...],
        classes: int,
        soft_labels: bool = False,
        columns: Sequence[Column] | None = None,
        groups: GroupIds | None = None,
    ) -> None:
        self.groups = groups
        self.given_groups: GivenGroups = None  # As the user spelled them.
        self.slices: Mapping[str, NDArray[np.str_]] = {}  # By name, the value for each example.
        self.input_shape = input_shape
        self.classes = classes
        self._soft_labels = soft_labels
        self._categorical = [i for i, c in enumerate(without_text(columns)) if c.categorical]
        self._batch_size = min(_MAX_BATCH_SIZE, max(1, _VALUES_PER_BATCH // math.prod(input_shape)))
        self.dataset = x if is_dataset(x) else None
        if self.dataset is None:
            self._x, self._y = _as_arrays(x, y)
        elif y is not None:
            raise CertificationError("A dataset carries its own labels: leave out `y`.")

    def check_aligned(self, examples: int) -> None:
        """Refuses groups and slices that do not pair up with so many examples, by position."""
        beside = {f"the slice {name!r}": values for name, values in self.slices.items()}
        for what, values in {"the groups": self.groups, **beside}.items():
            if values is None:
                continue
            if len(values) != examples:
                raise CertificationError(
                    f"There are {examples:,} examples, but {len(values):,} values for {what}."
                )
            if self.dataset is not None:
                from tfpacbayes.data import tf_data

                if tf_data.shuffles(self.dataset):
                    raise CertificationError(
                        f"The dataset is shuffled, so its examples no longer line up with {what}. "
                        "Pass it as it was before shuffle()."
                    )

    def batches(self) -> Iterator[Batch]:
        """Reads the examples once, as float32 inputs of the model's shape and class numbers.

        A regression's labels are float64, as misses are measured against them. A learner takes them
        `round_labels`, which is all that a fingerprint, and so a split, knows of them.
        """
        seen = 0
        for x, y in self._raw_batches():
            yield Batch(self._check_inputs(x, seen), self._check_labels(y, seen))
            seen += len(x)

    def _raw_batches(self) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        if self.dataset is not None:
            from tfpacbayes.data import tf_data

            yield from tf_data.batches(self.dataset, self.input_shape, self._batch_size)
            return
        for rows in chunks(len(self._x), self._batch_size):
            yield self._x[rows], self._y[rows]

    def _check_inputs(self, x: NDArray[Any], seen: int) -> Inputs:
        if not fits(x.shape[1:], self.input_shape):
            raise CertificationError(
                f"Expected inputs of shape {self.input_shape}, received {x.shape[1:]}. "
                "Pass the examples as the model takes them."
            )
        if x.dtype.kind not in "biuf":
            raise CertificationError(
                f"Expected numeric inputs, received {x.dtype}. Convert them to float32."
            )
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False).reshape(-1, *self.input_shape)
        finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
        if not finite.all():
            raise CertificationError(
                f"Example {seen + finite.argmin()} holds NaN or infinity. Replace such values by "
                "a rule that does not look at the other examples."
            )
        valid = are_codes(x[:, self._categorical])
        if not valid.all():
            row, column = np.argwhere(~valid)[0]
            raise CertificationError(
                f"Example {seen + row} has a value that is no integer in its categorical column "
                f"{self._categorical[column]}. Number the categories, or pass a DataFrame."
            )
        return x

    def _check_labels(self, y: NDArray[Any], seen: int) -> Labels:
        if self.classes == NO_CLASSES:
            return _check_values(y, seen)
        if y.dtype.kind not in "biuf":
            raise CertificationError(
                f"Expected integer or one-hot labels, received {y.dtype}. "
                f"Number the classes from 0 to {self.classes - 1}."
            )
        if y.shape[1:] == (self.classes,):
            valid = np.isclose(y.sum(axis=1), 1, atol=1e-3) & (y >= 0).all(axis=1)
            if not self._soft_labels:
                valid &= ((y == 0) | (y == 1)).all(axis=1)
            labels, expected = y.argmax(axis=1), "one-hot labels (a single 1 among zeros)"
        elif y.shape[1:] in ((), (1,)):
            labels = y.reshape(-1)
            valid = np.isin(labels, np.arange(self.classes))
            expected = f"labels from 0 to {self.classes - 1}, one for each of the model's classes"
        else:
            raise CertificationError(
                f"Expected one integer or {self.classes} one-hot values as each label, received "
                f"shape {y.shape[1:]}. Give the model's last layer one unit for each class."
            )
        if not valid.all():
            row = valid.argmin()
            raise CertificationError(
                f"Expected {expected}, but example {seen + row} has {y[row]}. "
                "Correct the labels, or the size of the last layer. For a regression, pass "
                "regression=True to convert, or measures=[Within()] to certify_holdout."
            )
        return np.asarray(labels, np.int64)


def _check_values(y: NDArray[Any], seen: int) -> Labels:
    if y.dtype.kind not in "biuf" or y.size != len(y):
        raise CertificationError(
            f"Expected one number as each label, received {y.dtype} of shape {y.shape[1:]}."
        )
    with np.errstate(over="ignore"):
        finite = np.isfinite(y.astype(np.float32))
    if not finite.all():
        row = seen + finite.argmin()
        raise CertificationError(f"The label of example {row} is NaN or infinite. Correct it.")
    return y.astype(np.float64).reshape(-1)


def round_labels(y: Labels) -> Labels:
    """Labels as a fingerprint and a learner take them."""
    return y.astype(np.float32) if y.dtype.kind == "f" else y


def is_dataset(x: object) -> TypeGuard[tf.data.Dataset]:
    """Whether `x` is a `tf.data.Dataset`, without importing TensorFlow to find out."""
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(x, tensorflow.data.Dataset)


def _as_arrays(x: GivenInputs, y: GivenLabels) -> tuple[NDArray[Any], NDArray[Any]]:
    if y is None:
        if isinstance(x, tuple) and len(x) == 3:
            raise CertificationError(SAMPLE_WEIGHTS_REFUSED)
        raise CertificationError(
            "Expected arrays `x` and `y`, or a tf.data.Dataset of (inputs, labels); received "
            f"a {type(x).__name__} and no labels."
        )
    try:
        x, y = np.asarray(x), np.asarray(y)
    except ValueError as error:
        raise CertificationError(f"Expected examples that all have one shape: {error}") from error
    if x.ndim == 0 or y.ndim == 0 or len(x) != len(y):
        raise CertificationError(
            f"Expected one label for each input, received shapes {x.shape} and {y.shape}."
        )
    return x, y


def fingerprints(x: Inputs, y: Labels) -> Fingerprints:
    """The first eight bytes of the SHA-256 of each example's float32 values and label."""
    rows = np.empty((len(x), x[0].size + 1 if len(x) else 1), "<f4")
    # Adding zero turns -0.0 into 0.0.
    np.add(x.reshape(len(x), rows.shape[1] - 1), 0, out=rows[:, :-1])
    rows[:, -1] = round_labels(y) + 0
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), "<u8")


def in_groups(prints: Fingerprints, groups: GroupIds | None) -> Fingerprints:
    """Fingerprints that also say which group each example is in."""
    return prints if groups is None else prints ^ groups


def digest(prints: Fingerprints) -> str:
    """The SHA-256 of a multiset of examples. Readers differ in the order that they return."""
    return hashlib.sha256(np.sort(prints).astype("<u8").tobytes()).hexdigest()
