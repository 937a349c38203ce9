"""Refuses held-out examples that the model was trained on."""

from __future__ import annotations

import numpy as np

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.theorems.binomial import clopper_pearson
from tfpacbayes.certification.counted_examples import CountedExamples
from tfpacbayes.data.given import GivenGroups
from tfpacbayes.data.groups import GroupIds, group_ids, names_of
from tfpacbayes.data.sample import Fingerprints, Sample, fingerprints
from tfpacbayes.data.split import PriorSplit
from tfpacbayes.errors import CertificationError

_FALSE_ALARM = 1e-6
_FLATTERED = 0.01  # How often new examples are refused by chance.


def fingerprints_of_inputs(sample: Sample) -> Fingerprints:
    """Identifies each example, whatever its label."""
    found = (fingerprints(batch.x, np.zeros_like(batch.y)) for batch in sample.batches())
    return np.concatenate([np.empty(0, np.uint64), *found])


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
    if not may_be_chance(held_out, trained_on):
        raise CertificationError(
            f"{found}. That is too many for natural duplicates, as only "
            f"{_with_a_twin(trained_on):,} of the {len(trained_on):,} training examples equal "
            "another. Certify on examples that were set aside before training."
        )


def may_be_chance(new: Fingerprints, earlier: Fingerprints) -> bool:
    """Whether new examples equal an earlier one about as seldom as the earlier ones do."""
    by_chance = clopper_pearson(_with_a_twin(earlier), len(earlier), _FALSE_ALARM)
    unseen = int((~np.isin(new, earlier)).sum())
    return 1 - clopper_pearson(unseen, len(new), _FALSE_ALARM) <= by_chance


def _with_a_twin(prints: Fingerprints) -> int:
    _, counts = np.unique(prints, return_counts=True)
    return int(counts[counts > 1].sum())


def refuse_seen(
    held_out: CountedExamples,
    split: PriorSplit | None,
    training_groups: GivenGroups,
    *,
    has_training_data: bool,
) -> str:
    """Refuses groups that a model has seen, and examples that its own `split` knows of.

    Returns:
        The arguments that are missing for a full check, because the split is from an export.
    """
    sample = held_out.sample
    if training_groups is not None:
        _refuse_seen_groups(sample.groups, group_ids(training_groups))
        both = [names_of(groups, "groups") for groups in (sample.given_groups, training_groups)]
        group_ids(np.concatenate(both))  # Each side may have its own spelling of one name.
    if split is None:
        return ""
    _refuse_training_side(split, held_out)
    unchecked = {
        "training_data": not (has_training_data or len(split.fingerprints)),
        "training_groups": split.rest_groups and training_groups is None,
    }
    return " and ".join(f"{name}=" for name, is_needed in unchecked.items() if is_needed)


def refuse_flattered(found: Certificate, exported: Certificate | None, missing: str) -> None:
    """Raises CertificationError unless the error is no lower than the model's export observed.

    An export cannot recognise its training examples, but they would show by lowering the error.
    """
    from scipy import stats  # Slow to import, and seldom needed.

    why = "Their error cannot be compared with that of the export"
    if exported and (exported.decision, exported.grouped) == (found.decision, found.grouped):
        sizes = [one.sample_size for one in (found, exported)]
        wrong = [round(one.empirical_error * one.sample_size) for one in (found, exported)]
        # Fisher's exact test, on one side.
        if stats.hypergeom.cdf(wrong[0], sum(sizes), sum(wrong), sizes[0]) > _FLATTERED:
            return
        why = (
            f"The model errs on {found.empirical_error:.1%} of them, and on "
            f"{exported.empirical_error:.1%} of those that its export counted"
        )
    raise CertificationError(
        f"Some of these examples may be among those that the model was trained on, which an export "
        f"does not name. {why}. Pass {missing} to have that checked. If you know that they are all "
        "new, declare fitted_elsewhere=True."
    )


def _refuse_seen_groups(held_out: GroupIds | None, trained_on: GroupIds) -> None:
    """Raises CertificationError if the model has seen one of the groups."""
    if held_out is None:
        raise CertificationError("The model was trained on groups. Pass groups= for these too.")
    seen = len(np.intersect1d(held_out, trained_on))
    if seen:
        raise CertificationError(
            f"{seen:,} of the {len(np.unique(held_out)):,} groups are in the training data too, so "
            "the model has seen them. Set whole groups aside before training."
        )


def _refuse_training_side(split: PriorSplit, held_out: CountedExamples) -> None:
    """Raises CertificationError if a model from `load` remembers some of these examples."""
    if split.rest_groups:
        _refuse_seen_groups(held_out.sample.groups, split.groups)
    if split.mask and held_out.digest == split.mask.sample_digest:
        raise CertificationError(
            f"{split.size:,} of these examples overlap with the training data: they are the sample "
            "that the model was made from. Certify on new examples."
        )
    refuse_overlap(
        held_out.measured, split.fingerprints, natural_duplicates=held_out.natural_duplicates
    )
