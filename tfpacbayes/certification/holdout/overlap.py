"""Refuses held-out examples that the model was trained on."""

from __future__ import annotations

import numpy as np

from tfpacbayes.bounds.theorems.binomial import clopper_pearson
from tfpacbayes.certification.census import Census
from tfpacbayes.data.fingerprints import Fingerprints, fingerprints
from tfpacbayes.data.given import GivenGroups
from tfpacbayes.data.groups import GroupIds, group_ids, names_of
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.errors import CertificationError

_FALSE_ALARM = 1e-6


def fingerprints_of(sample: Sample, *, with_labels: bool) -> Fingerprints:
    """Identifies each example, or else its inputs alone."""
    found = [np.empty(0, np.uint64)]
    for batch in sample.batches():
        found.append(fingerprints(batch.x, batch.y if with_labels else np.zeros_like(batch.y)))
    return np.concatenate(found)


def refuse_overlap(
    held_out: Fingerprints, trained_on: Fingerprints, *, natural_duplicates: bool
) -> None:
    """Raises CertificationError if both hold an example, and that is no declared coincidence."""
    overlap = int(np.isin(held_out, trained_on).sum())
    if not overlap:
        return
    found = f"{overlap:,} of the {len(held_out):,} examples overlap with the training data"
    if not natural_duplicates:
        raise CertificationError(
            f"{found}, so the model has seen them. Certify on examples that were set aside before "
            "training. If independent examples can be equal, as with a few discrete features, pass "
            "natural_duplicates=True (in the shell, --natural_duplicates)."
        )
    # A new example meets an equal one by chance about as often as a training example does.
    _, counts = np.unique(trained_on, return_counts=True)
    with_a_twin = int(counts[counts > 1].sum())
    by_chance = clopper_pearson(with_a_twin, len(trained_on), _FALSE_ALARM)
    if 1 - clopper_pearson(len(held_out) - overlap, len(held_out), _FALSE_ALARM) > by_chance:
        raise CertificationError(
            f"{found}. That is too many for natural duplicates, as only {with_a_twin:,} of the "
            f"{len(trained_on):,} training examples equal another. Certify on examples that were "
            "set aside before training."
        )


def refuse_seen(
    held_out: Census,
    split: PriorSplit | None,
    training_groups: GivenGroups,
    *,
    has_training_data: bool,
    fitted_elsewhere: bool,
) -> tuple[str, ...]:
    """Refuses groups that a model has seen, and examples that its own `split` knows of.

    Returns:
        For the certificate, the declaration that stands in for a check.
    """
    sample = held_out.sample
    if training_groups is not None:
        refuse_seen_groups(sample.groups, group_ids(training_groups))
        both = [names_of(groups, "groups") for groups in (sample.given_groups, training_groups)]
        group_ids(np.concatenate(both))  # Each side may have its own spelling of one name.
    if split is None:
        return ()
    refuse_training_side(split, held_out)
    unchecked = {
        "training_data": not (has_training_data or len(split.fingerprints)),
        "training_groups": split.rest_groups and training_groups is None,
    }
    remedy = " and ".join(f"{name}=" for name, is_needed in unchecked.items() if is_needed)
    if not remedy:
        return ()
    units = "groups" if split.rest_groups else "examples"
    if not fitted_elsewhere:
        raise CertificationError(
            f"An export does not name the {units} that its model was trained on, so these may be "
            f"among them, and the bound would be false. Pass {remedy} to have that checked. If you "
            f"know that these {units} are all new, declare fitted_elsewhere=True."
        )
    return (f"As declared, the model was fitted on none of these {units}. That was not checked.",)


def refuse_seen_groups(held_out: GroupIds | None, trained_on: GroupIds) -> None:
    """Raises CertificationError if the model has seen one of the groups."""
    if held_out is None:
        raise CertificationError("The model was trained on groups. Pass groups= for these too.")
    seen = len(np.intersect1d(held_out, trained_on))
    if seen:
        raise CertificationError(
            f"{seen:,} of the {len(np.unique(held_out)):,} groups are in the training data too, so "
            "the model has seen them. Set whole groups aside before training."
        )


def refuse_training_side(split: PriorSplit, held_out: Census) -> None:
    """Raises CertificationError if a model from `load` remembers some of these examples."""
    if split.rest_groups:
        refuse_seen_groups(held_out.sample.groups, split.groups)
    if split.mask and held_out.digest == split.mask.sample_digest:
        raise CertificationError(
            f"{split.size:,} of these examples overlap with the training data: they are the sample "
            "that the model was made from. Certify on new examples."
        )
    refuse_overlap(
        held_out.measured, split.fingerprints, natural_duplicates=held_out.natural_duplicates
    )
