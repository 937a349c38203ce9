"""Where training patches private fields of a tf_keras model and its layers.

Several steps in each call from Python halve a small model's time. And Dropout must follow the
model's seed, which under XLA its generator does not.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import tensorflow as tf
import tf_keras
from tf_keras import Model, optimizers

from tfpacbayes.graph import allow_list
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.seeds import derive_seed

_STEPS_PER_CALL = 16
Callbacks: TypeAlias = list[tf_keras.callbacks.Callback] | tf_keras.callbacks.CallbackList
TrainFunction: TypeAlias = tf.types.experimental.PolymorphicFunction


class SeveralStepsPerCall:
    """Runs several training steps in each call, when no callback could notice.

    Keras's own `steps_per_execution` also binds evaluation and prediction, which then refuse data
    of unknown length. So the training data's handler alone is lent a variable of ours.
    """

    def __init__(self) -> None:
        self._steps = tf.Variable(1, dtype=tf.int64, trainable=False)
        self._single_step: TrainFunction | None = None
        self._several_steps: TrainFunction | None = None

    @contextlib.contextmanager
    def fitting(self, model: tf_keras.Model, callbacks: Callbacks | None) -> Iterator[Callbacks]:
        """Yields the callbacks for one call of Keras's `fit`."""
        callbacks = callbacks or []
        watched = not isinstance(callbacks, list | tuple) or any(map(_watches_batches, callbacks))
        if watched or model.run_eagerly or model._distribution_strategy:
            yield callbacks
            return
        # Keras builds the data's handler before training begins, and only the handler keeps ours.
        # Assigning through `vars` keeps Keras from tracking our variable as one of the model's.
        shared = model._steps_per_execution

        def begin(logs: object) -> None:
            vars(model)["_steps_per_execution"] = shared

        def begin_epoch(epoch: int, logs: object) -> None:
            if (starter.params["steps"] or 0) >= 2 * _STEPS_PER_CALL:
                self._steps.assign(_STEPS_PER_CALL)
                model.train_function = self._loop(model.train_function)

        starter = tf_keras.callbacks.LambdaCallback(on_train_begin=begin)
        vars(model)["_steps_per_execution"] = self._steps
        try:
            yield [starter, *callbacks, tf_keras.callbacks.LambdaCallback(begin_epoch)]
        finally:
            vars(model)["_steps_per_execution"] = shared
            self._steps.assign(1)
            if self._several_steps is not None and model.train_function is self._several_steps:
                model.train_function = self._single_step

    def _loop(self, step: TrainFunction) -> TrainFunction:
        def several_steps(iterator: tf.data.Iterator) -> dict[str, tf.Tensor]:
            logs = step.get_concrete_function(iterator).structured_outputs
            zeros = tf.nest.map_structure(lambda log: tf.zeros(log.shape, log.dtype), logs)
            return tf.while_loop(
                lambda done, _: done < self._steps,
                lambda done, _: (done + 1, step(iterator)),
                (tf.constant(0, tf.int64), zeros),
            )[1]

        if step not in (self._single_step, self._several_steps):
            self._single_step = step
            self._several_steps = tf.function(several_steps, autograph=False, reduce_retracing=True)
        return self._several_steps


def _watches_batches(callback: tf_keras.callbacks.Callback) -> bool:
    has_hooks = getattr(callback, "_implements_train_batch_hooks", None)
    return has_hooks is None or bool(has_hooks())


def build_optimizer(model: Model) -> None:
    """Makes the optimiser's variables now, since a step that has to make them is traced twice."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)  # If it scales losses.
    if isinstance(optimizer, optimizers.Optimizer) and model.trainable_variables:
        with model.distribute_strategy.scope(), tf.name_scope(optimizer.name):
            optimizer.build(model.trainable_variables)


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
