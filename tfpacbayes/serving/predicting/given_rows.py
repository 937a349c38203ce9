"""Turns whatever `predict` is given into examples for one network."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpacbayes.certification.holdout.traced_network import TracedNetwork
from tfpacbayes.certification.network import Network
from tfpacbayes.data import packing
from tfpacbayes.data.given import GivenGroups, GivenLabels, is_frame
from tfpacbayes.data.groups import names_of
from tfpacbayes.data.names import listed, quote
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.schema import MISSING, Schema
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import names, optional_labels, sources
from tfpacbayes.readers.arrays import streams
from tfpacbayes.readers.arrays.to_predict import as_labels
from tfpacbayes.readers.images import to_predict as images
from tfpacbayes.readers.options import Options
from tfpacbayes.readers.texts import files as text_files
from tfpacbayes.readers.texts import strings
from tfpacbayes.readers.texts.cuts import Cuts


def read_rows(
    data: Any,
    y: GivenLabels,
    groups: GivenGroups,
    network: Network | TracedNetwork,
    options: Options,
) -> Source:
    """The examples, whose `x` has yet to pass the checks of a `Sample`."""
    source = _source(data, network, options)
    if options.regression and source.classes:  # Its labels are classes, and so no true values.
        test = source.test and _unlabelled(source.test, options)
        source = dataclasses.replace(source, train=_unlabelled(source.train, options), test=test)
    if y is None and (groups is None or isinstance(groups, str)):
        return source
    if source.test:
        raise DataError("The data has two splits, so its labels and groups must be inside it.")
    examples, count = source.train, len(source.train.x)
    if y is not None:
        examples = dataclasses.replace(examples, y=as_labels(np.asarray(y), count, "y", options))
    if groups is not None and not isinstance(groups, str):
        found = names_of(groups, "groups")
        if len(found) != count:
            raise DataError(
                f"Expected a group for each of {count:,} rows, received {len(found):,}."
            )
        examples = dataclasses.replace(examples, groups=found)
    return dataclasses.replace(source, train=examples)


def with_gaps_marked(x: np.ndarray) -> np.ndarray:
    """The rows of a table in which NaN stands for a missing cell, as the readers encode them."""
    if x.dtype.kind != "f" or not any(np.isnan(x[rows]).any() for rows in streams.batches(x)):
        return x
    spool = Spool(x.shape[1:], np.float32)
    for rows in streams.batches(x):
        spool.append(np.where(np.isnan(x[rows]), np.float32(MISSING), x[rows]))
    return spool.array()


def _source(data: Any, network: Network | TracedNetwork, options: Options) -> Source:
    schema = options.schema
    if isinstance(data, Source):
        given, wanted = Schema(columns=data.columns).column_names, schema.column_names
        if given and wanted and list(map(names.fold, given)) != list(map(names.fold, wanted)):
            raise DataError(
                f"The source has the columns {listed(given, 20)}, but the model takes "
                f"{listed(wanted, 20)}. Pass the file or the DataFrame, with the model's names."
            )
        return sources.renumbered(data, schema)
    if is_dataset(data):
        raise DataError(
            "predict keeps the order of its inputs, and takes no tf.data.Dataset. Call it on each "
            "batch, or pass an array, which may be an np.memmap."
        )
    if (schema.columns or schema.frame_columns) and _are_records(data):
        import pandas  # Slow to import, and needed only here.

        data = pandas.DataFrame(data)
    if strings.takes_one_text(schema) and isinstance(data, str) and _is_no_path(data):
        raise DataError(f"There is no file {quote(data)}. To predict one text, put it in a list.")
    if isinstance(data, str | os.PathLike) or (is_frame(data) and not schema.text):
        return sources.read_with(data, options)
    if strings.takes_one_text(schema) and _are_all(data, (os.PathLike,)):
        return text_files.read_files([os.path.expanduser(path) for path in data], options)
    texts = strings.as_texts(data, schema)
    if texts is not None:
        cuts = Cuts("The data", "example")
        cuts.add(texts, range(len(texts)))
        source = _in_memory(strings.encode(texts), network, options)
        return dataclasses.replace(source, warnings=tuple(cuts.warnings()))
    if not schema.text and _are_all(data, (str, os.PathLike)):
        return images.read_files([os.path.expanduser(path) for path in data], options)
    return _in_memory(data, network, options)


def _is_no_path(text: str) -> bool:
    return not os.path.exists(os.path.expanduser(text))


def _unlabelled(examples: Examples, options: Options) -> Examples:
    return dataclasses.replace(examples, y=optional_labels.no_labels(len(examples.x), options))


def _are_records(data: object) -> bool:
    """Whether it is a dict of columns, or a list of dicts."""
    is_columns = isinstance(data, Mapping) and all(np.ndim(part) == 1 for part in data.values())
    return is_columns or _are_all(data, (Mapping,))


def _are_all(data: object, types: tuple[type, ...]) -> bool:
    return isinstance(data, Sequence) and bool(data) and all(isinstance(v, types) for v in data)


def _in_memory(data: Any, network: Network | TracedNetwork, options: Options) -> Source:
    schema = options.schema
    if options.label is not None or options.group is not None or options.ignore:
        raise DataError("These inputs have no columns to name. Pass y= and groups= as arrays.")
    if isinstance(network, TracedNetwork) and schema.text:
        data = network.with_codes(data)
    rows = packing.as_rows(data, schema)
    try:
        x = np.asarray(rows)
    except ValueError as error:
        raise DataError(f"Expected examples that all have one shape: {error}") from error
    if not x.ndim or not len(x):
        raise DataError(
            f"Expected a batch of inputs of shape {schema.input_shape}, a DataFrame or a path, "
            f"received {'no rows' if x.ndim else f'a {type(data).__name__}'}."
        )
    examples = Examples(x, optional_labels.no_labels(len(x), options))
    return Source("data", examples, None, network.classes, None, None)
