"""What sentence-transformers does around a network: its prompt, its pooling and its last layers.

A model without such files gives its mean token.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from tfpacbayes.encoders.backbones import ACTIVATIONS
from tfpacbayes.encoders.preset import Choices, Preset
from tfpacbayes.errors import EncoderError

Step = Callable[[tf.Tensor], tf.Tensor]
# Releases before 5.4 write a flag for each pooling, and join them in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = ("pooling_mode", "embedding_dimension", "word_embedding_dimension", *_POOLING_FLAGS)
_TRANSFORMER_KEYS = (
    "max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length",
)  # fmt: skip
_TRANSFORMER: Choices = {
    "transformer_task": ["feature-extraction"],
    "module_output_name": ["token_embeddings"],
    "modality_config": [{"text": {"method": "forward", "method_output_name": "last_hidden_state"}}],
}
_ON_THE_SENTENCE = {
    "module_input_name": ["sentence_embedding"],
    "module_output_name": ["sentence_embedding"],
}
_LAYER_NORM_EPSILON = 1e-5  # PyTorch's.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceModules:
    """The content of modules.json, and of the files that it names.

    Attributes:
        prompt: What goes before each text.
        lowercase: Whether texts are put in small letters, whatever the tokeniser does.
        most_tokens: The longest input, with its markers, if these files state one.
        poolings: The ways from tokens to a vector. Their results are joined.
        steps: What is then done to that vector.
    """

    prompt: str
    lowercase: bool
    most_tokens: int | None
    poolings: Sequence[str]
    steps: Sequence[Step]

    @classmethod
    def of(cls, preset: Preset) -> SentenceModules:
        """Raises EncoderError, naming any module or setting that it cannot follow."""
        model = preset.settings("config_sentence_transformers.json")
        network = _settings(preset, "sentence_bert_config.json", _TRANSFORMER_KEYS, _TRANSFORMER)
        with preset.reading("modules"):
            prompt = model.get("prompts", {}).get(model.get("default_prompt_name")) or ""
            pooling, steps = "1_Pooling", []
            for place, module in enumerate(preset.settings("modules.json")):
                package, *_, kind = module["type"].split(".")
                known = (["Transformer"], ["Pooling"], _STEPS)[min(place, 2)]
                if package != "sentence_transformers" or kind not in known:
                    raise preset.unsupported(f"module {place}, {module['type']},", "modules.json")
                if kind == "Pooling":
                    pooling = module["path"]
                elif kind in _STEPS:
                    steps.append(_STEPS[kind](preset, module["path"]))
            if width := model.get("truncate_dim"):
                steps.append(lambda vectors: vectors[:, :width])
            return cls(
                prompt=prompt,
                lowercase=bool(network.get("do_lower_case")),
                most_tokens=network.get("max_seq_length"),
                poolings=_poolings(preset, f"{pooling}/config.json", has_prompt=bool(prompt)),
                steps=steps,
            )

    def pool(self, tokens: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """One vector for each text. `mask` is false for the padding, which is at the end."""
        return tf.concat([_pool(way, tokens, mask[:, :, None]) for way in self.poolings], 1)

    def finish(self, pooled: tf.Tensor) -> tf.Tensor:
        """The features."""
        return functools.reduce(lambda vectors, step: step(vectors), self.steps, pooled)


def _settings(preset: Preset, file: str, followed: Sequence[str], only: Choices) -> Any:
    """A module's settings. It may have no keys but these, since a new one could change anything."""
    found = preset.settings(file)
    preset.check(file, found, {key: only.get(key, [False]) for key in found if key not in followed})
    return found


def _poolings(preset: Preset, file: str, *, has_prompt: bool) -> list[str]:
    includes_prompt = [True] if has_prompt else [True, False]
    found = _settings(preset, file, _POOLING_KEYS, {"include_prompt": includes_prompt})
    flagged = [way for flag, way in _POOLING_FLAGS.items() if found.get(flag)]
    ways: list[str] = np.atleast_1d(found.get("pooling_mode") or flagged or "mean").tolist()
    for way in ways:
        preset.check(file, {"pooling_mode": way}, {"pooling_mode": [*_POOLING_FLAGS.values()]})
    return ways


def _pool(way: str, tokens: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(mask, tf.float32)
    if way == "cls":
        return tokens[:, 0]
    if way == "lasttoken":
        return tf.gather(tokens, tf.math.count_nonzero(mask, [1, 2]) - 1, batch_dims=1)
    if way == "max":
        return tf.reduce_max(tf.where(mask, tokens, tokens.dtype.min), 1)
    if way == "weightedmean":
        weights *= tf.cumsum(weights, 1)
    total, count = tf.reduce_sum(tokens * weights, 1), tf.reduce_sum(weights, 1)
    return total / (tf.sqrt(count) if way == "mean_sqrt_len_tokens" else count)


def _dense(preset: Preset, path: str) -> Step:
    file = f"{path}/config.json"
    followed = ("in_features", "out_features", "bias", "activation_function", "use_residual")
    found, weights = _settings(preset, file, followed, _ON_THE_SENTENCE), _weights(preset, path)
    name = found.get("activation_function", "torch.nn.Tanh")
    activation = ACTIVATIONS.get(name.rpartition(".")[2].lower())
    if activation is None or not name.startswith("torch."):
        raise preset.unsupported(f"the activation_function {name}", file)
    kernel, bias = weights["linear.weight"].T, weights.get("linear.bias", 0)
    shortcut = weights.get("residual.weight")

    def dense(vectors: tf.Tensor) -> tf.Tensor:
        outputs = activation(vectors @ kernel + bias)
        if found.get("use_residual"):
            outputs += vectors if shortcut is None else vectors @ shortcut.T
        return outputs

    return dense


def _layer_norm(preset: Preset, path: str) -> Step:
    _settings(preset, f"{path}/config.json", ["dimension"], _ON_THE_SENTENCE)
    weights = _weights(preset, path)
    scale, offset = weights["norm.weight"], weights["norm.bias"]
    return lambda vectors: tf.nn.batch_normalization(
        vectors, *tf.nn.moments(vectors, [1], keepdims=True), offset, scale, _LAYER_NORM_EPSILON
    )


def _normalize(preset: Preset, path: str) -> Step:
    _settings(preset, f"{path}/config.json", [], _ON_THE_SENTENCE)
    return lambda vectors: tf.math.l2_normalize(vectors, 1)


def _weights(preset: Preset, path: str) -> dict[str, np.ndarray]:
    file = preset.folder / path / "model.safetensors"
    if not file.is_file():
        raise EncoderError(
            f"The module {path} of the encoder {preset.title!r} has no model.safetensors, and "
            "other formats can hold code. Load it with sentence-transformers, save it with "
            "save_pretrained, and name that folder."
        )
    return {name: values.astype(np.float32) for name, values in load_file(file).items()}


_STEPS: dict[str, Callable[[Preset, str], Step]] = {
    "Dense": _dense,
    "Dropout": lambda preset, path: tf.identity,
    "LayerNorm": _layer_norm,
    "Normalize": _normalize,
}
