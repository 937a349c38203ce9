"""Loads a user's .keras file without running code from it.

Keras's safe mode alone has had holes, and it allocates whatever a file claims to need. So the file
is checked before Keras opens it: its sizes, and that it names no code to run.
"""

from __future__ import annotations

import importlib.util
import json
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import keras
import tensorflow as tf
import tf_keras
from keras.src.backend.common import global_state

from tfpacbayes.graph import allow_list, building  # noqa: F401 (It registers our layers.)
from tfpacbayes.graph.either_keras import KerasModel, layers_within
from tfpacbayes.graph.traced.find_parts import only_seems_frozen

MAX_WEIGHT_BYTES = 2**33
MAX_CONFIG_BYTES = 2**25
_MAX_COMPRESSION = 20  # Trained weights hardly compress, and Keras stores them as they are.
_SMALL = 2**26
_SPARE_COUNTERS = 1000  # A model makes a few variables that it does not store.
_WEIGHTS = "model.weights.h5"
_SAVE = "Save it with Keras 3: net.save('net.keras')."
_MODULES = re.compile(
    r"(tf_)?keras(\.(layers|models|initializers|regularizers|constraints|dtype_policies|activations"
    r"|mixed_precision|optimizers|optimizers\.schedules|losses|metrics"
    r"|src\.(models|engine)\.functional|src\.ops\.\w+|src\.layers\.core\.tf_op_layer))?"
)
_VALUES = {"__keras_tensor__", "__tuple__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__"}
_MODULES_OF_ACTIVATIONS = re.compile(r"builtins|(tf_)?keras\.activations")
_ACTIVATIONS = [
    name
    for name in dir(keras.activations)
    if name not in ("get", "serialize", "deserialize") and not name.startswith("_")
]
_OPERATORS = (
    "__operators__.add", "__operators__.getitem", "math.add", "math.subtract", "math.multiply",
    "math.truediv",
)  # fmt: skip
# keras-hub's networks. Its tokenisers read files, and its tasks preprocess outside their graph.
_KERAS_HUB = re.compile(
    r"\w*(Backbone|ImageConverter|Embedding)|(Transformer|FNet)(En|De)coder|SinePositionEncoding"
)
# These run a program, or read a file that the configuration names.
_ACTIVE = re.compile(
    r".*Lambda|TensorFlowOpLayer|InstanceMethod|InstanceProperty|ClassMethod|TFSM.*|Torch.*|Jax.*|Flax.*|FeatureSpace|Pipeline"
)
# So do these, if their vocabulary is a path. One from `adapt` is in the archive.
_LOOKUPS = re.compile(r".*Lookup|TextVectorization")
_VOCABULARY = re.compile(r"assets/([\w-]+/)*vocabulary\.txt")
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, RuntimeError, TypeError)


class Archive(NamedTuple):
    """A checked file: its configuration without `compile`'s, and the number of weights in it."""

    config: dict[str, Any]
    values: int
    is_keras_2: bool
    was_fitted: bool  # Whether it holds an optimiser that has taken steps.
    has_fitted_part: bool  # Whether a nested model does.


def load_network(
    path: Path, *, as_trained: bool = False, also_bayesian: bool = False
) -> KerasModel:
    """Returns the Keras 3 model in a file, uncompiled.

    One that is certified `as_trained` may be from tf_keras, and may hold vocabularies. In any other
    they would be fitted data that nothing pays for. With `also_bayesian`, it may be converted.

    Raises:
        ValueError: With the cause and the remedy.
    """
    archive = check_archive(path, as_trained=as_trained, also_bayesian=also_bayesian)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About optimisers, which are not needed.
            if archive.is_keras_2:
                return _load_keras_2(path, archive.values)
            needed, stored = _count_weights(archive.config), archive.values
            if needed > stored:
                raise ValueError(f"its layers need {needed:,} weights, but it holds {stored:,}")
            return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many types for a file that it cannot use.
        cause = " ".join(str(error).split())
        raise ValueError(
            f"Keras cannot load {path} in safe mode: {cause[:150]}{cause[150:][-150:]}\nSave it "
            "again. For a model with code of your own, load it yourself and use the Python API."
        ) from error


def refreeze_backbones(net: keras.Model) -> list[str]:
    """Freezes and names each frozen backbone of keras-hub, which loads with its layers thawed."""
    names = []
    for layer in layers_within(net):
        if type(layer).__module__.startswith("keras_hub.") and only_seems_frozen(layer):
            layer.trainable = True  # Keras ignores a value that a layer has already.
            layer.trainable = False
            names.append(layer.name)
    return names


def _load_keras_2(path: Path, stored: int) -> tf_keras.Model:
    """Stops before it allocates more weights than the file holds."""
    needed = 0

    def count_bytes(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        nonlocal needed
        needed += tf.TensorShape(options.get("shape")).num_elements() or 0
        if needed > stored + _SPARE_COUNTERS:
            raise ValueError(f"its layers need more weights than the {stored:,} that it holds")
        return create(**options)

    with tf.variable_creator_scope(count_bytes):
        return tf_keras.models.load_model(path.resolve(), compile=False, safe_mode=True)


def _count_weights(config: dict[str, Any]) -> int:
    """Builds the model without allocating its variables."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            model = keras.saving.deserialize_keras_object(config)
        return sum(math.prod(weight.shape) for weight in model.weights)
    finally:
        # Otherwise Keras would allocate them when it next builds any layer.
        global_state.set_global_attribute("uninitialized_variables", [])


def check_archive(path: Path, *, as_trained: bool = False, also_bayesian: bool = False) -> Archive:
    """Reads a file that `load_network` may open.

    Raises:
        ValueError: With the cause and the remedy.
    """
    if path.suffix != ".keras" or not path.is_file():
        raise ValueError(
            f"{path} is not a .keras file, and other formats can run code when they are loaded. "
            f"If you trust it, load it yourself. {_SAVE}"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            _check_sizes(path, archive)
            version = str(json.loads(archive.read("metadata.json"))["keras_version"])
            text = archive.read("config.json")
            config = json.loads(text, object_hook=_drop_compile_config)
            with archive.open(_WEIGHTS) as stream, h5py.File(stream) as file:
                values = _count_values(path, file, archive.getinfo(_WEIGHTS).file_size)
                was_fitted = bool(file.visititems(_counts_steps))
                has_fitted_part = "layers" in file and bool(
                    file["layers"].visititems(_counts_steps)
                )
        # Keras compiles nested models even when told not to, so their settings are checked too.
        objects = list(_objects({**json.loads(text), "compile_config": None}))
        foreign = sorted({_title(item) for item in objects if not _is_passive(item)})
    except _RefusalError:
        raise
    except (*_UNREADABLE, ValueError, OverflowError) as error:
        raise ValueError(
            f"{path} is truncated or damaged ({str(error)[:200]}). Copy it again. {_SAVE}"
        ) from error
    is_keras_2 = version.startswith("2.")
    if not also_bayesian and any(_is_bayesian(item["class_name"]) for item in objects):
        raise ValueError(f"{path} holds a Bayesian model. Pass the network that it was made from.")
    if is_keras_2 and not as_trained:
        raise ValueError(
            f"{path} is from Keras 2. Load it with tf_keras, and convert it in Python."
        )
    if foreign:
        raise ValueError(
            f"{path} holds {', '.join(foreign)[:500]}, which would run code or read other files. "
            "Use Keras's standard layers, such as Rescaling in place of a Lambda, and give "
            "activations by name and vocabularies as lists. Or load the model yourself, and use "
            "the Python API."
        )
    lookups = [_title(item) for item in objects if _LOOKUPS.fullmatch(item["class_name"])]
    if lookups and not as_trained:
        raise ValueError(
            f"{path} holds {', '.join(lookups)[:500]}, whose vocabulary may have been fitted on "
            "this data. Use tfpacbayes.Columns in its place. Or train the model yourself, and "
            "pass it to `tfpacbayes certify` with examples that it never saw."
        )
    if b'"keras_hub>' in text and not importlib.util.find_spec("keras_hub"):
        raise ValueError(
            f"{path} holds layers of keras-hub, which is not installed. Install it with: "
            "pip install 'tfpacbayes[encoders]'."
        )
    return Archive(config, values, is_keras_2, was_fitted, has_fitted_part)


class _RefusalError(ValueError):
    """A refusal that is already in words."""


def _drop_compile_config(item: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in item.items() if name != "compile_config"}


def _counts_steps(name: str, item: h5py.HLObject) -> bool | None:
    """Finds the used optimiser of a nested model too, and the one inside mixed precision's."""
    is_count = name.endswith("optimizer/vars/0") and getattr(item, "shape", None) == ()
    return True if is_count and item[()] else None  # h5py goes on while it gets None.


def _check_sizes(path: Path, archive: zipfile.ZipFile) -> None:
    allowed = max(_SMALL, _MAX_COMPRESSION * path.stat().st_size)
    for member in archive.infolist():
        limit = min(MAX_WEIGHT_BYTES, allowed) if member.filename == _WEIGHTS else MAX_CONFIG_BYTES
        if member.file_size > limit:
            raise _RefusalError(
                f"{member.filename[:100]} in {path} claims {member.file_size:,} bytes, above the "
                f"limit of {limit:,}. If the model really is that large, convert it in Python."
            )
    lists = [member for member in archive.infolist() if _VOCABULARY.fullmatch(member.filename)]
    if sum(member.file_size for member in lists) > allowed:
        raise _RefusalError(f"The vocabularies in {path} claim over {allowed:,} bytes. {_SAVE}")
    usual = {_WEIGHTS, "config.json", "metadata.json", *(member.filename for member in lists)}
    others = set(archive.namelist()) - usual
    if others:
        raise _RefusalError(
            f"{path} holds {min(others)[:100]}, which standard layers do not need. {_SAVE}"
        )


def _count_values(path: Path, file: h5py.File, capacity: int) -> int:
    values = size = 0
    groups, seen = [file], {file}
    while groups:
        group = groups.pop()
        for name in group:
            item = group[name] if type(group.get(name, getlink=True)) is h5py.HardLink else None
            if isinstance(item, h5py.Group) and item not in seen:
                groups.append(item)
                seen.add(item)
            elif isinstance(item, h5py.Dataset) and not (item.is_virtual or item.external):
                values, size = values + item.size, size + item.nbytes
            else:
                raise _RefusalError(f"The weights in {path} link to other data. {_SAVE}")
    if size > capacity:
        raise ValueError(f"its weights claim {size:,} bytes, but there are {capacity:,}")
    return int(values)


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Each serialised object, but none inside one that is not passive."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            if "class_name" in item:
                yield item
            if "class_name" not in item or _is_passive(item):
                pending += item.values()


def _title(item: dict[str, Any]) -> str:
    settings = item.get("config")
    name = settings.get("name") if isinstance(settings, dict) else settings
    return f"{str(name)[:60]!r} ({item['class_name']})"


def _is_bayesian(name: object) -> bool:
    return name == "BayesianModel" or allow_list.is_bayesian(str(name))


def _is_passive(item: dict[str, Any]) -> bool:
    name, module, registered = (item.get(k) for k in ("class_name", "module", "registered_name"))
    settings, module = item.get("config"), str(module)
    if not isinstance(name, str):
        return False
    if name in _VALUES:
        return True
    if name == "function":  # Keras would find any other name among Python's own functions.
        is_activation = settings in _ACTIVATIONS and registered in (None, "function", settings)
        return is_activation and bool(_MODULES_OF_ACTIVATIONS.fullmatch(module))
    if registered == f"tfpacbayes>{name}":
        is_a_layer = allow_list.is_fixed_layer_of_ours(name.removeprefix("TfKeras"))
        return (is_a_layer or _is_bayesian(name)) and module.startswith("tfpacbayes.")
    if registered == f"keras_hub>{name}":
        return bool(_KERAS_HUB.fullmatch(name)) and module.startswith("keras_hub.")
    if name in ("TFOpLambda", "SlicingOpLambda"):  # These can call any function of TensorFlow.
        is_harmless = isinstance(settings, dict) and settings.get("function") in _OPERATORS
    elif _LOOKUPS.fullmatch(name):
        is_harmless = isinstance(settings, dict) and not isinstance(settings.get("vocabulary"), str)
    else:
        is_harmless = name.isidentifier() and not _ACTIVE.fullmatch(name)
    return is_harmless and registered in (None, name) and bool(_MODULES.fullmatch(module))
