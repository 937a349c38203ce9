"""Decides which examples a certificate may count, and reads them again for the predictor.

This is where n comes from. Data that is not a sample is refused: repeated, endless, changing
between two readings, or not the data that the prior was split from.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tqdm.auto import tqdm

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.bounds.measures.measure import Measure, SampleOutline, SliceValues
from tfpacbayes.bounds.outcomes import Decision, Outcomes, Predictions
from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.checks import checked_declaration
from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.groups import (
    FEWEST_ROWS,
    MISSING_SLICE,
    NO_NAMES,
    GroupIds,
    commonest,
    names_of,
    sorted_distinct,
    take_groups,
    unit_numbers,
)
from tfpacbayes.data.names import class_number
from tfpacbayes.data.sample import (
    Batch,
    Fingerprints,
    Inputs,
    Labels,
    Sample,
    digest,
    fingerprints,
    in_groups,
    round_labels,
)
from tfpacbayes.data.schema import Schema
from tfpacbayes.data.split import Mask, PriorSplit, Remover
from tfpacbayes.errors import CertificationError

# A stream that does not state its length is taken to be endless beyond this.
_MAX_UNSTATED_LENGTH = 10_000_000
_DRAWS_FOR_A_GROUP = 100
_MOST_PREDICTIONS = 20_000_000
_OTHER_DATA = "This is not the data that learn_prior split, so overlap cannot be ruled out"
_NONE: Fingerprints = np.empty(0, np.uint64)
# The count is pessimistic whatever the share of copies. Beyond these shares it would be of no
# use, and the data is more likely a mistake.
_USUAL_SHARE = 0.05
_LARGEST_SHARE = 0.2
_LARGEST_SHARE_OF_A_CLASS = 0.4
_NEARLY_ALL = 0.75

# Predicts a batch once for each pass, and yields the passes a few at a time to bound memory.
PredictBatch = Callable[[Inputs], Iterable[Predictions]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountedExamples:
    """The examples to measure: all but the prior's split.

    Attributes:
        sample: The data as it was given.
        left_out: The prior's examples among them.
        left_out_exactly: The same, by their `_exact_prints`.
        rows: How many are measured.
        size: How many count as n: the groups, or else the distinct rows. A copy may be an accident
            or a coincidence; measuring it without counting it is pessimistic in both cases.
        digest: The digest of those measured.
        natural_duplicates: Whether copies were declared to be coincidences, and so count.
        training_copies: How many distinct ones equal an example of the prior's, without that
            declaration. They do not count as n, and each counts as one more mistake.
        copies: How many of all the examples repeat another; with groups, one of another group.
        class_counts: How many of all the examples each class has.
        training_prints: The fingerprints of the training copies. With groups, also of any row that
            occurs in several groups.
        kept: If groups or slices are given by position: which rows are measured.
        measured: The fingerprints of those measured.
        found_mask: For a split from an old file, which has none: its mask, so that an export
            can hold it. Only the whole sample shows it.
    """

    sample: Sample
    left_out: Fingerprints
    left_out_exactly: Fingerprints
    rows: int
    size: int
    digest: str
    natural_duplicates: bool
    training_copies: int
    copies: int
    class_counts: tuple[int, ...]
    training_prints: Fingerprints
    kept: NDArray[np.bool_] | None
    measured: Fingerprints
    found_mask: Mask | None

    def passes_for(self, draws: int) -> int:
        """How often to predict each example, for at least so many draws in all."""
        if self.sample.groups is None:
            return math.ceil(draws / self.size)
        # Groups weigh the same, so each is worth only as many draws as the smallest has.
        smallest = int(np.unique(self.sample.groups[self.kept], return_counts=True)[1].min())
        enough = min(_DRAWS_FOR_A_GROUP, draws / self.size) / smallest
        enough = min(enough, _MOST_PREDICTIONS / self.rows)
        return math.ceil(max(draws / self.rows, enough))

    def check_counts(self, certificate: Certificate) -> None:
        """Raises CertificationError unless the certificate's n and copies are these.

        A certificate's n comes from `Outcomes.rate`, which counts the predictions of another
        reading of the data. So this compares two counts that were made independently.
        """
        if (self.size, self.training_copies) != (certificate.sample_size, certificate.forfeits):
            raise CertificationError(
                f"The certificate counts {certificate.sample_size:,} examples and "
                f"{certificate.forfeits:,} copies of the prior's, but its data has {self.size:,} "
                f"and {self.training_copies:,}. Certify the model again."
            )

    def batches(self) -> Iterator[Batch]:
        """Reads the examples again, and raises at the end if they were not the same."""
        remover, seen, read, count = Remover(self.left_out_exactly), [_NONE], 0, 0
        for batch in self.sample.batches():
            prints = fingerprints(batch.x, batch.y)
            if self.kept is None:
                kept = remover.keep(_exact_prints(prints, batch.y))
            else:
                kept = self.kept[read:][: len(prints)]
            read += len(prints)
            if len(kept) < len(prints):
                raise _data_changed_error()
            seen.append(prints[kept])
            count += len(seen[-1])
            if count > self.rows:
                raise _data_changed_error()
            if kept.any():
                yield Batch(batch.x[kept], batch.y[kept])
        groups = None if self.sample.groups is None else self.sample.groups[self.kept]
        if count < self.rows or digest(in_groups(np.concatenate(seen), groups)) != self.digest:
            raise _data_changed_error()
        if self.sample.slices and not np.array_equal(np.concatenate(seen), self.measured):
            raise CertificationError(
                "The examples came in another order when they were read again, so they do not "
                "line up with the slices. Pass them unshuffled, in the order of the slices."
            )


def sample_with(
    as_sample: Callable[[GivenInputs], Sample],
    schema: Schema,
    x: GivenInputs,
    groups: GivenGroups,
    measures: Sequence[Measure],
    *,
    already_certified: bool = False,
) -> Sample:
    """`as_sample(x)` with its groups and slices, and without any column that `groups` names."""
    features = [name for name, _ in schema.columns or schema.inputs or ()]
    if isinstance(groups, str) and groups in (*features, *(schema.frame_columns or ())):
        raise CertificationError(
            f"The model takes {groups!r} as an input, but a new group has a value of it that the "
            "model never saw. Leave that column out, and train again."
        )
    inputs, ids = take_groups(x, groups, already_certified=already_certified)
    sample = as_sample(inputs)
    sample.groups = ids
    sample.given_groups = x[groups] if isinstance(groups, str) and is_frame(x) else groups
    sample.slices = {
        name: _slice_of(x, name, values)
        for measure in measures
        for name, values in measure.slices().items()
    }
    return sample


def _slice_of(x: GivenInputs, name: str, values: ArrayLike | None) -> NDArray[np.str_]:
    if values is None:
        if not (is_frame(x) and name in x.columns):
            raise CertificationError(
                f"The slice {name!r} is no column of a DataFrame x. Give its value for each "
                "example: Slices(name=values) to certify, and slices={name: values} to verify."
            )
        values = x[name]
    texts = names_of(values, f"the slice {name!r}")
    return np.where(np.isin(texts, NO_NAMES), MISSING_SLICE, texts)


def outline(sample: Sample, class_names: Sequence[str] | None) -> SampleOutline:
    """What the measures may know of a sample."""
    slices = {}
    for name, values in sample.slices.items():
        common = commonest(values, unit_numbers(sample.groups, len(values)))
        slices[name] = SliceValues(len(np.unique(values)), sorted(common.tolist()), FEWEST_ROWS)
    return SampleOutline(
        classes=sample.classes,
        class_number=lambda given: class_number(given, class_names, sample.classes),
        class_names=class_names,
        grouped=sample.groups is not None,
        slices=slices,
    )


def count_examples(
    sample: Sample, split: PriorSplit | None, *, natural_duplicates: bool
) -> CountedExamples:
    """Reads the sample once, keeping a few bytes of each example."""
    natural_duplicates = checked_declaration("natural_duplicates", natural_duplicates)
    natural_duplicates |= bool(split and split.natural_duplicates)
    prints, labels = _read_fingerprints(sample, natural_duplicates)
    sample.check_aligned(len(prints))
    if not (natural_duplicates or split):  # A split has passed this test as a whole.
        _refuse_repeated(prints, labels, sample.groups)
    kept = np.ones(len(prints), bool)
    if split:
        split = _with_fingerprints(split, sample, prints, natural_duplicates)
        kept = _rows_outside(split, sample, prints, labels)
    # An example that the prior has seen, or that another group holds, counts as a mistake.
    rest, seen = prints[kept], split.fingerprints if split else _NONE
    groups = None if sample.groups is None else sample.groups[kept]
    if groups is not None:
        seen = np.append(seen, _copies_among(rest, groups))
    distinct, seen = sorted_distinct(rest), sorted_distinct(_NONE if natural_duplicates else seen)
    training_prints = np.intersect1d(distinct, seen, assume_unique=True)
    if groups is not None:
        size, training_copies = len(np.unique(groups)), 0
    else:
        training_copies = len(training_prints)
        size = len(rest) if natural_duplicates else len(distinct) - training_copies
    if size < MIN_SAMPLE_SIZE:
        raise CertificationError(
            f"Too few {'examples' if groups is None else 'groups'}: {size} can be counted, and "
            f"the theorem needs {MIN_SAMPLE_SIZE}. A useful bound takes hundreds."
        )
    counts = np.bincount(labels, minlength=sample.classes).tolist() if sample.classes else ()
    return CountedExamples(
        sample=sample,
        left_out=prints[~kept],
        left_out_exactly=_exact_prints(prints, labels)[~kept],
        rows=len(rest),
        size=size,
        digest=digest(in_groups(rest, groups)),
        natural_duplicates=natural_duplicates,
        training_copies=training_copies,
        copies=len(_copies_among(prints, sample.groups)),
        class_counts=tuple(counts),
        training_prints=training_prints,
        kept=kept if groups is not None or sample.slices else None,
        measured=rest,
        found_mask=_found_mask(split, sample, prints, ~kept) if split else None,
    )


def _read_fingerprints(sample: Sample, natural_duplicates: bool) -> tuple[Fingerprints, Labels]:
    """Each example's fingerprint and label."""
    may_be_endless = False
    if sample.dataset is not None:
        from tfpacbayes.data import tf_data  # Imports TensorFlow, which arrays do not need.

        violations = tf_data.violations(sample.dataset)
        if violations:
            raise CertificationError(*violations)
        may_be_endless = not tf_data.has_known_length(sample.dataset)
    parts, labels, count, next_check = [_NONE], [np.empty(0, np.int32)], 0, 2**14
    for x, y in sample.batches():
        parts.append(fingerprints(x, y))
        labels.append(y.astype(np.int32) if sample.classes else y)
        count += len(y)
        if may_be_endless and count > _MAX_UNSTATED_LENGTH:
            raise CertificationError(
                f"The dataset seems endless: it has passed {_MAX_UNSTATED_LENGTH:,} examples. If "
                "it does end, state its length with tf.data.experimental.assert_cardinality."
            )
        may_repeat = may_be_endless and not natural_duplicates and sample.groups is None
        if may_repeat and count >= next_check:
            next_check *= 2
            if len(np.unique(np.concatenate(parts))) < count / 2:
                _refuse_repeated(np.concatenate(parts), np.concatenate(labels), None)
    return np.concatenate(parts), np.concatenate(labels)


def _exact_prints(prints: Fingerprints, y: Labels) -> Fingerprints:
    """Fingerprints that also tell labels apart which are equal in float32."""
    lost_in_rounding = (y - round_labels(y)).astype(np.float64)
    return prints ^ lost_in_rounding.view(np.uint64)


def _with_fingerprints(
    split: PriorSplit, sample: Sample, prints: Fingerprints, natural_duplicates: bool
) -> PriorSplit:
    """The split with the prior's examples. Those of an export are found in the whole sample."""
    if (sample.groups is None) == bool(split.rest_groups):
        raise CertificationError(
            "The prior's examples were split off by group. Pass the same groups= here."
            if split.rest_groups
            else "The prior's examples were split off row by row, so it has seen most groups. "
            "Pass groups= to learn_prior too, and train again."
        )
    if len(split.fingerprints):
        return split
    named, mask = in_groups(prints, sample.groups), split.mask
    given = digest(named)
    if mask and given == mask.sample_digest:
        found = PriorSplit.of(prints, mask.for_prior(named), natural_duplicates, sample.groups)
        if found.rest_digest == split.rest_digest:
            return found
    is_rest = given == split.rest_digest
    if is_rest and (natural_duplicates or (mask and mask.disjoint)):  # So it has no copies.
        return split
    if mask is None:
        raise CertificationError(
            "This model was exported again from an older format without its data, so its training "
            "side cannot be found. Use the original export, or export that again with source=."
        )
    problem = "Some of these examples equal one of the prior's, and an export does not say which"
    raise _not_the_sample(split, problem if is_rest else _OTHER_DATA)


def _rows_outside(
    split: PriorSplit, sample: Sample, prints: Fingerprints, labels: Labels
) -> NDArray[np.bool_]:
    """Which rows are the recorded rest. Anything else could hide the prior's, slightly changed."""
    named = in_groups(prints, sample.groups)
    kept = np.ones(len(prints), bool)
    if digest(named) == split.rest_digest:
        return kept
    if sample.groups is not None:
        kept = ~np.isin(sample.groups, split.groups)
    else:
        # Equal rows may differ in their slices or in their labels' last digits, and the file's
        # order must not choose among them.
        order = np.lexsort([labels, prints, *sample.slices.values()])
        order = order[np.random.RandomState(0).permutation(len(order))]
        kept[order] = Remover(split.fingerprints).keep(prints[order])
    if digest(named[kept]) != split.rest_digest or (~kept).sum() != split.size:
        overlap = int(np.isin(prints, split.fingerprints).sum())
        problem = f"{overlap:,} of these examples overlap with the prior's split of {split.size:,}"
        is_other = not overlap or (overlap == split.size and kept.any())
        raise _not_the_sample(split, _OTHER_DATA if is_other else problem)
    return kept


def _found_mask(
    split: PriorSplit, sample: Sample, prints: Fingerprints, for_prior: NDArray[np.bool_]
) -> Mask | None:
    if split.mask or not for_prior.any():
        return None
    is_whole = np.array_equal(np.sort(prints[for_prior]), split.fingerprints)
    return Mask.of(prints, for_prior, sample.groups) if is_whole else None


def _not_the_sample(split: PriorSplit, problem: str) -> CertificationError:
    same = "preprocessing and groups" if split.rest_groups else "preprocessing"
    return CertificationError(
        f"{problem}. Pass exactly the {split.size + split.rest_size:,} examples that learn_prior "
        f"was given, in any order and with the same {same}; the prior's are left out for you."
    )


def _data_changed_error() -> CertificationError:
    return CertificationError(
        "The data changed between two readings: it is randomly augmented or subsampled, drops a "
        "shuffled remainder, or can be read only once. Certify on a fixed set of the original "
        "examples."
    )


def _copies_among(prints: Fingerprints, groups: GroupIds | None) -> Fingerprints:
    """Each example that repeats an earlier one. With groups, only one of another group."""
    if groups is not None:
        prints = prints[np.unique(in_groups(prints, groups), return_index=True)[1]]
    return np.delete(prints, np.unique(prints, return_index=True)[1])


def _refuse_repeated(prints: Fingerprints, labels: Labels, groups: GroupIds | None) -> None:
    """Raises CertificationError if the data, a stretch or a class of it is plainly repeated."""
    copies = _copies_among(prints, groups)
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
    pairs = 3 * prints[:-1] + prints[1:]  # With the factor, (a, b) differs from (b, a).
    pairs = pairs[prints[:-1] != prints[1:]]
    return len(pairs) - len(np.unique(pairs))


def predict_all(
    predict_batch: PredictBatch, batches: Iterable[Batch]
) -> tuple[Predictions, Labels]:
    """The predictions and the true labels. It reads once, however many passes are made."""
    predictions, labels = [], []
    for batch in batches:
        predictions.append(np.concatenate(list(predict_batch(batch.x)), axis=1))
        labels.append(batch.y)
    return np.concatenate(predictions), np.concatenate(labels)


def observe(
    counted: CountedExamples,
    predict_batch: PredictBatch,
    decision: Decision,
    *,
    held_out: bool,
    passes: int = 1,
    progress: bool | None = False,
) -> Outcomes:
    """Predicts the counted examples."""
    repeats = len(sorted_distinct(counted.measured)) < counted.rows
    has_copies = not counted.natural_duplicates and (repeats or len(counted.training_prints) > 0)
    found = []  # A dataset may come in another order this time, so `measured` will not do.

    def batches() -> Iterator[Batch]:
        for batch in counted.batches():
            if has_copies:
                found.append(fingerprints(batch.x, batch.y))
            yield batch
            bar.update(len(batch.y) * passes)

    hidden, total = None if progress is None else not progress, counted.rows * passes
    with tqdm(
        desc="Measuring",
        total=total,
        unit=" predictions",
        unit_scale=True,
        leave=False,
        disable=hidden,
    ) as bar:
        predictions, y = predict_all(predict_batch, batches())
    sample, prints = counted.sample, np.concatenate(found) if has_copies else None
    return Outcomes(
        predictions,
        y,
        decision,
        held_out,
        None if sample.groups is None else unit_numbers(sample.groups[counted.kept], len(y)),
        {name: values[counted.kept] for name, values in sample.slices.items()},
        prints,
        None if prints is None else np.isin(prints, counted.training_prints),
    )
