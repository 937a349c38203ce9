"""Decodes image files to uint8 pixels of one size and one colour mode."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

from tfpacbayes.data.spool import Spool
from tfpacbayes.errors import DataError
from tfpacbayes.readers import limits

Shape = tuple[int, int, int]

MAX_DEFAULT_SIDE = 64
# Plain rasters only. Pillow would hand an EPS file, under any name, to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_TURNED = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.
_DARK = 64  # A 16-bit image whose high bytes stay below this uses at most 14 bits.
_SIXTEEN_BITS = re.compile(";16[BLN]")  # As Pillow names the layout in a file.


@dataclasses.dataclass
class Changes:
    """Counts the images that lost something in decoding.

    Attributes:
        resized: Those of another size.
        animated: Those of several frames.
        deep: Those of 16 bits.
        dark: Those of 16 bits that use only the low end of their range.
        brightest_dark: The largest pixel that any of the dark ones was given.
    """

    resized: int = 0
    animated: int = 0
    deep: int = 0
    dark: int = 0
    brightest_dark: int = 0

    def warnings(self, count: int, shape: Shape) -> list[str]:
        """What to tell the user, after `count` images were given this shape."""
        found = []
        if self.resized:
            found.append(
                f"Resized {self.resized:,} of {count:,} images to a width of {shape[1]} and a "
                f"height of {shape[0]} pixels. To resize new ones alike, use `tfpacbayes predict` "
                "or the export's signature image_files."
            )
        if self.animated:
            found.append(f"Read only the first frame of {self.animated:,} of the images.")
        if self.dark and 4 * self.dark >= self.deep:
            bits = 8 + self.brightest_dark.bit_length()
            found.append(
                f"{self.dark:,} of the 16-bit images use at most {bits} bits. Only the high 8 of "
                "the 16 are read, so they come out black or very dark. Multiply their values by "
                f"{2 ** (16 - bits)}, or save the pixels as .npz."
            )
        return found


def choose_shape(
    paths: Sequence[str], required: tuple[int, ...] | None, longest: int | None = None
) -> Shape:
    """The (height, width, channels) that a model has `required`, or else that suits the images."""
    if required is None:
        height, width, channels = _usual_shape(paths)
        scale = min(1, (longest or MAX_DEFAULT_SIDE) / max(height, width))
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


def read_images(paths: Sequence[str], shape: Shape, changes: Changes) -> NDArray[np.uint8]:
    """Decodes the files in order, and counts in `changes` what was lost."""
    height, width, channels = shape
    spool = Spool(shape, np.uint8)
    for path in paths:
        with _open_image(path) as image:
            # A phone's JPEG may carry a preview, which is no second frame.
            changes.animated += image.format != "MPO" and getattr(image, "is_animated", False)
            is_deep = _has_16_bits(image)  # Before loading, which forgets the file's layout.
            ImageOps.exif_transpose(image, in_place=True)
            result: Image.Image = image
            if is_deep:
                result = _high_bytes(image)
                _count_darkness(result, changes)
            result = _convert(result, _MODES[channels], path)
            if result.size != (width, height):
                changes.resized += 1
                result = result.resize((width, height), Image.Resampling.BILINEAR)
            spool.append(np.asarray(result)[None])
    return spool.array()


def _usual_shape(paths: Sequence[str]) -> Shape:
    """The commonest size, and one channel if every image is grey. It reads only headers."""
    sizes: collections.Counter[tuple[int, int]] = collections.Counter()
    grey = True
    for path in paths:
        with _open_image(path) as image:
            sizes[_upright_size(image)] += 1
            grey = grey and image.mode != "P" and Image.getmodebase(image.mode) == "L"
    height, width = max(sizes, key=lambda size: (sizes[size], size))
    return height, width, 1 if grey else 3


def _upright_size(image: Image.Image) -> tuple[int, int]:
    """The height and the width once the image is turned as its EXIF or XMP data say."""
    exif = Image.Image.getexif(image)  # The method of a PNG file would decode all its pixels.
    # Pillow may have turned the size of a TIFF file already, so its tags are asked.
    width, height = image.size
    if image.format == "TIFF":
        width, height = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
    return (width, height) if exif.get(ExifTags.Base.Orientation) in _TURNED else (height, width)


def _has_16_bits(image: ImageFile.ImageFile) -> bool:
    if image.mode.startswith("I"):
        return image.mode != "I" or image.format != "TIFF"
    return any(_SIXTEEN_BITS.search(str(tile[3])) for tile in image.tile)


def _high_bytes(image: Image.Image) -> Image.Image:
    """A 16-bit image in 8 bits, which are transparent where it was."""
    clear = image.info.get("transparency")
    if not image.mode.startswith("I"):  # Pillow has cut the colours, but not the clear one.
        if isinstance(clear, tuple):
            image.info["transparency"] = tuple(value >> 8 for value in clear)
        return image
    values = np.asarray(image)
    # Pillow's own conversion would clip at 255.
    result = Image.fromarray((values >> 8).astype(np.uint8))
    if clear is not None:
        result.putalpha(Image.fromarray(values != clear))
    return result


def _count_darkness(image: Image.Image, changes: Changes) -> None:
    colours = [band for band in image.getbands() if band != "A"]
    brightest = max(int(np.asarray(image.getchannel(band)).max()) for band in colours)
    changes.deep += 1
    if brightest < _DARK:
        changes.dark += 1
        changes.brightest_dark = max(changes.brightest_dark, brightest)


def _convert(image: Image.Image, mode: str, path: str) -> Image.Image:
    if image.mode in ("I", "F"):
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
def _open_image(path: str) -> Iterator[ImageFile.ImageFile]:
    too_large = f"{path} is past the limit of {limits.MAX_IMAGE_PIXELS:,} pixels. Scale it down."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of odd metadata, and of sizes that are checked here.
            with Image.open(path, formats=_FORMATS) as image:
                pixels = image.width * image.height
                if pixels > limits.MAX_IMAGE_PIXELS:
                    raise DataError(too_large)
                if pixels > limits.MAX_PIXELS_AT_ANY_RATIO:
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
