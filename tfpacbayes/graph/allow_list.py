"""The layers that can be certified, and the settings and variables that define each.

Every layer here treats each example alone in inference. Types must match exactly, because a
subclass can compute anything.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from numpy.typing import NDArray

from tfpacbayes.graph import stock_layers
from tfpacbayes.graph.either_keras import KerasLayer, KerasVariable
from tfpacbayes.layers import activations, column_features, ngrams, table_models, wavelets, weights
from tfpacbayes.layers.fixed_layer import FixedLayer, kind_name
from tfpacbayes.layers.input_part import InputPart
from tfpacbayes.old_files.blueprints import later_settings, without_unused_settings


@dataclasses.dataclass(frozen=True)
class _Entry:
    settings: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    compute: Callable[..., tf.Tensor] | None = None


_DENSE = ("units", "activation", "use_bias")
_CONVOLUTION = ("filters", "kernel_size", "strides", "padding", "dilation_rate", *_DENSE[1:])
_POOLING = _Entry(("pool_size", "strides", "padding"))
_BAYESIAN = ("prior", "seed", "given_centre")
_POSTERIOR = (
    "kernel_mean", "kernel_log_stddev", "bias_mean", "bias_log_stddev", "kernel_mask", "bias_mask",
    "kernel_coordinates", "kernel_basis",
)  # fmt: skip
_PROGRAM = ("digest", "title", "rows_per_call", "takes", "gives")
_MAX_TOKENS = 2**24
_CENTRES = ("kernel_centre", "bias_centre")

_LAST_ONLY = ("Cropping1D", "SpatialDropout1D", "ZeroPadding1D")  # They take no data_format.
# What one Keras or the other calls a layer's `kernel`.
_KERNELS = {"Embedding": "embeddings", "DepthwiseConv2D": "depthwise_kernel"}

MERGES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
TRAINING_NOISE = (
    "Dropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D", "SpatialDropout2D",
    "SpatialDropout3D",
)  # fmt: skip
# These change nothing in inference, and a copy has Identity in their place.
LEFT_OUT = (
    "ActivityRegularization", "AlphaDropout", "RandomBrightness", "RandomContrast", "RandomFlip",
    "RandomRotation", "RandomTranslation", "RandomZoom",
)  # fmt: skip
_STANDARD = {
    **dict.fromkeys((*MERGES, "Flatten", "Identity"), _Entry()),
    "Concatenate": _Entry(("axis",)),
    "Dense": _Entry(_DENSE, ("kernel", "bias")),
    **dict.fromkeys(("Conv1D", "Conv2D", "Conv3D"), _Entry(_CONVOLUTION, ("kernel", "bias"))),
    "Embedding": _Entry(("input_dim", "output_dim"), ("kernel",)),
    "DepthwiseConv2D": _Entry(("depth_multiplier", *_CONVOLUTION[1:]), ("kernel", "bias")),
    "SeparableConv2D": _Entry(
        ("depth_multiplier", *_CONVOLUTION), ("depthwise_kernel", "pointwise_kernel", "bias")
    ),
    "PReLU": _Entry(("shared_axes",), ("alpha",)),
    "BatchNormalization": _Entry(
        ("axis", "momentum", "epsilon", "center", "scale"),
        ("gamma", "beta", "moving_mean", "moving_variance"),
    ),
    "LayerNormalization": _Entry(("axis", "epsilon", "center", "scale"), ("gamma", "beta")),
    "Normalization": _Entry(("axis", "mean", "variance"), ("adapt_mean", "adapt_variance")),
    "Activation": _Entry(("activation",)),
    "ELU": _Entry(("alpha",)),
    "LeakyReLU": _Entry(("alpha",)),
    "ReLU": _Entry(("max_value", "negative_slope", "threshold")),
    "Softmax": _Entry(("axis",)),
    **{
        f"{name}{rank}D": entry
        for rank in (1, 2, 3)
        for name, entry in {
            "AveragePooling": _POOLING,
            "MaxPooling": _POOLING,
            "GlobalAveragePooling": _Entry(("keepdims",)),
            "GlobalMaxPooling": _Entry(("keepdims",)),
            "Cropping": _Entry(("cropping",)),
            "ZeroPadding": _Entry(("padding",)),
        }.items()
    },
    "Resizing": _Entry(("height", "width", "interpolation")),
    "Permute": _Entry(("dims",)),
    "Reshape": _Entry(("target_shape",)),
    "Rescaling": _Entry(("scale", "offset")),
    **{name: _Entry(("stddev" if name == "GaussianNoise" else "rate",)) for name in TRAINING_NOISE},
}
# Our fixed layers, for Keras 3 and for tf_keras.
FIXED_LAYERS: dict[str, tuple[type[FixedLayer] | None, type[FixedLayer]]] = {
    "InputPart": (None, InputPart),  # A Keras 3 copy has real inputs in its place.
    "NGrams": (ngrams.NGrams, ngrams.TfKerasNGrams),
    "Perceptrons": (table_models.Perceptrons, table_models.TfKerasPerceptrons),
    "RadialBasis": (table_models.RadialBasis, table_models.TfKerasRadialBasis),
    "RobustScaling": (table_models.RobustScaling, table_models.TfKerasRobustScaling),
    "Rules": (table_models.Rules, table_models.TfKerasRules),
    "Trees": (table_models.Trees, table_models.TfKerasTrees),
    "Wavelets": (wavelets.Wavelets, wavelets.TfKerasWavelets),
    "Weights": (weights.Weights, weights.TfKerasWeights),
}
# The classes of these also read DataFrames or trace models, which certification has no need of.
# Only `building` imports them.
_OURS_BY_NAME = {
    "Columns": _Entry(
        ("columns", "categories", "standardise", "flag_missing", "spellings"),
        column_features.VARIABLES,
        column_features.compute,
    ),
    "TextColumn": _Entry(("columns", "index"), (), column_features.text_column),
    "Frozen": _Entry((*_PROGRAM, "part"), ("identity",)),
    "Traced": _Entry((*_PROGRAM, "activation", "holds_weights"), ("identity",)),
}
PROGRAMS = ("Frozen", "Traced")  # These hold a traced function.
TABLE_READERS = ("Columns", "TextColumn")  # These say what the input means.
# The Bayesian layers, and the ordinary layer that each stands for.
PLAIN_KINDS = {
    "Convolution1DFlipout": "Conv1D",
    "Convolution1DReparameterization": "Conv1D",
    "Convolution2DFlipout": "Conv2D",
    "Convolution2DReparameterization": "Conv2D",
    "Convolution3DFlipout": "Conv3D",
    "Convolution3DReparameterization": "Conv3D",
    "DenseFlipout": "Dense",
    "DenseLocalReparameterization": "Dense",
    "DenseReparameterization": "Dense",
    "EmbeddingReparameterization": "Embedding",
    "FullDenseFlipout": "Dense",
    "FullDenseLocalReparameterization": "Dense",
    "FullDenseReparameterization": "Dense",
    "WeightsReparameterization": "Weights",
}
_ENTRIES = {**_STANDARD, **_OURS_BY_NAME}
_STANDARD_KINDS = {
    getattr(library.layers, name): "Identity" if name in LEFT_OUT else name
    for library in (keras, tf_keras)
    for name in (*_STANDARD, *LEFT_OUT)
}
# Settings that would change the function, and that the rebuilt layer leaves at these defaults.
_REQUIRED = {
    "antialias": False,
    "crop_to_aspect_ratio": False,
    "data_format": "channels_last",
    "groups": 1,
    "invert": False,
    "lora_enabled": False,
    "mask_zero": False,
    "pad_to_aspect_ratio": False,
    "renorm": False,
    "rms_scaling": False,
    "virtual_batch_size": None,
}


def kind_of(layer: KerasLayer) -> str:
    """The name under which a layer's class is on the list, or "" if it is not."""
    cls = type(layer)
    name = kind_name(cls)
    if cls in FIXED_LAYERS.get(name, ()):
        return name
    # Our others go by name. Certification never runs those classes, so it need not import them.
    if cls.__module__.startswith(("tfpacbayes.layers.", "tfpacbayes.graph.traced.freezing")):
        return name if name in _ENTRIES or name in PLAIN_KINDS else ""
    return _STANDARD_KINDS.get(cls) or stock_layers.kind_and_estimator(layer)[0]


def knows(layer: KerasLayer) -> bool:
    """Whether the layer's class is on the list."""
    return bool(kind_of(layer))


def describe(layer: KerasLayer, input_rank: int) -> tuple[str, dict[str, Any]]:
    """Returns a layer's kind and its settings in plain JSON.

    Raises:
        ValueError: The layer cannot be certified. The message gives the cause and the remedy.
    """
    check_type_and_posterior(layer)
    kind = kind_of(layer)
    if not kind:
        raise ValueError(
            "the audit does not know this layer or operation, so it may hide fitted values or mix "
            "examples. Pass the model through tfpacbayes.convert, which traces it."
        )
    for name, required in _REQUIRED.items():
        if getattr(layer, name, required) != required:
            raise ValueError(f"{name}={getattr(layer, name)!r} is unsupported. Use {required!r}.")
    if getattr(layer, "input_dim", 0) > _MAX_TOKENS:
        raise ValueError(f"float32 inputs can number only {_MAX_TOKENS:,} tokens. Use fewer.")
    settings = {name: _setting(layer, kind, name) for name in settings_of(kind)}
    settings = without_unused_settings(kind, settings)
    axes: list[int] = [] if settings.get("axis") is None else np.ravel(settings["axis"]).tolist()
    if input_rank < 2 or any(axis % input_rank == 0 for axis in axes):
        raise ValueError(
            "it can mix the examples of a batch. Keep an axis beside the batch's, and act on that."
        )
    if kind == "LayerNormalization" and axes != sorted(axes, key=lambda axis: axis % input_rank):
        raise ValueError("the two Kerases read unsorted axes differently. Sort them.")
    return kind, json.loads(json.dumps(settings, default=_plain))


def check_type_and_posterior(layer: KerasLayer) -> None:
    """Raises ValueError for what tracing would not mend either."""
    if stock_layers.is_stock(layer):
        stock_layers.moments_of(layer)
    elif stock_layers.is_from_tfp(layer) and not knows(layer):
        raise ValueError(
            "of TensorFlow Probability's layers, only DenseFlipout, DenseReparameterization, "
            "DenseLocalReparameterization and the convolutions convert, and no subclass. Use "
            "those, and end the model in logits and not in a distribution."
        )
    if (policy := getattr(layer, "dtype_policy", None)) and policy.name != "float32":
        raise ValueError(
            f"its dtype policy is {policy.name}. Build the model in float32, without mixed "
            "precision or quantisation."
        )


def create(
    kind: str, settings: Mapping[str, Any], name: str, cls: type[KerasLayer] | None = None
) -> tf_keras.layers.Layer:
    """Undoes `describe`, given the class if it is one of ours.

    Stored settings can name no other class, argument or function.
    """
    is_known = kind in _ENTRIES or kind in FIXED_LAYERS or kind in PLAIN_KINDS
    if not is_known or {*settings, *later_settings(kind)} != {*settings_of(kind)}:
        raise ValueError(f"Unknown layer {kind!r} with settings {sorted(settings)}.")
    if settings.get("activation", "linear") not in activations.NAMES:
        raise ValueError(f"Unknown activation {settings['activation']!r}.")
    config = {**json.loads(json.dumps(settings)), **fixed_options(kind, name)}
    return (cls or getattr(tf_keras.layers, kind)).from_config(config)


def fixed_options(kind: str, name: str) -> dict[str, str]:
    """Arguments that keep a rebuilt layer the same, whatever this user's Keras defaults to."""
    options = {"name": name, "dtype": "float32"}
    if kind == "Flatten" or (kind.endswith(("1D", "2D", "3D")) and kind not in _LAST_ONLY):
        options["data_format"] = "channels_last"
    return options


def settings_of(kind: str) -> tuple[str, ...]:
    """The settings that define a layer of this kind."""
    return _entry(kind).settings


def function_of(kind: str) -> Callable[..., tf.Tensor] | None:
    """What one of our fixed layers computes, or None for any other kind."""
    return _entry(kind).compute


def working_floats(kind: str, example_shape: tuple[int, ...], settings: Mapping[str, Any]) -> int:
    """About how many floats one example occupies inside a layer, besides its output."""
    is_listed = kind in FIXED_LAYERS
    return FIXED_LAYERS[kind][1].working_floats(example_shape, settings) if is_listed else 0


def roles_of(kind: str) -> tuple[str, ...]:
    """The variables that a layer of this kind may have."""
    return _entry(kind).variables


def variables_of(layer: KerasLayer) -> dict[str, KerasVariable]:
    """The variables that define an allowed layer's function and prior, by role."""
    if stock_layers.is_stock(layer):
        return {part: mean for part, (mean, _) in stock_layers.moments_of(layer).items()}
    kind = kind_of(layer)
    found = {role: getattr(layer, role, None) for role in roles_of(kind)}
    if found.get("kernel_basis") is not None:  # Its means follow from that and the coordinates.
        del found["kernel_mean"]
    if kind in _KERNELS and hasattr(layer, _KERNELS[kind]):
        found["kernel"] = getattr(layer, _KERNELS[kind])
    return {role: variable for role, variable in found.items() if variable is not None}


def assign(layer: tf_keras.layers.Layer, values: Mapping[str, NDArray[np.float32]]) -> None:
    """Sets a built layer's variables by role."""
    variables = variables_of(layer)
    for role, value in values.items():
        variables[role].assign(value)
    layer.finalize_state()  # Normalization caches its statistics.


def is_fixed_layer_of_ours(kind: str) -> bool:
    """Whether this package defines layers of this kind, without a posterior."""
    return kind in FIXED_LAYERS or kind in _OURS_BY_NAME


def is_bayesian(kind: str) -> bool:
    """Whether layers of this kind have a posterior."""
    return kind in PLAIN_KINDS


def is_posterior(role: str) -> bool:
    """Whether a variable belongs to the posterior. All others must not depend on the sample."""
    return role in _POSTERIOR


def _entry(kind: str) -> _Entry:
    if kind in PLAIN_KINDS:
        return _Entry((*settings_of(PLAIN_KINDS[kind]), *_BAYESIAN), _POSTERIOR + _CENTRES)
    if kind not in FIXED_LAYERS:
        return _ENTRIES[kind]
    cls = FIXED_LAYERS[kind][1]
    return _Entry(cls.SETTINGS, cls.VARIABLES, cls.compute)


def _setting(layer: KerasLayer, kind: str, name: str) -> Any:
    if name == "activation" and kind != "Traced":
        return activations.activation_name(layer.activation)
    if name == "use_bias" and stock_layers.is_stock(layer):
        return "bias" in stock_layers.moments_of(layer)
    if name == "prior":
        return layer.current_prior().to_config()
    if kind == "Normalization" and name != "axis":
        return getattr(layer, f"input_{name}")
    if kind == "LeakyReLU" and isinstance(layer, keras.Layer):
        return layer.negative_slope
    return getattr(layer, name)


def _plain(value: object) -> Any:
    if hasattr(value, "assign"):
        raise ValueError("one of its settings is a variable, outside the KL. Use a constant.")
    return np.asarray(value).tolist()
