"""What the user passed as examples, with their groups and slices, as one sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfpacbayes.certification.measures.measure import Measure
from tfpacbayes.data.given import GivenGroups, GivenInputs, is_frame
from tfpacbayes.data.groups import taken_from
from tfpacbayes.data.sample import Sample
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import CertificationError


def sample_with(
    as_sample: Callable[[GivenInputs], Sample],
    schema: Schema,
    x: GivenInputs,
    groups: GivenGroups,
    measures: Sequence[Measure],
    *,
    already_certified: bool = False,
) -> Sample:
    """`as_sample(x)`, without any column that `groups` names."""
    features = [name for name, _ in schema.columns or schema.inputs or ()]
    if isinstance(groups, str) and groups in (*features, *(schema.frame_columns or ())):
        raise CertificationError(
            f"The model takes {groups!r} as an input, but a new group has a value of it that the "
            "model never saw. Leave that column out, and train again."
        )
    inputs, ids = taken_from(x, groups, already_certified=already_certified)
    sample = as_sample(inputs)
    sample.groups = ids
    sample.given_groups = x[groups] if isinstance(groups, str) and is_frame(x) else groups
    sample.slices = {name: v for measure in measures for name, v in measure.slices(x).items()}
    return sample
