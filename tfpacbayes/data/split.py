"""Which examples a learned prior has seen, recorded by content and not by row number."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.fingerprints import Fingerprints, digest, in_groups
from tfpacbayes.data.groups import GroupIds


@dataclasses.dataclass(frozen=True)
class PriorSplit:
    """A sample split in two: the prior's part, and the rest that a certificate may count."""

    packed_fingerprints: bytes = dataclasses.field(repr=False)
    rest_digest: str
    rest_size: int
    natural_duplicates: bool  # Only with this declaration may the sample hold equal examples.
    # If it was split by group: the prior's groups, and the number of the others.
    packed_groups: bytes = dataclasses.field(default=b"", repr=False)
    rest_groups: int = 0

    @classmethod
    def of(
        cls,
        prints: Fingerprints,
        for_prior: NDArray[np.bool_],
        natural_duplicates: bool,
        groups: GroupIds | None = None,
    ) -> PriorSplit:
        """Records the split of a sample by a mask."""
        rest = in_groups(prints, groups)[~for_prior]
        split = cls(_packed(prints[for_prior]), digest(rest), len(rest), natural_duplicates)
        if groups is None:
            return split
        seen, unseen = np.unique(groups[for_prior]), np.unique(groups[~for_prior])
        return dataclasses.replace(split, packed_groups=_packed(seen), rest_groups=len(unseen))

    @property
    def groups(self) -> GroupIds:
        """The prior's groups. There are none if the sample was split by row."""
        return np.frombuffer(self.packed_groups, "<u8")

    @property
    def size(self) -> int:
        """How many examples the prior has seen."""
        return len(self.fingerprints)

    @property
    def rest_units(self) -> int:
        """How many groups are left for a certificate, or else how many rows."""
        return self.rest_groups or self.rest_size

    @property
    def fingerprints(self) -> Fingerprints:
        """The prior's examples, sorted."""
        return np.frombuffer(self.packed_fingerprints, "<u8")

    def to_config(self) -> dict[str, Any]:
        """Describes the split in plain JSON."""
        by_group = {
            "prior_groups": base64.b64encode(self.packed_groups).decode(),
            "rest_groups": self.rest_groups,
        }
        return {
            "prior_fingerprints": base64.b64encode(self.packed_fingerprints).decode(),
            "rest_digest": self.rest_digest,
            "rest_size": self.rest_size,
            "natural_duplicates": self.natural_duplicates,
            **(by_group if self.rest_groups else {}),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> PriorSplit:
        """Undoes `to_config`."""
        packed = base64.b64decode(config["prior_fingerprints"], validate=True)
        return cls(
            packed,
            config["rest_digest"],
            config["rest_size"],
            config["natural_duplicates"],
            base64.b64decode(config.get("prior_groups", ""), validate=True),
            config.get("rest_groups", 0),
        )


def _packed(values: NDArray[np.uint64]) -> bytes:
    return np.sort(values).astype("<u8").tobytes()


def random_mask(size: int, chosen: int, seed: int) -> NDArray[np.bool_]:
    """Chooses units by a seeded shuffle. It must not look at the data, so it cannot stratify."""
    return np.random.RandomState(seed).permutation(size) < chosen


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
