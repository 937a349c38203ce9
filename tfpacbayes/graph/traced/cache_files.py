"""An encoder's features on disk, by the content of each row. It needs no TensorFlow.

Each process writes to an SQLite file of its own, and reads all that a folder holds. So runs can
share a folder, and `certify` can test and discard what each of them wrote. A row or a file that
cannot be read is computed again.
"""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.errors import DataError

Features = NDArray[np.float32]
FORMAT_VERSION = 2
FOLDER_VARIABLE = "TFPACBAYES_CACHE"
# No argument could carry this, as the user's own `build` or recipe makes the models.
_default_folder = contextvars.ContextVar[Path | None]("folder", default=None)


@contextlib.contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """Has features stored in `folder`, unless the environment or an outer call names another."""
    token = _default_folder.set(_default_folder.get() or folder)
    try:
        yield
    finally:
        _default_folder.reset(token)


def keys_of(rows: NDArray[np.float32]) -> list[bytes]:
    """What identifies each row."""
    return [hashlib.sha256(row).digest()[:16] for row in np.ascontiguousarray(rows, "<f4")]


class CacheFile:
    """The rows that one process has written. Without a path, the file is temporary.

    Attributes:
        last_row: Later rows are not read, so that none appears after `certify` has tested a file.
        checked: The keys of the rows that have been computed a second time, and agreed.
    """

    def __init__(self, path: Path | None, mode: str) -> None:
        address = f"{path.as_uri()}?mode={mode}" if path else ""
        # TensorFlow reads it from threads of its own.
        self.database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self.path, self.last_row, self.checked = path, 0, set[bytes]()

    def __del__(self) -> None:
        if hasattr(self, "database"):
            self.database.close()

    def refresh(self) -> None:
        """Takes in the rows that have been written so far."""
        (self.last_row,) = self.database.execute("SELECT max(rowid) FROM features").fetchone()


class FeatureCache:
    """All the files that this process has opened for one encoder. Get it from `cache_of`."""

    def __init__(self, digest: str, shape: tuple[int, ...]) -> None:
        self._name, self._shape = f"{FORMAT_VERSION}-{digest}", shape
        self._files: dict[Path | None, CacheFile] = {}
        self._folder: Path | None = None
        self._own: dict[Path | None, CacheFile] = {}  # By folder.
        self._lock = threading.RLock()
        self.seems_independent = False

    def open(self) -> None:
        """Learns what others have stored in the present folder, and writes there from now on."""
        folder = os.environ.get(FOLDER_VARIABLE) or _default_folder.get()
        with self._lock:
            self._folder = Path(folder).expanduser().resolve() / self._name if folder else None
            for path in sorted(self._folder.glob("*.sqlite")) if self._folder else ():
                with contextlib.suppress(sqlite3.Error):
                    self._files[path] = self._files.get(path) or CacheFile(path, "rw")
                    self._files[path].refresh()

    def find(self, key: bytes) -> tuple[CacheFile, bytes] | None:
        """The first file that holds a row intact, and the bytes of its features."""
        query = "SELECT value, checksum FROM features WHERE key = ? AND rowid <= ?"
        with self._lock:
            for file in self._files.values():
                # TypeError: damage can change the type of a value.
                with contextlib.suppress(sqlite3.Error, TypeError):
                    for value, checksum in file.database.execute(query, (key, file.last_row)):
                        if checksum == self._checksum(key, value):
                            return file, value
        return None

    def read(self, keys: Sequence[bytes]) -> tuple[Features, NDArray[np.bool_]]:
        """The features, and for which of the keys they are stored."""
        values, found = np.zeros((len(keys), *self._shape), np.float32), np.zeros(len(keys), bool)
        for row, stored in enumerate(map(self.find, keys)):
            if stored:
                values[row].flat, found[row] = np.frombuffer(stored[1], "<f4"), True
        return values, found

    def write(self, keys: Sequence[bytes], values: Features) -> None:
        """Adds to this process's file."""
        stored = (row.astype("<f4").tobytes() for row in values)
        rows = [(k, v, self._checksum(k, v)) for k, v in zip(keys, stored, strict=True)]
        try:
            with self._lock:
                file = self._own_file()
                with file.database:
                    file.database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)
                file.refresh()
        except (OSError, sqlite3.Error) as error:
            raise DataError(
                f"Cannot keep the cache of features in {self._folder or 'a temporary file'}: "
                f"{error}. Free some space, or set {FOLDER_VARIABLE} to a folder."
            ) from error

    def is_own(self, file: CacheFile) -> bool:
        """Whether this process writes it."""
        return file in self._own.values()

    def discard(self, file: CacheFile) -> None:
        """Forgets a file's rows, and deletes it if that is allowed."""
        with self._lock:
            self._own = {folder: own for folder, own in self._own.items() if own is not file}
            file.database.close()  # It then fails to be read, even if it is found again.
            with contextlib.suppress(OSError):
                if file.path:
                    file.path.unlink()

    def _own_file(self) -> CacheFile:
        file = self._own.get(self._folder)
        if file is None or (file.path and not file.path.exists()):  # Users may delete a cache.
            path = self._folder and self._folder / f"{secrets.token_hex(8)}.sqlite"
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            file = self._own[self._folder] = self._files[path] = CacheFile(path, "rwc")
            file.database.executescript(
                "PRAGMA synchronous = OFF;"  # The checksums show what a power cut has damaged.
                "CREATE TABLE features (key BLOB PRIMARY KEY, value BLOB, checksum BLOB);"
            )
        return file

    def _checksum(self, key: bytes, value: bytes) -> bytes:
        """SQLite has none. It covers the encoder too, so a misplaced file is not believed."""
        return hashlib.sha256(self._name.encode() + key + value).digest()[:8]
