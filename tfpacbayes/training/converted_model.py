"""What a converted model knows of itself, and keeps in a file."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from tfpacbayes.bounds.certificate import Certificate, check_format_version
from tfpacbayes.data.class_order import check_class_names, names_among
from tfpacbayes.data.conventions import Conventions
from tfpacbayes.data.given import GivenInputs, GivenLabels
from tfpacbayes.data.sample import NO_CLASSES, Fingerprints
from tfpacbayes.data.schema import Schema
from tfpacbayes.graph.blueprint import Blueprint
from tfpacbayes.graph.provenance import Provenance
from tfpacbayes.graph.tracing import trace
from tfpacbayes.layers.bayesian_layer import BayesianLayer
from tfpacbayes.readers.tables import frames
from tfpacbayes.training.fit.data_summary import FittedOn
from tfpacbayes.training.fit.xla import ChecksTokens

_CONFIG_VERSION = 3


class ConvertedModel(ChecksTokens):
    """The part of `BayesianModel` that needs no training: its KL, its schema and its history."""

    provenance: Provenance | None = None
    # How many designs this one is known to be chosen from. Its certificates pay for them.
    candidates: int = 1
    # Set for a model whose hold-out certificate is about its prior's centre, until it is trained.
    predicts_at_centre: bool = False
    # That certificate, which `certify_holdout` compares new examples with.
    exported_with: Certificate | None = None
    # Whether the data chose the prior's scales before this copy was loaded or built.
    scales_moved: bool = False
    # Whether the one output is a value, and names no class.
    regression: bool = False
    # What `certify` compares its examples with.
    fitted_on: FittedOn = FittedOn()
    # How its training data was laid out and written.
    conventions: Conventions = Conventions()
    # In JSON, as Keras would wrap a tuple in a tracker of its own.
    _class_names = "null"
    _frame_columns = "null"

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """The labels in the order of the outputs, if they are names. An export returns them."""
        names = json.loads(self._class_names)
        return names and tuple(names)

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        self._class_names = json.dumps(check_class_names(names, self._classes))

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
        schema = self._blueprint.schema(self.class_names, self.frame_columns)
        return dataclasses.replace(schema, conventions=self.conventions)

    @property
    def _classes(self) -> int:
        return NO_CLASSES if self.regression else max(2, int(self.output_shape[-1]))

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        with tf.init_scope():  # Tracing reads variables, and this may first run in a tf.function.
            return trace(self).blueprint

    def fitted_superset(self, prints: Fingerprints, *, rows_recur: bool) -> int | None:
        """How many examples it was fitted on, if these are only some of them."""
        return self.fitted_on.superset(prints, rows_recur=rows_recur)

    def encode(self, x: GivenInputs) -> Any:
        """A DataFrame as the rows that a model of a table takes. Any other `x` is left as it is."""
        return frames.encode_inputs(x, self.schema)

    def random_layers(self) -> dict[str, BayesianLayer]:
        """Those that have a posterior, by name. A property would move them in a `.keras` file."""
        return {layer.name: layer for layer in self.layers if isinstance(layer, BayesianLayer)}

    def converted_model(self) -> ConvertedModel:
        """Itself. A layer holds this method, as Keras would take a model for a sublayer."""
        return self

    def claim_layers(self) -> None:
        """So that any other model that is made of them pays for how this one was chosen."""
        for layer in self.random_layers().values():
            layer.converted_model = self.converted_model

    def kls(self) -> tf.Tensor:
        """The differentiable KL of each of `random_layers`, in float32."""
        kls = tf.stack([layer.kl() for layer in self.random_layers().values()])
        # Rounding can take a KL of zero below it.
        return kls + tf.stop_gradient(tf.nn.relu(-kls))

    def kl(self) -> tf.Tensor:
        """The differentiable KL of all layers."""
        return tf.reduce_sum(self.kls())

    def learn_class_names(self, x: GivenInputs, y: GivenLabels) -> None:
        """Takes the classes' names from labels that are text, unless it has names already."""
        if self.class_names is None:
            self.class_names = names_among(x, y, self._classes)

    def get_config(self) -> dict[str, Any]:
        """Keras's configuration, and what vouches for the prior."""
        return {
            **super().get_config(),
            "format_version": _CONFIG_VERSION,
            "regression": self.regression,
            "provenance": self.provenance and self.provenance.to_config(),
            "candidates": self.candidates,
            "class_names": self.class_names,
            "frame_columns": self.frame_columns,
            "conventions": self.conventions.to_config(),
            "scales_moved": self.scales_moved,
            "predicts_at_centre": self.predicts_at_centre,
            "fitted_on": self.fitted_on.to_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: object = None) -> ConvertedModel:
        """Undoes `get_config`."""
        check_format_version(config, "model", _CONFIG_VERSION)
        model: ConvertedModel = super().from_config(config, custom_objects)
        model.claim_layers()
        model.provenance = config["provenance"] and Provenance.from_config(config["provenance"])
        model.candidates = config["candidates"]
        model.regression = config.get("regression", False)
        model.class_names = config.get("class_names")
        model.frame_columns = config.get("frame_columns")
        model.conventions = Conventions.from_config(config.get("conventions"))
        model.scales_moved = config.get("scales_moved", False)
        model.predicts_at_centre = config.get("predicts_at_centre", False)
        model.fitted_on = FittedOn.from_config(config.get("fitted_on", ()))
        return model
