"""Finds the frozen first layers of a network that the allow-list refuses, and traces them.

One rule decides. A tensor is *fixed* if only the inputs and frozen layers lead to it. The last
fixed tensor on each path to the output becomes an encoder's, if a refused layer leads to it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph import allow_list, either_keras
from tfpacbayes.graph.either_keras import KerasModel, KerasTensor, Operation, is_symbolic, origin
from tfpacbayes.graph.traced.freezing import Frozen
from tfpacbayes.graph.traced.tracer import trace_encoder
from tfpacbayes.graph.tracing import Key, StandIns, Trace, has_graph, is_refused, key, trace
from tfpacbayes.layers.input_part import InputPart

_Shapes = dict[Key, tuple[int, ...]]
# These say what the input means, or are encoders already, so one begins after them.
_BOUNDARIES = (*allow_list.TABLE_READERS, "Frozen")
_MANY_LAYERS = 6  # More refused layers than this are a backbone's, and are not listed.
_DECLARE = (
    'declare that they never saw this data, with public_weights="frozen" (in the shell, '
    "--public_weights=frozen)"
)
_OR_TRAIN = "To certify a network that you train as a whole, use certify_holdout."


@dataclasses.dataclass(frozen=True)
class _FrozenPart:
    """The frozen layers from `sources`, which have these `shapes`, to `output`."""

    output: KerasTensor
    sources: list[KerasTensor]
    shapes: list[tuple[int, ...]]
    layers: list[Operation]

    @property
    def title(self) -> str:
        """The name of its largest model, or else those of its ends."""
        models = [layer for layer in self.layers if isinstance(layer, KerasModel)]
        if models:
            return str(max(models, key=lambda model: len(model.weights)).name)
        return " to ".join(dict.fromkeys([self.layers[0].name, self.layers[-1].name]))

    def as_layer(self) -> Frozen:
        """Traces it."""
        texts = [source for source in self.sources if source.dtype == "string"]
        if texts:
            raise CertificationError(
                f"The frozen backbone {self.title!r} takes text, but a converted model takes "
                "numbers. Give it the tokens' numbers, use --encoder, or use certify_holdout."
            )
        library = keras if isinstance(self.output, keras.KerasTensor) else tf_keras
        model = library.Model(self.sources, self.output)
        named = tuple(("", shape) for shape in self.shapes)

        def features(rows: tf.Tensor) -> tf.Tensor:
            parts = [
                tf.cast(InputPart.compute(rows, inputs=named, index=index), source.dtype)
                for index, source in enumerate(self.sources)
            ]
            return model(parts if len(parts) > 1 else parts[0], training=False)

        size = sum(tf.TensorShape(shape).num_elements() for shape in self.shapes)
        encoder = trace_encoder(features, [size], title=self.title, holding=self.layers)
        return Frozen.of(encoder, name="front_end")


def with_encoders(net: KerasModel, plain: Trace, *, declared: bool) -> Trace:
    """Traces `net` again, with an encoder in place of the frozen layers that `plain` refuses.

    Raises:
        CertificationError: A backbone is not frozen, or not `declared` public.
    """
    shapes = {key(tensor): tuple(tensor.shape[1:]) for tensor in net.inputs}
    level = _Level(net, shapes)
    frozen_parts, thawed = list(level.frozen_parts()), list(level.thawed_layers())
    backbones = [layer for layer in thawed if isinstance(layer, KerasModel) and layer.weights]
    if backbones or len(thawed) > _MANY_LAYERS:
        what = f"The model {backbones[0].name!r}" if backbones else "The network"
        first = (backbones or thawed)[0]
        raise CertificationError(
            f"{what} has layers that cannot be made Bayesian, such as {_example(first)}. They can "
            "be a frozen backbone: set trainable = False on them and on all that precedes them, "
            f"and {_DECLARE}.{how_to_refreeze(first)} {_OR_TRAIN}"
        )
    if not declared:
        trained = [
            one for one in frozen_parts if any(getattr(op, "weights", ()) for op in one.layers)
        ]
        if trained:
            raise CertificationError(undeclared_backbone_refusal(trained[0].title))
        return plain
    stand_ins: StandIns = {key(one.output): (one.as_layer(), one.sources) for one in frozen_parts}
    return trace(net, regression=plain.blueprint.regression, stand_ins=stand_ins)


def only_seems_frozen(layer: Operation) -> bool:
    """Whether it says that it is frozen, although Keras 3 would train some of its weights."""
    if not isinstance(layer, keras.Layer) or layer.trainable:
        return False
    return any(weight.trainable for weight in layer.weights)


def how_to_refreeze(net: Operation) -> str:
    """Sentences to append if Keras would ignore trainable = False on a part of `net`."""
    parts = filter(only_seems_frozen, either_keras.layers_within(net))
    part = next(parts, None)
    if part is None:
        return ""
    return (
        f" {part.name!r} says that it is frozen, but some of its layers are not, so a fit may have "
        "trained them. If it was ever fitted on this data, load the published weights again. "
        "Then set its trainable to True and then to False."
    )


def undeclared_backbone_refusal(title: str) -> str:
    """The refusal of a frozen backbone that nothing vouches for."""
    return (
        f"The frozen layers of {title!r} may have seen the examples that will be certified, which "
        f"would make the certificate false. If they have not, {_DECLARE}."
    )


class _Level:
    """One level of a model. A nested model is one call, unless only a part of it is frozen."""

    def __init__(self, model: Operation, shapes: _Shapes) -> None:
        self._outputs, self._shapes = list(model.outputs), dict(shapes)
        self._tensors: list[KerasTensor] = []  # Each comes after its sources.
        self._fixed, self._refused = set(shapes), set[Key]()
        self._to_trace = set[Key]()  # The fixed tensors that a refused layer leads to.
        self._nested: dict[tuple[int, int], _Level] = {}
        for tensor in _in_order(self._outputs, set(shapes)):
            self._add(tensor)

    def frozen_parts(self) -> Iterator[_FrozenPart]:
        """The longest frozen parts that hold a refused layer, without any noise that ends them."""
        pending, seen = list(self._outputs), set(self._shapes) - self._to_trace
        while pending:
            tensor = pending.pop()
            if key(tensor) in seen:
                continue
            seen.add(key(tensor))
            is_noise = allow_list.kind_of(origin(tensor)[0]) in allow_list.TRAINING_NOISE
            if key(tensor) in self._to_trace and (key(tensor) in self._refused or not is_noise):
                yield self._part_up_to(tensor)
            else:
                pending += _sources(tensor)
        for nested in self._nested.values():
            yield from nested.frozen_parts()

    def thawed_layers(self) -> Iterator[Operation]:
        """The refused layers and nested models that no encoder can hold."""
        for tensor in self._tensors:
            nested = self._nested.get(key(tensor)[:2])
            if key(tensor) in self._refused - self._fixed:
                inner = list(nested.thawed_layers()) if nested else None
                # A model around the head is no backbone.
                if inner is not None and (not inner or tensor is self._outputs[0]):
                    yield from inner
                else:
                    yield origin(tensor)[0]

    def _add(self, tensor: KerasTensor) -> None:
        layer, sources, name = origin(tensor)[0], _sources(tensor), key(tensor)
        self._tensors.append(tensor)
        is_first = all(key(source) in self._fixed for source in sources)
        if is_first and allow_list.kind_of(layer) in _BOUNDARIES:
            self._shapes[name] = tuple(tensor.shape[1:])
            self._fixed.add(name)
            return
        if is_refused(tensor):
            self._refused.add(name)
        if is_first and _is_frozen(layer):
            self._fixed.add(name)
            if name in self._refused or any(key(source) in self._to_trace for source in sources):
                self._to_trace.add(name)
        elif is_first and has_graph(layer) and len(sources) == len(layer.inputs):
            pairs = zip(layer.inputs, sources, strict=True)
            shapes = {key(inner): tuple(outer.shape[1:]) for inner, outer in pairs}
            self._nested.setdefault(name[:2], _Level(layer, shapes))

    def _part_up_to(self, output: KerasTensor) -> _FrozenPart:
        tensors = list(_in_order([output], set(self._shapes)))
        read = {key(s): s for tensor in tensors for s in _sources(tensor) if key(s) in self._shapes}
        shapes = [self._shapes[name] for name in read]
        return _FrozenPart(output, list(read.values()), shapes, [origin(t)[0] for t in tensors])


def _in_order(outputs: list[KerasTensor], known: set[Key]) -> Iterator[KerasTensor]:
    """The tensors between the known ones and the outputs, each after its sources."""
    pending = list(outputs)
    while pending:
        tensor = pending[-1]
        unknown = (
            [] if key(tensor) in known else [s for s in _sources(tensor) if key(s) not in known]
        )
        if unknown:
            pending += reversed(unknown)
        elif key(pending.pop()) not in known:
            known.add(key(tensor))
            yield tensor


def _sources(tensor: KerasTensor) -> list[KerasTensor]:
    arguments = either_keras.call_of(tensor)[1:]
    return [value for value in tf.nest.flatten(arguments) if is_symbolic(value)]


def _is_frozen(layer: Operation) -> bool:
    """What can be fitted must have been frozen, as the declaration covers nothing else.

    Keras 3 trains a thawed layer even inside a frozen one, so each is asked for itself.
    """
    if isinstance(layer, keras.Layer) and any(weight.trainable for weight in layer.weights):
        return False
    return not any(
        inner.trainable and (hasattr(inner, "adapt") or _has_own_weights(inner))
        for inner in either_keras.layers_within(layer)
    )


def _has_own_weights(layer: Operation) -> bool:
    inner = either_keras.layers_within(layer)[1:]
    return bool({*map(id, layer.weights)} - {id(w) for each in inner for w in each.weights})


def _example(layer: Operation) -> str:
    """The class of the first layer in it that the allow-list lacks."""
    if has_graph(layer):
        unknown = (
            inner
            for inner in layer.layers
            if not allow_list.knows(inner) and type(inner).__name__ != "InputLayer"
        )
        return next(map(_example, unknown), type(layer).__name__)
    return type(layer).__name__
