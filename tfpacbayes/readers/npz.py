"""Finds the inputs and the labels among the arrays of an .npz file. It never unpickles."""

from __future__ import annotations

import dataclasses
import functools
import io
import math
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.conventions import LabelType
from tfpacbayes.data.names import fold, quote, quote_all, tidy
from tfpacbayes.data.packing import join_rows
from tfpacbayes.data.schema import Column, fits
from tfpacbayes.data.source import Examples, Source, image_shape_of, value_range_of
from tfpacbayes.data.spool import Spool, is_large, row_batches
from tfpacbayes.errors import DataError
from tfpacbayes.readers import files, labels, limits
from tfpacbayes.readers.cells import NamedColumn
from tfpacbayes.readers.roles import NameFinder, ReadOptions, Roles, assign_roles, split_of

_LABEL_NAMES = ("y", "label", "labels", "target", "targets", "class")
_INPUT_NAMES = ("x", "image", "images", "features", "data", "inputs", "arr_0")
_LABEL_TYPES: dict[str, LabelType] = {"S": "text", "U": "text", "b": "bool"}
_EXPECTED = "from numpy.savez"
_MAX_HEADER_BYTES = 2**14


@dataclasses.dataclass(frozen=True)
class _Array:
    """One array of an open archive, of which only the header was read."""

    name: str
    what: str
    dtype: np.dtype
    shape: tuple[int, ...]
    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    header_size: int

    @property
    def title(self) -> str:
        """Its name without that of its split: "X" for X_train."""
        return split_of(self.name)[1]

    def read(self) -> np.ndarray:
        """The values, which are mapped from a temporary file if there are many."""
        if self.dtype.hasobject:
            raise DataError(
                f"{self.what} holds Python objects, and loading them could run code. Convert it "
                "with .astype(str) or .astype('float32'), and save it again."
            )
        if self.dtype.kind not in "biufSU" or self.dtype.itemsize > 4 * limits.MAX_CELL_CHARACTERS:
            raise DataError(
                f"{self.what} has the type {quote(str(self.dtype))}. Save plain numbers, or "
                "a table of mixed types as CSV."
            )
        size = math.prod(self.shape) * self.dtype.itemsize
        if not size or not self.shape:
            raise DataError(f"{self.what} holds no examples: its shape is {self.shape}.")
        stored = self.entry.file_size - self.header_size
        if size != stored:
            raise files.wrong_size(
                self.what, self.shape, size, "fewer" if stored < size else "more"
            )
        limits.check_row_values(math.prod(self.shape[1:]), self.what)
        with files.reporting_damage(self.what, _EXPECTED), tempfile.NamedTemporaryFile() as copy:
            with self.archive.open(self.entry) as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
            values = np.load(copy.name, mmap_mode="r", allow_pickle=False)
        if not is_large(values):
            values = np.array(values, self.dtype.newbyteorder("="))
        elif not self.dtype.isnative:
            values = _only_rows(values, np.ones(len(values), bool))
        if self.dtype.kind == "U" and values.ravel("K").view(np.uint32).max() > sys.maxunicode:
            raise DataError(f"{self.what} is damaged: its text is not Unicode. {files.COPY_AGAIN}")
        return values


# The arrays of one split, by what they are called in any split.
_Split = dict[str, _Array]


def read_npz(path: Path, options: ReadOptions) -> Source:
    """Reads the training arrays, and the test or validation arrays if there are any."""
    files.check_archive(path, _EXPECTED)
    with zipfile.ZipFile(path) as archive:
        return _read_arrays(path, _list_arrays(path, archive), options)


def _read_arrays(path: Path, arrays: list[_Array], options: ReadOptions) -> Source:
    by_split = _by_split(path, arrays)
    known = by_split["train"]
    if options.to_predict:  # Then any split will do, and any may lack its labels.
        known = by_split["validation"] | by_split["test"] | known
    if not known:
        raise DataError(
            f"{path} has no training arrays, only {quote_all(array.name for array in arrays)}. "
            "Call them x and y, or x_train and y_train."
        )
    keys, roles = list(known), _assign_roles(path, known, options)
    input_keys = [keys[i] for i in roles.inputs]
    label_key = None if roles.label is None else keys[roles.label]
    needed = {*input_keys} if options.to_predict else {*input_keys, label_key}
    chosen = [name for name, split in by_split.items() if needed <= split.keys()][:2]
    if not chosen:
        raise DataError(f"No split of {path} has all of {quote_all(input_keys)}. Name them alike.")
    splits = [by_split[name] for name in chosen]
    _check_shapes(splits, input_keys, label_key)

    inputs = [[split[key] for key in input_keys] for split in splits]
    label_arrays = [split.get(label_key) if label_key is not None else None for split in splits]
    found, kept = _read_labels(label_arrays, [split[0] for split in inputs], options)
    xs, columns = _read_inputs(inputs, kept, options)
    examples = []
    for x, y, rows, name in zip(xs, found.ys, kept, chosen, strict=True):
        own = roles
        if options.to_predict:
            slices = [i for i in roles.slices if keys[i] in by_split[name]]
            own = roles._replace(slices=slices, ignored=[])
        column_at = functools.partial(_column_beside, by_split[name], name, keys, rows)
        examples.append(labels.annotate(x, y, own, column_at))

    skipped = [int((~rows).sum()) for rows in kept]
    notes = [*labels.skipped_rows_warnings(sum(skipped)), *found.warnings]
    notes += _shared_group_warnings(examples)
    used = {split[key].name for split in splits for key in split.keys() & {*input_keys, label_key}}
    named = {
        keys[i] for i in (*roles.ignored, *roles.slices, *roles.ids, roles.group) if i is not None
    }
    unused = [a.name for a in arrays if a.name not in used and _key(a.name) not in named]
    if unused:
        notes.append(f"These arrays are not used: {quote_all(unused, 10)}.")
    named_shapes = options.schema.inputs
    if named_shapes is None and len(input_keys) > 1:
        named_shapes = tuple((array.title, array.shape[1:] or (1,)) for array in inputs[0])
        if any(key in _INPUT_NAMES for key in input_keys):
            notes.append(
                f"The arrays {quote_all(array.name for array in inputs[0])} are all inputs. "
                "To leave one out, pass --ignore=NAME."
            )
    conventions = roles.conventions([array.title for array in known.values()], skipped[0])
    return dataclasses.replace(
        found.as_source(files.file_title(path), examples, conventions),
        image_shape=None if options.schema.text else image_shape_of(xs[0].shape[1:]),
        text=options.schema.text,
        value_range=value_range_of(xs[0].dtype),
        columns=columns,
        inputs=named_shapes,
        warnings=tuple(notes),
        skipped_unlabelled=skipped[0],
        skipped_in_test=sum(skipped[1:]),
        test_is_validation=chosen[1:] == ["validation"],
        group_column=None if roles.group is None else known[keys[roles.group]].title,
    )


def _list_arrays(path: Path, archive: zipfile.ZipFile) -> list[_Array]:
    """The arrays, in the order in which they were saved."""
    entries = [
        entry
        for entry in archive.infolist()
        if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/")
    ]
    if not 0 < len(entries) <= limits.MAX_ARRAYS:
        raise DataError(
            f"{path} holds {len(entries):,} arrays, where the limit is {limits.MAX_ARRAYS:,}. "
            "Save all examples together: numpy.savez(FILE, x=x, y=y)."
        )
    return [_read_header(path, archive, entry) for entry in entries]


def _read_header(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> _Array:
    """An array's role follows from its header, so that one which is not used is never unpacked."""
    name = tidy(entry.filename.removesuffix(".npy"))
    what = f"{path}, array {quote(name)},"
    with files.reporting_damage(what, _EXPECTED), archive.open(entry) as stream:
        start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
        if np.lib.format.read_magic(start) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(start)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(start)
    return _Array(name, what, dtype, tuple(map(int, shape)), archive, entry, start.tell())


def _key(name: str) -> str:
    """What an array is called in any split: "x" for X_train."""
    return fold(split_of(name.strip())[1])


def _by_split(path: Path, arrays: list[_Array]) -> dict[str, _Split]:
    splits: dict[str, _Split] = {"train": {}, "test": {}, "validation": {}}
    for array in arrays:
        other = splits[split_of(array.name)[0] or "train"].setdefault(_key(array.name), array)
        if other is not array:
            raise DataError(
                f"{path} has both {quote(other.name)} and {quote(array.name)}, which "
                "name the same thing. Save it with only one of them."
            )
    return splits


def _assign_roles(path: Path, known: _Split, options: ReadOptions) -> Roles:
    """As for a table's columns, except that an array of another shape is no input."""
    keys, arrays, schema = list(known), list(known.values()), options.schema
    by_key = dataclasses.replace(
        options,
        label=options.label and _key(options.label),
        group=options.group and _key(options.group),
        ignore=tuple(map(_key, options.ignore)),
        slices=tuple(map(_key, options.slices)),
        id=tuple(map(_key, options.id)),
    )
    is_unnamed_pair = keys == ["arr_0", "arr_1"] or options.to_predict
    roles = assign_roles(
        NameFinder(keys, path, "array"),
        range(len(keys)),
        by_key,
        label_names=(*_LABEL_NAMES, "arr_1") if is_unnamed_pair else _LABEL_NAMES,
        model_inputs=[Column(_key(name), False) for name, _ in schema.inputs or ()],
        input_count=1,
    )._replace(spare=[])
    if schema.inputs:
        return roles
    shapes = ", ".join(f"{quote(array.name)} {array.shape}" for array in arrays[:10])
    usable = [i for i in roles.inputs if (arrays[i].dtype.kind in "SU") == bool(schema.text)]
    if options.to_predict:
        found = [i for i in usable if keys[i] in _INPUT_NAMES]
        fitting = [i for i in usable if math.prod(arrays[i].shape[1:]) == schema.plain_width]
        found = found or [i for i in fitting if keys[i] not in _LABEL_NAMES]
        found = found or list(roles.inputs)
        if len(found) != 1:
            raise DataError(
                f"Which array of {path} holds the inputs, with rows of shape {schema.input_shape}? "
                f"Its arrays are {shapes}. Call it x, or leave the others out with --ignore."
            )
        return roles._replace(inputs=dict.fromkeys(found))
    assert roles.label is not None
    # A slice is no input if it is text, or if the model takes one array.
    takes_one = schema.input_shape is not None or schema.columns is not None
    found = [
        i
        for i in roles.inputs
        if (arrays[i].shape[:1] == arrays[roles.label].shape[:1] or keys[i] in _INPUT_NAMES)
        and not (i in roles.slices and (takes_one or i not in usable))
    ]
    if not found:
        raise DataError(
            f"{path} has no array of inputs with a row for each label. The shapes are: {shapes}. "
            "Save it with numpy.savez(FILE, x=x, y=y)."
        )
    return roles._replace(inputs=dict.fromkeys(found))


def _check_shapes(splits: list[_Split], input_keys: list[str], label_key: str | None) -> None:
    for split in splits:
        *arrays, last = (split[key] for key in (*input_keys, label_key) if key in split)
        for array in arrays:
            if array.shape[:1] != last.shape[:1]:
                others = "the labels have" if label_key in split else f"{quote(last.name)} has"
                raise DataError(
                    f"{array.what} has the shape {array.shape}, but {others} {last.shape}. Give "
                    "every array one row for each example."
                )
    for key in (key for key in splits[0] if key in splits[-1] and key in (*input_keys, label_key)):
        first, last = splits[0][key], splits[-1][key]
        # Floats of any width become float32. Integers have the scale of their type.
        kinds = {"f" if array.dtype.kind == "f" else array.dtype.name for array in (first, last)}
        if first.shape[1:] != last.shape[1:] or (len(kinds) > 1 and key != label_key):
            raise DataError(
                f"{last.what} has {last.dtype} rows of shape {last.shape[1:]}, but "
                f"{quote(first.name)} has {first.dtype} rows of shape {first.shape[1:]}. Save both "
                "splits alike."
            )


def _column(array: _Array, values: np.ndarray, kept: NDArray[np.bool_]) -> NamedColumn:
    return NamedColumn(array.title, array.what, [(np.flatnonzero(kept).tolist(), values[kept])])


def _read_labels(
    arrays: list[_Array | None], inputs: list[_Array], options: ReadOptions
) -> tuple[labels.SplitLabels, list[NDArray[np.bool_]]]:
    """The labels of each split, and which of its rows are kept."""
    columns, kept = [], []
    for array, x in zip(arrays, inputs, strict=True):
        if array is None:
            values = np.full(x.shape[:1] or 0, np.nan)
        else:
            values = labels.labels_in_array(array.read(), array.what, options)
        rows = np.ones(len(values), bool)
        if options.skip_unlabelled:
            rows = labels.labelled_rows(_column(array or x, values, rows), options)
        columns.append(_column(array or x, values, rows))
        kept.append(rows)
    found = labels.read_labels(
        columns,
        options,
        one_hot_width=math.prod(arrays[0].shape[1:]) if arrays[0] else 1,
        of_images=len(inputs[0].shape) > 2,
    )
    kind = arrays[0].dtype.kind if arrays[0] else ""
    return found._replace(stored_as=_LABEL_TYPES.get(kind)), kept


def _column_beside(
    split: _Split, split_name: str, keys: list[str], kept: NDArray[np.bool_], position: int
) -> NamedColumn:
    """The array of a split that gives each example's group or slice."""
    key = keys[position]
    if key not in split:
        raise DataError(
            f"{next(iter(split.values())).what} has no array {quote(key)} beside it, for --group "
            f"or --slices. Add one for that split too, called {quote(f'{key}_{split_name}')}."
        )
    array = split[key]
    if array.shape[:1] != kept.shape or math.prod(array.shape[1:]) != 1:
        raise DataError(
            f"{array.what} has the shape {array.shape}, but --group, --slices and --id need one "
            f"number or name for each of the {len(kept):,} examples."
        )
    return _column(array, array.read().reshape(-1), kept)


def _shared_group_warnings(splits: list[Examples]) -> list[str]:
    train, test = splits[0].groups, splits[-1].groups
    if len(splits) == 1 or train is None or test is None:
        return []
    shared = np.intersect1d(train, test)
    warning = (
        f"{len(shared):,} group(s) of the test split are also in the training split: "
        f"{quote_all(map(str, shared), 5)}. So the test error does not speak of new groups. Keep "
        "each group in one split."
    )
    return [warning] if len(shared) else []


def _read_inputs(
    splits: list[list[_Array]], kept: list[NDArray[np.bool_]], options: ReadOptions
) -> tuple[list[np.ndarray], tuple[Column, ...] | None]:
    """The `kept` rows of each split's `x`, and its columns if it is a table with gaps."""
    first, schema = splits[0][0], options.schema
    strings = schema.text.names if schema.text else ()
    for array, (name, taken) in zip(splits[0], schema.inputs or (), strict=False):
        shape = taken[:-1] if name in strings else taken
        if not fits(array.shape[1:], shape):
            raise DataError(
                f"{array.what} has rows of shape {array.shape[1:]}, but the model's input "
                f"{quote(name)} takes {shape}. Reshape the array."
            )
    are_several = len(splits[0]) > 1 or schema.inputs is not None
    may_be_table = not are_several and len(first.shape) == 2
    if options.to_predict and not schema.columns:  # Only a model of a table fills gaps.
        may_be_table = False

    def read(array: _Array, position: int) -> tuple[np.ndarray, bool]:
        if schema.text and (not schema.inputs or schema.inputs[position][0] in strings):
            return schema.text.encode(array.read()), False
        return _read_numbers(array, gaps=may_be_table)

    found = [[read(array, i) for i, array in enumerate(split)] for split in splits]
    xs = [
        [x if rows.all() else _only_rows(x, rows) for x, _ in split]
        for split, rows in zip(found, kept, strict=True)
    ]
    is_table = may_be_table and (schema.columns or any(has_gaps for ((_, has_gaps),) in found))
    if not (are_several or is_table):
        return [x for (x,) in xs], None
    width = sum(math.prod(array.shape[1:]) for array in splits[0])
    limits.check_row_values(width, first.what)
    limits.require_disk(4 * width * sum(len(parts[0]) for parts in xs), first.what)
    columns = tuple(Column(f"x{index}", False) for index in range(width)) if is_table else None
    return [join_rows(parts, mark_gaps=True) for parts in xs], columns


def _read_numbers(array: _Array, *, gaps: bool) -> tuple[np.ndarray, bool]:
    """An array of inputs, and whether it has NaN, which only `gaps` allows."""
    if array.dtype.kind in "SU":
        raise DataError(
            f"{array.what} holds text, but inputs must be numbers. Leave it out with --ignore, "
            "or save the data as CSV, whose columns may hold categories."
        )
    values = array.read().reshape(array.shape[0], *(array.shape[1:] or (1,)))
    has_gaps = False
    for rows in row_batches(values) if values.dtype.kind == "f" else ():
        with np.errstate(all="ignore"):
            part = values[rows].astype(np.float32)
        bad = np.isinf(part) if gaps else ~np.isfinite(part)
        if bad.any():
            row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
            raise DataError(
                f"{array.what} has {values[rows][bad][0]} in row {rows.start + row}, at {rest}. "
                "Inputs must be finite in float32, and only a single array of two dimensions may "
                "have NaN for missing values. Correct the value."
            )
        has_gaps = has_gaps or bool(np.isnan(part).any())
    return values, has_gaps


def _only_rows(values: np.ndarray, kept: NDArray[np.bool_]) -> np.ndarray:
    spool = Spool(values.shape[1:], values.dtype.newbyteorder("="))
    for rows in row_batches(values):
        spool.append(values[rows][kept[rows]])
    return spool.array()
