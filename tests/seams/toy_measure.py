"""A toy measure: how often the examples of the other classes are taken for one class."""

import dataclasses

from tfpacbayes.bounds.measures.measure import Guarantee
from tfpacbayes.bounds.measures.training_goal import SteersTraining
from tfpacbayes.bounds.outcomes import Part


class FalseAlarmGuarantee(Guarantee):
    measure = "false_alarms"
    name = "false alarms for {of!r}"
    sentence = "It takes at most {bound} of the other classes' examples for {of!r}"

    def parts(self, outcomes):
        alarms = outcomes.predictions["label"] == self.setting
        return [Part(alarms, rows=outcomes.y != self.setting)]


@dataclasses.dataclass(frozen=True)
class FalseAlarms(SteersTraining):
    of: str | int

    def guarantees(self, sample):
        number = sample.class_number(self.of)
        return [FalseAlarmGuarantee(of=sample.class_name(number), setting=number)]

    def steer(self, goal, class_number):
        return dataclasses.replace(goal, rare_class=class_number(self.of))
