"""Encoder: loads what `--encoder` names, and stores it as a frozen graph for this data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpacbayes.data.names import quote_all
from tfpacbayes.data.schema import as_columns, has_text
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.preset import FOR_IMAGES, FOR_TEXT, EncoderName, Preset, import_keras_hub
from tfpacbayes.errors import EncoderError
from tfpacbayes.pipeline import quiet
from tfpacbayes.pipeline.options import RunOptions
from tfpacbayes.pipeline.runner import Artifact, Runner
from tfpacbayes.pipeline.stages.example_gen import StoredSplit

if TYPE_CHECKING:
    from tfpacbayes.encoders.network import EncoderNetwork
    from tfpacbayes.graph.traced.encoder import TracedEncoder

_SMALLEST_PHOTOGRAPH = 24  # Pixels along the shorter side.


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredEncoder(Artifact):
    """A pretrained encoder's graph, as it is `described`, and `warnings` about the data."""

    described: dict[str, Any]
    warnings: Sequence[str]

    @functools.cached_property
    def graph(self) -> TracedEncoder:
        """It imports TensorFlow."""
        from tfpacbayes.graph.traced.freezing import load_encoder

        return load_encoder(self.folder, **self.described)


def refuse_folder(options: RunOptions) -> None:
    """Raises EncoderError for an encoder that may be the user's own, fine-tuned on this data."""
    name = options.encoder_name
    if name and name.folder and not options.fitted_elsewhere:
        raise EncoderError(
            f"The encoder {name.title!r} is in a folder, so it may have been trained or fine-tuned "
            "on these examples, and the certificate would be false. If it is a published model, or "
            "was fitted on other data alone, declare that with --fitted_elsewhere. Otherwise run "
            "on examples that it never saw."
        )


def fetch(name: EncoderName, source: Source) -> Preset:
    """The encoder's files. Data that no encoder could read is refused before any download."""
    if not (source.image_shape or has_text(source.columns)):
        remedy = (
            "Name the column of free text with --text, or" if source.columns else "Give those, or"
        )
        raise EncoderError(
            f"An encoder reads text or images, and this data has neither. {remedy} leave out "
            "--encoder."
        )
    return name.fetch()


def encode(runner: Runner, options: RunOptions, examples: StoredSplit) -> StoredEncoder | None:
    """While its output is stored, a run needs no network, and keeps that version of the model."""
    name = options.encoder_name
    if name is None:
        return None

    def make(folder: Path) -> StoredEncoder:
        source = examples.source()
        network = _load(name, source)
        from tfpacbayes.graph.traced.freezing import save_encoder

        graph, warnings = network.traced(), network.warnings(source)
        save_encoder(graph, folder)
        described = {key: getattr(graph, key) for key in ("digest", "title", "rows_per_call")}
        return StoredEncoder(described=described, warnings=warnings)

    settings = {"encoder": name.identity()}
    return runner.stage("Encoder", StoredEncoder, make, [examples], settings)


def loader(
    options: RunOptions, encoded: StoredEncoder | None, source: Source
) -> Callable[[], EncoderNetwork] | None:
    """With `fine_tune`, what loads the stored encoder's own version from its files again."""
    name = options.encoder_name
    if not (options.fine_tune and name and encoded):
        return None
    if name.folder is None:
        name = dataclasses.replace(name, revision=encoded.described["title"].rpartition("@")[2])
    return functools.partial(_load, name, source)


def _load(name: EncoderName, source: Source) -> EncoderNetwork:
    preset = fetch(name, source)
    quiet.import_tensorflow()
    import_keras_hub()
    from tfpacbayes.encoders.images import ImageNetwork
    from tfpacbayes.encoders.texts import TextNetwork

    if source.image_shape:
        return ImageNetwork(preset, source.image_shape, source.value_range)
    return TextNetwork(preset)


def remarks(
    options: RunOptions, encoded: StoredEncoder | None, examples: StoredSplit
) -> Sequence[str]:
    """An encoder's warnings. Without one, it suggests one for text, or for photographs."""
    if encoded:
        return encoded.warnings
    if options.has_own_inputs:
        return []
    texts = [column.name for column in as_columns(examples.columns or ()) if column.is_text]
    if texts:
        suggestion = (
            f"The free text in {quote_all(texts, 8)} is read by its words and runs of letters. A "
            "pretrained encoder also knows what words mean, and often gives a lower bound. Try "
            f"--encoder={FOR_TEXT}."
        )
        return [suggestion]
    shape = examples.image_shape
    if not shape or shape[2] < 3 or min(shape[:2]) < _SMALLEST_PHOTOGRAPH:
        return []
    suggestion = (
        "If these are photographs, a pretrained encoder usually gives a far lower bound. Try "
        f"--encoder={FOR_IMAGES}."
    )
    return [suggestion]
