"""A pretrained network in keras-hub's layers, as its config.json describes it.

keras-hub's converters from transformers read only the sizes there, and expect one particular head.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import keras
import keras_hub
import numpy as np
from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader
from keras_hub.src.utils.transformers.safetensor_utils import SafetensorLoader

from tfpacbayes.encoders.preset import (
    FOR_IMAGES,
    FOR_TEXT,
    LARGEST_SIDE,
    SUGGESTED,
    Choices,
    Preset,
)
from tfpacbayes.errors import EncoderError
from tfpacbayes.graph.either_keras import layers_within

_APPROXIMATE_GELU = functools.partial(keras.activations.gelu, approximate=True)
# By their names in transformers, and those of PyTorch's classes in small letters.
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "gelu": keras.activations.gelu,
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), _APPROXIMATE_GELU),
    **dict.fromkeys(("silu", "swish"), keras.activations.silu),
    **dict.fromkeys(("identity", "linear"), keras.activations.linear),
    "relu": keras.activations.relu,
    "sigmoid": keras.activations.sigmoid,
    "tanh": keras.activations.tanh,
}
_ONLY: Choices = {
    "auto_map": [],  # The model's own code.
    "quantization_config": [],
    "pruned_heads": [],
    "is_decoder": [False],
    "position_embedding_type": ["absolute"],
    "hidden_act": list(ACTIVATIONS),
    "activation": list(ACTIVATIONS),
    "num_channels": [3],
}
# They are one network, and only keras-hub's converter of the last adds the type of the tokens.
_ROBERTAS = ("roberta", "camembert", "xlm-roberta")
_BERTS = ("BertBackbone", "DistilBertBackbone", "RobertaBackbone", "XLMRobertaBackbone")


def load_backbone(preset: Preset, wanted: Literal["text", "images"]) -> keras.Model:
    """The network without any head, if it reads that kind of data."""
    config = preset.settings("config.json", _ONLY)
    with preset.reading("network"):
        if "model_type" in config:
            backbone = _from_transformers(preset, config)
        else:
            backbone = keras_hub.models.Backbone.from_preset(str(preset.folder), dtype="float32")
    family = type(backbone).__name__
    if family in _BERTS:
        reads = "text"
    elif _pools_an_image(backbone):
        reads = "images"
    else:
        raise EncoderError(
            f"The encoder {preset.title!r} is a {family.removesuffix('Backbone')} model, "
            f"which is not of BERT's family, and no plain encoder of images. {SUGGESTED}"
        )
    if reads != wanted:
        raise EncoderError(
            f"The encoder {preset.title!r} reads {reads}, but the data holds {wanted}. Try "
            f"--encoder={FOR_TEXT if wanted == 'text' else FOR_IMAGES}."
        )
    return backbone


def _pools_an_image(backbone: keras.Model) -> bool:
    """Whether it takes one colour image, and gives one feature map or sequence of tokens."""
    takes, gives = ([len(x.shape) for x in side] for side in (backbone.inputs, backbone.outputs))
    return takes == [4] and backbone.inputs[0].shape[3] == 3 and gives in ([3], [4])


def _from_transformers(preset: Preset, config: dict[str, Any]) -> keras.Model:
    family, options = config["model_type"], {}
    if family in _ROBERTAS:
        preset.check("config.json", config, {"pad_token_id": [1]})  # Positions start after it.
        config["model_type"] = "xlm-roberta"
    elif family == "bert":
        options["num_segments"] = config.get("type_vocab_size", 2)
    elif "dinov2" in family:  # Its configuration names the largest size that it has seen.
        options["image_shape"] = (LARGEST_SIDE, LARGEST_SIDE, 3)
    loader = TransformersPresetLoader(str(preset.folder), config)
    backbone = loader.load_backbone(
        loader.check_backbone_class(), load_weights=False, dtype="float32", **options
    )
    with _Weights(str(preset.folder)) as weights:
        loader.converter.convert_weights(backbone, weights, config)
    activation = ACTIVATIONS[config.get("hidden_act") or config.get("activation") or "gelu"]
    for layer in layers_within(backbone):
        if "gelu" in getattr(getattr(layer, "activation", None), "__name__", ""):
            layer.activation = activation
        if isinstance(layer, keras.layers.LayerNormalization):
            layer.epsilon = config.get("layer_norm_eps", layer.epsilon)
    return backbone


class _Weights(SafetensorLoader):  # type: ignore[misc]
    """Finds the weights of a model that was saved with any head or none, in any precision."""

    def get_prefixed_key(self, hf_weight_key: str, dict_like: Any) -> str:
        family, _, rest = hf_weight_key.partition(".")
        bare = rest if family in ("distilbert", "vit", "deit") else hf_weight_key
        return super().get_prefixed_key(bare, dict_like)  # type: ignore[no-any-return]

    def get_tensor(self, hf_weight_key: str) -> np.ndarray:
        return np.asarray(super().get_tensor(hf_weight_key), np.float32)

    def port_weight(
        self, keras_variable: keras.Variable, hf_weight_key: str, hook_fn: object = None
    ) -> None:
        if not hf_weight_key.startswith("pooler."):  # No feature comes from it.
            super().port_weight(keras_variable, hf_weight_key, hook_fn)
