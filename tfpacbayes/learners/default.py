"""The list of learners. A new one is a file with one such function, and a line here."""

from __future__ import annotations

from collections.abc import Callable

from tfpacbayes.learners.images import learn_images
from tfpacbayes.learners.own_network import learn_own_network
from tfpacbayes.learners.tables.learn import learn_table
from tfpacbayes.learners.task import LearnedNetwork, LearningTask
from tfpacbayes.training.priors.training_side import TrainingSide

# A learner takes its examples from the side. It returns None, and takes none, if the task's format
# does not suit it.
Learner = Callable[[TrainingSide, LearningTask], LearnedNetwork | None]
LEARNERS: tuple[Learner, ...] = (
    learn_own_network,
    learn_images,
    learn_table,  # It suits any array.
)


def learn(side: TrainingSide, task: LearningTask) -> LearnedNetwork:
    """Trains with the first learner that suits. Afterwards `side.size` units may not be counted."""
    return next(filter(None, (learner(side, task) for learner in LEARNERS)))
