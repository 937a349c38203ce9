"""Decides which examples a certificate may count, and refuses data that is not a sample."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.data.datasets import tf_data
from tfpacbayes.data.fingerprints import Fingerprints, digest, fingerprints
from tfpacbayes.data.sample import Batch, Sample
from tfpacbayes.data.split import PriorSplit, Remover
from tfpacbayes.errors import CertificationError

# Real data sets hold a few equal rows. More than this share suggests repeating or oversampling.
_MAX_SHARE_OF_COPIES = 0.05
# A stream that does not state its length is taken to be endless beyond this.
_MAX_UNSTATED_LENGTH = 10_000_000
_REMEDY_FOR_COPIES = (
    "Pass each example once, without repeat() or oversampling. If independent examples can be "
    "equal, as with a few discrete features, pass natural_duplicates=True (in the shell, "
    "--natural_duplicates)."
)
_NONE: Fingerprints = np.empty(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class Census:
    """The examples to measure: all but the prior's split.

    Attributes:
        sample: The data as it was given.
        left_out: The prior's examples among them.
        rows: How many are measured.
        size: How many count as n. A copy may be an accident or a coincidence; measuring it
            without counting it is pessimistic in both cases.
        digest: The digest of those measured.
        natural_duplicates: Whether copies were declared to be coincidences, and so count.
        forfeits: How many distinct ones equal an example of the prior's, without that
            declaration. They do not count as n, and each counts as one more mistake.
        copies: How many of all the examples repeat another.
        class_counts: How many of all the examples each class has.
    """

    sample: Sample
    left_out: Fingerprints
    rows: int
    size: int
    digest: str
    natural_duplicates: bool
    forfeits: int = 0
    copies: int = 0
    class_counts: tuple[int, ...] = ()

    def counted_error(self, mistakes: float, passes: int) -> float:
        """The error that a certificate states, given the mistakes made in so many passes."""
        return min(1.0, (float(mistakes) + self.forfeits * passes) / (self.size * passes))

    def batches(self) -> Iterator[Batch]:
        """Reads the examples again, and raises at the end if they were not the same."""
        remover, seen, count = Remover(self.left_out), [_NONE], 0
        for batch in self.sample.batches():
            prints = fingerprints(batch.x, batch.y)
            kept = remover.keep(prints)
            seen.append(prints[kept])
            count += len(seen[-1])
            if count > self.rows:
                break
            if kept.any():
                yield batch.select(kept)
        if digest(np.concatenate(seen)) != self.digest:
            raise CertificationError(
                "The data changed between two readings: it is randomly augmented or subsampled, "
                "drops a shuffled remainder, or can be read only once. Certify on a fixed set of "
                "the original examples."
            )


def take_census(sample: Sample, split: PriorSplit | None, *, natural_duplicates: bool) -> Census:
    """Reads the sample once, keeping eight bytes of each example."""
    natural_duplicates = bool(natural_duplicates or (split and split.natural_duplicates))
    prints, counts = _read_fingerprints(sample, natural_duplicates)
    distinct = np.unique(prints)
    copies = len(prints) - len(distinct)
    left_out = _NONE
    if split and digest(prints) != split.rest_digest:
        rest = prints[Remover(split.fingerprints).keep(prints)]
        # Anything but the recorded rest could hide the prior's examples, slightly changed.
        if digest(rest) != split.rest_digest or len(prints) - len(rest) != len(split.fingerprints):
            raise CertificationError(_not_the_rest(prints, rest, split))
        prints, distinct, left_out = rest, np.unique(rest), split.fingerprints
    rows = size = len(prints)
    forfeits = 0
    if not natural_duplicates:
        if split:  # It has passed the test for many copies as a whole.
            forfeits = int(np.isin(distinct, split.fingerprints).sum())
        else:
            refuse_many_copies(rows, len(distinct))
        size = len(distinct) - forfeits
    census = Census(
        sample, left_out, rows, size, digest(prints), natural_duplicates, forfeits, copies, counts
    )
    if size < MIN_SAMPLE_SIZE:
        raise CertificationError(
            f"Too few examples: {size} can be counted, and the theorem needs {MIN_SAMPLE_SIZE}. "
            "A useful bound takes hundreds."
        )
    return census


def _read_fingerprints(
    sample: Sample, natural_duplicates: bool
) -> tuple[Fingerprints, tuple[int, ...]]:
    may_be_endless = False
    if sample.dataset is not None:
        violations = tf_data.violations(sample.dataset)
        if violations:
            raise CertificationError(*violations)
        may_be_endless = not tf_data.has_known_length(sample.dataset)
    parts, count, next_check = [_NONE], 0, 2**14
    counts = np.zeros(sample.classes, np.int64)
    for x, y in sample.batches():
        parts.append(fingerprints(x, y))
        count += len(y)
        counts += np.bincount(y, minlength=sample.classes)
        if may_be_endless and count > _MAX_UNSTATED_LENGTH:
            raise CertificationError(
                f"The dataset seems endless: it has passed {_MAX_UNSTATED_LENGTH:,} examples. If "
                "it does end, state its length with tf.data.experimental.assert_cardinality."
            )
        if may_be_endless and not natural_duplicates and count >= next_check:
            next_check *= 2
            distinct = len(np.unique(np.concatenate(parts)))
            if distinct < count / 2:
                refuse_many_copies(count, distinct)
    return np.concatenate(parts), tuple(counts.tolist())


def refuse_many_copies(rows: int, distinct: int) -> None:
    """Raises CertificationError if more rows are copies than real data sets hold."""
    if rows - distinct > _MAX_SHARE_OF_COPIES * rows:
        raise CertificationError(
            f"The data is repeated: {rows - distinct:,} of {rows:,} examples are copies. Copies "
            f"are no evidence. {_REMEDY_FOR_COPIES}"
        )


def _not_the_rest(prints: Fingerprints, rest: Fingerprints, split: PriorSplit) -> str:
    prior_size = len(split.fingerprints)
    overlap = int(np.isin(prints, split.fingerprints).sum())
    if not overlap or (overlap == prior_size and len(rest)):
        problem = "This is not the data that learn_prior split, so overlap cannot be ruled out"
    else:
        problem = f"{overlap:,} of these examples overlap with the prior's split of {prior_size:,}"
    return (
        f"{problem}. Pass exactly the {prior_size + split.rest_size:,} examples that learn_prior "
        "was given, in any order and with the same preprocessing; the prior's are left out for you."
    )
