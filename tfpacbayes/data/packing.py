"""Turns what users pass as `x` and `y` into what every model takes: one array, and class numbers.

Several inputs are flattened and joined into one row, and names become numbers. Each rule treats
every example alone. A table's cells are the readers' business, and arrive here as numbers.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.given import GivenInputs, GivenLabels, is_frame
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.names import match_names, name_of, quote_all
from tfpacbayes.data.sample import NO_CLASSES, Sample, is_dataset
from tfpacbayes.data.schema import MISSING, NamedShapes, Schema, fits
from tfpacbayes.data.spool import Spool, chunks, row_batches
from tfpacbayes.errors import CertificationError

if TYPE_CHECKING:
    import pandas
    import tensorflow as tf

_Several = Mapping[str, Any] | Sequence[Any]
_DENSE_VALUES = 2**22


def as_examples(x: GivenInputs, y: GivenLabels, schema: Schema) -> tuple[Any, Any]:
    """Returns `x` and `y` as `Sample` takes them. What is already so is returned as it is."""
    if is_dataset(x):
        return _map_dataset(x, schema), y
    return as_rows(x, schema), _as_numbers(only_one(y), schema.class_names)


def only_one(part: Any) -> Any:
    """Keras takes a model's one input, or the labels of its one output, under a name too."""
    return next(iter(part.values())) if isinstance(part, Mapping) and len(part) == 1 else part


def is_sparse(x: object) -> bool:
    """Whether it is a sparse matrix of SciPy."""
    return hasattr(type(x), "tocsr")


def as_sample(
    x: GivenInputs, y: GivenLabels, schema: Schema, classes: int, groups: GroupIds | None = None
) -> Sample:
    """The examples, for a model with this schema."""
    if classes == NO_CLASSES and is_text(y):
        raise CertificationError("A regression needs numbers as labels, but these are text.")
    x, y = as_examples(x, y, schema)
    shape = schema.input_shape or ()
    return Sample(x, y, input_shape=shape, classes=classes, columns=schema.columns, groups=groups)


def as_rows(x: GivenInputs, schema: Schema) -> Any:
    """`as_examples` for the inputs alone."""
    if is_dataset(x):
        return _map_dataset(x, schema)
    if is_sparse(x):
        return _dense(x)
    if is_frame(x):
        if not schema.inputs:
            return _numeric(by_name(x, schema.column_names))
        x = {str(name): x[name] for name in x.columns}
    if not isinstance(x, Mapping | list | tuple):
        return x
    if not schema.inputs:
        # Keras takes one input in a dict or a list too.
        only: Any = next(iter(x.values() if isinstance(x, Mapping) else x), None)
        return as_rows(only, schema) if len(x) == 1 and np.ndim(only) > 1 else x
    given = _in_order(x, schema.inputs)
    parts = [_dense(part) if is_sparse(part) else np.asarray(part) for part in given]
    for part, (name, shape) in zip(parts, schema.inputs, strict=True):
        if part.dtype.kind not in "biuf" or not part.ndim or not fits(part.shape[1:], shape):
            raise _wrong_input(name, shape, f"{part.dtype} of shape {part.shape}")
    lengths = {len(part) for part in parts}
    if len(lengths) > 1:
        raise CertificationError(f"Expected inputs of one length, received {sorted(lengths)} rows.")
    return join_rows(parts)


def _dense(matrix: Any) -> NDArray[np.float32]:
    """A few rows at a time, and on disk if they are many."""
    rows, spool = matrix.tocsr(), Spool(matrix.shape[1:], np.float32)
    for some in chunks(matrix.shape[0], 1 + _DENSE_VALUES // matrix.shape[1]):
        spool.append(rows[some].astype(np.float32).toarray())
    return spool.array()


def join_rows(parts: Sequence[np.ndarray], *, mark_gaps: bool = False) -> NDArray[np.float32]:
    """Flattens and joins the rows of some arrays. With `mark_gaps`, NaN becomes `MISSING`."""
    spool = Spool((sum(math.prod(part.shape[1:]) for part in parts),), np.float32)
    for rows in row_batches(*parts):
        flat = [part[rows].reshape(len(part[rows]), -1) for part in parts]
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            joined = np.concatenate(flat, axis=1, dtype=np.float32)
        spool.append(np.where(np.isnan(joined), MISSING, joined) if mark_gaps else joined)
    return spool.array()


def join_tensors(x: _Several, inputs: NamedShapes) -> tf.Tensor:
    """Joins a list or a dict of tensors, of one example or of a batch, with TensorFlow."""
    import tensorflow as tf

    parts = [tf.cast(part, tf.float32) for part in _in_order(x, inputs)]
    shapes = [tuple(part.shape) for part in parts]
    wanted = [shape for _, shape in inputs]
    batched = all(got and fits(got[1:], shape) for got, shape in zip(shapes, wanted, strict=True))
    for got, (name, shape) in zip(shapes, inputs, strict=True):
        if not (batched or fits(got, shape) or fits(got[1:], shape)):
            raise _wrong_input(name, shape, f"shape {got}")
    rows = [-1] if batched else []
    flat = [
        tf.reshape(p, [*rows, math.prod(shape)]) for p, shape in zip(parts, wanted, strict=True)
    ]
    return tf.concat(flat, axis=-1)


def _in_order(x: _Several, inputs: NamedShapes) -> list[Any]:
    wanted = [name for name, _ in inputs]
    if isinstance(x, Mapping) and set(wanted) <= set(x):
        return [x[name] for name in wanted]
    if isinstance(x, list | tuple) and len(x) == len(wanted):
        return list(x)
    received = f"the keys {list(x)}" if isinstance(x, Mapping) else f"a list of {len(x)}"
    raise CertificationError(
        f"Expected the inputs {wanted}, as a dict or as a list in that order, received {received}."
    )


def _wrong_input(name: str, shape: tuple[int, ...], received: str) -> CertificationError:
    return CertificationError(
        f"Expected the input {name!r} to hold numbers of shape {shape} for each example, received "
        f"{received}. Check the order of the inputs."
    )


def frame_columns_of(x: GivenInputs, schema: Schema) -> tuple[str, ...] | None:
    """The names for a model to remember, unless its layers know them or they tell nothing."""
    if not is_frame(x) or schema.columns or schema.inputs or not x.columns.is_unique:
        return None
    return tuple(map(str, x.columns))


def by_name(frame: pandas.DataFrame, names: Sequence[str] | None) -> pandas.DataFrame:
    """These columns of a DataFrame, in this order. Without names, all of it."""
    if not names:
        return frame
    given = [str(name) for name in frame.columns]
    found = match_names(names, given)
    taken = [positions[0] for positions in found if len(positions) == 1]
    if len(set(taken)) == len(names):
        return frame.iloc[:, taken]
    # What pandas calls the columns of an array are no names.
    places = list(map(str, range(len(names))))
    if not any(found) and len(given) == len(names) and places in (given, list(names)):
        return frame
    missing = [name for name, positions in zip(names, found, strict=True) if len(positions) != 1]
    raise CertificationError(
        f"The DataFrame lacks the columns {quote_all(missing or names, 5)}, each once, which the "
        f"model was fitted on. It has {quote_all(given, 20)}. Name them as in training."
    )


def _numeric(frame: pandas.DataFrame) -> Any:
    try:
        if any(dtype.kind in "mM" for dtype in frame.dtypes):  # pandas would count nanoseconds.
            raise TypeError("it holds dates or durations")
        return frame.to_numpy(np.float32)
    except (ValueError, TypeError) as error:
        raise CertificationError(
            f"The DataFrame has a column that is not numeric ({error}). Start the network with "
            "tfpacbayes.Columns(frame), and use learn_prior."
        ) from error


def is_text(y: GivenLabels) -> bool:
    """Whether labels are names."""
    if y is None or np.asarray(y).dtype.kind not in "USO":
        return False
    return any(isinstance(value, str | bytes) for value in np.asarray(y).flat)


def _as_numbers(y: GivenLabels, class_names: Sequence[str] | None) -> Any:
    if not is_text(y):
        return y
    if class_names is None:
        raise _no_names()
    known = {name: number for number, name in enumerate(class_names)}
    values = np.asarray(y).reshape(-1).tolist()
    numbers = {value: known.get(name_of(value)) for value in dict.fromkeys(values)}
    for value, number in numbers.items():
        if number is None:
            raise CertificationError(
                f"Example {values.index(value)} has the label {value!r}, which is not among the "
                f"model's classes: {quote_all(class_names, 20)}. Correct it."
            )
    return np.array([numbers[value] for value in values], np.int64)


def _no_names() -> CertificationError:
    return CertificationError(
        "The labels are names, but the model knows its classes only by number. Give it "
        "class_names= in convert, fit it on these labels first, or pass integer labels."
    )


def has_text_labels(dataset: tf.data.Dataset) -> bool:
    """Whether a dataset's labels are names."""
    spec = dataset.element_spec
    is_pair = isinstance(spec, tuple) and len(spec) == 2
    return is_pair and getattr(only_one(spec[1]), "dtype", "") == "string"


def _map_dataset(dataset: tf.data.Dataset, schema: Schema) -> tf.data.Dataset:
    import tensorflow as tf

    def plain(part: Any) -> Any:
        part = part[0] if isinstance(part, tuple) and len(part) == 1 else only_one(part)
        return tf.sparse.to_dense(part) if isinstance(part, tf.SparseTensor) else part

    def as_pair(x: Any, y: Any) -> tuple[Any, Any]:
        if schema.inputs and isinstance(x, Mapping | tuple):
            return join_tensors(tf.nest.map_structure(plain, x), schema.inputs), plain(y)
        return plain(x), plain(y)

    spec = dataset.element_spec
    is_pair = isinstance(spec, tuple) and len(spec) == 2
    if is_pair and not all(isinstance(part, tf.TensorSpec) for part in spec):
        dataset = dataset.map(as_pair)
    if not has_text_labels(dataset):
        return dataset
    if schema.class_names is None:
        raise _no_names()

    def number_labels(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        found = tf.equal(tf.strings.strip(y)[..., None], schema.class_names)
        # An unknown name becomes -1, which `Sample` refuses with its row.
        return x, tf.where(tf.reduce_any(found, -1), tf.argmax(found, -1), -1)

    return dataset.map(number_labels)
