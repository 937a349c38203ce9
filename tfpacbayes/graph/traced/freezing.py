"""An encoder as a layer of either Keras, and how files store it."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.errors import CertificationError, DamagedError
from tfpacbayes.graph.blueprint import LayerSpec
from tfpacbayes.graph.either_keras import KerasLayer
from tfpacbayes.graph.traced.encoder import (
    FORMAT_VERSION,
    MISSING,
    TracedEncoder,
    encoder_of,
    encoder_rows,
    weight_types,
)
from tfpacbayes.graph.traced.feature_cache import look_up
from tfpacbayes.graph.traced.graph_defs import GraphDef
from tfpacbayes.graph.traced.tracer import ROWS_PER_CALL, trace_encoder
from tfpacbayes.layers.tf_keras_only import TfKerasOnly

Self = TypeVar("Self", bound="_Frozen")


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
        holds_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "trainable": False})
        self.digest, self.title, self.rows_per_call = digest, title, rows_per_call
        self.takes, self.gives, self.part = tuple(takes), tuple(gives), None
        self.encoder: TracedEncoder | None = None
        self.is_stored_apart = self.supports_jit = False
        self.holds_weights = holds_weights
        if holds_weights:
            values = np.frombuffer(bytes.fromhex(digest), np.uint8).astype(np.float32)
            self.identity = self.add_weight(  # type: ignore[attr-defined]
                name="identity",
                shape=values.shape,
                initializer=lambda *_, **__: values,
                trainable=False,
            )

    @classmethod
    def of(
        cls: type[Self], encoder: TracedEncoder, *, name: str | None = None, **settings: Any
    ) -> Self:
        """The layer of an encoder."""
        layer = cls(
            digest=encoder.digest,
            title=encoder.title,
            rows_per_call=encoder.rows_per_call,
            takes=encoder.input_shape,
            gives=encoder.output_shape,
            name=name,
            **settings,
        )
        layer.attach(encoder)
        return layer

    def attach(self, encoder: TracedEncoder) -> None:
        """Supplies the encoder that the configuration describes, and refuses any other."""
        is_hidden = bool(encoder.weights or encoder.tables) and not self.holds_weights
        if encoder.digest != self.digest or is_hidden:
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
        if self.encoder or tf.executing_eagerly():
            return self._outputs(self._attached_encoder(), tf.nest.flatten(inputs))
        # tf_keras calls a layer to learn its shape, before a file has supplied the encoder.
        with tf.control_dependencies([tf.Assert(False, [MISSING.format(self.title)])]):
            return tf.zeros([tf.shape(tf.nest.flatten(inputs)[0])[0], *self.gives])

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        config = super().get_config()  # type: ignore[misc]
        config |= {name: getattr(self, name) for name in ("digest", "title", "rows_per_call")}
        return {**config, "takes": list(self.takes), "gives": list(self.gives), "part": None}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Stores the program and its weights."""
        if not self.is_stored_apart:
            for number, part in enumerate(to_parts(self._attached_encoder())):
                store[str(number)] = part

    def load_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Undoes `save_own_variables`."""
        count = len(store.keys())
        if count:
            parts = (np.asarray(store[str(number)]) for number in range(count))
            self.attach(from_parts(parts, self.title, self.rows_per_call))

    def _outputs(self, encoder: TracedEncoder, inputs: list[tf.Tensor]) -> tf.Tensor:
        rows = encoder_rows(inputs, self.takes)
        return look_up(encoder, rows) if encoder.reads_cache else encoder(rows)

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


class _Traced(_Frozen):
    """Any layer, anywhere in a network. Its last inputs come from `Weights` layers.

    Attributes:
        activation: As for `TracedEncoder`.
        holds_weights: Whether it has public weights of its own too, and so shows Keras its digest.
    """

    def __init__(self, *, activation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activation

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments."""
        own = {"activation": self.activation, "holds_weights": self.holds_weights}
        return {**super().get_config(), **own}

    def _outputs(self, encoder: TracedEncoder, inputs: list[tf.Tensor]) -> tf.Tensor:
        return encoder.direct(*encoder.arguments(inputs))


@keras.saving.register_keras_serializable("tfpacbayes")
class Traced(_Traced, keras.layers.Layer):
    """A traced layer in a Keras 3 model."""


@tf_keras.saving.register_keras_serializable("tfpacbayes")
class TfKerasTraced(_Traced, TfKerasOnly, tf_keras.layers.Layer):
    """A traced layer in a `tf_keras` model."""


def layer_of(spec: LayerSpec, *, for_tf_keras: bool) -> KerasLayer:
    """The "Frozen" or "Traced" layer that a blueprint describes."""
    classes = (Frozen, TfKerasFrozen) if spec.kind == "Frozen" else (Traced, TfKerasTraced)
    layer = classes[for_tf_keras](**spec.settings, name=spec.name)
    layer.attach(encoder_of(spec))
    return layer


@contextlib.contextmanager
def encoders_stored_in(folder: Path | None, layers: Iterable[KerasLayer]) -> Iterator[None]:
    """Writes the encoders of these layers to a folder, and has a model that is saved omit them.

    So the trials of a search share one copy. Without a folder, nothing changes.
    """
    frozen = [layer for layer in layers if isinstance(layer, _Frozen)]
    try:
        for layer in frozen:
            if folder:
                save_encoder(layer._attached_encoder(), folder)
                layer.is_stored_apart = True
        yield
    finally:
        for layer in frozen:
            layer.is_stored_apart = False


def load_encoders(folder: Path | None, layers: Iterable[KerasLayer]) -> None:
    """Gives a model that was saved under `encoders_stored_in` its encoders back."""
    for layer in layers:
        if folder and isinstance(layer, _Frozen) and layer.encoder is None:
            layer.attach(load_encoder(folder, layer.digest, layer.title, layer.rows_per_call))


def save_encoder(encoder: TracedEncoder, folder: Path) -> None:
    """Writes it as one file, whole or not at all, unless that is there already."""
    path = _path(folder, encoder.digest)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{os.getpid()}.{path.name}")
        np.savez(partial, *to_parts(encoder))
        partial.replace(path)


def load_encoder(folder: Path, digest: str, title: str, rows_per_call: int) -> TracedEncoder:
    """Undoes `save_encoder`."""
    path = _path(folder, digest)
    try:
        with np.load(path, allow_pickle=False) as stored:
            parts = (stored[f"arr_{number}"] for number in range(len(stored)))
            return from_parts(parts, title, rows_per_call)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise DamagedError(f"{path} is missing or damaged. Restore it, or search anew.") from error


def _path(folder: Path, digest: str) -> Path:
    return folder / f"{FORMAT_VERSION}-{digest}.npz"


def to_parts(encoder: TracedEncoder) -> Iterator[NDArray[np.uint8]]:
    """The bytes of its program, and of each weight."""
    yield np.frombuffer(encoder.program.SerializeToString(), np.uint8)
    for variable in encoder.weights.values():
        yield np.frombuffer(tf.io.serialize_tensor(variable).numpy(), np.uint8)


def from_parts(parts: Iterable[NDArray[np.uint8]], title: str, rows_per_call: int) -> TracedEncoder:
    """Undoes `to_parts`."""
    stored = (part.tobytes() for part in parts)
    program = GraphDef.FromString(next(stored))
    pairs = zip(stored, weight_types(program).values(), strict=True)
    values = (tf.io.parse_tensor(*pair) for pair in pairs)
    return TracedEncoder(program, values, title, rows_per_call)
