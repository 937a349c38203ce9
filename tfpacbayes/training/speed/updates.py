"""The updates of SGD and Adam as single operations.

On a CPU, `tf_keras` makes up to a dozen passes over each variable for them. This patches
the optimiser, and reads its private slots.
"""

from __future__ import annotations

import types

import tensorflow as tf
from tf_keras import Model, optimizers


def fuse_updates(optimizer: optimizers.Optimizer) -> None:
    """Gives a plain SGD or Adam the same update in less time. Others are left as they are."""
    if type(optimizer) is optimizers.SGD and not optimizer.jit_compile:
        optimizer.update_step = types.MethodType(_sgd, optimizer)
    elif type(optimizer) is optimizers.Adam and not (optimizer.jit_compile or optimizer.amsgrad):
        optimizer.update_step = types.MethodType(_adam, optimizer)


def build_optimizer(model: Model) -> None:
    """Makes the optimiser's variables now, since a step that has to make them is traced twice."""
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)  # If it scales losses.
    if isinstance(optimizer, optimizers.Optimizer) and model.trainable_variables:
        with model.distribute_strategy.scope(), tf.name_scope(optimizer.name):
            optimizer.build(model.trainable_variables)


def _sgd(self: optimizers.SGD, gradient: tf.Tensor, variable: tf.Variable) -> None:
    if isinstance(gradient, tf.IndexedSlices):
        optimizers.SGD.update_step(self, gradient, variable)
        return
    tf.raw_ops.ResourceApplyKerasMomentum(
        var=variable.handle,
        accum=self.momentums[self._index_dict[self._var_key(variable)]].handle,
        lr=tf.cast(self.learning_rate, variable.dtype),
        grad=gradient,
        momentum=tf.cast(self.momentum, variable.dtype),
        use_nesterov=self.nesterov,
    )


def _adam(self: optimizers.Adam, gradient: tf.Tensor, variable: tf.Variable) -> None:
    if isinstance(gradient, tf.IndexedSlices):
        optimizers.Adam.update_step(self, gradient, variable)
        return
    index = self._index_dict[self._var_key(variable)]
    settings = self.iterations + 1, self.learning_rate, self.beta_1, self.beta_2, self.epsilon
    step, rate, beta_1, beta_2, epsilon = (tf.cast(value, variable.dtype) for value in settings)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=self._momentums[index].handle,
        v=self._velocities[index].handle,
        beta1_power=beta_1**step,
        beta2_power=beta_2**step,
        lr=rate,
        beta1=beta_1,
        beta2=beta_2,
        epsilon=epsilon,
        grad=gradient,
    )
