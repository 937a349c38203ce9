"""Leaves out the members, and the copies within a member, that a blend is as good without.

The difference of two validated losses is mostly noise: its linear term depends on how the labels
fell. So a change of the outputs is judged by the mean of the losses with it and with its opposite.
That leaves the quadratic term, which is what a step away from the best fit is expected to cost.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from tfpacbayes.learners.tables.blend import Blend, Numbers
from tfpacbayes.learners.tables.problem import Member, Problem

_DEAREST_FIRST = ("kernel", "networks", "boosting")  # To serve. The others cost next to nothing.
# The shares of its loss that the blend may gain. The error rises by about as much.
_FOR_MEMBERS, _IN_ALL = 0.005, 0.01


def thin(
    problem: Problem, members: Mapping[str, Member], blend: Blend
) -> tuple[dict[str, Member], Blend]:
    """The cheaper members, and their blend."""
    kept, scores = dict(members), [member.scores for member in members.values()]
    best = blend.outputs(scores)
    centre = best - blend.bias  # The bias may serve the goal, which the loss then counts again.

    def loss(outputs: Numbers) -> float:
        return problem.loss(outputs.astype(np.float32), problem.validated)

    def costs_less(share: float, change: Numbers) -> bool:
        return (loss(centre + change) + loss(centre - change)) / 2 <= (1 + share) * loss(centre)

    change = np.zeros_like(best)
    for kind in _DEAREST_FIRST:
        scores = [member.scores for other, member in kept.items() if other != kind]
        if kind in kept and scores:
            refitted = problem.blend(scores)
            if costs_less(_FOR_MEMBERS, found := refitted.outputs(scores) - best):
                del kept[kind]
                blend, change = refitted, found
    for (kind, member), weight in zip(list(kept.items()), blend.weights, strict=True):
        if not member.copy_scores:
            continue
        # The other copies trained on these rows, so they differ more here than on new ones.
        copies = [member.copy_scores(copy, problem.validated) for copy in range(len(problem.folds))]
        for count in range(1, len(copies)):
            found = change + weight * (np.mean(copies[:count], axis=0) - np.mean(copies, axis=0))
            if costs_less(_IN_ALL, found):
                attach = functools.partial(member.attach, count)
                kept[kind], change = dataclasses.replace(member, attach=attach), found
                break
    return kept, blend
