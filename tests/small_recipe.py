"""A pipeline that takes seconds."""

import dataclasses

import tf_keras

import tfpacbayes as pb
from helpers import blobs, mlp
from tfpacbayes.data.source import Examples, Source

HOSTILE = ("<script>alert(1)</script>", 'a "b" & $c$', "</td><img src=x>")
SOURCE = Source("<b>blobs", Examples(*blobs(600)), Examples(*blobs(200, 1)), 3, None, None, HOSTILE)


@dataclasses.dataclass(frozen=True)
class Small(pb.pipeline.Recipe):
    epochs: int = 3

    def build(self, hp, job):
        assert job.source.test is None
        prior = pb.Gaussian(hp.Choice("stddev", [0.1, 0.2]))
        return pb.convert(mlp(), prior=prior, seed=job.seed)

    def training(self, hp, job):
        rate = tf_keras.optimizers.schedules.CosineDecay(0.05, 19 * self.epochs)
        return {
            "optimizer": tf_keras.optimizers.Adam(rate),
            "epochs": self.epochs,
            "shuffle": False,
        }

    def candidates(self, source):
        return 7
