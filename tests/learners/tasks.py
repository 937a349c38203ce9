"""Training sides and table problems from arrays."""

from tfpacbayes.bounds.measures.training_goal import TrainingGoal
from tfpacbayes.data.groups import group_ids
from tfpacbayes.data.sample import Sample
from tfpacbayes.learners.default import learn
from tfpacbayes.learners.tables.features import TableFeatures
from tfpacbayes.learners.tables.problem import ClassProblem, ValueProblem
from tfpacbayes.learners.task import LearningTask
from tfpacbayes.training.priors.training_side import TrainingSide


def side_of(x, y, classes, groups=None):
    ids = None if groups is None else group_ids(groups)
    sample = Sample(x, y, input_shape=x.shape[1:], classes=classes, groups=ids)
    return TrainingSide(sample, len(y), seed=0)


def learn_from(x, y, classes, groups=None, **task):
    """What the default learner finds, and how many units it took."""
    side = side_of(x, y, classes, groups)
    return learn(side, LearningTask(input_shape=x.shape[1:], classes=classes, **task)), side.size


def problem_of(x, y, classes, groups=None, *, columns=None, rough=False, **goal):
    task = LearningTask(
        input_shape=x.shape[1:], classes=classes, columns=columns, goal=TrainingGoal(**goal)
    )
    kind = ValueProblem if task.regression else ClassProblem
    return kind(TableFeatures(x, task), y, groups, task, rough=rough)
