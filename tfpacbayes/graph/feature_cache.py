"""Computes an encoder's features once for each distinct row, and reads them back.

Each process writes to an SQLite file of its own, and reads all that a folder holds. So runs can
share a folder, and `certify` can test and discard what each of them wrote. A row or a file that
cannot be read is computed again.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import math
import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm.auto import tqdm

from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.traced_encoder import TracedEncoder, encoder_of, encoder_rows

Features = NDArray[np.float32]
FORMAT_VERSION = 2
FOLDER_VARIABLE = "TFPACBAYES_CACHE"
_VALUES_AT_ONCE = 2**22
_ALONE = 4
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


@contextlib.contextmanager
def reading_cache(layers: Iterable[object], *, enabled: bool = True) -> Iterator[None]:
    """Has the encoders in these layers look their features up, in any model that holds them.

    A graph that is traced meanwhile calls Python, so it can be neither saved nor compiled by XLA.
    """
    held = (getattr(layer, "encoder", None) for layer in layers)
    before = {one: one.reads_cache for one in held if isinstance(one, TracedEncoder)}
    try:
        for encoder in before:
            encoder.reads_cache = enabled
        yield
    finally:
        for encoder, value in before.items():
            encoder.reads_cache = value


def features(encoder: TracedEncoder, x: np.ndarray, *, progress: bool | None = None) -> Features:
    """The features of an array of rows. A large result is on disk."""
    fill_cache(encoder, batches_of(x, encoder.input_shape), len(x), progress)
    found = Spool(encoder.output_shape, np.float32)
    size = max(map(math.prod, (encoder.input_shape, encoder.output_shape)))
    for rows in batches_of(x, encoder.input_shape, size):
        stored, is_stored = cache_of(encoder).read(keys_of(rows))
        if not is_stored.all():
            stored[~is_stored] = encoder.model.compute(rows[~is_stored])
        found.append(stored)
    return found.array()


def look_up(encoder: TracedEncoder, rows: tf.Tensor) -> tf.Tensor:
    """The features as a tensor. Those that the cache lacks are computed, but not stored."""

    def read(given: Inputs) -> tuple[Features, NDArray[np.bool_]]:
        return cache_of(encoder).read(keys_of(given))

    stored, found = tf.numpy_function(read, [tf.stop_gradient(rows)], [tf.float32, tf.bool])
    stored = tf.ensure_shape(stored, [None, *encoder.output_shape])
    missing = tf.where(~tf.ensure_shape(found, [None]))
    return tf.tensor_scatter_nd_update(stored, missing, encoder(tf.gather_nd(rows, missing)))


def fill_cache(
    encoder: TracedEncoder, batches: Iterable[Inputs], total: int | None, progress: bool | None
) -> None:
    """Computes and stores the features that the cache lacks, in calls of the largest size."""
    cache = cache_of(encoder)
    cache.open(os.environ.get(FOLDER_VARIABLE) or _default_folder.get())
    pending: dict[bytes, Inputs] = {}

    def compute() -> None:
        rows = np.stack(list(pending.values()))
        found = encoder.model.compute(rows)
        if not cache.seems_independent:  # So that nobody waits for a whole pass to be refused.
            check_alone(encoder, rows, found)
            cache.seems_independent = True
        cache.write(list(pending), found)
        bar.update(len(pending))
        pending.clear()

    hidden = None if progress is None else not progress
    title = f"Features of {encoder.title}"
    with tqdm(desc=title, total=total, unit=" examples", leave=False, disable=hidden) as bar:
        for rows in batches:
            for key, row in zip(keys_of(rows), rows, strict=True):
                if key in pending or cache.find(key):
                    bar.update()
                    continue
                pending[key] = row.copy()
                if len(pending) == encoder.rows_per_call:
                    compute()
        if pending:
            compute()


def check_alone(encoder: TracedEncoder, rows: Inputs, together: Features) -> None:
    """Raises CertificationError unless a few of a batch's rows have the same features alone."""
    some = np.unique(np.linspace(0, len(rows) - 1, _ALONE).astype(int))
    alone = np.concatenate([encoder.model.compute(rows[[i]]) for i in some])
    encoder.model.check_independence(alone, together, some)


def inputs_of_encoders(
    blueprint: Blueprint, apply: Callable[[int, Any], tf.Tensor]
) -> Iterator[tuple[TracedEncoder, Callable[[Inputs], Inputs]]]:
    """Each use of an encoder, with the function from the network's inputs to its own."""

    def rows(number: int, x: Inputs) -> Inputs:
        node = blueprint.nodes[number]
        spec, given = blueprint.layers[node.layer], tf.constant(x)
        with reading_cache(blueprint.layers):
            inputs = [blueprint.tensor(index, given, apply) for index in node.inputs]
        return np.asarray(encoder_rows(inputs, encoder_of(spec).input_shape))

    for number, node in enumerate(blueprint.nodes):
        if blueprint.layers[node.layer].kind == "Frozen":
            yield encoder_of(blueprint.layers[node.layer]), functools.partial(rows, number)


def batches_of(x: Any, shape: tuple[int, ...], floats_per_row: int = 0) -> Iterator[Inputs]:
    """An array in float32 parts of a bounded size."""
    size = max(1, _VALUES_AT_ONCE // (floats_per_row or math.prod(shape)))
    for start in range(0, len(x), size):
        yield np.asarray(x[start : start + size], np.float32).reshape(-1, *shape)


def keys_of(rows: Inputs) -> list[bytes]:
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

    def open(self, folder: str | Path | None) -> None:
        """Learns what other processes have stored in a folder, and writes there from now on."""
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
                f"Cannot keep the front end's features in {self._folder or 'a temporary file'}: "
                f"{error}. Free some space, or set {FOLDER_VARIABLE} to a folder."
            ) from error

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


def cache_of(encoder: TracedEncoder) -> FeatureCache:
    """Equal encoders share one, however often a network is traced or loaded."""
    return _cache_by_digest(encoder.digest, encoder.output_shape)


_cache_by_digest = functools.lru_cache(maxsize=8)(FeatureCache)
