"""Whether to compile a whole step with XLA, and the check of tokens that XLA and GPUs omit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf
import tf_keras
from tensorflow.python.framework import config

from tfpacbayes.data import packing
from tfpacbayes.graph import allow_list
from tfpacbayes.graph.gpu_guards import checked_tokens, refusing_unknown_tokens
from tfpacbayes.graph.tracing import Trace, trace
from tfpacbayes.training.fit.arguments import FEATURES

_LIBRARIES = ("builtins", "keras", "tf_keras", "tfpacbayes")
# Where a loss or a metric keeps the function that it wraps, and an optimiser its schedule.
_WRAPPED = ("fn", "_fn", "objective", "surrogate", "_learning_rate")
StepFunction = Callable[..., object]
_EMBEDDINGS = ("Embedding", "EmbeddingReparameterization")
_VALUES_PER_CALL = 2**22


def is_quicker(model: tf_keras.Model, given: Mapping[str, object]) -> bool:
    """True on one GPU, if the step is sure to compile and need not be deterministic.

    On a CPU our own kernels are quicker, and with several replicas XLA fails. `given` holds the
    arguments of `compile`.
    """
    if not tf.config.list_logical_devices("GPU") or model.run_eagerly or is_deterministic():
        return False
    if model.distribute_strategy.num_replicas_in_sync > 1:
        return False
    if not all(getattr(layer, "supports_jit", True) for layer in model.layers):
        return False
    parts = [model.optimizer, given["loss"], given["metrics"], given["weighted_metrics"]]
    return all(map(_is_stock, tf.nest.flatten(parts))) and _network_compiles(model)


def is_deterministic() -> bool:
    """Whether `enable_op_determinism` was called. XLA then refuses some gradients."""
    return bool(config.is_op_determinism_enabled())


def _is_stock(part: object) -> bool:
    """A user's own code may call Python or print, which XLA cannot."""
    if isinstance(part, tf.Variable):
        return True
    module = getattr(part, "__module__", "builtins")
    wrapped = [vars(part)[name] for name in _WRAPPED if name in getattr(part, "__dict__", ())]
    return module.partition(".")[0] in _LIBRARIES and all(map(_is_stock, wrapped))


def _network_compiles(model: tf_keras.Model) -> bool:
    """Asks XLA itself, which lacks most kinds of resizing, for example. Nothing is run."""

    def gradients(x: tf.Tensor) -> list[tf.Tensor | None]:
        penalised = [x] if getattr(model.loss, "gradient_penalty", 0) else []
        with tf.GradientTape() as tape:
            tape.watch(penalised)
            outputs = model(x, training=True)
        return tape.gradient(outputs, [*model.trainable_variables, *penalised])

    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    try:
        compiled.experimental_get_compiler_ir(tf.zeros([2, *model.input_shape[1:]]))(stage="hlo")
    except (tf.errors.OpError, ValueError, LookupError):
        return False
    return True


def check_tokens(model: tf_keras.Model, x: object) -> None:
    """Raises CertificationError if an array would give some Embedding a token that it lacks."""
    if not (_has_embedding(model) and isinstance(x, np.ndarray | tf.Tensor)):
        return
    source = trace(model)
    rows = max(1, _VALUES_PER_CALL // int(np.prod(source.blueprint.input_shape)))
    with refusing_unknown_tokens():
        for start in range(0, len(x), rows):
            _checks(source, tf.constant(np.asarray(x[start : start + rows], np.float32)))


class ChecksTokens(tf_keras.Model):
    """A model that checks each batch between reading it and the step, which may be compiled."""

    train_function: StepFunction | None
    test_function: StepFunction | None
    predict_function: StepFunction | None

    fit = refusing_unknown_tokens()(tf_keras.Model.fit)
    evaluate = refusing_unknown_tokens()(tf_keras.Model.evaluate)
    predict = refusing_unknown_tokens()(tf_keras.Model.predict)
    train_on_batch = refusing_unknown_tokens()(tf_keras.Model.train_on_batch)
    test_on_batch = refusing_unknown_tokens()(tf_keras.Model.test_on_batch)
    predict_on_batch = refusing_unknown_tokens()(tf_keras.Model.predict_on_batch)

    def make_train_function(self, force: bool = False) -> StepFunction:
        if force or self.train_function is None:
            self.train_function = self._checking(super().make_train_function(force))
        return self.train_function

    def make_test_function(self, force: bool = False) -> StepFunction:
        if force or self.test_function is None:
            self.test_function = self._checking(super().make_test_function(force))
        return self.test_function

    def make_predict_function(self, force: bool = False) -> StepFunction:
        if force or self.predict_function is None:
            self.predict_function = self._checking(super().make_predict_function(force))
        return self.predict_function

    def _checking(self, function: StepFunction) -> StepFunction:
        if not _has_embedding(self):
            return function
        source = trace(self)

        def checking(batches: Iterator[object]) -> object:
            return function(_CheckedBatches(batches, source, self.distribute_strategy))

        if self.run_eagerly:
            return checking
        return tf.function(checking, autograph=False, reduce_retracing=True)


class _CheckedBatches:
    def __init__(
        self, batches: Iterator[object], source: Trace, strategy: tf.distribute.Strategy
    ) -> None:
        self._batches, self._source, self._strategy = batches, source, strategy

    @tf.autograph.experimental.do_not_convert
    def __next__(self) -> object:
        batch = next(self._batches)
        x = tf_keras.utils.unpack_x_y_sample_weight(batch)[0]
        if isinstance(x, dict) and FEATURES in x:
            return batch  # `fit` has checked the array that the fixed layers made these from.
        several, checks = self._source.blueprint.schema().inputs, []
        for part in self._strategy.experimental_local_results(x):
            rows = (
                packing.join_tensors(part, several) if several and tf.nest.is_nested(part) else part
            )
            checks += _checks(self._source, tf.nest.flatten(rows)[0])
        with tf.control_dependencies(checks):
            return tf.nest.map_structure(_after_the_checks, batch)


def _has_embedding(model: tf_keras.Model) -> bool:
    return any(allow_list.kind_of(layer) in _EMBEDDINGS for layer in model.layers)


def _after_the_checks(value: object) -> object:
    return tf.identity(value) if isinstance(value, tf.Tensor) else value


def _checks(source: Trace, x: tf.Tensor) -> list[tf.Tensor]:
    """Runs only the layers that lead to an Embedding."""
    blueprint = source.blueprint
    rows = tf.reshape(tf.cast(x, tf.float32), [-1, *blueprint.input_shape])

    def tensor(number: int) -> tf.Tensor:
        return blueprint.tensor(number, rows, lambda i, h: source.layers[i](h, training=False))

    return [
        checked_tokens(tensor(node.inputs[0]), blueprint.layers[node.layer].settings["input_dim"])
        for node in blueprint.nodes
        if blueprint.layers[node.layer].kind in _EMBEDDINGS
    ]
