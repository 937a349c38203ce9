"""Checks what is passed to `fit`, and puts it in the form that tf_keras takes.

Data may be arrays, a DataFrame, a PyDataset, a generator or any tf.data.Dataset.
"""

from __future__ import annotations

import inspect
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.data import packing, tf_data
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.schema import Schema, fits
from tfpacbayes.data.spool import MAX_BYTES_IN_MEMORY
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED, CertificationError
from tfpacbayes.readers.tables import frames
from tfpacbayes.training.fit import keras_3

Arguments = dict[str, Any]  # Those of `fit` or `evaluate`, by name.
Callback: TypeAlias = keras.callbacks.Callback | tf_keras.callbacks.Callback
Batch = tuple[np.ndarray, ...]  # The inputs, and their labels unless it is for `predict`.
Indexed: TypeAlias = keras.utils.PyDataset | tf_keras.utils.Sequence
Stream: TypeAlias = Indexed | Iterator[object]
DEFAULT_BATCH_SIZE = 32  # As in Keras.
FEATURES = "fixed features"  # The key under which a batch holds those in place of its inputs.


def by_name(
    method: Callable[..., object], args: tuple[object, ...], kwargs: Arguments
) -> Arguments:
    """The arguments of a call of one of Keras's methods, by name."""
    arguments = inspect.signature(method).bind(None, *args, **kwargs).arguments
    others = arguments.pop("kwargs", {})
    return {name: value for name, value in {**arguments, **others}.items() if name != "self"}


def prepare(arguments: Arguments, schema: Schema) -> Arguments:
    """The arguments of `fit` or `evaluate`, as a tf_keras model with one input takes them."""
    changed: Arguments = {"callbacks": keras_3.adapt_callbacks(arguments.get("callbacks"))}
    x, batch_size = arguments.get("x"), arguments.get("batch_size")
    changed["x"], changed["y"] = _prepare_examples(x, arguments.get("y"), schema, batch_size)
    if isinstance(x, keras.utils.PyDataset) and x.num_batches is not None:
        changed["workers"] = arguments.get("workers", x.workers)  # They are threads here.
    held_out = arguments.get("validation_data")
    batch_size = arguments.get("validation_batch_size") or batch_size
    if is_dataset(held_out) or is_stream(held_out):
        changed["validation_data"], _ = _prepare_examples(held_out, None, schema, batch_size)
    elif isinstance(held_out, list | tuple) and len(held_out) == 2:
        changed["validation_data"] = _prepare_examples(held_out[0], held_out[1], schema, None)
    return {**arguments, **changed}


def as_list(callbacks: Callback | Iterable[Callback] | None) -> list[Callback]:
    """Keras also takes a single callback outside a list."""
    return [callbacks] if isinstance(callbacks, Callback) else list(callbacks or ())


def refuse_sample_weights(sample_weight: object) -> None:
    """Raises CertificationError if there are any."""
    if sample_weight is not None:
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)


def _prepare_examples(
    x: GivenInputs | Stream, y: GivenLabels, schema: Schema, batch_size: int | None
) -> tuple[object, GivenLabels]:
    if is_stream(x):
        return prepare_stream(x, schema), y
    if is_dataset(x):
        return prepare_dataset(x, schema, batch_size), y
    return prepare_arrays(x, y, schema)


def prepare_arrays(x: GivenInputs, y: GivenLabels, schema: Schema) -> tuple[Any, Any]:
    """One array of rows, from a DataFrame or several inputs too, and the classes by number."""
    rows, labels = packing.as_examples(frames.encode_inputs(x, schema), y, schema)
    shape = schema.input_shape or ()
    if isinstance(rows, np.ndarray) and rows.ndim and rows.shape[1:] != shape:
        # The model may have more or fewer axes of length one, such as a grey channel.
        rows = rows.reshape(-1, *shape) if fits(rows.shape[1:], shape) else rows
    return rows, labels


def is_stream(x: object) -> bool:
    """Whether `x` gives batches through Python."""
    return isinstance(x, Indexed | Iterator)


def prepare_stream(
    source: Stream, schema: Schema, *, labelled: bool = True
) -> IndexedBatches | GeneratedBatches:
    """The same batches, as a tf_keras model with one input takes them."""

    def prepare_batch(batch: object) -> Batch:
        return _prepare_pair(batch, schema) if labelled else _prepare_inputs(batch, schema)

    if isinstance(source, IndexedBatches | GeneratedBatches):
        return source
    if isinstance(source, keras.utils.PyDataset) and source.num_batches is None:
        return GeneratedBatches(map(prepare_batch, source))  # It is endless.
    if isinstance(source, Indexed):
        return IndexedBatches(source, prepare_batch)
    return GeneratedBatches(map(prepare_batch, source))


class IndexedBatches(tf_keras.utils.Sequence):
    """A PyDataset of Keras 3, or a Sequence of tf_keras, with each batch prepared."""

    def __init__(self, source: Indexed, prepare: Callable[[object], Batch]) -> None:
        self._source, self._prepare = source, prepare
        self._is_py_dataset = isinstance(source, keras.utils.PyDataset)
        self._in_epoch = False

    def __len__(self) -> int:
        self._begin_epoch()
        return self._source.num_batches if self._is_py_dataset else len(self._source)

    def __getitem__(self, index: int) -> Batch:
        self._begin_epoch()
        return self._prepare(self._source[index])

    def on_epoch_end(self) -> None:
        self._source.on_epoch_end()
        self._in_epoch = False

    def _begin_epoch(self) -> None:
        """Stands in for `on_epoch_begin`, which tf_keras does not call."""
        if self._is_py_dataset and not self._in_epoch:
            self._in_epoch = True
            self._source.on_epoch_begin()


class GeneratedBatches(Iterator[Batch]):
    """A generator's batches. They can be counted without being lost."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._lock = threading.Lock()  # Keras reads with as many threads as there are workers.

    def __next__(self) -> Batch:
        with self._lock:
            return next(self._batches)

    def peek(self, steps: int) -> list[Batch]:
        """The next batches, at most so many, which will come again."""
        kept = list(itertools.islice(self._batches, steps))
        self._batches = itertools.chain(kept, self._batches)
        return kept

    def count_ahead(self, steps: int, count: Callable[[Batch], int]) -> int:
        """The examples in the next `steps` batches. Past what memory holds, it extrapolates."""
        kept: list[Batch] = []
        examples = size = 0
        for batch in itertools.islice(self._batches, steps):
            kept.append(batch)
            examples += count(batch)
            size += sum(array.nbytes for array in batch)
            if size > MAX_BYTES_IN_MEMORY:
                examples = examples * steps // len(kept)
                break
        self._batches = itertools.chain(kept, self._batches)
        return examples


def prepare_dataset(
    dataset: tf.data.Dataset, schema: Schema, batch_size: int | None
) -> tf.data.Dataset:
    """A dataset of (inputs, labels) in batches whose shapes are stated, as Keras needs them."""
    spec, shape = dataset.element_spec, schema.input_shape or ()
    if not (isinstance(spec, tuple) and len(spec) == 2):
        return dataset  # Counting it, or else Keras, says what is wrong.
    if not schema.inputs and tf.nest.is_nested(spec[0]) and len(tf.nest.flatten(spec[0])) == 1:
        dataset = dataset.map(lambda x, y: (tf.nest.flatten(x)[0], y))
    stated = _with_stated_shapes(dataset)
    was_stated = stated is dataset
    dataset = packing.as_rows(stated, schema)
    if was_stated and _is_ready(dataset, shape):
        return dataset  # Nothing has been read, so a stream that can be read only once is whole.
    if not tf_data.is_batched(dataset, shape):
        dataset = _with_stated_shapes(dataset.batch(batch_size or DEFAULT_BATCH_SIZE))
    if not fits(tuple(dataset.element_spec[0].shape[1:]), shape):
        return dataset
    return dataset.map(lambda x, y: (tf.reshape(x, [-1, *shape]), y))


def _is_ready(dataset: tf.data.Dataset, shape: tuple[int, ...]) -> bool:
    x, y = dataset.element_spec
    if not (isinstance(x, tf.TensorSpec) and isinstance(y, tf.TensorSpec) and y.shape.rank):
        return False
    return x.shape[1:] == shape and x.shape[:1].is_compatible_with(y.shape[:1])


def _with_stated_shapes(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Takes what a dataset leaves unstated, after the first axis, from its first element."""
    specs = tf.nest.flatten(dataset.element_spec)
    shapes = [spec.shape for spec in specs if isinstance(spec, tf.TensorSpec)]
    if all(shape.rank is not None and None not in shape.as_list()[1:] for shape in shapes):
        return dataset
    first = next(iter(dataset), None)
    if first is None:
        return dataset

    def state_shape(tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tensor, [None, *like.shape[1:]] if like.shape.rank else [])

    return dataset.map(lambda *element: tf.nest.map_structure(state_shape, element, first))


def _prepare_pair(batch: object, schema: Schema) -> Batch:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        size = f" of {len(batch)}" if isinstance(batch, Sequence) else ""
        raise CertificationError(
            f"Expected each batch to be a pair (inputs, labels), received a "
            f"{type(batch).__name__}{size}. Give the labels with the inputs."
        )
    if len(batch) == 3 and batch[2] is not None:
        raise CertificationError(SAMPLE_WEIGHTS_REFUSED)
    # These are copies, because a generator may fill the same array again.
    inputs, labels = map(np.array, prepare_arrays(batch[0], batch[1], schema))
    # Keras forgets the labels' width, so only one-hot labels may keep a second axis.
    return inputs, labels[:, 0] if labels.shape[1:] == (1,) else labels


def _prepare_inputs(batch: object, schema: Schema) -> Batch:
    is_several_inputs = isinstance(batch, list) and schema.inputs
    x = batch[0] if isinstance(batch, tuple | list) and not is_several_inputs else batch
    return (np.array(prepare_arrays(x, None, schema)[0]),)
