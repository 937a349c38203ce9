"""Decodes image files to uint8 pixels of one size and one colour mode."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits

Shape = tuple[int, int, int]

MAX_DEFAULT_SIDE = 64
# Plain rasters only. Pillow would hand an EPS file, under any name, to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_TURNED = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.


def choose_shape(paths: Sequence[str], required: tuple[int, ...] | None) -> Shape:
    """The (height, width, channels) that a model has `required`, or else that suits the images."""
    if required is None:
        height, width, channels = _usual_shape(paths)
        scale = min(1, MAX_DEFAULT_SIDE / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale)), channels
    if len(required) == 2:
        return required[0], required[1], 1
    if len(required) == 3 and required[2] in _MODES:
        return required[0], required[1], required[2]
    if len(required) == 1:
        # No number is both a square and three times a square.
        height, width, _ = _usual_shape(paths)
        grey, colour = math.isqrt(required[0]), math.isqrt(required[0] // 3)
        for shape in (height, width, 1), (height, width, 3), (grey, grey, 1), (colour, colour, 3):
            if math.prod(shape) == required[0]:
                return shape
    raise DataError(
        f"The model takes inputs of shape {required}, which does not say what size of image it "
        "needs. Give it an input of shape (height, width, channels), or save the pixels as .npz."
    )


def read_images(
    paths: Sequence[str], shape: Shape, changes: collections.Counter[str]
) -> NDArray[np.uint8]:
    """Decodes the files in order, and counts the "resized" and "animated" ones in `changes`."""
    height, width, channels = shape
    spool = Spool(shape, np.uint8)
    for path in paths:
        with _opened(path) as image:
            # A phone's JPEG may carry a preview, which is no second frame.
            changes["animated"] += image.format != "MPO" and getattr(image, "is_animated", False)
            ImageOps.exif_transpose(image, in_place=True)
            result = _convert(image, _MODES[channels], path)
            if result.size != (width, height):
                changes["resized"] += 1
                result = result.resize((width, height), Image.Resampling.BILINEAR)
            spool.append(np.asarray(result)[None])
    return spool.array()


def _usual_shape(paths: Sequence[str]) -> Shape:
    """The commonest size, and one channel if every image is grey. It reads only headers."""
    sizes: collections.Counter[tuple[int, int]] = collections.Counter()
    grey = True
    for path in paths:
        with _opened(path) as image:
            turned = (
                "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _TURNED
            )
            sizes[image.size if turned else (image.height, image.width)] += 1
            grey = grey and image.mode != "P" and Image.getmodebase(image.mode) == "L"
    height, width = max(sizes, key=lambda size: (sizes[size], size))
    return height, width, 1 if grey else 3


def _convert(image: Image.Image, mode: str, path: str) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        # Pillow's own conversion would clip at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise DataError(
            f"{path} has signed or 32-bit pixels, whose range is unknown. Save it with 8 or 16 "
            "bits, or save the pixels as .npz."
        )
    if image.has_transparency_data and not mode.endswith("A"):
        # Dropping the alpha channel would lose a black drawing on a clear background.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    too_large = f"{path} is past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd metadata, and of sizes that are checked here.
            with Image.open(path, formats=_FORMATS) as image:
                pixels = image.width * image.height
                if pixels > limits.MAX_IMAGE_PIXELS:
                    raise DataError(too_large)
                # Pillow holds a pixel in up to four bytes.
                limits.check_ratio(4 * pixels, os.path.getsize(path), path)
                yield image
    except DataError:
        raise
    except Image.DecompressionBombError as error:
        raise DataError(too_large) from error
    except (PermissionError, FileNotFoundError):
        raise
    except Exception as error:  # Each of Pillow's decoders raises what it likes.
        unknown = isinstance(error, Image.UnidentifiedImageError)
        cause = f"it is none of {', '.join(_FORMATS)}" if unknown else str(error)[:100]
        raise DataError(
            f"{path} is truncated, damaged or not an image ({cause or type(error).__name__}). "
            "Replace the file, or remove it."
        ) from error
