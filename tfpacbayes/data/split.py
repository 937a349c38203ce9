"""Which examples a learned prior has seen, recorded by content and not by row number."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Fingerprints, digest, in_groups

Rows = NDArray[np.bool_]


class Mask(NamedTuple):
    """Finds a split again in its whole sample, and says nothing to whoever lacks any of that.

    Attributes:
        sample_digest: The digest of the whole sample.
        bits: In base64, whether each example is the prior's, in the order of the fingerprints.
            They are enciphered by the whole sample, or a bit's place would hint at its example.
        disjoint: Whether no example of the rest equals one of the prior's.
    """

    sample_digest: str
    bits: str
    disjoint: bool

    @classmethod
    def of(cls, prints: Fingerprints, for_prior: Rows, groups: GroupIds | None) -> Mask:
        """The mask of a sample, whatever its order."""
        named = in_groups(prints, groups)
        bits = np.packbits(for_prior[np.lexsort([for_prior, named])]) ^ _key_stream(named)
        disjoint = not np.isin(prints[~for_prior], prints[for_prior]).any()
        return cls(digest(named), _as_text(bits.tobytes()), disjoint)

    def for_prior(self, named: Fingerprints) -> Rows:
        """Which examples of the whole sample are the prior's. Of equal ones, it may be any."""
        bits = np.frombuffer(_as_bytes(self.bits), np.uint8) ^ _key_stream(named)
        found = np.empty(len(named), bool)
        found[np.argsort(named)] = np.unpackbits(bits, count=len(named))
        return found


@dataclasses.dataclass(frozen=True)
class PriorSplit:
    """A sample split in two: the prior's part, and the rest that a certificate may count.

    Attributes:
        size: How many examples the prior has seen.
        rest_digest: The digest of the others.
        rest_size: Their number.
        natural_duplicates: Only with this declaration may the sample hold equal examples.
        rest_groups: The number of their groups, if the sample was split by group.
        packed_fingerprints: The prior's examples. An export leaves them out.
        packed_groups: Likewise, its groups.
        mask: What an export holds in their place. A split from an older file has none.
        prior_hashes: A certificate's hash of the prior covers the fingerprints. For a split that
            has lost them, this leads to that hash from the one without them.
    """

    size: int
    rest_digest: str
    rest_size: int
    natural_duplicates: bool
    rest_groups: int = 0
    packed_fingerprints: bytes = dataclasses.field(default=b"", repr=False)
    packed_groups: bytes = dataclasses.field(default=b"", repr=False)
    mask: Mask | None = dataclasses.field(default=None, repr=False, compare=False)
    prior_hashes: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        prints: Fingerprints,
        for_prior: Rows,
        natural_duplicates: bool,
        groups: GroupIds | None = None,
    ) -> PriorSplit:
        """Records which examples of a sample are the prior's."""
        rest = in_groups(prints, groups)[~for_prior]
        return cls(
            int(for_prior.sum()),
            digest(rest),
            len(rest),
            natural_duplicates,
            0 if groups is None else len(np.unique(groups[~for_prior])),
            _sorted_bytes(prints[for_prior]),
            b"" if groups is None else _sorted_bytes(np.unique(groups[for_prior])),
            Mask.of(prints, for_prior, groups),
        )

    @property
    def groups(self) -> GroupIds:
        """The prior's groups. There are none if it was split by row, or is from an export."""
        return np.frombuffer(self.packed_groups, "<u8")

    @property
    def rest_units(self) -> int:
        """How many groups are left for a certificate, or else how many rows."""
        return self.rest_groups or self.rest_size

    @property
    def fingerprints(self) -> Fingerprints:
        """The prior's examples, sorted. There are none if the split is from an export."""
        return np.frombuffer(self.packed_fingerprints, "<u8")

    def anonymous(self) -> PriorSplit:
        """The same split, without anything by which one example or group could be recognised."""
        return dataclasses.replace(self, packed_fingerprints=b"", packed_groups=b"")

    def to_config(self) -> dict[str, Any]:
        """Identifies the split in plain JSON. Stored hashes and checkpoints depend on it."""
        config = {
            "rest_digest": self.rest_digest,
            "rest_size": self.rest_size,
            "natural_duplicates": self.natural_duplicates,
            **({"rest_groups": self.rest_groups} if self.rest_groups else {}),
        }
        packed = {
            "prior_fingerprints": self.packed_fingerprints,
            "prior_groups": self.packed_groups,
        }
        known = {name: _as_text(values) for name, values in packed.items() if values}
        mask = self.mask and self.mask._asdict()
        return {**config, **known} if known else {**config, "size": self.size, "mask": mask}

    def to_full_config(self) -> dict[str, Any]:
        """All of it, in plain JSON."""
        return {
            **self.to_config(),
            "mask": self.mask and self.mask._asdict(),
            "prior_hashes": self.prior_hashes,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> PriorSplit:
        """Undoes `to_full_config`."""
        packed = _as_bytes(config.get("prior_fingerprints", ""))
        return cls(
            len(packed) // 8 or config["size"],
            config["rest_digest"],
            config["rest_size"],
            config["natural_duplicates"],
            config.get("rest_groups", 0),
            packed,
            _as_bytes(config.get("prior_groups", "")),
            Mask(**config["mask"]) if config.get("mask") else None,
            config.get("prior_hashes", {}),
        )


def _key_stream(named: Fingerprints) -> NDArray[np.uint8]:
    """A bit for each example. It is another hash than `digest`, which does not give it away."""
    return np.frombuffer(
        hashlib.shake_256(_sorted_bytes(named)).digest((len(named) + 7) // 8), np.uint8
    )


def _sorted_bytes(values: NDArray[np.uint64]) -> bytes:
    return np.sort(values).astype("<u8").tobytes()


def _as_text(values: bytes) -> str:
    return base64.b64encode(values).decode()


def _as_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


class Remover:
    """Takes a multiset of examples out of a stream: each as often as it is listed, no more."""

    def __init__(self, prints: Fingerprints) -> None:
        self._prints, self._left = np.unique(prints, return_counts=True)

    def keep(self, prints: Fingerprints) -> NDArray[np.bool_]:
        """Returns which rows of the next batch remain."""
        kept = np.ones(len(prints), bool)
        if len(self._prints):
            places = np.searchsorted(self._prints, prints).clip(max=len(self._prints) - 1)
            for row in np.flatnonzero(self._prints[places] == prints):
                if self._left[places[row]]:
                    self._left[places[row]] -= 1
                    kept[row] = False
        return kept
