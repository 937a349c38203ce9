"""Which losses a stored guarantee is about, so that it can be measured again."""

from __future__ import annotations

from tfpacbayes.certification.measures import abstention, classes, cost, regression, slices

PARTS = {
    "recall": classes.of_one_class,
    "precision": classes.of_one_prediction,
    "worst_class": classes.of_each_class,
    "balanced_error": classes.of_each_class,
    "cost": cost.costs_of,
    "slice_error": slices.of_one_slice,
    "error_when_answering": abstention.of_the_answers,
    "answered": abstention.abstentions,
    "within": regression.beyond_the_tolerance,
    "absolute_error": regression.clipped_misses,
}
