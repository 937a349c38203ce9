"""Tells the equal rows that real data sets hold from data that was repeated or oversampled."""

from __future__ import annotations

import numpy as np

from tfpacbayes.data.fingerprints import Fingerprints, in_groups
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import Labels
from tfpacbayes.errors import CertificationError

# The count is pessimistic whatever the share of copies. Beyond these it would be of no use, and
# the data is more likely a mistake.
_USUAL_SHARE = 0.05
_LARGEST_SHARE = 0.2
_LARGEST_SHARE_OF_A_CLASS = 0.4
_NEARLY_ALL = 0.75


def copies_among(prints: Fingerprints, groups: GroupIds | None) -> Fingerprints:
    """Each example that repeats an earlier one. With groups, only one of another group."""
    if groups is not None:
        prints = prints[np.unique(in_groups(prints, groups), return_index=True)[1]]
    return np.delete(prints, np.unique(prints, return_index=True)[1])


def refuse_repeated(prints: Fingerprints, labels: Labels, groups: GroupIds | None) -> None:
    """Raises CertificationError if the data, a stretch or a class of it is plainly repeated."""
    copies = copies_among(prints, groups)
    if len(copies) <= _USUAL_SHARE * len(prints):
        return
    labels = labels if labels.dtype.kind == "i" else np.zeros(len(labels), int)  # As one class.
    explained = max(_in_oversampled_classes(copies, prints, labels), _in_repeated_runs(prints))
    if len(copies) > _LARGEST_SHARE * len(prints) or explained > _NEARLY_ALL * len(copies):
        raise CertificationError(
            f"The data is repeated: {len(copies):,} of {len(prints):,} examples are copies. Copies "
            "are no evidence. Pass each example once, without repeat() or oversampling. If "
            "independent examples can be equal, as with a few discrete features, pass "
            "natural_duplicates=True (in the shell, --natural_duplicates)."
        )


def _in_oversampled_classes(copies: Fingerprints, prints: Fingerprints, labels: Labels) -> int:
    order = np.argsort(prints)
    their_labels = labels[order[np.searchsorted(prints, copies, sorter=order)]]
    by_class = np.bincount(their_labels, minlength=labels.max() + 1)
    return int(by_class[by_class > _LARGEST_SHARE_OF_A_CLASS * np.bincount(labels)].sum())


def _in_repeated_runs(prints: Fingerprints) -> int:
    """How many examples follow the same other example as they did before."""
    pairs = (3 * prints[:-1] + prints[1:])[prints[:-1] != prints[1:]]
    return len(pairs) - len(np.unique(pairs))
