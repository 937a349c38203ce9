"""The hold-out claim about a user's own model, which an export holds only as a graph."""

from __future__ import annotations

import math

import keras
import numpy as np
import tensorflow as tf

from tfpacbayes.bounds.certificate import Certificate
from tfpacbayes.certification.holdout.model_interface import ModelInterface
from tfpacbayes.certification.holdout.traced_network import TracedNetwork, TracedPredictor
from tfpacbayes.data import packing
from tfpacbayes.data.given import GivenInputs, is_frame
from tfpacbayes.data.sample import Inputs
from tfpacbayes.data.schema import MISSING
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.keras_types import KerasModel
from tfpacbayes.readers.tables import frames
from tfpacbayes.serving.claims.claim import Claim

_PROBES = 8


class OpaqueClaim(Claim[TracedNetwork]):
    """The certificate says how the model was called."""

    @classmethod
    def about(cls, model: KerasModel, certificate: Certificate) -> Claim[TracedNetwork]:
        interface = ModelInterface.from_config(certificate.interface or {})
        if isinstance(model, StoredModel) and model.network().interface == interface:
            stored = cls(model.network(), certificate)
            if not stored.mismatches():  # Tracing it again would wrap its graph in another.
                return stored
        return cls(
            TracedNetwork.of(model, interface, certificate.tolerance is not None), certificate
        )

    def predictor(self) -> TracedPredictor:
        return TracedPredictor(self.network)

    def terms(self) -> dict[str, float]:
        return {"selection_nats": math.log(self.certificate.candidates)}

    def as_model(self) -> StoredModel:
        return StoredModel(self.network)

    def probes(self, rng: np.random.Generator) -> Inputs:
        shape = (_PROBES, *(self.network.schema.input_shape or ()))
        probes = rng.random(shape, np.float32)
        try:
            self.network.compute(probes)
        except CertificationError:  # Nothing says which inputs are valid.
            return probes[:0]
        return probes


class StoredModel(keras.Model):
    """Predicts as the certified model did, by running its stored graph. It cannot be trained."""

    def __init__(self, network: TracedNetwork) -> None:
        super().__init__(autocast=False)
        self.network = lambda: network  # Keras would take an attribute's variables for its own.
        self.built = True
        interface = network.interface
        self.class_names = interface.class_names
        self.frame_columns = network.schema.column_names

    def predict(self, x: GivenInputs, *args: object, **kwargs: object) -> np.ndarray:
        """As in Keras. It also takes a DataFrame, as `certify_holdout` does."""
        schema = self.network().schema
        if is_frame(x) and schema.columns:
            x = frames.encode_frame(x, schema.columns)
            x = np.where(x == MISSING, np.nan, x)
        elif is_frame(x) and schema.inputs:
            x = {name: tf.constant(x[name].tolist()) for name, _ in schema.inputs}
        elif is_frame(x) and schema.frame_columns:
            x = packing.as_rows(x, schema)
        return np.asarray(super().predict(x, *args, **kwargs))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        network = self.network()
        wanted = network.interface.inputs
        given = [inputs[item.name] for item in wanted] if isinstance(inputs, dict) else inputs
        batches = []
        for item, batch in zip(wanted, tf.nest.flatten(given), strict=True):
            typed = batch if item.dtype == "string" else tf.cast(batch, tf.float32)
            batches.append(tf.reshape(typed, [tf.shape(batch)[0], *item.shape]))
        return network.outputs(batches)
