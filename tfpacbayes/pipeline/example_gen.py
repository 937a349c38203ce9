"""ExampleGen: puts a data set into artifacts that depend on its content alone."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from tfpacbayes import storage
from tfpacbayes.data.sample import NO_CLASSES
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.source import Source
from tfpacbayes.diagnostics.identifiers import without_identifiers
from tfpacbayes.digests import file_digest, folder_digests, json_digest
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.artifacts import SPELLINGS, Examples
from tfpacbayes.pipeline.runner import Runner
from tfpacbayes.readers import describe
from tfpacbayes.readers.arrays import idx
from tfpacbayes.readers.images import folders
from tfpacbayes.readers.sources import read_data

if TYPE_CHECKING:
    import pandas

GivenData: TypeAlias = "str | os.PathLike[str] | Source | pandas.DataFrame"
_SPLITS = ("train", "test")
_FOR_ANY_DATA = ("regression", "detect_text", "categorical")  # The last is a declaration too.


class HasSchema(Protocol):
    """A model in a file. Its attributes tell one file from another."""

    def schema(self) -> Schema:
        """What it takes."""


@dataclasses.dataclass(frozen=True)
class Data:
    """A data set's name, a digest of what each split is read from, and how to read it."""

    name: str
    digests: dict[str, str]
    read: Callable[[], Source]

    def without_identifiers(self, use: Sequence[str]) -> Data:
        """The same data, less the columns that only name its rows and are not among `use`."""
        digests = {
            split: json_digest([digest, list(use)]) for split, digest in self.digests.items()
        }
        read = functools.cache(lambda: without_identifiers(self.read(), use))
        return Data(self.name, digests, read)


def locate(data: GivenData, options: Mapping[str, Any], model: HasSchema | None = None) -> Data:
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
        return read_data(data, **options, schema=model.schema() if model else Schema())

    found = _tfds_files(str(data), read) if _is_tfds(data) else _files(data)
    if found is None:
        return _by_content(read())
    name, files = found
    digest = json_digest([files, dict(options), model and {**vars(model), "path": None}])
    return Data(name, dict.fromkeys(_SPLITS, digest), read)


def example_gen(runner: Runner, data: Data) -> tuple[Examples, Examples, list[str]]:
    """The training and the test examples, and what the reader warned of.

    They are apart, so that no model depends on the test set, nor on how a file is laid out.
    """

    def stage(split: str) -> Examples:
        settings = {"split": split, "content": data.digests[split]}
        return runner.stage(
            "ExampleGen", Examples, lambda folder: _write(data.read(), split, folder), (), settings
        )

    train, test = stage("train"), stage("test")
    return train, test, test.record["warnings"]


def _by_content(source: Source) -> Data:
    return Data(source.name, {split: _digest(source, split) for split in _SPLITS}, lambda: source)


def _is_tfds(data: GivenData) -> bool:
    return isinstance(data, str) and data.startswith("tfds:")


def _files(data: GivenData) -> tuple[str, Any] | None:
    """The name of a file or a folder, and the digests of its content."""
    if not isinstance(data, str | os.PathLike) or data in ("", "digits"):
        return None
    path = Path(os.path.expanduser(data))
    try:
        if path.is_file():
            return describe.file_title(path), [path.name, file_digest(path)]
        # IDX files are as quick to read as to digest, and their folder may hold anything else.
        if path.is_dir() and not idx.has_idx_files(path):
            listing = folders.list_folder(path)
            entries = [*listing.images, *listing.texts]
            files = [(entry.path, file_digest(Path(entry.path))) for entry in entries]
            return (describe.folder_name(path.resolve().name), files) if files else None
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
    return describe.folder_name(title), [name, folder_digests(folder)]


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
    examples = getattr(source, split)
    ignored = examples.ignored if examples else {}
    digest.update(repr(list(ignored)).encode())
    for array in (*_arrays(source, split).values(), *ignored.values()):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _write(source: Source, split: str, folder: Path) -> dict[str, Any]:
    for name, array in _arrays(source, split).items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)
    if split == "train" and source.columns:
        storage.write_record(folder / SPELLINGS, {"pairs": _spellings(source)}, version=1)
    # No model depends on the test split's record, so a new warning trains nothing again.
    return {**_description(source, split), "warnings": source.warnings if split == "test" else []}


def _spellings(source: Source) -> dict[str, list[list[float]]]:
    return {c.name: c.spellings.tolist() for c in source.columns or () if c.categorical is True}
