"""Makes an encoder of any Keras model or function, and a layer of either Keras of that."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.checks import check_count
from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.feature_cache import look_up
from tfpacbayes.graph.graph_defs import GraphDef, NodeDef, library_of, nodes_of
from tfpacbayes.graph.keras_types import KerasLayer
from tfpacbayes.graph.traced_encoder import (
    MISSING,
    TABLE_PARTS,
    WEIGHT_TYPE,
    TracedEncoder,
    encoder_rows,
)
from tfpacbayes.graph.traced_model import TracedModel, operations_behind, trace_model
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

Self = TypeVar("Self", bound="_Frozen")
ROWS_PER_CALL = 32  # Nothing says how much memory a row needs.


def freeze(
    backbone: KerasLayer,
    *,
    input_shape: Sequence[int] | None = None,
    title: str | None = None,
    rows_per_call: int = ROWS_PER_CALL,
) -> Frozen | TfKerasFrozen:
    """Returns a layer that computes what `backbone` does in inference, and caches its features.

    `convert` and `learn_prior` do this themselves for frozen layers that they do not know. Call it
    to have the cache for any other backbone, or to trace one only once in a search.

    Example:
        net = keras.Sequential([keras.Input((64,)), freeze(backbone), keras.layers.Dense(10)])
        model = convert(net, public_weights="frozen")

    Args:
        backbone: A model or a layer of either Keras, with one input of numbers and one output. Its
            weights are copied, and the result belongs to the same Keras.
        input_shape: The shape of one example, if the backbone's own `Input` leaves it open.
        title: What a certificate calls it; by default its name.
        rows_per_call: How many examples it gets at once.

    Raises:
        CertificationError: It is not one fixed function of each example.
    """
    inputs = getattr(backbone, "inputs", None) or ()
    shape = tuple(inputs[0].shape[1:] if input_shape is None and inputs else input_shape or ())
    if not shape or None in shape:
        raise CertificationError(
            f"Expected a backbone whose input has a fixed shape, received {shape or 'none'}. Pass "
            "the shape of one example as input_shape=."
        )
    encoder = trace_encoder(
        backbone, shape, title=title or backbone.name, rows_per_call=rows_per_call
    )
    return (Frozen if isinstance(backbone, keras.Layer) else TfKerasFrozen).of(encoder)


def trace_encoder(
    function: Callable[..., Any],
    input_shape: Sequence[int],
    *,
    title: str,
    holding: Sequence[object] = (),
    rows_per_call: int = ROWS_PER_CALL,
) -> TracedEncoder:
    """Traces a function of float32 rows. It runs nothing, and copies all that the function reads.

    Args:
        function: Returns one tensor, of a fixed shape for each row. A layer gets training=False.
        input_shape: The shape of one row.
        title: What a certificate calls it.
        holding: The layers or modules that own its lookup tables, unless it does so itself.
        rows_per_call: The most rows that it gets at once.

    Raises:
        CertificationError: It is not one fixed function of each example.
    """
    check_count("rows_per_call", rows_per_call, minimum=1)
    options = {"training": False} if isinstance(function, KerasLayer) else {}
    model = trace_model(
        lambda rows: function(rows, **options),
        [tf.TensorSpec([None, *input_shape])],
        holding=[function, *holding],
        subject=f"the front end {title!r}",
    )
    shapes = [output.shape for output in model.function.outputs]
    if len(shapes) != 1 or (shapes[0].rank or 0) < 2 or not shapes[0][1:].is_fully_defined():
        raise CertificationError(
            f"Expected the front end {title!r} to give one array of a fixed shape for each "
            f"example, received the shapes {shapes}. Keep one output, and pool or reshape it."
        )
    program, variables = _program_of(model)
    values = (variable.read_value() for variable in variables)
    return TracedEncoder(program, values, str(title), int(rows_per_call))


def _program_of(model: TracedModel) -> tuple[GraphDef, list[tf.Variable]]:
    """The program that the output and the assertions need, and the variables that it reads."""
    traced = model.function
    graph, whole = traced.graph, traced.graph.as_graph_def()
    checks = [operation for operation in graph.get_operations() if operation.type == "Assert"]
    needed = operations_behind([*traced.outputs, *(t for check in checks for t in check.inputs)])
    names = {operation.name for operation in (*needed, *checks, traced.inputs[0].op)}
    captured = {inner.op.name: outer for outer, inner in graph.captures}
    owners = {id(variable.handle): variable for variable in traced.variables}
    owners |= {id(table.resource_handle): table for table in model.tables}

    program, variables = GraphDef(versions=whole.versions), []
    for node in (node for node in whole.node if node.name in names):
        node.input[:] = [s for s in node.input if not s.startswith("^") or s[1:] in names]
        node.attr.pop("_class", None)  # It may name a node that is left out.
        outer = captured.get(node.name)
        owner = owners.get(id(outer))
        if outer is None:
            program.node.append(node)
        elif owner is None:
            program.node.append(_constant(node.name, outer.numpy(), outer.dtype))
        elif isinstance(owner, tf.Variable):
            node.attr[WEIGHT_TYPE].type = owner.dtype.as_datatype_enum
            program.node.append(node)
            variables.append(owner)
        else:
            program.node.extend(_table_nodes(node, owner))
    output = traced.outputs[0]
    last = program.node.add(name="front_end_features", op="EnsureShape", input=[output.op.name])
    last.input.extend(f"^{check.name}" for check in checks)
    last.attr["T"].type = tf.float32.as_datatype_enum
    last.attr["shape"].shape.CopyFrom(tf.TensorShape([None, *output.shape[1:]]).as_proto())
    _add_called_functions(program, whole)
    return program, variables


def _table_nodes(placeholder: NodeDef, table: Any) -> list[NodeDef]:
    """A table's placeholder and its sorted content, or the node that makes a tokeniser."""
    if hasattr(table, "export"):
        with tf.init_scope():
            parts = table.export()
        order = np.argsort(parts[0].numpy())
        return [placeholder] + [
            _constant(f"{placeholder.name}/{name}", part.numpy()[order], part.dtype)
            for name, part in zip(TABLE_PARTS, parts, strict=True)
        ]
    with tf.Graph().as_default():
        maker = table._create_resource().op.node_def  # As SavedModel does.
    if maker.input or maker.op != "SentencepieceOp":
        raise CertificationError(
            f"The front end reads a {type(table).__name__}, which cannot be copied. Use a hash "
            "table, or do that step before the model."
        )
    maker.name = placeholder.name
    maker.attr["shared_name"].s = hashlib.sha256(maker.attr["model"].s).hexdigest().encode()
    return [maker]


def _constant(name: str, value: object, dtype: tf.DType) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
    return node


def _add_called_functions(program: GraphDef, whole: GraphDef) -> None:
    """No gradient is taken, nor another implementation chosen, so their hints are dropped."""
    left = library_of(whole)
    while True:
        called = set()
        for node in nodes_of(program):
            node.attr.pop("_gradient_op_type", None)
            called.add(node.op)
            for value in node.attr.values():
                called.update(one.name for one in (value.func, *value.list.func))
        if not called & left.keys():
            return
        for name in sorted(called & left.keys()):
            program.library.function.append(left.pop(name))
            for hint in ("api_implements", "api_preferred_device", "_XlaMustCompile"):
                program.library.function[-1].attr.pop(hint, None)


class _Frozen:
    """What the two layers share.

    Keras sees one variable, the digest. So whatever vouches for a model's frozen variables covers
    the encoder, while no checkpoint holds its weights.

    Attributes:
        encoder: None until a file or `attach` supplies it, as a configuration only describes it.
        is_stored_apart: Whether a saved model leaves the encoder out; see `encoders_stored_in`.
    """

    def __init__(
        self,
        *,
        digest: str,
        title: str,
        rows_per_call: int,
        takes: Sequence[int],
        gives: Sequence[int],
        part: None = None,  # Stored configurations and hashes have this key.
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": False})
        self.digest, self.title, self.rows_per_call = digest, title, rows_per_call
        self.takes, self.gives, self.part = tuple(takes), tuple(gives), None
        self.encoder: TracedEncoder | None = None
        self.is_stored_apart = self.supports_jit = False
        values = np.frombuffer(bytes.fromhex(digest), np.uint8).astype(np.float32)
        self.identity = self.add_weight(  # type: ignore[attr-defined]
            name="identity",
            shape=values.shape,
            initializer=lambda *_, **__: values,
            trainable=False,
        )

    @classmethod
    def of(cls: type[Self], encoder: TracedEncoder, *, name: str | None = None) -> Self:
        """The layer of an encoder."""
        layer = cls(
            digest=encoder.digest,
            title=encoder.title,
            rows_per_call=encoder.rows_per_call,
            takes=encoder.input_shape,
            gives=encoder.output_shape,
            name=name,
        )
        layer.attach(encoder)
        return layer

    def attach(self, encoder: TracedEncoder) -> None:
        """Supplies the encoder that the configuration describes, and refuses any other."""
        if encoder.digest != self.digest:
            raise CertificationError(MISSING.format(self.title))
        self.encoder = self.encoder or encoder

    @property
    def trainable(self) -> bool:
        """It cannot be thawed, so it is never taken for a layer that `learn_prior` has fitted."""
        return False

    @trainable.setter
    def trainable(self, value: bool) -> None:
        pass

    @property
    def encoder_tables(self) -> list[tf.lookup.StaticHashTable]:
        """The lookup tables that an export of a model around this layer must store."""
        return list(self.encoder.tables.values()) if self.encoder else []

    def build(self, input_shape: object) -> None:
        """There is nothing to make."""

    def compute_output_shape(self, input_shape: object) -> tuple[int | None, ...]:
        """Known without the encoder, which a file supplies later."""
        return (None, *self.gives)

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        """The features of each example."""
        rows = encoder_rows(inputs, self.takes)
        if self.encoder or tf.executing_eagerly():
            encoder = self._attached_encoder()
            return look_up(encoder, rows) if encoder.reads_cache else encoder(rows)
        # tf_keras calls a layer to learn its shape, before a file has supplied the encoder.
        with tf.control_dependencies([tf.Assert(False, [MISSING.format(self.title)])]):
            return tf.zeros([tf.shape(rows)[0], *self.gives])

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        config = super().get_config()  # type: ignore[misc]
        config |= {name: getattr(self, name) for name in ("digest", "title", "rows_per_call")}
        return {**config, "takes": list(self.takes), "gives": list(self.gives), "part": None}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Stores the program and its weights."""
        if not self.is_stored_apart:
            for number, part in enumerate(self._attached_encoder().to_parts()):
                store[str(number)] = part

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Undoes `save_own_variables`."""
        count = len(store.keys())
        if count:
            parts = (np.asarray(store[str(number)]) for number in range(count))
            self.attach(TracedEncoder.from_parts(parts, self.title, self.rows_per_call))

    def _attached_encoder(self) -> TracedEncoder:
        if self.encoder is None:
            raise CertificationError(MISSING.format(self.title))
        return self.encoder


@keras.saving.register_keras_serializable("tfpacbayes")
class Frozen(_Frozen, keras.layers.Layer):
    """An encoder as one layer. `tfpacbayes.freeze` makes one."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasFrozen(_Frozen, TfKerasOnly, tf_keras.layers.Layer):
    """`Frozen` for a `tf_keras` model."""


@contextlib.contextmanager
def encoders_stored_in(folder: Path | None, layers: Iterable[KerasLayer]) -> Iterator[None]:
    """Writes the encoders of these layers to a folder, and has a model that is saved omit them.

    So the trials of a search share one copy. Without a folder, nothing changes.
    """
    frozen = [layer for layer in layers if isinstance(layer, _Frozen)]
    try:
        for layer in frozen:
            if folder:
                layer._attached_encoder().save(folder)
                layer.is_stored_apart = True
        yield
    finally:
        for layer in frozen:
            layer.is_stored_apart = False


def load_encoders(folder: Path | None, layers: Iterable[KerasLayer]) -> None:
    """Gives a model that was saved under `encoders_stored_in` its encoders back."""
    for layer in layers:
        if folder and isinstance(layer, _Frozen) and layer.encoder is None:
            layer.attach(TracedEncoder.load(folder, layer.digest, layer.title, layer.rows_per_call))
