"""Writes files and folders whole or not at all, and reads versioned records."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shutil
import tempfile
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tfpacbayes.errors import DamagedError

Record = TypeVar("Record")


@contextlib.contextmanager
def staged_folder(
    destination: Path, *, replace: bool, scratch: Path | None = None
) -> Iterator[Path]:
    """Yields a hidden folder to fill, and renames it to `destination` if nothing fails.

    Without `replace`, the rename fails if `destination` has gained content in the meantime.
    The hidden folder lies beside `destination`, or in `scratch` on the same file system.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    stage = Path(
        tempfile.mkdtemp(prefix=f".{destination.name}.", dir=scratch or destination.parent)
    )
    new, old = stage / "new", stage / "old"
    try:
        new.mkdir()
        yield new
        flush(new)
        if replace and destination.exists():
            destination.rename(old)
        elif destination.is_dir():
            destination.rmdir()
        new.rename(destination)
    finally:
        if old.exists() and new.exists():
            old.rename(destination)
        shutil.rmtree(stage, ignore_errors=True)


def flush(folder: Path) -> None:
    """Without this, a power cut could leave the new name on files that are still empty."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def write_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Leaves the old file or the whole new one, wherever the process is stopped."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: Mapping[str, Any], *, version: int) -> None:
    """Stores a record as JSON, with its format's version."""
    write_file(path, json.dumps({"format_version": version, **record}, indent=1).encode())


def read_record(path: Path, *, newest: int) -> dict[str, Any]:
    """Undoes `write_record`.

    Raises:
        DamagedError: The file is no such record.
        ValueError: A later release wrote it.
    """
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = int(record.pop("format_version"))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged. Restore it, or use a new folder.") from error
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, newer than the {newest} that this release "
            "reads. Upgrade tfpacbayes."
        )
    return record


def from_json(kind: type[Record], fields: Mapping[str, Any]) -> Record:
    """Undoes `dataclasses.asdict`, by the types of the fields. It skips keys that name no field."""
    hints = typing.get_type_hints(kind)
    return kind(**{name: _as_type(hints[name], fields[name]) for name in hints if name in fields})


def _as_type(kind: Any, value: Any) -> Any:
    """Plain JSON as a dataclass, a list, a tuple or a dict of one type, any of them optional."""
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if container is types.UnionType:
        return _as_type(arguments[0], value)
    if container in (list, tuple):
        return container(_as_type(arguments[0], item) for item in value)
    if container is dict:
        return {key: _as_type(arguments[1], item) for key, item in value.items()}
    is_record = isinstance(kind, type) and dataclasses.is_dataclass(kind)
    return from_json(kind, value) if is_record else value
