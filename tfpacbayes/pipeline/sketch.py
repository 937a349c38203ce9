"""Recognises the rows of a data set after edits, from how often each value occurs.

Values are hashed into buckets. If a bucket holds a of one data set's m rows and b of another's n,
then (a n - b m)^2 / ((a + b) m n) is Pearson's term for that bucket. For independent samples the
terms sum to a chi-squared variable, or to more if the distributions differ. Shared rows cancel: the
mean term is 1 - 2 shared / (m + n). So the same rows are those whose counts agree too well.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.sample import Inputs, fingerprints
from tfpacbayes.data.schema import Column, slices, without_text
from tfpacbayes.data.spool import row_batches

Counts = NDArray[np.int64]
_BUCKETS_FOR_ROWS, _BUCKETS_FOR_A_COLUMN = 4096, 256
_MOST_COLUMNS = 128
_ORDERED_ROWS = 1024
_CHANCE = 1e-4  # That one comparison takes independent samples for the same rows.


@dataclasses.dataclass(frozen=True, eq=False)
class RowSketch:
    """It leaves out the labels, which get corrected and renamed, and whose counts may be planned.

    Attributes:
        names: Those of the columns.
        by_column: For each of them, the count in each bucket.
        by_row: The same for whole rows, first with their cells in order and then in any order.
        in_order: A digest of each column whose order of values no other data would have.
    """

    names: list[str]
    by_column: Counts
    by_row: Counts
    in_order: list[str]

    @classmethod
    def of(cls, x: Inputs, described: Sequence[Column] | None) -> RowSketch:
        """Images and the like have no columns, and those of an array are named by position."""
        width = x.shape[1] if x.ndim == 2 else 0
        named = described or [Column(str(position), False) for position in range(width)]
        plain = len(without_text(named))
        by_column = np.zeros((min(len(named), _MOST_COLUMNS), _BUCKETS_FOR_A_COLUMN), np.int64)
        by_row = np.zeros((2, _BUCKETS_FOR_ROWS), np.int64)
        for rows in (x[some] for some in row_batches(x)):
            no_labels = np.zeros(len(rows), int)
            ordered = fingerprints(rows, no_labels)
            texts = [fingerprints(rows[:, part], no_labels) for part in slices(named)[plain:]]
            cells = np.column_stack([_hashes(rows[:, :plain]) if named else ordered, *texts])
            hashes = [ordered, cells.sum(axis=1), *cells.T]
            for counts, hashed in zip([*by_row, *by_column], hashes, strict=False):
                counts += np.bincount((hashed % len(counts)).astype(int), minlength=len(counts))
        in_order = [_order_of(x[:, i]) for i in range(min(plain, _MOST_COLUMNS))]
        names = [column.name for column in named[:_MOST_COLUMNS]]
        return cls(names, by_column, by_row, list(filter(None, in_order)))

    def to_config(self) -> dict[str, Any]:
        """Describes it in plain JSON."""
        packed = zlib.compress(np.append(self.by_row, self.by_column).astype("<i8").tobytes())
        return {
            "names": self.names,
            "counts": base64.b64encode(packed).decode(),
            "in_order": self.in_order,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> RowSketch:
        """Undoes `to_config`."""
        counts = np.frombuffer(zlib.decompress(base64.b64decode(config["counts"])), "<i8")
        by_row, by_column = np.split(counts, [2 * _BUCKETS_FOR_ROWS])
        by_column = by_column.reshape(len(config["names"]), _BUCKETS_FOR_A_COLUMN)
        return cls(
            config["names"], by_column, by_row.reshape(2, _BUCKETS_FOR_ROWS), config["in_order"]
        )

    def shares_rows_with(self, other: RowSketch) -> bool:
        """Whether most of the smaller data set, in rows and columns, is in the other."""
        from scipy import optimize  # Slow to import, and a repeated run needs no comparison.

        if set(self.in_order) & set(other.in_order):  # Other columns of one file, however few.
            return True
        if any(_agree(self.by_row[[i]], other.by_row[[i]], [0], [0]) for i in (0, 1)):
            return True
        ours, theirs = self.by_column, other.by_column
        names = [name for name in self.names if name in other.names]
        these, those = ([one.names.index(name) for name in names] for one in (self, other))
        if _agree(ours, theirs, these, those):
            return True
        # Renamed columns are paired with the most similar, and that search is paid for.
        likeness = np.sqrt(ours) @ np.sqrt(theirs).T
        these, those = optimize.linear_sum_assignment(likeness, maximize=True)
        return _agree(ours, theirs, these, those, math.perm(max(likeness.shape), len(these)))


def _order_of(column: Inputs) -> str | None:
    """None for a column that is sorted or cycles, as those of unrelated files may do alike."""
    values = np.ascontiguousarray(column[:_ORDERED_ROWS], "<f4")
    steps = np.sign(np.diff(np.unique(values, return_inverse=True)[1])).astype(np.int8)
    is_irregular = len(zlib.compress(steps.tobytes())) > 20 + len(steps) / 10
    return hashlib.sha256(values.tobytes()).hexdigest()[:16] if is_irregular else None


def _hashes(values: Inputs) -> NDArray[np.uint64]:
    """Rounds to nearly four digits, as another file format may keep fewer than float32 does."""
    bits: Any = (np.add(values, 0, dtype=np.float32).view(np.uint32).astype(np.uint64) + 1024) >> 11
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # Those of SplitMix64.
        bits *= np.uint64(factor)
        bits ^= bits >> 31
    return np.asarray(bits, np.uint64)


def _agree(
    ours: Counts, theirs: Counts, these: Sequence[int], those: Sequence[int], pairings: int = 1
) -> bool:
    """Whether paired columns agree beyond chance, and well enough to share most of the rows."""
    if not len(these):
        return False
    a, b = ours[these].astype(float), theirs[those].astype(float)
    m, n, occupied = a[0].sum(), b[0].sum(), a + b > 0
    # Counts are whole numbers, so an exact tie is only so surprising.
    terms = ((a * n - b * m) ** 2 / (m * n) + 0.1 * occupied) / np.maximum(a + b, 1)
    freedom = occupied.sum(axis=1) - 1
    # One column that was replaced must not outweigh all the others.
    statistic = np.minimum(terms.sum(axis=1), freedom + 4 * np.sqrt(2 * freedom))
    gain, total = (freedom - statistic).sum(), freedom.sum()
    # A column weighs as much as it has values, and one without a partner shares nothing.
    weight = max(total, min(np.count_nonzero(one) - len(one) for one in (ours, theirs)))
    if gain * (m + n) <= weight * min(m, n):
        return False
    # Chernoff's bound on the lower tail of chi-squared.
    log_chance = (gain + total * math.log1p(-gain / total)) / 2
    return bool(log_chance + math.log(pairings) < math.log(_CHANCE))
