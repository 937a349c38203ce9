"""What a certificate can bound, besides the error. A measure is a file and a line in `GUARANTEES`.

Nothing here needs more than NumPy, so a stored certificate prints without TensorFlow.
"""

from __future__ import annotations

from tfpacbayes.bounds.measures import abstention, classes, cost, regression, slices
from tfpacbayes.bounds.measures.measure import Guarantee

GUARANTEES: list[type[Guarantee]] = [
    abstention.AnsweredGuarantee,
    abstention.ErrorWhenAnsweringGuarantee,
    classes.BalancedErrorGuarantee,
    classes.PrecisionGuarantee,
    classes.RecallGuarantee,
    classes.WorstClassGuarantee,
    cost.CostGuarantee,
    regression.AbsoluteErrorGuarantee,
    regression.WithinGuarantee,
    slices.SliceGuarantee,
]


def guarantee_named(measure: str) -> type[Guarantee]:
    """The kind of guarantee that is stored under this name."""
    known = {kind.measure: kind for kind in GUARANTEES}
    if measure not in known:
        raise ValueError(f"Unknown measure {measure!r}; there are {list(known)}.")
    return known[measure]
