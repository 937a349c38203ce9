"""Reads the arrays of an .npz file for a model that exists, with labels if it has them."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from tfpacbayes.data import packing
from tfpacbayes.data.names import listed, quote
from tfpacbayes.data.source import Examples, Source
from tfpacbayes.errors import DataError
from tfpacbayes.readers import describe, names, optional_labels
from tfpacbayes.readers.arrays import npz, npz_archive, npz_labels
from tfpacbayes.readers.arrays.npz_archive import StoredArray
from tfpacbayes.readers.options import Options

_Split = dict[str, StoredArray]


def read_npz(path: Path, options: Options) -> Source:
    """Reads the training arrays and the test or validation arrays, whichever there are."""
    ignored = {npz.role_of(name) for name in options.ignore}
    with npz_archive.open_archive(path) as members:
        splits: dict[str, _Split] = {}
        for member in members:
            if npz.role_of(member.name) not in ignored:
                split = splits.setdefault(names.split_of(member.name)[0] or "train", {})
                split[npz.role_of(member.name)] = member
        if not splits:
            raise DataError(f"{path} has no arrays. Save it with numpy.savez(FILE, x=x).")
        order = [name for name in ("train", "test", "validation") if name in splits]
        # An array without a split in its name may be a mere description beside x_test.
        chosen = ([name for name in order if _candidates(splits[name], options)] or order)[:2]
        examples = [_examples(path, splits[name], options) for name in chosen]
    unused = [m.name for name in order if name not in chosen for m in splits[name].values()]
    return Source(
        name=describe.file_title(path),
        train=examples[0],
        test=examples[1] if len(examples) > 1 else None,
        classes=len(options.schema.class_names or ()),
        image_shape=None,
        value_range=None,
        warnings=(f"These arrays are not used: {listed(unused, 10)}.",) if unused else (),
    )


def as_labels(values: np.ndarray, count: int, what: str, options: Options) -> np.ndarray:
    """Names, numbers or one-hot rows, as `optional_labels` numbers them."""
    classes = len(options.schema.class_names or ())
    if values.shape == (count, classes) and classes > 1 and values.dtype.kind in "biuf":
        is_one_hot = ((values == 1).sum(axis=1) == 1) & ((values == 0).sum(axis=1) == classes - 1)
        return np.where(is_one_hot, values.argmax(axis=1), optional_labels.NO_LABEL)
    if values.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{what} has the shape {values.shape}. Expected one label for each of the {count:,} "
            "examples."
        )
    if not options.regression:
        return optional_labels.class_numbers(values.reshape(-1), options)
    if values.dtype.kind in "SU":
        raise DataError(f"{what} holds text, but the model predicts numbers.")
    return values.reshape(-1).astype(np.float64)


def _examples(path: Path, split: _Split, options: Options) -> Examples:
    def find(name: str, wanted_by: str) -> StoredArray:
        finder = names.NameFinder(list(split), path, "array")
        return list(split.values())[finder.find(npz.role_of(name), wanted_by)]

    inputs = options.schema.inputs
    taken = [find(name, "the model") for name, _ in inputs or ()] or [_input(path, split, options)]
    if not all(member.shape for member in taken):
        raise DataError(f"{path} has a single number for an input. Give it a row for each example.")
    x = packing.as_rows([m.read() for m in taken], options.schema) if inputs else taken[0].read()
    labels = [
        m for role, m in split.items() if role in (*npz.LABEL_NAMES, "arr_1") and m not in taken
    ]
    if options.label is not None:
        labels = [find(options.label, "--label")]
    y = optional_labels.no_labels(len(x), options)
    if len(labels) == 1:
        y = as_labels(labels[0].read(), len(x), labels[0].what, options)
    groups = None
    if options.group is not None:
        member = find(options.group, "--group")
        groups = npz_labels.read_annotation(member, len(x), None, "--group").groups()
    slices = {
        name: npz_labels.read_annotation(find(name, "a slice"), len(x), None, "a slice").slices()
        for name in options.slices
        if npz.role_of(name) in split
    }
    return Examples(x, y, groups, slices)


def _candidates(split: _Split, options: Options) -> list[str]:
    """The arrays that may be inputs."""
    schema = options.schema
    if schema.inputs:
        return [name for name, _ in schema.inputs if npz.role_of(name) in split]
    others = {
        *npz.LABEL_NAMES,
        *(npz.role_of(name or "") for name in (options.label, options.group)),
    }
    left = [role for role in split if role not in others and split[role].dtype.kind not in "SU"]
    size = math.prod(schema.input_shape or ())
    fitting = [role for role in left if math.prod(split[role].shape[1:]) == size]
    return [role for role in left if role in npz.INPUT_NAMES] or fitting


def _input(path: Path, split: _Split, options: Options) -> StoredArray:
    found = _candidates(split, options) or list(split)
    if len(found) > 1:
        shapes = ", ".join(f"{quote(m.name)} {m.shape}" for m in list(split.values())[:10])
        raise DataError(
            f"Which array of {path} holds the inputs, with rows of shape "
            f"{options.schema.input_shape}? Its arrays are {shapes}. Call it x, or leave the "
            "others out with --ignore."
        )
    return split[found[0]]
