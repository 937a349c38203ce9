"""A front end's features on disk, by the content of each row.

Each process appends to a file of its own, so a kill loses at most the last record, and runs can
share a folder. A record is the row's key, its features, and a checksum that covers the front end.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.errors import DataError

FORMAT_VERSION = 1
FOLDER_VARIABLE = "TFPACBAYES_CACHE"
_KEY_BYTES, _CHECKSUM_BYTES = 16, 8
_folders: list[Path | None] = []


@contextlib.contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """Has features stored in `folder`, unless the environment or an outer call names another."""
    _folders.append(folder)
    try:
        yield
    finally:
        _folders.remove(folder)


def keys_of(rows: NDArray[np.float32]) -> list[bytes]:
    """What identifies each row."""
    rows = np.ascontiguousarray(rows, "<f4")
    return [hashlib.sha256(row).digest()[:_KEY_BYTES] for row in rows]


@dataclasses.dataclass(eq=False)
class Segment:
    """One file of records. Its path is None if it is temporary."""

    file: IO[bytes]
    path: Path | None
    scanned: int = 0


class FeatureCache:
    """Get one from `cache_of`.

    Attributes:
        checked: The keys of the rows that have been computed a second time, and agreed.
    """

    def __init__(self, digest: str, shape: tuple[int, ...]) -> None:
        self._name, self._shape = f"{FORMAT_VERSION}-{digest}", shape
        self._size = _KEY_BYTES + 4 * math.prod(shape) + _CHECKSUM_BYTES
        self._places: dict[bytes, tuple[Segment, int]] = {}
        self._segments: dict[Path, Segment] = {}
        self._own: dict[Path | None, Segment] = {}
        self._lock = threading.RLock()
        self._files = contextlib.ExitStack()
        self.checked: set[bytes] = set()

    def __del__(self) -> None:
        self._files.close()

    def refresh(self) -> None:
        """Learns what other processes have stored in the present folder."""
        folder = self._folder()
        with self._lock:
            for path in sorted(folder.glob("*.rows")) if folder else ():
                with contextlib.suppress(OSError):  # Its rows are then computed again.
                    if path not in self._segments:
                        file = self._files.enter_context(path.open("rb", buffering=0))
                        self._segments[path] = Segment(file, path)
                    self._scan(self._segments[path])

    def read(self, keys: Sequence[bytes]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The features, and for which of the keys they are stored intact."""
        features, found = np.zeros((len(keys), *self._shape), np.float32), np.zeros(len(keys), bool)
        with self._lock:
            for row, key in enumerate(keys):
                record = self._record(*self._places[key]) if key in self._places else None
                if record and record.startswith(key):
                    features[row].flat = np.frombuffer(record, "<f4", offset=_KEY_BYTES)
                    found[row] = True
        return features, found

    def write(self, keys: Sequence[bytes], features: NDArray[np.float32]) -> None:
        """Appends to this process's file."""
        records = [
            key + row.astype("<f4").tobytes() for key, row in zip(keys, features, strict=True)
        ]
        folder = self._folder()
        with self._lock:
            try:
                segment = self._own_segment(folder)
                segment.file.seek(segment.scanned)
                segment.file.write(b"".join(record + self._checksum(record) for record in records))
                segment.file.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot keep the front end's features in {folder or tempfile.gettempdir()}: "
                    f"{error.strerror}. Free some space, or set {FOLDER_VARIABLE} to a folder."
                ) from error
            self._scan(segment)

    def segment_of(self, key: bytes) -> Segment | None:
        """The file that a row is read from, if it is stored."""
        return self._places[key][0] if key in self._places else None

    def discard(self, segment: Segment) -> None:
        """Forgets a file's rows, and deletes it if that is allowed."""
        with self._lock:
            self._places = {key: at for key, at in self._places.items() if at[0] is not segment}
            self._own = {folder: own for folder, own in self._own.items() if own is not segment}
            self.checked.clear()
            segment.scanned = 2**62
            with contextlib.suppress(OSError):
                if segment.path:
                    segment.path.unlink()

    def _folder(self) -> Path | None:
        chosen = os.environ.get(FOLDER_VARIABLE) or next(filter(None, _folders), None)
        return Path(chosen).expanduser().resolve() / self._name if chosen else None

    def _own_segment(self, folder: Path | None) -> Segment:
        if folder not in self._own or (folder and not folder.exists()):
            path = folder and folder / f"{secrets.token_hex(8)}.rows"
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("x+b") if path else tempfile.TemporaryFile()  # noqa: SIM115
            self._own[folder] = Segment(self._files.enter_context(file), path)
            self._segments |= {path: self._own[folder]} if path else {}
        return self._own[folder]

    def _scan(self, segment: Segment) -> None:
        while segment.scanned + self._size <= os.fstat(segment.file.fileno()).st_size:
            record = self._record(segment, segment.scanned)
            if record:
                key = record[:_KEY_BYTES]
                # A row that has been compared with the front end must stay the one that is read.
                if key not in self._places or not self._record(*self._places[key]):
                    self._places[key] = segment, segment.scanned
            segment.scanned += self._size

    def _record(self, segment: Segment, start: int) -> bytes | None:
        """The key and the features, unless they are damaged."""
        segment.file.seek(start)
        stored = segment.file.read(self._size)
        record, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return record if checksum == self._checksum(record) else None

    def _checksum(self, record: bytes) -> bytes:
        return hashlib.sha256(self._name.encode() + record).digest()[:_CHECKSUM_BYTES]


@functools.lru_cache(maxsize=8)
def cache_of(digest: str, shape: tuple[int, ...]) -> FeatureCache:
    """This process's view of the features of one front end."""
    return FeatureCache(digest, shape)
