"""What the measures ask of a learner."""

import pytest

import tfpacbayes as pb
from tfpacbayes.bounds.measures.training_goal import TrainingGoal, training_goal


@pytest.mark.parametrize(
    ("measures", "expected"),
    [
        ([pb.Recall("c"), pb.Slices("sex")], {}),
        ([pb.Recall("c", at_least=0.8), pb.Precision("b", at_least=0.5)], {"rare_class": 2}),
        ([pb.WorstClass(), pb.Abstain(max_error=0.1)], {"balanced": True, "abstains": True}),
        ([pb.BalancedError(), pb.Cost([[0, 1], [9, 0]])], {}),
        ([pb.Within(2.5), pb.AbsoluteError(clip=9)], {"tolerance": 2.5}),
        ([pb.Within(max_error=0.3)], {"miss_share": 0.3}),
    ],
)
def test_each_measure_gives_its_hint(measures, expected):
    assert training_goal(measures, "abc".index) == TrainingGoal(**expected)
