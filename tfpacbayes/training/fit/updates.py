"""Quicker updates for SGD and Adam, which also take the gradient of tied variances.

As single operations they save a quarter of a large model's step, since tf_keras makes up to a
dozen passes over each variable. This patches the optimiser, and reads its private fields.
"""

from __future__ import annotations

import types

import tensorflow as tf
from tf_keras import optimizers

from tfpacbayes.training.fit.tied_variances import add_packed


def has_fused_updates(optimizer: optimizers.Optimizer) -> bool:
    """Whether it is a plain SGD, Adam or AdamW."""
    is_adam = type(optimizer) in (optimizers.Adam, optimizers.AdamW) and not optimizer.amsgrad
    return is_adam or type(optimizer) is optimizers.SGD


def fuse_updates(optimizer: optimizers.Optimizer) -> None:
    """Gives one of those the same update in less time. Others are left as they are."""
    if has_fused_updates(optimizer):
        optimizer.update_step = types.MethodType(_update_step, optimizer)


def _update_step(self: optimizers.Optimizer, gradient: tf.Tensor, variable: tf.Variable) -> None:
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    is_packed = not (is_sparse or gradient.shape.is_compatible_with(variable.shape))
    if is_sparse or (self.jit_compile and not is_packed):  # XLA fuses the stock update.
        type(self).update_step(self, gradient, variable)
    else:
        update = _sgd if type(self) is optimizers.SGD else _adam
        update(self, gradient, variable, self._index_dict[self._var_key(variable)], is_packed)


def _sgd(
    self: optimizers.SGD, gradient: tf.Tensor, variable: tf.Variable, index: int, is_packed: bool
) -> None:
    rate, momentum = (tf.cast(one, variable.dtype) for one in (self.learning_rate, self.momentum))
    if is_packed:
        velocity = _accumulate(self.momentums[index], momentum, -rate * gradient)
        add_packed(variable, momentum * velocity - rate * gradient if self.nesterov else velocity)
        return
    tf.raw_ops.ResourceApplyKerasMomentum(
        var=variable.handle,
        accum=self.momentums[index].handle,
        lr=rate,
        grad=gradient,
        momentum=momentum,
        use_nesterov=self.nesterov,
    )


def _adam(
    self: optimizers.Adam, gradient: tf.Tensor, variable: tf.Variable, index: int, is_packed: bool
) -> None:
    settings = self.iterations + 1, self.learning_rate, self.beta_1, self.beta_2, self.epsilon
    step, rate, beta_1, beta_2, epsilon = (tf.cast(value, variable.dtype) for value in settings)
    if is_packed:
        mean = _accumulate(self._momentums[index], beta_1, (1 - beta_1) * gradient)
        square = _accumulate(self._velocities[index], beta_2, (1 - beta_2) * tf.square(gradient))
        unbiased = rate * tf.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        # Each weight has two factors, and should move no faster than it would alone.
        add_packed(variable, -unbiased / 2 * mean / (tf.sqrt(square) + epsilon))
        return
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


def _accumulate(state: tf.Variable, decay: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
    """Decays the first rows of `state`, adds `term` to them, and returns them."""
    rows = tf.range(term.shape[0])
    value = decay * tf.gather(state, rows) + term
    state.scatter_update(tf.IndexedSlices(value, rows))
    return value
