"""A pretrained model's files, from a folder or from Hugging Face.

Only safetensors and Keras's own weights are read. No code from the files is run.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfpacbayes.digests import file_digest
from tfpacbayes.errors import EncoderError

FOR_TEXT = "sentence-transformers/all-MiniLM-L6-v2"
FOR_IMAGES = "facebook/dinov2-small"
LARGEST_SIDE = 224  # What most encoders of images were trained on.
SUGGESTED = f"Try {FOR_TEXT} for text, or {FOR_IMAGES} or timm/resnet18.a1_in1k for images."
_EXTRA = "Install it with: pip install 'tfpacbayes[encoders]'. It needs Python 3.11 or later."
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_FILES = (
    "*.json", "*/config.json", "model*.safetensors", "*/model.safetensors", "model*.weights.h5",
    "vocab.txt", "merges.txt", "sentencepiece.bpe.model", "assets/tokenizer/*",
)  # fmt: skip
# The suggested models stay at the commits whose features are tested.
_PINNED = {
    FOR_TEXT: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    FOR_IMAGES: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_NOT_FOUND = (401, 403, 404)  # The hub does not tell a private model from an absent one.
Choices = Mapping[str, Sequence[object]]


@dataclasses.dataclass(frozen=True)
class EncoderName:
    """What `--encoder` names. Making one needs neither the network nor TensorFlow.

    Attributes:
        title: Its name on Hugging Face, or that of its folder.
        folder: Where it is, unless it is on Hugging Face.
        revision: The commit, tag or branch to download, if it is not the main branch.
    """

    title: str
    folder: Path | None
    revision: str | None = None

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
            title, _, revision = text.partition("@")
            return cls(title, None, revision or _PINNED.get(title))
        raise EncoderError(
            f"The encoder {text!r} is neither a folder nor a name on Hugging Face. {SUGGESTED}"
        )

    def identity(self) -> list[object]:
        """Tells it from other encoders, and a folder from its earlier content, in plain JSON."""
        if self.folder is None:
            return [self.title, self.revision]
        paths = sorted({path for pattern in _FILES for path in self.folder.glob(pattern)})
        return [self.title, [file_digest(path) for path in paths if path.is_file()]]

    def fetch(self) -> Preset:
        """Downloads the files that Hugging Face's cache lacks."""
        folder = self.folder or _download(self.title, self.revision)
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
        # The cache names each download's folder after its commit.
        preset = Preset(self.title, folder, None if self.folder else folder.name)
        if preset.settings("adapter_config.json"):
            raise preset.unsupported("an adapter, not merged into it,", "adapter_config.json")
        return preset


@dataclasses.dataclass(frozen=True)
class Preset:
    """A model in a folder, as transformers, sentence-transformers, timm or keras-hub writes it.

    Attributes:
        title: What messages call it.
        folder: Where its files are.
        commit: That of a download.
    """

    title: str
    folder: Path
    commit: str | None = None

    @property
    def exact_title(self) -> str:
        """What a certificate calls it. Given to `--encoder`, it downloads the same files."""
        return f"{self.title}@{self.commit}" if self.commit else self.title

    def settings(self, file: str, only: Choices | None = None) -> Any:
        """The content of a JSON file, which is empty if there is none. See `check` for `only`."""
        path = self.folder / file
        with self.reading(file):
            found = json.loads(path.read_bytes()) if path.is_file() else {}
            self.check(file, found, only or {})
        return found

    def check(self, file: str, settings: Mapping[str, Any], only: Choices) -> None:
        """Refuses a setting that is neither empty, nor one of the values that `only` lists."""
        for key, followed in only.items():
            if settings.get(key) not in (None, "", {}, [], *followed):
                raise self.unsupported(f"{key}={json.dumps(settings[key]):.200}", file)

    def unsupported(self, what: str, file: str) -> EncoderError:
        """The error for something that a file asks for."""
        return EncoderError(
            f"The encoder {self.title!r} asks for {what} in its {file}. That is not supported, "
            f"and without it the features would not be the model's. {SUGGESTED}"
        )

    @contextlib.contextmanager
    def reading(self, part: str) -> Iterator[None]:
        """Turns any failure to read this part into an EncoderError."""
        try:
            yield
        except EncoderError:
            raise
        except Exception as error:  # The converters raise whatever a missing key or file does.
            raise EncoderError(
                f"Cannot load the {part} of the encoder {self.title!r}: {_brief(error)}. "
                f"{SUGGESTED}"
            ) from error


def import_keras_hub() -> None:
    """Says what to install if that fails. It imports TensorFlow."""
    try:
        importlib.import_module("keras_hub")
    except ImportError as error:
        raise EncoderError(
            f"keras-hub does not work with the packages here ({_brief(error)}). The extra "
            f"`encoders` brings versions that work together. {_EXTRA}"
        ) from error


def _download(name: str, revision: str | None) -> Path:
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(_FILES))
        )
    except Exception as error:  # Each version of its HTTP client has errors of its own.
        responses = (getattr(one, "response", None) for one in (error, error.__cause__))
        if any(getattr(response, "status_code", None) in _NOT_FOUND for response in responses):
            at = f" at the revision {revision}" if revision else ""
            raise EncoderError(
                f"There is no folder {name}, and Hugging Face offers no such model{at}. Check the "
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
