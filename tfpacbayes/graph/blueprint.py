"""A network's architecture as plain data, independent of either Keras."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfpacbayes.data.schema import Column, Schema
from tfpacbayes.graph import allow_list
from tfpacbayes.layers.fixed_layer import FixedLayer

Tensor = TypeVar("Tensor")
Head = Literal["logits", "softmax", "sigmoid", "value"]
# For each layer, its variables by role.
Weights = Sequence[Mapping[str, NDArray[np.float32]]]

_PASS_THROUGH = (*allow_list.TRAINING_NOISE, "Flatten", "Identity", "Reshape")


@dataclasses.dataclass(frozen=True)
class LayerSpec:
    """One layer of the allow-list. One of its `PROGRAMS` holds the encoder that it names."""

    name: str
    kind: str
    settings: dict[str, Any]
    encoder: object = dataclasses.field(default=None, compare=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Node:
    """One use of a layer. Tensor 0 is the network's input, and node i makes tensor i + 1."""

    layer: int
    inputs: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """The layers and how they are wired. The last node makes the output."""

    input_shape: tuple[int, ...]
    layers: tuple[LayerSpec, ...]
    nodes: tuple[Node, ...]
    regression: bool = False  # Whether the one output is a value, and names no class.

    @property
    def last_layer(self) -> LayerSpec | None:
        """The last layer that changes any value in inference."""
        tensor = len(self.nodes)
        while tensor:
            node = self.nodes[tensor - 1]
            spec = self.layers[node.layer]
            if spec.kind not in _PASS_THROUGH and spec.settings != {"activation": "linear"}:
                return spec
            tensor = node.inputs[0]
        return None

    @property
    def encoders(self) -> list[LayerSpec]:
        """The frozen first parts, whose features can be kept."""
        return [spec for spec in self.layers if spec.kind == "Frozen"]

    @property
    def programs(self) -> list[LayerSpec]:
        """The layers that hold a traced function: those, and any that take weights as inputs."""
        return [spec for spec in self.layers if spec.kind in allow_list.PROGRAMS]

    @property
    def head(self) -> Head:
        """What the outputs are: probabilities from a softmax or a sigmoid, scores, or a value."""
        if self.regression:
            return "value"
        spec = self.last_layer
        function = spec and spec.settings.get("activation", spec.kind.lower())
        if function == "softmax":
            return "softmax"
        return "sigmoid" if function == "sigmoid" else "logits"

    def schema(
        self,
        class_names: tuple[str, ...] | None = None,
        frame_columns: tuple[str, ...] | None = None,
    ) -> Schema:
        """What the network takes, as its first layers describe it."""
        settings = {spec.kind: spec.settings for spec in self.layers}
        inputs = settings.get("InputPart", {}).get("inputs")
        columns = (settings.get("TextColumn") or settings.get("Columns", {})).get("columns")
        return Schema(
            input_shape=self.input_shape,
            inputs=inputs and tuple((name, tuple(shape)) for name, shape in inputs),
            columns=columns and tuple(Column(*column) for column in columns),
            class_names=class_names,
            frame_columns=frame_columns,
        )

    def fixed_layer_classes(self) -> list[type[FixedLayer]]:
        """Each of `FIXED_LAYERS` that it uses, once."""
        kinds = {spec.kind for spec in self.layers}
        return [cls for kind, (_, cls) in allow_list.FIXED_LAYERS.items() if kind in kinds]

    def uses(self, layer: int) -> int:
        """How often a layer is called in one prediction."""
        return sum(node.layer == layer for node in self.nodes)

    def fixed_length(self, varies: Callable[[int], bool]) -> int:
        """How many first nodes are constant, and make a tensor that is all that later ones read.

        `varies` says whether the layer with that index can give two outputs for one input.
        """
        found = 0
        for length, node in enumerate(self.nodes[:-1], start=1):
            if allow_list.is_bayesian(self.layers[node.layer].kind) or varies(node.layer):
                break
            if all(min(later.inputs) >= length for later in self.nodes[length:]):
                found = length
        return found

    def run(
        self,
        x: Tensor,
        apply: Callable[[int, Any], Tensor],
        *,
        start: int = 0,
        stop: int | None = None,
        only: Container[int] | None = None,
    ) -> Tensor:
        """Evaluates the graph, calling `apply(layer_index, inputs)` for each node.

        `x` is tensor number `start`, and the result is tensor number `stop`.
        """
        tensors = {start: x}
        for made, node in enumerate(self.nodes[start:stop], start + 1):
            if only is None or made in only:
                inputs = [tensors[index] for index in node.inputs]
                merges = len(inputs) > 1 or self.layers[node.layer].kind in allow_list.MERGES
                tensors[made] = apply(node.layer, inputs if merges else inputs[0])
        return tensors[max(tensors)]

    def tensor(self, number: int, x: Tensor, apply: Callable[[int, Any], Tensor]) -> Tensor:
        """Like `run`, but it evaluates `only` the nodes that lead to this tensor."""
        needed = {number}
        for made in range(number, 0, -1):
            needed.update(self.nodes[made - 1].inputs if made in needed else ())
        return self.run(x, apply, only=needed)

    def to_config(self) -> dict[str, Any]:
        """Describes the blueprint in plain JSON."""
        config = dataclasses.asdict(self)
        for layer in config["layers"]:
            del layer["encoder"]
        if not self.regression:  # The stored digests of classifiers were made without it.
            del config["regression"]
        return config

    def config_without_names(self) -> dict[str, Any]:
        """`to_config` without the names of layers and inputs, which Keras numbers anew."""
        config = self.to_config()
        for layer in config["layers"]:
            del layer["name"]
            layer["settings"].pop("title", None)
            if layer["kind"] == "InputPart":
                layer["settings"]["inputs"] = [shape for _, shape in layer["settings"]["inputs"]]
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Blueprint:
        """Undoes `to_config`."""
        return cls(
            tuple(config["input_shape"]),
            tuple(LayerSpec(**layer) for layer in config["layers"]),
            tuple(Node(node["layer"], tuple(node["inputs"])) for node in config["nodes"]),
            config.get("regression", False),
        )


def unused_name(name: str, taken: Container[str]) -> str:
    """Returns `name`, lengthened until it is not taken."""
    while name in taken:
        name += "_"
    return name
