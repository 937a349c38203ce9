"""Finds the parts of a network that the allow-list cannot describe, so that they can be traced.

Two rules decide. A tensor is *fixed* if only the inputs and frozen layers lead to it. The last
fixed tensor on each path to the output ends a frozen part, if an unknown layer leads to it.

Any other unknown layer is a part by itself. But a blueprint has only *plain* tensors: numbers,
with a row for each example and no mask. So a part takes in the layers up to the nearest plain ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator
from types import ModuleType

import keras
import tensorflow as tf
import tf_keras

from tfpacbayes.graph import allow_list, either_keras, stock_layers
from tfpacbayes.graph.either_keras import KerasModel, KerasTensor, Operation, is_symbolic, origin
from tfpacbayes.graph.tracing import Key, is_flattened, is_refused, key

_Shapes = dict[Key, tuple[int, ...]]
_Entered = dict[int, _Shapes]  # By a nested model's id, the inputs for which it was cut into parts.
# These say what the input means, or are encoders already, so one begins after them.
_BOUNDARIES = (*allow_list.TABLE_READERS, "Frozen")


@dataclasses.dataclass(frozen=True)
class Part:
    """The layers from `sources`, which have these `shapes`, to `output`."""

    output: KerasTensor
    sources: list[KerasTensor]
    shapes: list[tuple[int, ...]]
    layers: list[Operation]
    is_frozen: bool

    @property
    def title(self) -> str:
        """The name of its largest model, or else those of its ends."""
        models = [layer for layer in self.layers if isinstance(layer, KerasModel)]
        if models:
            return str(max(models, key=lambda model: len(model.weights)).name)
        return " to ".join(dict.fromkeys([self.layers[0].name, self.layers[-1].name]))

    def as_model(self) -> KerasModel:
        """Its layers, on inputs of their own. Keras's own copy fails on several outputs."""
        copies = _called_again([self.output], self.sources, self.shapes)
        inputs = [copies[key(source)] for source in self.sources]
        model_class = _library_of(self.output).Model
        return model_class(inputs if len(inputs) > 1 else inputs[0], copies[key(self.output)])


def find_parts(net: KerasModel, opens: Callable[[Operation], bool], declared: bool) -> list[Part]:
    """The parts that lead to the network's output.

    Args:
        net: A Sequential or functional model.
        opens: Says which known layers are to be traced all the same.
        declared: Whether frozen layers are declared public. If not, layers without weights make no
            frozen part, which would need that.
    """
    shapes = {key(tensor): tuple(tensor.shape[1:]) for tensor in net.inputs}
    return list(_Level(net, shapes, set(shapes), opens, declared).parts(net.outputs[0], {}))


def only_seems_frozen(layer: Operation) -> bool:
    """Whether it says that it is frozen, although Keras 3 would train some of its weights."""
    if not isinstance(layer, keras.Layer) or layer.trainable:
        return False
    return any(weight.trainable for weight in layer.weights)


class _Level:
    """One level of a model, whose inputs have these `shapes`. Those in `fixed` are fixed."""

    def __init__(
        self,
        model: Operation,
        shapes: _Shapes,
        fixed: set[Key],
        opens: Callable[[Operation], bool],
        declared: bool,
    ) -> None:
        self._opens, self._declared, self._inputs = opens, declared, set(shapes)
        self._batch_sizes = (None, model.inputs[0].shape[0])
        self._frozen_starts, self._starts = dict(shapes), dict(shapes)  # Where a part may begin.
        self._fixed, self._plain = set(fixed), set(shapes)
        self._masked, self._unknown = set[Key](), set[Key]()
        self._to_freeze = set[Key]()  # The fixed tensors that an unknown layer leads to.
        outputs, sized = list(model.outputs), {}
        if any(None in tensor.shape[1:] for tensor in model.inputs):  # As in most backbones.
            sized = _called_again(outputs, model.inputs, shapes.values())
        for tensor in _in_order(outputs, shapes):
            self._add(tensor, tuple(sized.get(key(tensor), tensor).shape or ()))

    def parts(self, output: KerasTensor, entered: _Entered) -> Iterator[Part]:
        """Those that lead to one of the model's outputs."""
        pending, seen = [output], set(self._inputs)
        while pending:
            tensor = pending.pop()
            if key(tensor) in seen:
                continue
            seen.add(key(tensor))
            part, sources = self._frozen_part(tensor), _sources(tensor)
            if part is None and key(tensor) in self._unknown:
                if level := self._nested_level(tensor, entered):
                    model, _, index = origin(tensor)
                    yield from level.parts(model.outputs[index], entered)
                else:
                    part = _part_up_to(tensor, self._starts, is_frozen=False)
            if part:
                yield part
            pending += part.sources if part else sources

    def _add(self, tensor: KerasTensor, shape: tuple[int, ...]) -> None:
        layer, name = origin(tensor)[0], key(tensor)
        sources, within = set(map(key, _sources(tensor))), either_keras.layers_within(layer)
        # Keras 3 does not show a mask that comes out of a nested layer until that is run.
        may_be_masked = len(shape) > 2 and (sources & self._masked or any(map(_masks, within)))
        if may_be_masked or getattr(tensor, "_keras_mask", None) is not None:
            self._masked.add(name)
        elif allow_list.kind_of(layer) == "Weights":  # Its reader knows that it is no example.
            self._plain.add(name)
        elif len(shape) > 1 and shape[0] in self._batch_sizes and _is_number(tensor):
            self._plain.add(name)
            if tensor.dtype == "float32" and None not in shape[1:]:
                self._starts[name] = shape[1:]
        if sources <= self._fixed and allow_list.kind_of(layer) in _BOUNDARIES:
            self._frozen_starts[name] = shape[1:]
            self._fixed.add(name)
            return
        if not sources <= self._plain or any(map(self._opens, within)) or is_refused(tensor):
            self._unknown.add(name)
        if sources <= self._fixed and _is_frozen(layer):
            self._fixed.add(name)
            if name in self._unknown or sources & self._to_freeze:
                self._to_freeze.add(name)

    def _frozen_part(self, tensor: KerasTensor) -> Part | None:
        """The one that ends here, unless this is noise that training should still add."""
        is_noise = allow_list.kind_of(origin(tensor)[0]) in allow_list.TRAINING_NOISE
        if key(tensor) not in self._to_freeze or (is_noise and key(tensor) not in self._unknown):
            return None
        part = _part_up_to(tensor, self._frozen_starts, is_frozen=True)
        has_weights = any(getattr(layer, "weights", ()) for layer in part.layers)
        return part if self._declared or has_weights else None

    def _nested_level(self, tensor: KerasTensor, entered: _Entered) -> _Level | None:
        """That of the model that makes this tensor, unless the call must be traced as a whole."""
        model, sources = origin(tensor)[0], list(map(key, _sources(tensor)))
        if not (is_flattened(tensor) and all(source in self._starts for source in sources)):
            return None
        outer = dict(zip(map(key, model.inputs), sources, strict=True))
        shapes = {inner: self._starts[source] for inner, source in outer.items()}
        if entered.setdefault(id(model), shapes) != shapes:  # Its parts suit only one size.
            return None
        fixed = {inner for inner, source in outer.items() if source in self._fixed}
        return _Level(model, shapes, fixed, self._opens, self._declared)


def _part_up_to(output: KerasTensor, starts: _Shapes, *, is_frozen: bool) -> Part:
    starts = {name: shape for name, shape in starts.items() if name != key(output)}
    tensors = list(_in_order([output], starts))
    read = {key(s): s for tensor in tensors for s in _sources(tensor) if key(s) in starts}
    layers = [origin(tensor)[0] for tensor in tensors]
    return Part(output, list(read.values()), [starts[name] for name in read], layers, is_frozen)


def _called_again(
    outputs: list[KerasTensor], sources: list[KerasTensor], shapes: Iterable[tuple[int, ...]]
) -> dict[Key, KerasTensor]:
    """A copy of each tensor from the sources to the outputs, on new inputs of these shapes."""
    copies = {
        key(source): _library_of(source).Input(shape, dtype=source.dtype)
        for source, shape in zip(sources, shapes, strict=True)
    }
    calls = {}
    for tensor in _in_order(outputs, set(copies)):
        operation, *arguments = either_keras.call_of(tensor)
        call, index = key(tensor)[:2], key(tensor)[2]
        if call not in calls:
            args, kwargs = tf.nest.map_structure(
                lambda value: copies[key(value)] if is_symbolic(value) else value, arguments
            )
            calls[call] = tf.nest.flatten(operation(*args, **kwargs))
        copies[key(tensor)] = calls[call][index]
    return copies


def _library_of(tensor: KerasTensor) -> ModuleType:
    return keras if isinstance(tensor, keras.KerasTensor) else tf_keras  # type: ignore[no-any-return]


def _in_order(outputs: list[KerasTensor], known: Container[Key]) -> Iterator[KerasTensor]:
    """The tensors between the known ones and the outputs, each after its sources."""
    pending, done = list(outputs), set[Key]()

    def is_new(tensor: KerasTensor) -> bool:
        return key(tensor) not in known and key(tensor) not in done

    while pending:
        tensor = pending[-1]
        unknown = list(filter(is_new, _sources(tensor))) if is_new(tensor) else []
        if unknown:
            pending += reversed(unknown)
        elif is_new(pending.pop()):
            done.add(key(tensor))
            yield tensor


def _sources(tensor: KerasTensor) -> list[KerasTensor]:
    arguments = either_keras.call_of(tensor)[1:]
    return [value for value in tf.nest.flatten(arguments) if is_symbolic(value)]


def _is_number(tensor: KerasTensor) -> bool:
    return bool(tf.as_dtype(tensor.dtype).is_numeric)


def _masks(layer: Operation) -> bool:
    is_own_rule = not type(layer).compute_mask.__module__.startswith(("keras", "tf_keras"))
    return is_own_rule or getattr(layer, "mask_zero", False) or hasattr(layer, "mask_value")


def _is_frozen(layer: Operation) -> bool:
    """What can be fitted must have been frozen, as the declaration covers nothing else.

    Keras 3 trains a thawed layer even inside a frozen one, so each is asked for itself.
    """
    if isinstance(layer, keras.Layer) and any(weight.trainable for weight in layer.weights):
        return False
    return not any(
        stock_layers.is_stock(inner)
        or (inner.trainable and (hasattr(inner, "adapt") or either_keras.own_weights(inner)))
        for inner in either_keras.layers_within(layer)
    )
