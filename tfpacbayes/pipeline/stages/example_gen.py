"""ExampleGen: puts a data set into artifacts that depend on its content alone."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfpacbayes import storage
from tfpacbayes.data import spool
from tfpacbayes.data.class_order import check_class_names
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import Column, Schema, TextCodes
from tfpacbayes.data.source import Examples, Source, parts_of
from tfpacbayes.diagnostics.identifiers import without_identifiers
from tfpacbayes.digests import file_digest, folder_digests, json_digest
from tfpacbayes.encoders.preset import LARGEST_SIDE
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.options import GivenData, RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.trained_model import TrainedModel
from tfpacbayes.readers import folders, idx
from tfpacbayes.readers.files import file_title, folder_name
from tfpacbayes.readers.sources import read_data
from tfpacbayes.readers.tables import parquet, workbooks

_SPELLINGS = "spellings.json"
_STRINGS = "strings.json"
_SPLITS = ("train", "test")
_FOR_ANY_DATA = ("regression", "detect_text", "categorical")  # The last is a declaration too.


class HasSchema(Protocol):
    """A model in a file. Its attributes tell one file from another."""

    def schema(self) -> Schema:
        """What it takes."""


@dataclasses.dataclass(frozen=True)
class _ForAnEncoder:
    """Has image files read in as much detail as it can use, and labels as the user lists them."""

    class_names: tuple[str, ...] | None
    side: int = LARGEST_SIDE

    def schema(self) -> Schema:
        return Schema(image_side=self.side, class_names=self.class_names)


@dataclasses.dataclass(frozen=True)
class LocatedData:
    """A data set's name, a digest of what each split is read from, and how to read it."""

    name: str
    digests: dict[str, str]
    read: Callable[[], Source]

    def without_identifiers(self, use: Sequence[str]) -> LocatedData:
        """The same data, less the columns that only name its rows and are not among `use`."""
        digests = {
            split: json_digest([digest, list(use)]) for split, digest in self.digests.items()
        }
        read = functools.cache(lambda: without_identifiers(self.read(), use))
        return LocatedData(self.name, digests, read)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredSplit(Artifact):
    """One split as .npy files. Besides `count` and `grouped`, the fields are its `Source`'s."""

    count: int
    classes: int
    class_names: tuple[str, ...] | None
    image_shape: tuple[int, int, int] | None
    value_range: float | None
    labels_are_names: bool
    columns: Sequence[Any] | None
    inputs: Sequence[Any] | None
    skipped_unlabelled: int
    grouped: bool
    group_column: str | None
    slices: tuple[str, ...]
    warnings: tuple[str, ...]
    conventions: Mapping[str, Any] | None = None

    def arrays(self) -> Examples:
        """The inputs, the labels, and any groups and slices."""

        def load(name: str) -> np.ndarray:
            path = self.folder / f"{name}.npy"
            return np.load(path, "r" if path.stat().st_size > spool.MAX_BYTES_IN_MEMORY else None)

        slices = {name: load(f"slice-{number}") for number, name in enumerate(self.slices)}
        return Examples(load("x"), load("y"), load("groups") if self.grouped else None, slices)

    def labels_for(self, classes: int) -> tuple[np.ndarray, Sequence[str]]:
        """The labels as a model with so many classes numbers them, and its classes' names."""
        y, names = np.load(self.folder / "y.npy"), self.class_names or ()
        if len(names) == classes:
            return y, names
        if names and self.labels_are_names:  # They are numbers, and some do not occur.
            y = np.array([int(name) for name in names])[y]
        return y, [str(number) for number in range(classes)]

    def source(self) -> Source:
        """The split as a source of training examples. It has no name and no test set."""
        path = self.folder / _SPELLINGS
        spellings = storage.read_record(path, newest=1)["pairs"] if path.exists() else {}
        columns = [Column(name, kind, spellings.get(name, ())) for name, kind in self.columns or ()]
        text = None
        if (self.folder / _STRINGS).exists():
            stored = storage.read_record(self.folder / _STRINGS, newest=1)
            text = TextCodes(stored["inputs"], (one.encode("latin-1") for one in stored["bytes"]))
        return Source(
            "data",
            self.arrays(),
            None,
            self.classes,
            self.image_shape,
            self.value_range,
            self.class_names,
            self.labels_are_names,
            tuple(columns) or None,
            tuple((name, tuple(shape)) for name, shape in self.inputs or ()) or None,
            skipped_unlabelled=self.skipped_unlabelled,
            group_column=self.group_column,
            text=text,
        )


@dataclasses.dataclass(frozen=True)
class SplitRoles:
    """What each split is for.

    Attributes:
        counted: The split that is certified on. If it is "test", the model has seen the other.
        seen: Those of `train_data` that the model has seen.
    """

    counted: str = "train"
    seen: tuple[str, ...] = ()


class Splits(NamedTuple):
    """A run's examples, in their roles.

    Attributes:
        counted: Those that are certified on. Unless the model is trained already, it learns there.
        test: Those that give a test error, if any.
        seen: Those that a trained model is known to have seen.
        files: Digests of what `counted` was read from: as stored, and with any identifiers.
        warnings: What the user should know of how they were read.
        conventions: How they were laid out and written.
    """

    counted: StoredSplit
    test: StoredSplit | None
    seen: list[StoredSplit]
    files: tuple[str, ...]
    warnings: tuple[str, ...]
    conventions: Conventions


def locate_data(options: RunOptions) -> tuple[LocatedData, LocatedData | None]:
    """A run's `data`, and any `train_data`."""
    model: HasSchema | None = options.own_model or options.trained_file
    if options.encoder_name:
        names = options.class_names
        model = _ForAnEncoder(check_class_names(names, len(names)) if len(names) else None)
    reading = options.for_read_data()
    if options.train_data is None:
        return locate(options.data, reading, model), None
    both = (options.data, options.train_data)
    # If only one of the two is a workbook, `sheet` is about that one.
    is_workbook = [str(data).lower().endswith(workbooks.SUFFIXES) for data in both]
    no_sheet = {name: value for name, value in reading.items() if name != "sheet"}
    data, train_data = (
        locate(data, reading if has_sheets or not any(is_workbook) else no_sheet, model)
        for data, has_sheets in zip(both, is_workbook, strict=True)
    )
    return data, train_data


def locate(
    data: GivenData, options: Mapping[str, Any], model: HasSchema | None = None
) -> LocatedData:
    """Reads the data only if its files cannot stand for it, since reading may take long.

    Args:
        data: A `Source`, or what `read_data` takes.
        options: Its arguments, other than `schema`.
        model: What the examples must suit.
    """
    if isinstance(data, Source):
        if bool(options.get("regression")) != (data.classes == NO_CLASSES):
            raise ValueError("Pass regression=True to both read_data and run, or to neither.")
        if any(value for name, value in options.items() if name not in _FOR_ANY_DATA):
            raise ValueError("A Source is read already: leave out the options of read_data.")
        return _by_content(data)

    @functools.cache
    def read() -> Source:
        if _is_tfds(data):
            quiet.import_tensorflow()
        source = read_data(data, **options, schema=model.schema() if model else Schema())
        if isinstance(model, TrainedModel):
            model.refuse_unclear_order(source)
        return source

    found = _tfds_files(str(data), read) if _is_tfds(data) else _files(data)
    if found is None:
        return _by_content(read())
    name, files = found
    digest = json_digest([files, dict(options), model and {**vars(model), "path": None}])
    return LocatedData(name, dict.fromkeys(_SPLITS, digest), read)


def store_splits(
    runner: Runner,
    options: RunOptions,
    data: LocatedData,
    train_data: LocatedData | None,
    roles: SplitRoles,
) -> Splits:
    """They are apart, so that no model depends on the test set, nor on how a file is laid out."""
    kept = data if options.has_own_inputs else data.without_identifiers(options.declared.use)
    train, test = (store_split(runner, kept, split) for split in _SPLITS)
    seen = [store_split(runner, train_data, split) for split in roles.seen if train_data]
    files = (kept.digests[roles.counted], data.digests[roles.counted])
    conventions = Conventions.from_config(test.conventions)
    if roles.counted == "train":
        return Splits(train, test if test.count else None, seen, files, test.warnings, conventions)
    warning = (
        f"The data has a test split, so only its {test.count:,} examples are counted: the model "
        "may have been trained on the others."
    )
    return Splits(test, None, [train, *seen], files, (*test.warnings, warning), conventions)


def store_split(runner: Runner, data: LocatedData, split: str) -> StoredSplit:
    """The "train" or the "test" split."""
    settings = {"split": split, "content": data.digests[split]}
    return runner.stage(
        "ExampleGen", StoredSplit, lambda folder: _write(data.read(), split, folder), (), settings
    )


def _by_content(source: Source) -> LocatedData:
    return LocatedData(
        source.name, {split: _digest(source, split) for split in _SPLITS}, lambda: source
    )


def _is_tfds(data: GivenData) -> bool:
    return isinstance(data, str) and data.startswith("tfds:")


def _files(data: GivenData) -> tuple[str, Any] | None:
    """The name of a file or a folder, and the digests of its content."""
    if not isinstance(data, str | os.PathLike) or data in ("", "digits"):
        return None
    path = Path(os.path.expanduser(data))
    try:
        if path.is_file():
            return file_title(path), [path.name, file_digest(path)]
        # IDX files are as quick to read as to digest, and their folder may hold anything else.
        if path.is_dir() and not idx.has_idx_files(path):
            listing = folders.list_folder(path)
            if parts := parquet.parts_among(path, listing):
                return file_title(path.resolve()), [(str(p), file_digest(p)) for p in parts]
            entries = [*listing.images, *listing.texts]
            files = [(entry.path, file_digest(Path(entry.path))) for entry in entries]
            return (folder_name(path.resolve().name), files) if files else None
    except OSError:
        pass  # Reading will say what is wrong.
    return None


def _tfds_files(name: str, read: Callable[[], Source]) -> tuple[str, Any] | None:
    title = name.removeprefix("tfds:")
    root = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    folder = root / (re.split("[/:]", title)[0] or "absent")
    if not any(folder.glob("**/dataset_info.json")):
        read()  # Prepares it, or says what is wrong.
    if not folder.is_dir():
        return None
    return folder_name(title), [name, folder_digests(folder)]


def _description(source: Source, split: str) -> dict[str, Any]:
    examples = getattr(source, split)
    return {
        "count": len(examples.y) if examples else 0,
        "classes": int(source.classes),
        "class_names": source.class_names,
        "image_shape": source.image_shape,
        "value_range": source.value_range,
        "labels_are_names": source.labels_are_names,
        "columns": source.columns,
        "inputs": source.inputs,
        "skipped_unlabelled": source.skipped_in_test
        if split == "test"
        else source.skipped_unlabelled,
        "is_validation": split == "test" and source.test_is_validation,
        "grouped": bool(examples) and examples.groups is not None,
        "group_column": source.group_column,
        "slices": list(examples.slices) if examples else [],
    }


def _arrays(source: Source, split: str) -> dict[str, np.ndarray]:
    """The arrays of a split, by the names of their files."""
    examples = getattr(source, split)
    if not examples:
        return {}
    named = {f"slice-{number}": cells for number, cells in enumerate(examples.slices.values())}
    if examples.groups is not None:
        named["groups"] = examples.groups
    # In a Source of the user's, they may be objects, which only pickle could store.
    texts = {name: np.asarray(cells, str) for name, cells in named.items()}
    return {"x": examples.x, "y": examples.y, **texts}


def _digest(source: Source, split: str) -> str:
    digest = hashlib.sha256(repr([_description(source, split), source.warnings]).encode())
    digest.update(repr(source.conventions).encode())
    examples = getattr(source, split)
    ignored = examples.ignored if examples else {}
    digest.update(repr(list(ignored)).encode())
    for array in (*_arrays(source, split).values(), *ignored.values()):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _write(source: Source, split: str, folder: Path) -> StoredSplit:
    for name, array in _arrays(source, split).items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    if split == "train" and source.columns:
        pairs = {c.name: c.spellings.tolist() for c in source.columns if c.categorical is True}
        storage.write_record(folder / _SPELLINGS, {"pairs": pairs}, version=1)
    if source.text and (examples := getattr(source, split)):
        storage.write_record(
            folder / _STRINGS, _strings(source, source.text, examples.x), version=1
        )
    # No model depends on the test split's record, so a new warning trains nothing again.
    reading = {"warnings": source.warnings, "conventions": source.conventions.to_config()}
    reading = reading if split == "test" else {"warnings": ()}
    return storage.from_json(StoredSplit, {**_description(source, split), **reading})


def _strings(source: Source, text: TextCodes, x: np.ndarray) -> dict[str, list[str]]:
    """The texts behind a split's codes, with a character for each of their bytes."""
    parts = parts_of(x, source)
    found = {one for part in parts if part.dtype == object for one in part.flat}
    return {"inputs": sorted(text.names), "bytes": sorted(one.decode("latin-1") for one in found)}
