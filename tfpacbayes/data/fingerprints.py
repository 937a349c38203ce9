"""Eight bytes that identify an example, and a digest of a sample that ignores its order."""

from __future__ import annotations

import hashlib

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Inputs, Labels, rounded

Fingerprints = NDArray[np.uint64]


def fingerprints(x: Inputs, y: Labels) -> Fingerprints:
    """The first eight bytes of the SHA-256 of each example's float32 values and label."""
    rows = np.empty((len(x), x[0].size + 1 if len(x) else 1), "<f4")
    # Adding zero turns -0.0 into 0.0.
    np.add(x.reshape(len(x), rows.shape[1] - 1), 0, out=rows[:, :-1])
    rows[:, -1] = rounded(y) + 0
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), "<u8")


def in_groups(prints: Fingerprints, groups: GroupIds | None) -> Fingerprints:
    """Fingerprints that also say which group each example is in."""
    return prints if groups is None else prints ^ groups


def digest(prints: Fingerprints) -> str:
    """The SHA-256 of a multiset of examples. Readers differ in the order that they return."""
    return hashlib.sha256(np.sort(prints).astype("<u8").tobytes()).hexdigest()
