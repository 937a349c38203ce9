"""A pretrained model's files, from a folder or from Hugging Face, and what keras-hub makes of them.

Only safetensors and Keras's own weights are read. No code from the files is run.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tfpacbayes.digests import file_digest
from tfpacbayes.errors import EncoderError

if TYPE_CHECKING:
    import keras

FOR_TEXT = "sentence-transformers/all-MiniLM-L6-v2"
FOR_IMAGES = "facebook/dinov2-small"
LARGEST_SIDE = 224  # What most encoders of images were trained on.
SUGGESTED = f"Try {FOR_TEXT} for text, or {FOR_IMAGES} or timm/resnet18.a1_in1k for images."
_EXTRA = "Install it with: pip install 'tfpacbayes[encoders]'. It needs Python 3.11 or later."
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILES = (
    "*.json", "model*.safetensors", "model*.weights.h5", "vocab.txt", "merges.txt",
    "sentencepiece.bpe.model", "assets/tokenizer/*",
)  # fmt: skip
_BERTS = ("BertBackbone", "DistilBertBackbone", "RobertaBackbone", "XLMRobertaBackbone")
_NOT_FOUND = (401, 403, 404)  # The hub does not tell a private model from an absent one.


@dataclasses.dataclass(frozen=True)
class EncoderName:
    """What `--encoder` names. Making one needs neither the network nor TensorFlow.

    Attributes:
        title: What a certificate calls it.
        folder: Where it is, unless it is on Hugging Face.
    """

    title: str
    folder: Path | None

    @classmethod
    def of(cls, name: str | os.PathLike[str]) -> EncoderName:
        """A folder comes before a model of the same name."""
        text, path = os.fspath(name), Path(os.path.expanduser(name))
        if not all(map(importlib.util.find_spec, ("keras_hub", "huggingface_hub", "safetensors"))):
            raise EncoderError(f"An encoder needs the extra `encoders`, which is absent. {_EXTRA}")
        if text and path.is_dir():
            return cls(path.resolve().name, path.resolve())
        text = text.removeprefix("hf://")
        if isinstance(name, str) and _HUB_NAME.fullmatch(text) and not path.exists():
            return cls(text, None)
        raise EncoderError(
            f"The encoder {text!r} is neither a folder nor a name on Hugging Face. {SUGGESTED}"
        )

    def identity(self) -> list[object]:
        """Tells it from other encoders, and a folder from its earlier content, in plain JSON."""
        if self.folder is None:
            return [self.title]
        patterns = (*_FILES, "*/config.json")
        paths = sorted({path for pattern in patterns for path in self.folder.glob(pattern)})
        return [self.title, [file_digest(path) for path in paths if path.is_file()]]

    def fetch(self) -> Preset:
        """Downloads the files that Hugging Face's cache lacks."""
        folder = self.folder or _download(self.title)
        if not (folder / "config.json").is_file():
            raise EncoderError(
                f"The encoder {self.title!r} has no config.json. Name a model's own folder, as "
                "save_pretrained or save_to_preset writes it."
            )
        if not any(folder.glob("model*.safetensors")) and not any(folder.glob("model*.weights.h5")):
            raise EncoderError(
                f"The encoder {self.title!r} has no model.safetensors, and other formats can hold "
                f"code. Save it with save_pretrained, and name that folder. {SUGGESTED}"
            )
        return Preset(self.title, folder)


@dataclasses.dataclass(frozen=True)
class Preset:
    """A model in a folder, as transformers, timm or keras-hub writes it."""

    title: str
    folder: Path

    def settings(self, file: str) -> Any:
        """The content of a JSON file, which is empty if there is none."""
        path = self.folder / file
        with self._reading(file):
            return json.loads(path.read_bytes()) if path.is_file() else {}

    def backbone(self, wanted: Literal["text", "images"]) -> keras.Model:
        """The network without any head, if it reads that kind of data."""
        hub = _keras_hub()
        is_dinov2 = "dinov2" in self.settings("config.json").get("model_type", "")
        # Its configuration names the largest size that it has seen.
        options = {"image_shape": (LARGEST_SIDE, LARGEST_SIDE, 3)} if is_dinov2 else {}
        with self._reading("network"):
            backbone = hub.models.Backbone.from_preset(str(self.folder), dtype="float32", **options)
        family = type(backbone).__name__
        if family in _BERTS:
            reads = "text"
        elif _pools_an_image(backbone):
            reads = "images"
        else:
            raise EncoderError(
                f"The encoder {self.title!r} is a {family.removesuffix('Backbone')} model, "
                f"which is not of BERT's family, and no plain encoder of images. {SUGGESTED}"
            )
        if reads != wanted:
            raise EncoderError(
                f"The encoder {self.title!r} reads {reads}, but the data holds {wanted}. Try "
                f"--encoder={FOR_TEXT if wanted == 'text' else FOR_IMAGES}."
            )
        return backbone

    def tokenizer(self) -> keras.Layer:
        """keras-hub's tokeniser."""
        hub = _keras_hub()
        with self._reading("tokeniser"):
            return hub.tokenizers.Tokenizer.from_preset(str(self.folder))

    def normalisation(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the offset of each colour, for pixels between 0 and 1."""
        processor = self.settings("preprocessor_config.json")
        if "image_mean" in processor:  # keras-hub does not read these.
            mean, stddev = (np.float32(processor[key]) for key in ("image_mean", "image_std"))
            return np.array(1 / stddev), np.array(-mean / stddev)
        with self._reading("normalisation"):
            converter = _keras_hub().layers.ImageConverter.from_preset(str(self.folder))
            if converter is None:
                raise ValueError("There is no preprocessor_config.json")
        scale, offset = (
            np.array(v, np.float32) for v in (converter.scale or 1, converter.offset or 0)
        )
        return 255 * scale, offset

    @contextlib.contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its converters raise whatever a missing key or file does.
            raise EncoderError(
                f"Cannot load the {part} of the encoder {self.title!r}: {_brief(error)}. "
                f"{SUGGESTED}"
            ) from error


def _pools_an_image(backbone: keras.Model) -> bool:
    """Whether it takes one colour image, and gives one feature map or sequence of tokens."""
    takes, gives = ([len(x.shape) for x in side] for side in (backbone.inputs, backbone.outputs))
    return takes == [4] and backbone.inputs[0].shape[3] == 3 and gives in ([3], [4])


def _keras_hub() -> ModuleType:
    try:
        import keras_hub
    except ImportError as error:
        raise EncoderError(
            f"keras-hub does not work with the packages here ({_brief(error)}). The extra "
            f"`encoders` brings versions that work together. {_EXTRA}"
        ) from error
    return keras_hub  # type: ignore[no-any-return]


def _download(name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # Each version of its HTTP client has errors of its own.
        responses = (getattr(one, "response", None) for one in (error, error.__cause__))
        if any(getattr(response, "status_code", None) in _NOT_FOUND for response in responses):
            raise EncoderError(
                f"There is no folder {name}, and Hugging Face offers no such model. Check the "
                f"name; for a private or gated model, set HF_TOKEN. {SUGGESTED}"
            ) from error
        raise EncoderError(
            f"Cannot download the encoder {name!r} from Hugging Face: {_brief(error)}. Check the "
            f"connection and run the same command, or fetch it elsewhere with `hf download {name} "
            "--local-dir FOLDER` and pass --encoder=FOLDER --fitted_elsewhere."
        ) from error


def _brief(error: Exception) -> str:
    """The first sentence."""
    text = re.split(r"\. |\n", str(error).strip())[0].rstrip(".")[:300]
    return f"it lacks {text}" if isinstance(error, KeyError) else text or type(error).__name__
