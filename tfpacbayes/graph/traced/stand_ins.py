"""Traces the parts of a network as layers of the allow-list, and accounts for their variables.

A frozen part becomes a `Frozen` layer, and any other a `Traced` one, whose trainable variables
are `Weights` layers in front of it. Every variable that stays inside must be declared public.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfpacbayes import code_identity
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, either_keras, stock_layers
from tfpacbayes.graph.blueprint import unused_name
from tfpacbayes.graph.either_keras import KerasLayer, KerasTensor, KerasVariable, Operation
from tfpacbayes.graph.provenance import PublicWeights, unvouched_variables
from tfpacbayes.graph.traced import open_weights
from tfpacbayes.graph.traced.encoder import TracedEncoder
from tfpacbayes.graph.traced.feature_cache import check_alone
from tfpacbayes.graph.traced.find_parts import Part
from tfpacbayes.graph.traced.freezing import Frozen, Traced
from tfpacbayes.graph.traced.open_weights import OpenWeight
from tfpacbayes.graph.traced.tracer import trace_encoder
from tfpacbayes.graph.tracing import StandIns, key, label
from tfpacbayes.layers.input_part import InputPart
from tfpacbayes.layers.weights import TfKerasWeights, Weights

_PROBES = 8
_NEVER_TRAINED = (
    "A weight that no gradient trains can be neither random nor learned: leave its layer out, or "
    "if no data sets it, make it a constant."
)


class PartTracer:
    """Makes the stand-ins for the parts of one network. A variable that they share stays shared.

    Args:
        public_weights: What was declared.
        is_open: Says whether a trainable layer's weights may still change.

    Attributes:
        stand_ins: For `trace`.
        opened: The weight that each `Weights` layer stands for, by the layer's id.
    """

    def __init__(self, public_weights: PublicWeights, is_open: Callable[[KerasLayer], bool]):
        self._public_weights, self._is_open = public_weights, is_open
        self._layers: dict[int, KerasLayer] = {}  # By the id of the variable.
        self.stand_ins: StandIns = {}
        self.opened: dict[int, OpenWeight] = {}

    def add(self, part: Part) -> None:
        """Traces one part, unless it has been traced already.

        Raises:
            CertificationError: It is no fixed function of one example and of weights that are
                accounted for.
        """
        if key(part.output) in self.stand_ins:
            return
        _refuse_adapted_outsiders(part)
        if part.is_frozen:
            if not self._public_weights:
                raise CertificationError(undeclared_backbone_refusal(part.title))
            layers = (layer for _, layer in _named_layers(part.layers))
            held = [one for layer in layers for one in either_keras.own_weights(layer)]
            frozen = Frozen.of(self._trace(part, None, held), name="front_end")
            self.stand_ins[key(part.output)] = frozen, part.sources
            return
        weights, public = self._account_for(part)
        encoder = self._trace(part, list(weights.values()), public)
        is_adapted = any(hasattr(layer, "adapt") for _, layer in _named_layers(part.layers))
        is_holding = is_adapted or bool(public or encoder.weights or encoder.tables)
        if is_holding and not self._public_weights:
            raise CertificationError(undeclared_backbone_refusal(part.title))
        _probe(encoder, [weight.value for weight in weights.values()])
        settings = {"activation": encoder.activation, "holds_weights": is_holding}
        layer = Traced.of(encoder, name=part.layers[-1].name, **settings)
        tensors = [self._as_tensor(*named, part.sources[0]) for named in weights.items()]
        self.stand_ins[key(part.output)] = layer, [*part.sources, *tensors]

    def shares_weights_with(self, layer: Operation) -> bool:
        """Whether a part has opened one of this layer's weights."""
        return any(id(weight) in self._layers for weight in getattr(layer, "weights", ()))

    def _account_for(self, part: Part) -> tuple[dict[str, OpenWeight], list[KerasVariable]]:
        """Its open weights by name, and its other weights, which are public."""
        weights: dict[int, tuple[str, OpenWeight]] = {}
        refused, public, advice = [], [], []
        for path, layer in _named_layers(part.layers):
            opened: list[OpenWeight] = []
            left = either_keras.own_weights(layer)
            if layer.trainable and self._is_open(layer):
                opened, left = open_weights.open_weights(layer)
            _check_layer(layer, has_open_weights=bool(opened))
            for one in opened:
                weights.setdefault(id(one.variable), (f"{path}.{one.name}", one))
            for variable in (one for one in left if not self._is_public(layer, one)):
                refused.append(f"{path}.{open_weights.short_name(variable)}")
                if layer.trainable and not (variable.trainable or open_weights.has_adapter(layer)):
                    advice = [_NEVER_TRAINED]
            public += left
        if refused:
            message = unvouched_variables(f"Layer {part.title!r}", refused)
            raise CertificationError(" ".join([message, *advice]))
        named: dict[str, OpenWeight] = {}
        for name, weight in weights.values():
            named[unused_name(name, named)] = weight
        return named, public

    def _is_public(self, layer: KerasLayer, variable: KerasVariable) -> bool:
        is_under_an_adapter = open_weights.has_adapter(layer) and not open_weights.is_adapter(
            variable
        )
        is_frozen = is_under_an_adapter or not layer.trainable
        return is_frozen if self._public_weights == "frozen" else bool(self._public_weights)

    def _trace(
        self, part: Part, weights: Sequence[OpenWeight] | None, public: Sequence[KerasVariable]
    ) -> TracedEncoder:
        if any(source.dtype == "string" for source in part.sources):
            raise CertificationError(
                f"The layer {part.title!r} takes text, but a converted model takes numbers. Give "
                "it the tokens' numbers, use --encoder, or use certify_holdout."
            )
        model = part.as_model()
        named = tuple(("", shape) for shape in part.shapes)

        def outputs(rows: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
            inputs = [
                tf.cast(InputPart.compute(rows, inputs=named, index=index), source.dtype)
                for index, source in enumerate(part.sources)
            ]
            with open_weights.reading(weights or (), tensors):
                return model(inputs if len(inputs) > 1 else inputs[0], training=False)

        hidden = [one for _, layer in _named_layers(part.layers) for one in _hidden_weights(layer)]
        return trace_encoder(
            outputs,
            [sum(tf.TensorShape(shape).num_elements() for shape in part.shapes)],
            title=part.title,
            holding=part.layers,
            given=None if weights is None else [weight.value.shape for weight in weights],
            may_read=None if self._public_weights is True else [*public, *hidden],
        )

    def _as_tensor(self, name: str, weight: OpenWeight, source: KerasTensor) -> KerasTensor:
        """The output of its `Weights` layer, which reads `source` only to have a place."""
        layer = self._layers.get(id(weight.variable))
        if layer is None:
            cls = Weights if isinstance(source, keras.KerasTensor) else TfKerasWeights
            name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip("_-")
            layer = cls(shape=weight.value.shape, fill=weight.fill, name=name, dtype="float32")
            # By this, `trained_head` tells whether the weights have been fitted.
            layer.kernel_initializer = getattr(weight.layer, f"{weight.name}_initializer", None)
            self._layers[id(weight.variable)], self.opened[id(layer)] = layer, weight
        tensor = layer(source)
        layer.kernel.assign(weight.value)
        return tensor


def undeclared_backbone_refusal(title: str) -> str:
    """The refusal of a frozen backbone that nothing vouches for."""
    return (
        f"The frozen layers of {title!r} may have seen the examples that will be certified, which "
        "would make the certificate false. If they have not, declare that they never saw this "
        'data, with public_weights="frozen" (in the shell, --public_weights=frozen).'
    )


def _named_layers(operations: Sequence[Operation]) -> Iterator[tuple[str, KerasLayer]]:
    """Each layer at any depth, once, with the names that lead to it."""
    pending = [(one.name, one) for one in reversed(operations) if either_keras.layers_within(one)]
    seen = set()
    while pending:
        path, layer = pending.pop()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            inner = either_keras.layers_within(layer, recursive=False)[:0:-1]
            pending += [(f"{path}.{one.name}", one) for one in inner]


def _hidden_weights(layer: KerasLayer) -> list[KerasVariable]:
    """A `Frozen` layer hides its encoder's weights from Keras."""
    encoder = layer.encoder if allow_list.kind_of(layer) in allow_list.PROGRAMS else None
    return list(encoder.weights.values()) if encoder else []


def _check_layer(layer: KerasLayer, *, has_open_weights: bool) -> None:
    """Raises CertificationError for a layer that no part can hold."""
    if stock_layers.is_from_tfp(layer) or (
        has_open_weights and layer.dtype_policy.name != "float32"
    ):
        try:
            allow_list.check_type_and_posterior(layer)
        except ValueError as error:
            raise CertificationError(f"{label(layer)}: {error}") from None
        raise CertificationError(
            f"{label(layer)}: a layer with a posterior of its own cannot be inside another layer, "
            "or take a mask or channels first. Use an ordinary layer there, which convert makes "
            "random."
        )
    if hasattr(layer, "adapt") and layer.trainable:
        raise CertificationError(
            f"{label(layer)}: its vocabulary or statistics may have been adapted to the examples "
            "that will be certified. If they were not, set its trainable = False and pass "
            'public_weights="frozen". Otherwise use tfpacbayes.Columns, or Normalization as a '
            "layer by itself, which learn_prior fits on the prior's split."
        )


def _refuse_adapted_outsiders(part: Part) -> None:
    """To a trace, the statistics of a layer that a Lambda merely calls look like constants."""
    layers = [layer for _, layer in _named_layers(part.layers)]
    for layer in layers:
        functions = filter(inspect.isfunction, [type(layer).call, *vars(layer).values()])
        used = [value for one in functions for value in code_identity.read_by(one).values()]
        for other in itertools.chain.from_iterable(map(either_keras.layers_within, used)):
            if hasattr(other, "adapt") and other not in layers:
                raise CertificationError(
                    f"{label(layer)}: it calls {other.name!r}, which may have been adapted to the "
                    "examples that will be certified. Put that layer into the network itself."
                )


def _probe(encoder: TracedEncoder, weights: Sequence[np.ndarray]) -> None:
    """Refuses a layer that mixes examples before anyone trains it. `certify` checks it again."""
    rows = np.random.default_rng(0).random((_PROBES, *encoder.input_shape), np.float32)
    together = None
    with contextlib.suppress(CertificationError):  # Nothing says which inputs are valid.
        together = encoder.direct.compute(rows, *weights)
    if together is not None:
        check_alone(encoder.direct, rows, together, weights)
