"""A frozen model as a graph with its own copy of the weights, which needs no Python class."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Iterator, MutableMapping

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from tfpacbayes.digests import json_digest
from tfpacbayes.graph.frozen.program import TABLE_PARTS, Program, check_operations, imported
from tfpacbayes.graph.opaque.graph_digest import graph_digest, tensor_digest

FORMAT_VERSION = 1
Parts = Iterable[NDArray[np.uint8]]
_alive: MutableMapping[tuple[str, str, int], FrozenGraph] = weakref.WeakValueDictionary()


class FrozenGraph:
    """A function from float32 rows to float32 features. `freeze_graph` makes one.

    Attributes:
        program: Its operations, constants and tables.
        variables: In the program's order.
        digest: Of both, whatever the operations are called.
        title: What a certificate calls it.
        rows_per_call: The most rows that go through the program at once.
    """

    def __init__(
        self, program: Program, values: Iterable[tf.Tensor], title: str, rows_per_call: int
    ) -> None:
        check_operations(program)
        self.program, self.title, self.rows_per_call = program, title, rows_per_call
        with tf.init_scope():
            # A distribution strategy would make each tf.Variable one of its own.
            self.variables = [ResourceVariable(value, trainable=False) for value in values]
            digests = [graph_digest(program), *map(tensor_digest, self.variables)]
        self.digest = json_digest([FORMAT_VERSION, digests])
        self._placeholders = [node for node in program.node if node.op == "Placeholder"]
        self.input_shape, self.output_shape = (
            tuple(size.size for size in node.attr["shape"].shape.dim[1:])
            for node in (self._placeholders[0], program.node[-1])
        )
        _alive.setdefault((self.digest, title, rows_per_call), self)

    @classmethod
    def in_memory(cls, digest: str, title: str, rows_per_call: int) -> FrozenGraph | None:
        """The one that a layer's settings describe, if anything in this process still holds it."""
        return _alive.get((digest, title, rows_per_call))

    def shared(self) -> FrozenGraph:
        """An equal one that was here first, or else this one."""
        return _alive.setdefault((self.digest, self.title, self.rows_per_call), self)

    def to_parts(self) -> Iterator[NDArray[np.uint8]]:
        """The bytes of the program, and of each variable."""
        yield np.frombuffer(self.program.SerializeToString(), np.uint8)
        for variable in self.variables:
            yield np.frombuffer(tf.io.serialize_tensor(variable).numpy(), np.uint8)

    @classmethod
    def from_parts(cls, parts: Parts, title: str, rows_per_call: int) -> FrozenGraph:
        """Undoes `to_parts`."""
        stored = (part.tobytes() for part in parts)
        program = Program.FromString(next(stored))
        types = variable_types(program)
        values = (tf.io.parse_tensor(*pair) for pair in zip(stored, types, strict=True))
        return cls(program, values, title, rows_per_call).shared()

    def __deepcopy__(self, memo: object) -> FrozenGraph:
        return self

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        """The features of any number of rows. Equal rows in succession are computed once."""
        return tf.stop_gradient(self._function(tf.stop_gradient(rows)))

    @functools.cached_property
    def tables(self) -> dict[str, tf.lookup.StaticHashTable]:
        """By the name of the placeholder."""
        nodes, tables = {node.name: node for node in self.program.node}, {}
        for name in (node.name for node in self._placeholders[1:] if not _holds_variable(node)):
            stored = [nodes[f"{name}/{part}"].attr["value"].tensor for part in TABLE_PARTS]
            with tf.init_scope():
                keys, values = (tf.constant(tf.make_ndarray(t), t.dtype) for t in stored)
                content = tf.lookup.KeyValueTensorInitializer(keys, values)
                # Each lookup brings its own default.
                tables[name] = tf.lookup.StaticHashTable(content, tf.zeros([], values.dtype))
        return tables

    @functools.cached_property
    def _function(self) -> tf.types.experimental.ConcreteFunction:
        spec = tf.TensorSpec([None, *self.input_shape])
        with tf.init_scope():
            return tf.function(self._in_blocks, [spec], autograph=False).get_concrete_function()

    def _in_blocks(self, rows: tf.Tensor) -> tf.Tensor:
        differs = tf.reduce_any(rows[1:] != rows[:-1], list(range(1, rows.shape.rank)))
        is_new = tf.concat([[True], differs], 0)[: tf.shape(rows)[0]]
        distinct, size = tf.where(is_new)[:, 0], self.rows_per_call
        blocks = (tf.size(distinct) + size - 1) // size

        def step(block: tf.Tensor, found: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            taken = tf.gather(rows, distinct[block * size : (block + 1) * size])
            return block + 1, found.write(block + 1, self._block(taken))

        shape = [None, *self.output_shape]
        found = tf.TensorArray(tf.float32, blocks + 1, infer_shape=False, element_shape=shape)
        start = (0, found.write(0, tf.zeros([0, *self.output_shape])))
        _, found = tf.while_loop(
            lambda block, _: block < blocks, step, start, parallel_iterations=1
        )
        return tf.gather(found.concat(), tf.cumsum(tf.cast(is_new, tf.int32)) - 1)

    def _block(self, rows: tf.Tensor) -> tf.Tensor:
        graph, first = tf.compat.v1.get_default_graph(), self._placeholders[0].name
        names = [node.name for node in self._placeholders if _holds_variable(node)]
        handles = {name: table.resource_handle for name, table in self.tables.items()}
        for name, variable in zip(names, self.variables, strict=True):
            graph.watch_variable(variable)
            handles[name] = variable.handle
        captured = {name: graph.capture(handle) for name, handle in handles.items()}
        features = imported(self.program, {first: rows, **captured})
        is_aligned = tf.shape(features)[0] == tf.shape(rows)[0]
        with tf.control_dependencies([tf.Assert(is_aligned, ["Expected features for each row."])]):
            return tf.ensure_shape(tf.identity(features), [None, *self.output_shape])


def variable_types(program: Program) -> list[tf.DType]:
    """The type of each of its variables, in order."""
    types = (node.attr["_variable_type"].type for node in program.node if _holds_variable(node))
    return list(map(tf.as_dtype, types))


def _holds_variable(node: tf.compat.v1.NodeDef) -> bool:
    return "_variable_type" in node.attr
