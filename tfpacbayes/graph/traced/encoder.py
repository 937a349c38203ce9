"""A traced model with its own copy of the fixed weights, as a part of a network.

It is plain data, and needs no Python class of its maker's. Its *program* is a GraphDef, whose first
placeholder is the input and whose last node is the output. Any other float32 placeholder is a
weight that it is given. The rest are its own weights, or tables if the constants NAME/keys and
NAME/values follow.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.saved_model.function_deserialization import load_function_def_library

from tfpacbayes.digests import json_digest
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.traced import graph_defs
from tfpacbayes.graph.traced.graph_defs import GraphDef
from tfpacbayes.graph.traced.meaning import meaning_of
from tfpacbayes.graph.traced.model import TracedModel

Input = TypeVar("Input")
FORMAT_VERSION = 1
_FLOAT32 = tf.float32.as_datatype_enum
TABLE_PARTS = ("keys", "values")
WEIGHT_TYPE = "_variable_type"  # The attribute that marks the placeholder of a weight.
MISSING = (
    "The encoder or frozen backbone {!r} is missing, or is not the one that this model was made "
    "with. Only a .keras file and an export hold it: save the model as one."
)


class TracedEncoder:
    """A function from float32 rows to float32 features. `trace_encoder` makes one.

    Attributes:
        program: Its operations, constants and tables.
        weights: By the names of their placeholders, in the program's order.
        given: The shapes of the weights that it takes as inputs.
        digest: Of both, whatever the operations are called.
        title: What a certificate calls it.
        rows_per_call: The most rows that go through the program at once.
        reads_cache: Whether the layers that hold it look its features up; see `reading_cache`.
    """

    def __init__(
        self, program: GraphDef, values: Iterable[tf.Tensor], title: str, rows_per_call: int
    ) -> None:
        # A program may come from a file, so it is checked here and not only when it is traced.
        types = {node.op for node in graph_defs.nodes_of(program)}
        graph_defs.check_operations(types - graph_defs.library_of(program).keys(), set())
        self.program, self.title, self.rows_per_call = program, title, rows_per_call
        self.reads_cache = False
        with tf.init_scope():
            # A distribution strategy would make each tf.Variable one of its own.
            self.weights = {
                name: ResourceVariable(value, trainable=False)
                for name, value in zip(weight_types(program), values, strict=True)
            }
            digests = [*map(graph_defs.tensor_digest, self.weights.values())]
        self.digest = json_digest([FORMAT_VERSION, [graph_defs.graph_digest(program), *digests]])
        self._input, *others = (node for node in program.node if node.op == "Placeholder")
        self._given = [node for node in others if node.attr["dtype"].type == _FLOAT32]
        self._resources = [node for node in others if node.attr["dtype"].type != _FLOAT32]
        self.given = [tf.TensorShape(node.attr["shape"].shape) for node in self._given]
        self.input_shape, self.output_shape = (
            tuple(size.size for size in node.attr["shape"].shape.dim[1:])
            for node in (self._input, program.node[-1])
        )

    def __deepcopy__(self, memo: object) -> TracedEncoder:
        return self

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        """The features of any number of rows. Equal rows in succession are computed once."""
        return tf.stop_gradient(self.model(tf.stop_gradient(rows)))

    @functools.cached_property
    def model(self) -> TracedModel:
        """The program on its own weights and tables."""
        return self._as_model(self._in_blocks, f"the frozen backbone {self.title!r}")

    @functools.cached_property
    def direct(self) -> TracedModel:
        """The same for all rows at once and for the given weights, so that gradients pass."""

        def outputs(rows: tf.Tensor, *given: tf.Tensor) -> tf.Tensor:
            return self.apply(rows, self.weights, given)

        return self._as_model(outputs, f"the layer {self.title!r}")

    @property
    def activation(self) -> str:
        """What a Dense layer with such outputs would end in."""
        weights = [node.name for node in self._given]
        meaning = meaning_of(self.program.node[-1].name, self.program, weights)
        if meaning == "probability":
            return "sigmoid" if self.output_shape == (1,) else "softmax"
        return "linear" if meaning == "score" else "unclear"

    def split(self, inputs: Sequence[Input]) -> tuple[Sequence[Input], Sequence[Input]]:
        """A layer's inputs: those that make the rows, and then the given weights."""
        count = len(inputs) - len(self.given)
        return inputs[:count], inputs[count:]

    def arguments(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Those of `direct`, from a layer's inputs. Each weight comes as a batch of one."""
        sources, given = self.split(inputs)
        return [encoder_rows(sources, self.input_shape), *(weights[0] for weights in given)]

    @functools.cached_property
    def tables(self) -> dict[str, tf.lookup.StaticHashTable]:
        """By the names of their placeholders."""
        nodes, tables = {node.name: node for node in self.program.node}, {}
        for name in (node.name for node in self._resources if node.name not in self.weights):
            stored = [nodes[f"{name}/{part}"].attr["value"].tensor for part in TABLE_PARTS]
            with tf.init_scope():
                keys, values = (tf.constant(tf.make_ndarray(t), t.dtype) for t in stored)
                content = tf.lookup.KeyValueTensorInitializer(keys, values)
                # Each lookup brings its own default.
                tables[name] = tf.lookup.StaticHashTable(content, tf.zeros([], values.dtype))
        return tables

    def apply(
        self, rows: tf.Tensor, weights: Mapping[str, tf.Variable], given: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """Adds the program, on these rows and weights, to the function that is being traced."""
        graph = tf.compat.v1.get_default_graph()
        handles = {name: table.resource_handle for name, table in self.tables.items()}
        for name, variable in weights.items():
            graph.watch_variable(variable)
            handles[name] = variable.handle
        captured = {name: graph.capture(handle) for name, handle in handles.items()}
        captured |= {node.name: one for node, one in zip(self._given, given, strict=True)}
        features = _import_program(self.program, {self._input.name: rows, **captured})
        is_aligned = tf.shape(features)[0] == tf.shape(rows)[0]
        with tf.control_dependencies([tf.Assert(is_aligned, ["Expected features for each row."])]):
            return tf.ensure_shape(tf.identity(features), [None, *self.output_shape])

    def _as_model(self, outputs: Callable[..., tf.Tensor], subject: str) -> TracedModel:
        specs = [tf.TensorSpec(shape) for shape in ([None, *self.input_shape], *self.given)]
        with tf.init_scope():
            function = tf.function(outputs, specs, autograph=False).get_concrete_function()
        tables = list(self.tables.values())
        return TracedModel(function, self.weights, tables, subject, gives_features=True)

    def _in_blocks(self, rows: tf.Tensor) -> tf.Tensor:
        differs = tf.reduce_any(rows[1:] != rows[:-1], list(range(1, rows.shape.rank)))
        is_new = tf.concat([[True], differs], 0)[: tf.shape(rows)[0]]
        distinct, size = tf.where(is_new)[:, 0], self.rows_per_call
        blocks = (tf.size(distinct) + size - 1) // size

        def step(block: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            taken = tf.gather(rows, distinct[block * size : (block + 1) * size])
            return block + 1, found.write(block + 1, self.apply(taken, self.weights))

        shape = [None, *self.output_shape]
        found = tf.TensorArray(tf.float32, blocks + 1, infer_shape=False, element_shape=shape)
        start = (0, found.write(0, tf.zeros([0, *self.output_shape])))
        _, found = tf.while_loop(
            lambda block, _: block < blocks, step, start, parallel_iterations=1
        )
        return tf.gather(found.concat(), tf.cumsum(tf.cast(is_new, tf.int32)) - 1)


def encoder_of(spec: LayerSpec) -> TracedEncoder:
    """The encoder of a layer of the kind "Frozen" or "Traced"."""
    if not isinstance(spec.encoder, TracedEncoder):
        raise CertificationError(MISSING.format(spec.settings["title"]))
    return spec.encoder


def weight_types(program: GraphDef) -> dict[str, tf.DType]:
    """The name and the type of each of its weights, in order."""
    nodes = (node for node in program.node if WEIGHT_TYPE in node.attr)
    return {node.name: tf.as_dtype(node.attr[WEIGHT_TYPE].type) for node in nodes}


def encoder_rows(inputs: tf.Tensor | Sequence[tf.Tensor], shape: Sequence[int]) -> tf.Tensor:
    """What a layer passes to its encoder: its inputs, flattened and joined."""
    flat = [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in tf.nest.flatten(inputs)]
    rows = tf.concat([tf.cast(x, tf.float32) for x in flat], 1)
    if rows.shape[1] != math.prod(shape):
        raise CertificationError(
            f"The frozen backbone takes examples of shape {tuple(shape)}, but is given "
            f"{rows.shape[1]:,} values. Freeze it with the input_shape that it will get."
        )
    return tf.reshape(rows, [-1, *shape])


def _import_program(program: GraphDef, placeholders: Mapping[str, tf.Tensor]) -> tf.Tensor:
    copy = GraphDef()
    copy.versions.CopyFrom(program.versions)
    stored = {f"{name}/{part}" for name in placeholders for part in TABLE_PARTS}
    copy.node.extend(n for n in program.node if n.name not in placeholders and n.name not in stored)
    # This gives the functions new names, as those from another process may be taken here. It
    # edits the library that it is given, and the program must stay what its digest says.
    with tf.init_scope():
        functions = load_function_def_library(GraphDef(library=program.library).library)
    for function in functions.values():
        function.add_to_graph(tf.compat.v1.get_default_graph())
    names = {name: tf.compat.as_str(function.name) for name, function in functions.items()}
    for node in copy.node:
        node.op = names.get(node.op, node.op)
        for value in node.attr.values():
            for called in [value.func] if value.HasField("func") else value.list.func:
                called.name = names[called.name]
    read = {source.partition(":")[0] for node in copy.node for source in node.input}
    inputs = {f"{name}:0": tensor for name, tensor in placeholders.items() if name in read}
    calls = [node.name for node in copy.node if node.op.endswith("PartitionedCall")]
    output, *operations = tf.graph_util.import_graph_def(
        copy, inputs, [f"{copy.node[-1].name}:0", *calls]
    )
    by_name = {names[name]: function for name, function in functions.items()}
    for operation in operations:  # As SavedModel does, so that gradients pass.
        operation._gradient_function = by_name[
            operation.get_attr("f").name
        ]._get_gradient_function()
    return output
