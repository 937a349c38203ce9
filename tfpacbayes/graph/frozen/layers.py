"""A front end as a layer of either Keras."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tfpacbayes.errors import CertificationError
from tfpacbayes.graph.frozen.features import MISSING, applied, rows_of
from tfpacbayes.graph.frozen.frozen_graph import FrozenGraph
from tfpacbayes.graph.frozen.graph_files import read_graph, write_graph
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

Self = TypeVar("Self", bound="_Frozen")
_shared_folder: contextvars.ContextVar[Path | None] = contextvars.ContextVar("folder", default=None)


@contextlib.contextmanager
def graphs_in(folder: Path | None) -> Iterator[None]:
    """Has models that are saved or loaded here share their front ends, as files in `folder`."""
    token = _shared_folder.set(folder)
    try:
        yield
    finally:
        _shared_folder.reset(token)


class _Frozen:
    """What the two layers share.

    Keras sees one variable, the digest. So whatever vouches for a model's frozen variables covers
    the front end, while no checkpoint holds its weights.
    """

    def __init__(
        self,
        *,
        digest: str,
        title: str,
        rows_per_call: int,
        takes: Sequence[int],
        gives: Sequence[int],
        part: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": False})
        self.digest, self.title, self.rows_per_call = digest, title, rows_per_call
        self.takes, self.gives, self.part = tuple(takes), tuple(gives), part and tuple(part)
        # While a file is loaded, Keras compiles the model before it supplies this.
        self.known_graph = FrozenGraph.in_memory(digest, title, rows_per_call)
        self.supports_jit = False
        values = np.frombuffer(bytes.fromhex(digest), np.uint8).astype(np.float32)
        self.identity = self.add_weight(  # type: ignore[attr-defined]
            name="identity",
            shape=values.shape,
            initializer=lambda *_, **__: values,
            trainable=False,
        )

    @classmethod
    def of(
        cls: type[Self],
        graph: FrozenGraph,
        *,
        part: Sequence[int] | None = None,
        name: str | None = None,
    ) -> Self:
        """The layer of a graph. With `part`, it reads those positions of its flattened input."""
        shared = graph.shared()
        return cls(
            digest=shared.digest,
            title=shared.title,
            rows_per_call=shared.rows_per_call,
            takes=shared.input_shape,
            gives=shared.output_shape,
            part=part,
            name=name,
        )

    @property
    def trainable(self) -> bool:
        """It cannot be thawed, so it is never taken for a layer that `learn_prior` has fitted."""
        return False

    @trainable.setter
    def trainable(self, value: bool) -> None:
        pass

    @property
    def front_end(self) -> FrozenGraph:
        """The graph."""
        graph = self.known_graph
        if graph is None or graph.digest != self.digest:
            raise CertificationError(MISSING.format(self.title))
        return graph

    def compute_output_shape(self, input_shape: object) -> tuple[int | None, ...]:
        """Known without the graph, which a file supplies later."""
        return (None, *self.gives)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        config = super().get_config()  # type: ignore[misc]
        config |= {name: getattr(self, name) for name in ("digest", "title", "rows_per_call")}
        part = self.part and list(self.part)
        return {**config, "takes": list(self.takes), "gives": list(self.gives), "part": part}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Stores the graph and its weights."""
        folder = _shared_folder.get()
        if folder:
            write_graph(self.front_end, folder)
            return
        for number, part in enumerate(self.front_end.to_parts()):
            store[str(number)] = part

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Undoes `save_own_variables`, and refuses another front end."""
        folder, count = _shared_folder.get(), len(store.keys())
        if count:
            parts = (np.asarray(store[str(number)]) for number in range(count))
            self.known_graph = FrozenGraph.from_parts(parts, self.title, self.rows_per_call)
        elif folder and self.known_graph is None:
            self.known_graph = read_graph(folder, self.digest, self.title, self.rows_per_call)
        _ = self.front_end

    def _features(self, inputs: Any) -> tf.Tensor:
        rows = rows_of(inputs, self.takes, self.part)
        if self.known_graph or tf.executing_eagerly():
            return applied(self.front_end, rows)
        # tf_keras calls a layer to learn its shape, before a file has supplied the graph.
        with tf.control_dependencies([tf.Assert(False, [MISSING.format(self.title)])]):
            return tf.zeros([tf.shape(rows)[0], *self.gives])


@keras.saving.register_keras_serializable("tfpacbayes")
class Frozen(_Frozen, keras.layers.Layer):
    """A frozen model as one layer. `tfpacbayes.freeze` makes one."""

    def build(self, input_shape: object) -> None:
        """There is nothing to make."""

    @tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying is slow.
    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        """The features of each example."""
        return self._features(inputs)


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasFrozen(_Frozen, TfKerasOnly, tf_keras.layers.Layer):
    """`Frozen` for a `tf_keras` model."""

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, training: bool | None = None) -> tf.Tensor:
        """The features of each example."""
        return self._features(inputs)
