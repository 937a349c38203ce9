"""The majority vote of several fresh draws."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpacbayes.certification.predictors.predictor import Graph
from tfpacbayes.certification.predictors.randomised import Randomised
from tfpacbayes.graph.heads import Outputs


@dataclasses.dataclass(frozen=True)
class Vote(Randomised):
    """The commonest label of `votes` draws. Its evidence is about the single draws."""

    votes: int

    def graph(self) -> Graph:
        single = super().graph()

        def predict(x: tf.Tensor, seed: tf.Tensor) -> Outputs:
            seeds = tf.random.stateless_uniform(
                [self.votes, 2], seed, None, None, tf.int32, alg="philox"
            )
            labels = tf.map_fn(
                lambda seed: single.predict(x, seed)["label"],
                seeds,
                fn_output_signature=tf.int64,
                parallel_iterations=1,
            )
            counts = tf.reduce_sum(tf.one_hot(labels, self.network.classes), axis=0)
            return {"label": tf.argmax(counts, axis=1), "probabilities": counts / self.votes}

        return single._replace(predict=predict)
