"""Lets text travel in float32 rows, so that it is counted and compared like any other input."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.errors import CertificationError

WIDTH = 3  # Each value holds 24 bits of a text's SHA-256.


class TextCodes:
    """Gives each text a code that depends on it alone, and remembers the text behind each code.

    Attributes:
        names: The inputs that hold text.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)
        self._texts: dict[tuple[int, ...], bytes] = {}

    def encode(self, texts: ArrayLike) -> NDArray[np.float32]:
        """The codes of an array of texts, along one more axis."""
        cells = np.asarray(texts, object)
        codes = [self._code(cell) for cell in cells.flat]
        return np.array(codes, np.float32).reshape(*cells.shape, WIDTH)

    def decode(self, codes: NDArray[np.float32]) -> NDArray[np.object_]:
        """Undoes `encode`. Any other numbers give one fixed word."""
        keys = codes.reshape(-1, WIDTH).astype(np.int64).tolist()
        texts = [self._texts.get(tuple(key), b"text") for key in keys]
        return np.array(texts, object).reshape(codes.shape[:-1])

    def _code(self, cell: object) -> tuple[int, ...]:
        if not isinstance(cell, str | bytes):
            raise CertificationError(
                f"The model takes text in {sorted(self.names)}, but an example has {cell!r} there. "
                "Pass strings, and an empty one where a text is missing."
            )
        text = cell if isinstance(cell, bytes) else cell.encode("utf-8", "backslashreplace")
        digest = hashlib.sha256(text).digest()
        code = tuple(int.from_bytes(digest[3 * i : 3 * i + 3], "little") for i in range(WIDTH))
        self._texts[code] = text
        return code
