"""Sets a seeded share of a sample aside for the prior."""

from __future__ import annotations

import numpy as np

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.certification.counted_examples import count_examples
from tfpacbayes.data.groups import unit_numbers
from tfpacbayes.data.sample import Inputs, Labels, Sample, fingerprints, rounded
from tfpacbayes.data.split import PriorSplit, random_mask
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import CertificationError


def split_off(
    sample: Sample, fraction: float, seed: int, natural_duplicates: bool
) -> tuple[PriorSplit, Inputs, Labels]:
    """The record of the split, and the prior's examples."""
    census = count_examples(sample, None, natural_duplicates=natural_duplicates)
    units = unit_numbers(sample.groups, census.rows)
    total, grouped = int(units.max()) + 1, sample.groups is not None
    prior_size = round(total * fraction)
    if grouped:  # There may be few, and rounding should not be why they are refused.
        prior_size = max(1, min(prior_size, total - MIN_SAMPLE_SIZE))
    if prior_size < 1 or total - prior_size < MIN_SAMPLE_SIZE:
        raise CertificationError(
            f"Too few {'groups' if grouped else 'examples'}: fraction={fraction} leaves "
            f"{prior_size} for the prior and "
            f"{total - prior_size} for the certificate, which needs {MIN_SAMPLE_SIZE}. "
            "Change the fraction, or use more data."
        )
    for_prior = random_mask(total, prior_size, seed)[units]
    prints, inputs, labels = [], Spool(sample.input_shape, np.float32), []
    start = 0
    for x, y in census.batches():
        chosen = for_prior[start : start + len(y)]
        start += len(y)
        prints.append(fingerprints(x, y))
        inputs.append(x[chosen])
        labels.append(rounded(y[chosen]))
    split = PriorSplit.of(np.concatenate(prints), for_prior, natural_duplicates, sample.groups)
    return split, inputs.array(), np.concatenate(labels)
