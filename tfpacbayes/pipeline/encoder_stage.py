"""The Encoder: loads what `--encoder` names, and stores it as a frozen graph for this data."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfpacbayes.data.names import listed
from tfpacbayes.data.schema import Schema, as_columns, has_text, slices
from tfpacbayes.data.source import Source
from tfpacbayes.encoders.preset import FOR_IMAGES, FOR_TEXT, LARGEST_SIDE, EncoderName, Preset
from tfpacbayes.errors import EncoderError
from tfpacbayes.pipeline import artifacts, quiet
from tfpacbayes.pipeline.runner import Runner

_SMALLEST_PHOTOGRAPH = 24  # Pixels along the shorter side.


@dataclasses.dataclass(frozen=True)
class LargeImages:
    """Has image files read with as much detail as an encoder can use."""

    side: int = LARGEST_SIDE

    def schema(self) -> Schema:
        """What the reader follows."""
        return Schema(image_side=self.side)


def refuse_folder(name: EncoderName) -> None:
    """Raises EncoderError for an encoder that may be the user's own, fine-tuned on this data."""
    if name.folder:
        raise EncoderError(
            f"The encoder {name.title!r} is in a folder, so it may have been trained or fine-tuned "
            "on these examples, and the certificate would be false. If it is a published model, or "
            "was fitted on other data alone, declare that with --fitted_elsewhere. Otherwise run "
            "on examples that it never saw."
        )


def fetched(name: EncoderName, source: Source) -> Preset:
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


def encoded(
    runner: Runner, name: EncoderName, examples: artifacts.Examples, fetch: Callable[[], Preset]
) -> artifacts.Encoder:
    """While its output is stored, a run needs no network, and keeps that version of the model."""

    def make(folder: Path) -> dict[str, Any]:
        source, preset = examples.source(), fetch()
        quiet.import_tensorflow()
        from tfpacbayes.encoders.images import image_encoder
        from tfpacbayes.encoders.texts import text_encoder

        if source.image_shape:
            graph, warnings = image_encoder(preset, source.image_shape, source.value_range)
        else:
            columns = source.columns or ()
            places = zip(columns, slices(columns), strict=True)
            texts = {column.name: source.train.x[:, at] for column, at in places if column.is_text}
            graph, warnings = text_encoder(preset, texts)
        graph.save(folder)
        described = {key: getattr(graph, key) for key in ("digest", "title", "rows_per_call")}
        return {"graph": described, "warnings": warnings}

    settings = {"encoder": name.identity()}
    return runner.stage("Encoder", artifacts.Encoder, make, [examples], settings)


def suggestions(examples: artifacts.Examples) -> list[str]:
    """What to say to a run without an encoder, if it has text, or images like photographs."""
    columns = as_columns(examples.record["columns"] or ())
    texts = [column.name for column in columns if column.is_text]
    if texts:
        suggestion = (
            f"The free text in {listed(texts, 8)} is read by its words and runs of letters. A "
            "pretrained encoder also knows what words mean, and often gives a lower bound. Try "
            f"--encoder={FOR_TEXT}."
        )
        return [suggestion]
    shape = examples.record["image_shape"]
    if not shape or shape[2] < 3 or min(shape[:2]) < _SMALLEST_PHOTOGRAPH:
        return []
    suggestion = (
        "If these are photographs, a pretrained encoder usually gives a far lower bound. Try "
        f"--encoder={FOR_IMAGES}."
    )
    return [suggestion]
