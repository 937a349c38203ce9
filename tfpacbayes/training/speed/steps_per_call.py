"""Runs several training steps in each call from Python, unless `compile` is told how many.

It reads and patches private attributes of a tf_keras model.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TypeAlias

import tensorflow as tf
import tf_keras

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
            if (starter.params["steps"] or 0) >= 2 * _STEPS_PER_CALL:
                self._steps.assign(_STEPS_PER_CALL)
                model.train_function = self._loop(model.train_function)

        starter = tf_keras.callbacks.LambdaCallback(on_train_begin=begin)
        vars(model)["_steps_per_execution"] = self._steps
        try:
            yield [starter, *callbacks]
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

        if step is not self._single_step:
            self._single_step = step
            self._several_steps = tf.function(several_steps, autograph=False, reduce_retracing=True)
        return self._several_steps


def _watches_batches(callback: tf_keras.callbacks.Callback) -> bool:
    has_hooks = getattr(callback, "_implements_train_batch_hooks", None)
    return has_hooks is None or bool(has_hooks())
