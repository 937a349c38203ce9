"""The Keras model that `convert` returns."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.records import check_format_version
from tfpacbayes.data import packing
from tfpacbayes.data.class_order import checked_names, names_among
from tfpacbayes.data.given import GivenInputs, GivenLabels, is_frame
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.data.schema import Schema
from tfpacbayes.errors import SAMPLE_WEIGHTS_REFUSED
from tfpacbayes.graph import allow_list, building, heads
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.provenance import Provenance
from tfpacbayes.graph.tracing import trace
from tfpacbayes.layers import noise, shortcuts
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.layers.tf_keras_only import refuse_keras_3_tensors
from tfpacbayes.readers.tables import frames
from tfpacbayes.training import feeding, fit_arguments, keras_3, one_unit, streams
from tfpacbayes.training.fit_arguments import Arguments
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.monitor import TRAINING_ONLY, Monitor
from tfpacbayes.training.speed.fused_step import FusedStep
from tfpacbayes.training.speed.steps_per_call import SeveralStepsPerCall
from tfpacbayes.training.speed.updates import fuse_updates
from tfpacbayes.training.stem import Stem

_CONFIG_VERSION = 2


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class BayesianModel(tf_keras.Model):
    """A functional `tf_keras` model that knows its KL and how many examples it trains on.

    Compiled with `PacBayesLoss` it minimises a bound. With any other loss it adds KL/n, which
    for cross-entropy is variational inference. `convert` and `learn_prior` make one; its
    methods take the arguments of Keras's.

    ```python
    model = convert(net)
    model.compile(optimizer="adam", loss=PacBayesLoss())
    model.fit(x, y, epochs=20)
    print(certify(model, x, y))
    ```
    """

    provenance: Provenance | None = None
    # How many designs this one is known to be chosen from. Its certificates pay for them.
    candidates: int = 1
    # Set for a model whose hold-out certificate is about its prior's centre, until it is trained.
    predicts_at_centre: bool = False
    # Whether the data chose the prior's scales before this copy was loaded or built.
    scales_moved: bool = False
    # Whether the one output is a value, and names no class.
    regression: bool = False
    _monitor: Monitor | None = None
    _stem: Stem
    # In JSON, as Keras would wrap a tuple in a tracker of its own.
    _class_names = "null"
    _frame_columns = "null"

    def __call__(self, *args: GivenInputs, **kwargs: bool | None) -> tf.Tensor:
        """Predicts with freshly drawn weights."""
        refuse_keras_3_tensors(self, [args, kwargs])
        x = args[0] if args else None
        at_centre = self.predicts_at_centre and not kwargs.get("training")
        with noise.one_draw(), noise.at_centre(at_centre):
            if isinstance(x, dict) and feeding.FEATURES in x:
                return self._stem.finish(x[feeding.FEATURES], kwargs.get("training"))
            if is_frame(x):
                args = (packing.as_rows(self.encode(x), self.schema), *args[1:])
            elif isinstance(x, dict | list | tuple) and self.schema.inputs:
                args = (packing.packed(x, self.schema.inputs), *args[1:])
            return super().__call__(*args, **kwargs)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The labels in the order of the outputs, if they are names. An export returns them."""
        names = json.loads(self._class_names)
        return names and tuple(names)

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        self._class_names = json.dumps(checked_names(names, max(2, self.output_shape[-1])))

    @property
    def frame_columns(self) -> tuple[str, ...] | None:
        """The columns of the first DataFrame that it was fitted on. Later ones are read by name."""
        names = json.loads(self._frame_columns)
        return names and tuple(names)

    @frame_columns.setter
    def frame_columns(self, names: Sequence[str] | None) -> None:
        self._frame_columns = json.dumps(names)

    @property
    def trainable(self) -> bool:
        """As in Keras, except that setting it never thaws a layer whose weights the KL leaves out.

        Keras itself sets it when it loads a model from a folder.
        """
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        frozen = [layer for layer in self.layers if layer.weights and not layer.trainable]
        tf_keras.Model.trainable.fset(self, value)
        for layer in frozen:
            if not isinstance(layer, BayesianLayer):
                layer.trainable = False

    @property
    def schema(self) -> Schema:
        """What the model takes and returns."""
        return self._blueprint.schema(self.class_names, self.frame_columns)

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        with tf.init_scope():  # Tracing reads variables, and this may first run in a tf.function.
            return trace(self).blueprint

    @property
    def metrics(self) -> list[tf_keras.metrics.Metric]:
        """The loss, the error, KL/n and the estimated bound, then the user's own metrics."""
        if self._monitor is None:
            return list(super().metrics)
        return [*self._monitor.metrics, *(m for m in super().metrics if m.name != "loss")]

    def encode(self, x: GivenInputs) -> Any:
        """A DataFrame as the rows that a model of a table takes. Any other `x` is left as it is."""
        return frames.encoded(x, self.schema)

    def kl(self) -> tf.Tensor:
        """The differentiable KL of all layers, in float32."""
        total = tf.add_n([layer.kl() for layer in self.layers if isinstance(layer, BayesianLayer)])
        # Rounding can take a KL of zero below it.
        return total + tf.stop_gradient(tf.nn.relu(-total))

    def compile(self, *args: object, **kwargs: object) -> None:
        """As in Keras. By default, `jit_compile` and `steps_per_execution` are chosen for speed."""
        super().compile(*keras_3.translated(args), **keras_3.translated(kwargs))
        given = self._compile_config.config
        if given["jit_compile"] is None:
            self.jit_compile = self._is_quicker_under_xla()
        ours_to_choose = given["steps_per_execution"] is None
        self._steps_per_call = SeveralStepsPerCall() if ours_to_choose else None
        fuse_updates(self.optimizer)
        source = trace(self)
        self._head, self._classes = source.blueprint.head, source.classes
        self._stem = Stem(source)
        loss = self.loss if isinstance(self.loss, PacBayesLoss) else PacBayesLoss()
        with self.distribute_strategy.scope():
            self._monitor = Monitor(loss.delta)
        split = self.provenance and self.provenance.split
        # A certificate does not count the examples that the prior has seen.
        self._fixed_sample_size = loss.sample_size or (split.rest_units if split else None)
        self._monitor.sample_size.assign(self._fixed_sample_size or 0)

    def fit(self, *args: object, **kwargs: object) -> tf_keras.callbacks.History:
        """As in Keras, after one pass that counts the examples and checks them.

        For arrays, the outputs of costly fixed first layers are computed once for all epochs.
        """
        arguments = fit_arguments.by_name(tf_keras.Model.fit, args, kwargs)
        self._compiled_monitor()
        self.learn_class_names(arguments.get("x"), arguments.get("y"))
        if self.frame_columns is None:
            self.frame_columns = packing.frame_columns_of(arguments.get("x"), self.schema)
        arguments = fit_arguments.prepared(arguments, self.schema)
        self._count(arguments)
        self._leave_the_centre()
        if not getattr(self.loss, "gradient_penalty", 0):  # A penalty needs the inputs themselves.
            arguments = feeding.with_stem_outputs(arguments, self._stem)
        arguments = feeding.streamed_if_large(arguments)
        if self._steps_per_call is None:
            return super().fit(**arguments)
        with self._steps_per_call.fitting(self, arguments.get("callbacks")) as callbacks:
            return super().fit(**{**arguments, "callbacks": callbacks})

    def evaluate(self, *args: object, **kwargs: object) -> Any:
        """As in Keras. Before any `fit`, n is the number of examples evaluated."""
        arguments = fit_arguments.by_name(tf_keras.Model.evaluate, args, kwargs)
        if not arguments.get("_use_cached_eval_dataset"):  # Otherwise `fit` has prepared them.
            arguments = fit_arguments.prepared(arguments, self.schema)
        if not self._compiled_monitor().sample_size.numpy():
            self._count(arguments)
        return super().evaluate(**arguments)

    def predict(self, x: GivenInputs, *args: object, **kwargs: object) -> Any:
        """As in Keras. It also takes a DataFrame, and a PyDataset of Keras 3."""
        if streams.is_stream(x):
            x = streams.prepared_stream(x, self.schema, labelled=False)
        rows = packing.as_rows(self.encode(x), self.schema) if is_frame(x) else x
        return super().predict(rows, *args, **kwargs)

    def train_on_batch(
        self, x: GivenInputs, y: GivenLabels = None, *args: object, **kwargs: object
    ) -> Any:
        """As in Keras. n must be known from `fit`, or from the loss."""
        self._require_sample_size(self._compiled_monitor().sample_size.numpy())
        self._leave_the_centre()
        return super().train_on_batch(
            *packing.as_examples(self.encode(x), y, self.schema), *args, **kwargs
        )

    def learn_class_names(self, x: GivenInputs, y: GivenLabels) -> None:
        """Takes the classes' names from labels that are text, unless it has names already."""
        if self.class_names is None:
            self.class_names = names_among(x, y, max(2, self.output_shape[-1]))

    def compute_loss(
        self,
        x: tf.Tensor = None,
        y: tf.Tensor = None,
        y_pred: tf.Tensor = None,
        sample_weight: object = None,
    ) -> tf.Tensor:
        """The objective. A bound is not linear in the KL, so Keras must not add `self.losses`."""
        if sample_weight is not None:
            raise ValueError(SAMPLE_WEIGHTS_REFUSED)
        monitor, kl, targets = self._compiled_monitor(), self.kl(), self._one_hot(y)
        # Keras adds the replicas' gradients.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        if isinstance(self.loss, PacBayesLoss):
            log_probabilities = heads.log_probabilities(y_pred, self._head)
            loss = self.loss.bound(targets, log_probabilities, kl, monitor.sample_size)
            if self.loss.gradient_penalty:
                loss += self.loss.gradient_penalty * self._mean_squared_gradient_norm(x, targets)
        else:
            labels = one_unit.labels(targets) if y_pred.shape[1] == 1 else self._with_width(y)
            loss = self.compiled_loss(labels, y_pred) * replicas
            loss += kl / tf.cast(monitor.sample_size, tf.float32)
        mistakes = heads.predicted_labels(y_pred, self._head) != tf.argmax(targets, axis=1)
        monitor.update(loss, tf.cast(mistakes, tf.float32), kl)
        return loss / replicas

    def compute_metrics(
        self, x: tf.Tensor, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: object
    ) -> dict[str, tf.Tensor]:
        """As in Keras. A single output may be a logit, and its labels may be one-hot."""
        if y_pred.shape[1] > 1:
            return super().compute_metrics(x, self._with_width(y), y_pred, sample_weight)
        targets = self._one_hot(y)
        if not self.compiled_metrics.built:
            self.compiled_metrics.build(y_pred, one_unit.labels(targets))
        for metric in self.compiled_metrics.metrics:
            metric.update_state(*one_unit.metric_arguments(metric, targets, y_pred, self._head))
        return self.get_metrics_result()

    def train_step(self, data: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
        """As in Keras."""
        with shortcuts.lend(FusedStep()):
            return dict(super().train_step(data))

    def test_step(self, data: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
        """As in Keras, without the logs that describe the training sample."""
        logs = super().test_step(data)
        return {name: value for name, value in logs.items() if name not in TRAINING_ONLY}

    def get_config(self) -> dict[str, Any]:
        """Keras's configuration, and what vouches for the prior."""
        split = self.provenance and self.provenance.split
        return {
            **super().get_config(),
            # The oldest format that can hold it.
            "format_version": 2 if self.regression or (split and split.rest_groups) else 1,
            "regression": self.regression,
            "provenance": self.provenance and self.provenance.to_config(),
            "candidates": self.candidates,
            "class_names": self.class_names,
            "frame_columns": self.frame_columns,
            "scales_moved": self.scales_moved,
            "predicts_at_centre": self.predicts_at_centre,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> BayesianModel:
        """Undoes `get_config`."""
        check_format_version(config, "model", _CONFIG_VERSION)
        model: BayesianModel = super().from_config(config, custom_objects)
        model.provenance = config["provenance"] and Provenance.from_config(config["provenance"])
        model.candidates = config["candidates"]
        model.regression = config.get("regression", False)
        model.class_names = config.get("class_names")
        model.frame_columns = config.get("frame_columns")
        model.scales_moved = config.get("scales_moved", False)
        model.predicts_at_centre = config.get("predicts_at_centre", False)
        return model

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Restores the loss and optimiser; Keras declines to when `compile` is overridden."""
        self.compile(**tf_keras.saving.deserialize_keras_object(config))
        if isinstance(self.optimizer, tf_keras.optimizers.Optimizer):
            self.optimizer.build(self.trainable_variables)

    def _is_quicker_under_xla(self) -> bool:
        """True on one GPU. On a CPU our own kernels are quicker, and several replicas fail."""
        distributed = self.distribute_strategy.num_replicas_in_sync > 1
        return bool(tf.config.list_logical_devices("GPU")) and not (distributed or self.run_eagerly)

    def _leave_the_centre(self) -> None:
        if self.predicts_at_centre:
            self.predicts_at_centre = False
            self.predict_function = self.test_function = None  # They were traced at the centre.

    def _compiled_monitor(self) -> Monitor:
        if self._monitor is None:
            raise RuntimeError("Call compile(optimizer, loss=tfpacbayes.PacBayesLoss()) first.")
        return self._monitor

    def _count(self, arguments: Arguments) -> None:
        monitor = self._compiled_monitor()
        fit_arguments.refuse_weights(arguments)
        x = arguments.get("x")
        if getattr(self.loss, "sample_size", None) and (is_dataset(x) or streams.is_stream(x)):
            return  # Spares a pass over a stream that may be long, or readable only once.
        count = fit_arguments.count_examples(arguments, self.input_shape[1:], self._classes)
        self._require_sample_size(self._fixed_sample_size or count)
        monitor.sample_size.assign(self._fixed_sample_size or count)

    @staticmethod
    def _require_sample_size(size: float | None) -> None:
        if not size:
            raise ValueError(
                "The bound needs the number of training examples, and there are none to count. "
                "Fit on arrays or a finite dataset, pass steps_per_epoch with a generator or an "
                "endless dataset, or use PacBayesLoss(sample_size=...)."
            )

    def _mean_squared_gradient_norm(self, x: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        # The penalty is differentiated again, which the shortcuts do not allow.
        with shortcuts.lend(None), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            # No layer mixes examples, so the sum's gradient holds each example's own.
            total = -tf.reduce_sum(targets * heads.log_probabilities(self(x), self._head))
        gradients = tape.gradient(total, x, unconnected_gradients="zero")  # Tokens have none.
        return tf.reduce_sum(tf.square(gradients)) / tf.cast(tf.shape(x)[0], x.dtype)

    def _with_width(self, y: tf.Tensor) -> tf.Tensor:
        """Keras keeps only the rank of a stream's labels. There, two axes mean one-hot."""
        y = tf.convert_to_tensor(y)
        width_is_unknown = y.shape.rank == 2 and y.shape[1] is None
        return tf.ensure_shape(y, [None, self._classes]) if width_is_unknown else y

    def _one_hot(self, y: tf.Tensor) -> tf.Tensor:
        y = self._with_width(y)
        if y.shape.rank == 2 and y.shape[1] == self._classes:
            return tf.cast(y, tf.float32)
        return tf.one_hot(tf.cast(tf.reshape(y, [-1]), tf.int32), self._classes)


# The .h5 and JSON formats name a model by its class alone.
tf_keras.saving.get_custom_objects().setdefault(BayesianModel.__name__, BayesianModel)


def build_model(blueprint: Blueprint, weights: Weights) -> BayesianModel:
    """Builds a blueprint with the given variables. Only the posterior is left trainable."""
    model: BayesianModel = building.build(blueprint, BayesianModel)
    building.assign(blueprint, model, weights)
    model.regression = blueprint.regression
    for spec, values in zip(blueprint.layers, weights, strict=True):
        if values and not allow_list.is_bayesian(spec.kind):
            model.get_layer(spec.name).trainable = False
    return model
