"""Makes Dropout and its kin follow the model's seed, which under XLA Keras's generator does not.

It patches the private generator of each such layer.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf
import tf_keras

from tfpacbayes.graph import allow_list
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.seeds import derive_seed


def seed_noise_layers(layers: Sequence[tf_keras.layers.Layer]) -> None:
    """Keys each mask on a Bayesian layer's counter, which saved models and checkpoints hold."""
    keeper = next((layer for layer in layers if isinstance(layer, BayesianLayer)), None)
    if keeper is None:
        return
    counter, stream = keeper.noise_counter, derive_seed(keeper.seed, "dropout") // 2

    def next_seed() -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        replica = tf.cast(context.replica_id_in_sync_group if context else 0, tf.int32)
        return tf.stack([stream + replica, tf.cast(counter.assign_add(1), tf.int32)])

    def dropout(inputs: tf.Tensor, rate: float, noise_shape: tf.Tensor | None = None) -> tf.Tensor:
        return tf.nn.experimental.stateless_dropout(inputs, rate, next_seed(), None, noise_shape)

    def normal(shape: tf.Tensor, mean: float, stddev: float, dtype: tf.DType) -> tf.Tensor:
        return tf.random.stateless_normal(shape, next_seed(), mean, stddev, dtype)

    for layer in layers:
        if allow_list.kind_of(layer) in allow_list.TRAINING_NOISE:
            layer._random_generator.dropout = dropout
            layer._random_generator.random_normal = normal
