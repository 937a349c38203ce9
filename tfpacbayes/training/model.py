"""The Keras model that `convert` returns, and how it trains."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.data import packing
from tfpacbayes.data.given import GivenGroups, GivenInputs, GivenLabels, is_frame
from tfpacbayes.data.groups import GroupIds
from tfpacbayes.data.sample import is_dataset
from tfpacbayes.graph import allow_list, building
from tfpacbayes.graph.blueprint import Blueprint, Weights
from tfpacbayes.graph.traced.feature_cache import reading_cache
from tfpacbayes.graph.tracing import trace
from tfpacbayes.layers.call_mode import calling_with
from tfpacbayes.layers.tf_keras_only import refuse_keras_3_tensors
from tfpacbayes.readers.tables import frames
from tfpacbayes.training.converted_model import ConvertedModel
from tfpacbayes.training.fit import arguments as fit_arguments
from tfpacbayes.training.fit import feeding, keras_3, weighting, xla
from tfpacbayes.training.fit.arguments import Arguments
from tfpacbayes.training.fit.classification import ClassTargets
from tfpacbayes.training.fit.data_summary import DataSummary, summarise
from tfpacbayes.training.fit.fixed_layers import FixedLayers, cache_features
from tfpacbayes.training.fit.fused_step import FusedStep
from tfpacbayes.training.fit.keras_patches import (
    SeveralStepsPerCall,
    build_optimizer,
    seed_noise_layers,
)
from tfpacbayes.training.fit.logs import TRAINING_ONLY, TrainingLogs
from tfpacbayes.training.fit.principal_axes import turn_to_principal_axes
from tfpacbayes.training.fit.regression import ValueTargets
from tfpacbayes.training.fit.tied_variances import can_be_tied
from tfpacbayes.training.fit.updates import fuse_updates, has_fused_updates
from tfpacbayes.training.fit.weighting import ClassWeight, separate_groups
from tfpacbayes.training.fit.xla import check_tokens
from tfpacbayes.training.loss import PacBayesLoss
from tfpacbayes.training.own_functions import explaining_failures


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class BayesianModel(ConvertedModel):
    """A functional `tf_keras` model that knows its KL and how many examples it trains on.

    Compiled with `PacBayesLoss` it minimises a bound. With any other loss it adds KL/n, which
    for cross-entropy is variational inference. `convert` and `learn_prior` make one; its
    methods take the arguments of Keras's.

    Example:
        model = convert(net)
        model.compile(optimizer="adam", loss=PacBayesLoss())
        model.fit(x, y, epochs=20)
        print(certify(model, x, y))
    """

    evaluates_error = True  # Whether the list from `evaluate` has that after the loss.
    tie_variances = True  # Whether large hidden Dense layers may train with tied variances.
    _tied: frozenset[str] = frozenset()  # The names of those that do.
    _logs: TrainingLogs | None = None
    _targets: ClassTargets | ValueTargets
    _fixed_layers: FixedLayers

    def __call__(self, *args: GivenInputs, **kwargs: bool | None) -> tf.Tensor:
        """Predicts with freshly drawn weights."""
        refuse_keras_3_tensors(self, [args, kwargs])
        x = args[0] if args else None
        at_centre = self.predicts_at_centre and not kwargs.get("training")
        with calling_with(steps={}, at_centre=at_centre):
            if isinstance(x, dict) and fit_arguments.FEATURES in x:
                return self._fixed_layers.finish(x[fit_arguments.FEATURES], kwargs.get("training"))
            if is_frame(x):
                args = (self._as_array(x), *args[1:])
            elif isinstance(x, dict | list | tuple) and self.schema.inputs:
                args = (packing.join_tensors(x, self.schema.inputs), *args[1:])
            return super().__call__(*args, **kwargs)

    @property
    def metrics(self) -> list[tf_keras.metrics.Metric]:
        """The loss, the error, KL/n and the estimated bound, then the user's own metrics."""
        if self._logs is None:
            return list(super().metrics)
        return [*self._logs.metrics, *(m for m in super().metrics if m.name != "loss")]

    def compile(self, *args: object, **kwargs: object) -> None:
        """As in Keras. By default, `jit_compile` and `steps_per_execution` are chosen for speed."""
        super().compile(*keras_3.translate(args), **keras_3.translate(kwargs))
        given = self._compile_config.config
        self._xla_by_default = given["jit_compile"] is None and xla.is_quicker(self, given)
        if given["jit_compile"] is None:
            self.jit_compile = self._xla_by_default
        ours_to_choose = given["steps_per_execution"] is None
        self._steps_per_call = SeveralStepsPerCall() if ours_to_choose else None
        fuse_updates(self.optimizer)
        self._tied = frozenset()
        source = trace(self)
        self._fixed_layers = FixedLayers(source)
        seed_noise_layers(source.layers)
        loss = self.loss if isinstance(self.loss, PacBayesLoss) else PacBayesLoss()
        head = source.blueprint.head
        self._targets = (
            ValueTargets(loss) if self.regression else ClassTargets(loss, head, self._classes)
        )
        with self.distribute_strategy.scope():
            self._logs = TrainingLogs(loss.delta, self._targets.logs, list(self.random_layers()))
        split = self.provenance and self.provenance.split
        # A certificate does not count the examples that the prior has seen.
        self._fixed_sample_size = loss.sample_size or (split.rest_units if split else None)
        self._logs.sample_size.assign(self._fixed_sample_size or 0)

    def fit(
        self, *args: object, groups: GivenGroups = None, **kwargs: object
    ) -> tf_keras.callbacks.History:
        """As in Keras, after one pass that counts the examples and checks them.

        For arrays, the outputs of costly fixed first layers are computed once for all epochs.
        `class_weight` may also be "balanced", or have the classes' names as its keys. With
        `groups`, as for `certify`, n counts them, and batches from arrays weigh them alike.
        """
        arguments = fit_arguments.by_name(tf_keras.Model.fit, args, kwargs)
        self._compiled_logs()
        arguments["x"], ids = separate_groups(arguments.get("x"), groups, self.schema)
        self.learn_class_names(arguments["x"], arguments.get("y"))
        if self.frame_columns is None:
            self.frame_columns = packing.frame_columns_of(arguments["x"], self.schema)
        given = arguments["x"], arguments.get("y"), groups
        self.conventions = frames.learn_conventions(self.schema, *given)
        class_weight = self._class_weight_from(arguments)
        arguments = fit_arguments.prepare(arguments, self.schema)
        found = self._summarise(arguments, ids, needs_labels=class_weight == "balanced")
        if self._xla_by_default and xla.is_deterministic():  # It was asked for after `compile`.
            self.jit_compile = self._xla_by_default = False
        self._weigh_classes(class_weight, found)
        if found.sketch:
            self.fitted_on = self.fitted_on.including(found.sketch)
        self._leave_the_centre()
        # A penalty needs the inputs themselves.
        fixed = None if self._targets.loss.gradient_penalty else self._fixed_layers
        x = arguments["x"]
        # A stream that has not been counted may be readable only once.
        can_be_read = found.units is not None or (is_dataset(x) and x.cardinality() > 0)
        self._cache_features(arguments, can_be_read=can_be_read)
        # XLA cannot call the cache. The outputs of the fixed layers are computed without it.
        with reading_cache(self.layers):
            check_tokens(self, x)
            turn_to_principal_axes(trace(self), x, can_be_read=can_be_read)
            arguments = feeding.for_keras(arguments, fixed, found.groups)
        with reading_cache(self.layers, enabled=not self.jit_compile):
            return self._fit(arguments)

    @explaining_failures()
    def _fit(self, arguments: Arguments) -> tf_keras.callbacks.History:
        build_optimizer(self)
        callbacks = arguments.get("callbacks") or []
        if not isinstance(callbacks, tf_keras.callbacks.CallbackList):
            terms = tf_keras.callbacks.LambdaCallback(
                on_epoch_begin=lambda *_: self.make_train_function(),  # Callbacks may load weights.
                on_epoch_end=self._compiled_logs().add_terms,
            )
            terms._supports_tf_logs = True  # Or Keras copies the logs to the host each batch.
            callbacks = [terms, *fit_arguments.as_list(callbacks)]
        if self._steps_per_call is None:
            return super().fit(**{**arguments, "callbacks": callbacks})
        with self._steps_per_call.fitting(self, callbacks) as callbacks:
            return super().fit(**{**arguments, "callbacks": callbacks})

    @explaining_failures()
    def evaluate(self, *args: object, **kwargs: object) -> Any:
        """As in Keras. Before any `fit`, n is the number of examples evaluated."""
        arguments = fit_arguments.by_name(tf_keras.Model.evaluate, args, kwargs)
        if not arguments.get("_use_cached_eval_dataset"):  # Otherwise `fit` has prepared them.
            arguments = fit_arguments.prepare(arguments, self.schema)
        if not self._compiled_logs().sample_size.numpy():
            self._summarise(arguments)
        with reading_cache(self.layers, enabled=not self.jit_compile):
            if self.evaluates_error or arguments.get("return_dict"):
                return super().evaluate(**arguments)
            logs = super().evaluate(**{**arguments, "return_dict": True})
        ours = {metric.name for metric in self._compiled_logs().metrics} - {"loss"}
        values = [value for name, value in logs.items() if name not in ours]
        return values if len(values) > 1 else values[0]

    def predict(self, x: GivenInputs, *args: object, **kwargs: object) -> Any:
        """As in Keras. It also takes a DataFrame, and a PyDataset of Keras 3."""
        if fit_arguments.is_stream(x):
            x = fit_arguments.prepare_stream(x, self.schema, labelled=False)
        return super().predict(self._as_array(x), *args, **kwargs)

    def predict_on_batch(self, x: GivenInputs) -> Any:
        """As in Keras. A DataFrame is read by its columns' names."""
        return super().predict_on_batch(self._as_array(x))

    def test_on_batch(
        self, x: GivenInputs, y: GivenLabels = None, *args: object, **kwargs: object
    ) -> Any:
        """As in Keras. A DataFrame is read by its columns' names."""
        x, y = fit_arguments.prepare_arrays(x, y, self.schema)
        return super().test_on_batch(x, y, *args, **kwargs)

    @explaining_failures()
    def train_on_batch(
        self, x: GivenInputs, y: GivenLabels = None, *args: object, **kwargs: object
    ) -> Any:
        """As in Keras. n must be known from `fit`, or from the loss."""
        arguments = fit_arguments.by_name(tf_keras.Model.train_on_batch, (x, y, *args), kwargs)
        self._require_sample_size(self._compiled_logs().sample_size.numpy())
        self._weigh_classes(self._class_weight_from(arguments), DataSummary())
        self._leave_the_centre()
        arguments["x"], arguments["y"] = fit_arguments.prepare_arrays(x, y, self.schema)
        return super().train_on_batch(**arguments)

    def compute_loss(
        self,
        x: tf.Tensor = None,
        y: tf.Tensor = None,
        y_pred: tf.Tensor = None,
        sample_weight: tf.Tensor = None,
    ) -> tf.Tensor:
        """The objective. A bound is not linear in the KL, so Keras must not add `self.losses`."""
        logs, kls, targets = self._compiled_logs(), self.kls(), self._targets
        kl = tf.reduce_sum(kls)
        # Keras adds the replicas' gradients.
        replicas = tf.distribute.get_strategy().num_replicas_in_sync
        if isinstance(self.loss, PacBayesLoss):
            loss = targets.bound(y, y_pred, kl, logs.sample_size, sample_weight)
            if self.loss.gradient_penalty and isinstance(targets, ClassTargets):
                loss += self.loss.gradient_penalty * targets.mean_squared_gradient_norm(self, x, y)
        else:
            labels = targets.for_keras(y, y_pred)
            loss = self.compiled_loss(labels, y_pred, sample_weight) * replicas
            loss += kl / tf.cast(logs.sample_size, tf.float32)
        logs.update(loss, targets.observe(y, y_pred, kl, logs.sample_size), kls)
        return loss / replicas

    def compute_metrics(
        self, x: tf.Tensor, y: tf.Tensor, y_pred: tf.Tensor, sample_weight: object
    ) -> dict[str, tf.Tensor]:
        """As in Keras. A single output may be a logit, and its labels may be one-hot."""
        labels = self._targets.for_keras(y, y_pred)
        if y_pred.shape[1] > 1 or isinstance(self._targets, ValueTargets):
            return super().compute_metrics(x, labels, y_pred, sample_weight)
        if not self.compiled_metrics.built:
            self.compiled_metrics.build(y_pred, labels)
        for metric in self.compiled_metrics.metrics:
            metric.update_state(*self._targets.metric_arguments(metric, y, y_pred))
        return self.get_metrics_result()

    def train_step(self, data: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
        """As in Keras."""
        x, y, sample_weight = tf_keras.utils.unpack_x_y_sample_weight(data)
        fit_arguments.refuse_sample_weights(sample_weight)
        weights = self._targets.example_weights(y)
        with tf.GradientTape() as tape:
            step = FusedStep(tape, map(self.get_layer, sorted(self._tied)))
            with calling_with(shortcuts=step):
                outputs = self(x, training=True)
                loss = self.compute_loss(x, y, outputs, weights)
        step.minimize(self.optimizer, loss, self.trainable_variables)
        return self.compute_metrics(x, y, outputs, weights)

    def make_train_function(self, force: bool = False) -> xla.StepFunction:
        """As in Keras. It chooses the tied layers anew, as other weights may have been loaded."""
        may_tie = self.tie_variances and has_fused_updates(self.optimizer)
        # In the last layer, each class needs precision on inputs of its own.
        hidden = list(self.random_layers().values())[:-1] if may_tie else []
        before, self._tied = self._tied, frozenset(one.name for one in hidden if can_be_tied(one))
        return super().make_train_function(force or self._tied != before)

    def test_step(self, data: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
        """As in Keras, without the logs that describe the training sample."""
        fit_arguments.refuse_sample_weights(tf_keras.utils.unpack_x_y_sample_weight(data)[2])
        logs = super().test_step(data)
        return {name: value for name, value in logs.items() if name not in TRAINING_ONLY}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Restores the loss and optimiser; Keras declines to when `compile` is overridden."""
        self.compile(**tf_keras.saving.deserialize_keras_object(config))
        if isinstance(self.optimizer, tf_keras.optimizers.Optimizer):
            self.optimizer.build(self.trainable_variables)

    def _as_array(self, x: GivenInputs) -> Any:
        """A DataFrame or a sparse matrix as the rows that the layers take. Any other is left."""
        is_table = is_frame(x) or packing.is_sparse(x)
        return fit_arguments.prepare_arrays(x, None, self.schema)[0] if is_table else x

    def _cache_features(self, arguments: Arguments, *, can_be_read: bool) -> None:
        """Fills the cache of any frozen backbone, unless a stream may be readable only once."""
        if not self._blueprint.encoders:
            return
        if self._targets.loss.gradient_penalty:
            raise ValueError(
                "No gradient passes through a frozen backbone. Leave out gradient_penalty."
            )
        source, verbose = trace(self), arguments.get("verbose")
        x, held_out = arguments["x"], arguments.get("validation_data")
        if can_be_read:
            cache_features(source, x, steps=arguments.get("steps_per_epoch"), verbose=verbose)
            held_out = held_out[0] if isinstance(held_out, tuple) else held_out
            steps = arguments.get("validation_steps")
            cache_features(source, held_out, steps=steps, verbose=verbose)

    def _leave_the_centre(self) -> None:
        if self.predicts_at_centre:
            self.predicts_at_centre = False
            self.predict_function = self.test_function = None  # They were traced at the centre.

    def _compiled_logs(self) -> TrainingLogs:
        if self._logs is None:
            raise RuntimeError("Call compile(optimizer, loss=tfpacbayes.PacBayesLoss()) first.")
        return self._logs

    def _summarise(
        self, arguments: Arguments, groups: GroupIds | None = None, *, needs_labels: bool = False
    ) -> DataSummary:
        """Reads the examples, and sets n."""
        fit_arguments.refuse_sample_weights(arguments.get("sample_weight"))
        x = arguments.get("x")
        is_stream = is_dataset(x) or fit_arguments.is_stream(x)
        # This spares a pass over a stream that may be long, or readable only once.
        if self._targets.loss.sample_size and is_stream and not needs_labels:
            return DataSummary()
        found = summarise(arguments, self.input_shape[1:], self._classes, groups)
        self._require_sample_size(self._fixed_sample_size or found.units)
        self._compiled_logs().sample_size.assign(self._fixed_sample_size or found.units)
        return found

    def _class_weight_from(self, arguments: Arguments) -> ClassWeight:
        """Takes it out of Keras's hands, which would need every class, by number."""
        given = arguments.pop("class_weight", None)
        return weighting.by_number(given, self._classes, self.class_names)

    def _weigh_classes(self, class_weight: ClassWeight, found: DataSummary) -> None:
        weights = weighting.weights_of_classes(
            class_weight, self._classes, found.labels, found.groups
        )
        if isinstance(self._targets, ClassTargets) and weights != self._targets.weights:
            self._targets = dataclasses.replace(self._targets, weights=weights)
            self.train_function = None  # It was traced with the others.

    @staticmethod
    def _require_sample_size(size: float | None) -> None:
        if not size:
            raise ValueError(
                "The bound needs the number of training examples, and there are none to count. "
                "Fit on arrays or a finite dataset, pass steps_per_epoch with a generator or an "
                "endless dataset, or use PacBayesLoss(sample_size=...)."
            )


# The .h5 and JSON formats name a model by its class alone.
tf_keras.saving.get_custom_objects().setdefault(BayesianModel.__name__, BayesianModel)


def build_model(blueprint: Blueprint, weights: Weights) -> BayesianModel:
    """Builds a blueprint with the given variables. Only the posterior is left trainable."""
    model: BayesianModel = building.build(blueprint, BayesianModel)
    building.assign(blueprint, model, weights)
    model.regression = blueprint.regression
    model.claim_layers()
    for spec, values in zip(blueprint.layers, weights, strict=True):
        if values and not allow_list.is_bayesian(spec.kind):
            model.get_layer(spec.name).trainable = False
    return model
