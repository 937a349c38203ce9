"""Sets a seeded share of a sample aside for the prior."""

from __future__ import annotations

import numpy as np

from tfpacbayes.bounds.theorems.evidence import MIN_SAMPLE_SIZE
from tfpacbayes.certification.census import refuse_many_copies, take_census
from tfpacbayes.data.fingerprints import fingerprints
from tfpacbayes.data.sample import Inputs, Labels, Sample
from tfpacbayes.data.split import PriorSplit, random_mask
from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import CertificationError


def split_off(
    sample: Sample, fraction: float, seed: int, natural_duplicates: bool
) -> tuple[PriorSplit, Inputs, Labels]:
    """The record of the split, and the prior's examples."""
    census = take_census(sample, None, natural_duplicates=True)
    prior_size = round(census.rows * fraction)
    if prior_size < 1 or census.rows - prior_size < MIN_SAMPLE_SIZE:
        raise CertificationError(
            f"Too few examples: fraction={fraction} leaves {prior_size} for the prior and "
            f"{census.rows - prior_size} for the certificate, which needs {MIN_SAMPLE_SIZE}. "
            "Change the fraction, or use more data."
        )
    if not natural_duplicates:
        refuse_many_copies(census.rows, census.rows - census.copies)
    for_prior = random_mask(census.rows, prior_size, seed)
    prints, inputs, labels = [], Spool(sample.input_shape, np.float32), []
    start = 0
    for x, y in census.batches():
        chosen = for_prior[start : start + len(y)]
        start += len(y)
        prints.append(fingerprints(x, y))
        inputs.append(x[chosen])
        labels.append(y[chosen])
    split = PriorSplit.of(np.concatenate(prints), for_prior, natural_duplicates)
    return split, inputs.array(), np.concatenate(labels)
