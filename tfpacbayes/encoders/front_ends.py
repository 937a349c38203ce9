"""Makes a frozen graph of a pretrained model, for the kind of data that it reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from tfpacbayes.data import text_rows
from tfpacbayes.encoders import bert, texts
from tfpacbayes.encoders.images import ImageEncoder
from tfpacbayes.encoders.preset import FOR_IMAGES, FOR_TEXT, SUGGESTED, Preset
from tfpacbayes.errors import EncoderError
from tfpacbayes.graph.freezing import trace_encoder
from tfpacbayes.graph.traced_encoder import TracedEncoder

if TYPE_CHECKING:
    import keras

_MOST_CHANNELS = 4


def for_texts(preset: Preset, columns: Mapping[str, np.ndarray]) -> tuple[TracedEncoder, list[str]]:
    """The graph on `text_rows`, and a warning for each of the named columns whose texts it cuts."""
    encoder = texts.TextEncoder(preset, _backbone(preset, "text"))
    graph = trace_encoder(
        encoder,
        (text_rows.WIDTH,),
        title=preset.title,
        holding=[encoder.tokenise],
        rows_per_call=texts.ROWS_PER_CALL,
    )
    cut = {name: encoder.count_cut(rows) for name, rows in columns.items()}
    warnings = [
        f"{count:,} of the {len(columns[name]):,} texts in {name!r} are cut: {preset.title} reads "
        f"only the first {encoder.most_tokens} tokens, which are words or parts of words. The "
        "export cuts new texts alike, so the bound holds."
        for name, count in cut.items()
        if count
    ]
    return graph, warnings


def for_images(
    preset: Preset, image_shape: tuple[int, int, int], value_range: float | None
) -> tuple[TracedEncoder, list[str]]:
    """The graph on images of this shape, in which `value_range` is white, and any warnings."""
    if image_shape[2] > _MOST_CHANNELS:
        raise EncoderError(
            f"An encoder reads grey or colour images, and these have {image_shape[2]} channels. "
            "Keep three of them, or leave out --encoder."
        )
    encoder = ImageEncoder(preset, _backbone(preset, "images"), image_shape, value_range)
    graph = trace_encoder(
        encoder, image_shape, title=preset.title, rows_per_call=encoder.rows_per_call
    )
    stretched = (
        "The range of these pixels is unknown, so the encoder takes each image's darkest value for "
        "black and its brightest for white. To avoid that, store them as uint8."
    )
    return graph, [] if value_range else [stretched]


def _backbone(preset: Preset, wanted: Literal["text", "images"]) -> keras.Model:
    backbone = preset.backbone()
    family = type(backbone).__name__
    if family in bert.BACKBONES:
        reads = "text"
    elif _pools_an_image(backbone):
        reads = "images"
    else:
        raise EncoderError(
            f"The encoder {preset.title!r} is a {family.removesuffix('Backbone')} model, which is "
            f"not of BERT's family, and no plain encoder of images. {SUGGESTED}"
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
