"""What a model takes and returns, and what each float32 value of a row stands for.

A `Schema` is found once, when the training data is read. It is stored with the model, and every
reader applies it to later data.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Final, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpacbayes.data.conventions import Conventions, Notation
from tfpacbayes.errors import CertificationError

# Finite, so that it passes the checks that every other input does.
MISSING = float(np.finfo(np.float32).min)
# Cells that mean "missing", in any letter case and with any spaces around them.
MISSING_MARKERS = ("", "?", "-", "na", "n/a", "#n/a", "nan", "null", "<na>")
CODES = 2**24  # float32 holds every integer below this.
TEXT: Final = "text"
TEXT_WIDTH = 1024  # The values that hold one text; see `text_rows`.
TEXT_CODE_WIDTH = 3  # Each of these values holds 24 bits of a text's SHA-256; see `TextCodes`.

Kind = bool | Literal["text"]
NamedShapes = tuple[tuple[str, tuple[int, ...]], ...]


class _StoredColumn(NamedTuple):
    name: str
    categorical: Kind


class Column(_StoredColumn):
    """One feature of a table. It is stored, compared and unpacked as the pair of name and type.

    Columns of text come last, so any other has the same position in a row as among the columns.

    Attributes:
        name: As in the table's header.
        categorical: False for numbers, True for categories, and `TEXT` for free text.
        spellings: For categories that a reader has seen, rows of a text's code and the code of
            another spelling of it. They tell of single rows, so no model stores them.
        notation: How it was written, if a reader has seen it.
    """

    spellings: NDArray[np.float32] = np.zeros((0, 2), np.float32)
    notation: Notation | None = None

    def __new__(
        cls,
        name: str,
        categorical: Kind,
        spellings: ArrayLike = (),
        notation: Notation | None = None,
    ) -> Column:
        """Only the first two arguments are items of the tuple."""
        column = super().__new__(cls, name, categorical)
        column.spellings = np.array(spellings, np.float32).reshape(-1, 2)
        column.notation = notation
        return column

    @property
    def is_text(self) -> bool:
        """Whether it holds free text."""
        return self.categorical == TEXT


def as_columns(pairs: Iterable[tuple[str, Kind]]) -> tuple[Column, ...]:
    """The columns that a user or a file gives as pairs."""
    columns = tuple(pair if isinstance(pair, Column) else _as_column(*pair) for pair in pairs)
    if any(a.is_text and not b.is_text for a, b in itertools.pairwise(columns)):
        raise ValueError("Expected the columns of text after all others. Move them to the end.")
    return columns


def _as_column(name: str, kind: Kind) -> Column:
    return Column(str(name), TEXT if kind == TEXT else bool(kind))


def without_text(columns: Sequence[Column] | None) -> tuple[Column, ...]:
    """The columns of numbers and categories, which are the first values of a row."""
    return tuple(column for column in columns or () if not column.is_text)


def has_text(columns: Sequence[Column] | None) -> bool:
    """Whether any column holds free text."""
    return any(column.is_text for column in columns or ())


def slices(columns: Sequence[Column]) -> list[slice]:
    """Where each column lies in a row."""
    ends = itertools.accumulate((TEXT_WIDTH if c.is_text else 1 for c in columns), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]


def row_width(columns: Sequence[Column]) -> int:
    """How many values a row has."""
    return slices(columns)[-1].stop


def are_codes(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each value is the code of some category."""
    return (values == MISSING) | ((values % 1 == 0) & (np.abs(values) < CODES))


class TextCodes:
    """Lets a model's string inputs travel in float32 rows, to be counted and compared like others.

    It gives each text a code that depends on it alone, and remembers the text behind each code.

    Attributes:
        names: The inputs that hold text.
    """

    def __init__(self, names: Iterable[str], texts: Iterable[bytes] = ()) -> None:
        self.names = frozenset(names)
        self._texts: dict[tuple[int, ...], bytes] = {}
        for text in texts:
            self._code(text)

    @property
    def texts(self) -> list[bytes]:
        """All that it has given a code, sorted."""
        return sorted(self._texts.values())

    def encode(self, texts: ArrayLike) -> NDArray[np.float32]:
        """The codes of an array of texts, along one more axis."""
        cells = np.asarray(texts, object)
        codes = [self._code(cell) for cell in cells.flat]
        return np.array(codes, np.float32).reshape(*cells.shape, TEXT_CODE_WIDTH)

    def decode(self, codes: NDArray[np.float32]) -> NDArray[np.object_]:
        """Undoes `encode`. Any other numbers give one fixed word."""
        keys = codes.reshape(-1, TEXT_CODE_WIDTH).astype(np.int64).tolist()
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
        starts = range(0, 3 * TEXT_CODE_WIDTH, 3)
        code = tuple(int.from_bytes(digest[start : start + 3], "little") for start in starts)
        self._texts[code] = text
        return code


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """What a model takes and returns. A reader follows what is given here, and infers the rest.

    Attributes:
        input_shape: The shape of one row.
        inputs: For several inputs, the name and the shape of each. A row holds them flattened.
        columns: For a table, what each value of a row is.
        class_names: The labels, in the order of the model's outputs, if they are names.
        frame_columns: For one plain input, the columns of the DataFrame that it was fitted on.
        text: If some inputs hold text, what stands for it in a row.
        image_side: Without an `input_shape`, the longest side that image files may keep.
        conventions: How its training data was laid out and written.
    """

    input_shape: tuple[int, ...] | None = None
    inputs: NamedShapes | None = None
    columns: tuple[Column, ...] | None = None
    class_names: tuple[str, ...] | None = None
    frame_columns: tuple[str, ...] | None = None
    text: TextCodes | None = None
    image_side: int | None = None
    conventions: Conventions = dataclasses.field(default_factory=Conventions, repr=False)

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The names by which a table's columns are found, if the model knows any."""
        return tuple(name for name, _ in self.columns) if self.columns else self.frame_columns

    @property
    def table_columns(self) -> tuple[Column, ...] | None:
        """The columns that the model takes from a table, in any way, if it knows their names."""
        if self.columns or not (self.inputs or self.frame_columns):
            return self.columns
        texts = self.text.names if self.text else ()
        if self.inputs is None:
            return tuple(Column(name, bool(texts)) for name in self.frame_columns or ())
        sizes = (math.prod(shape[:-1] if name in texts else shape) for name, shape in self.inputs)
        if any(size != 1 for size in sizes):
            return None
        return tuple(Column(name, name in texts) for name, _ in self.inputs)

    @property
    def plain_width(self) -> int:
        """How many numbers or strings its one input takes for each example."""
        return math.prod(self.input_shape or ()) // (TEXT_CODE_WIDTH if self.text else 1)


def fits(shape: tuple[int, ...], input_shape: tuple[int, ...]) -> bool:
    """Whether two shapes differ at most by axes of length one, such as a grey channel."""
    return [size for size in shape if size != 1] == [size for size in input_shape if size != 1]
