"""Puts a folder in place whole or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged_folder(destination: Path, *, replace: bool) -> Iterator[Path]:
    """Yields a hidden folder to fill, and renames it to `destination` if nothing fails.

    Without `replace`, the rename fails if `destination` has gained content in the meantime.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, because a rename is atomic only within one file system.
    stage = Path(tempfile.mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
    new, old = stage / "new", stage / "old"
    try:
        new.mkdir()
        yield new
        _flush(new)
        if replace and destination.exists():
            destination.rename(old)
        elif destination.is_dir():
            destination.rmdir()
        new.rename(destination)
    finally:
        if old.exists() and new.exists():
            old.rename(destination)
        shutil.rmtree(stage, ignore_errors=True)


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave the new name on files that are still empty."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
