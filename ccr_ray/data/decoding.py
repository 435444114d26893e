"""Decode any common image file into the RGB image that a viewer would show."""

from __future__ import annotations

import contextlib
import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS

# Pillow also reads formats such as EPS, by running another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_WHITES = (255, 1023, 4095, 16_383, 65_535)  # of 8, 10, 12, 14 and 16 bits
_OVERSHOOT = 0.3  # of the range. A Lanczos filter overshoots a sharp corner by about a quarter.


class RejectedImage(InputError):
    """An image that cannot be used. Its message is the reason, as `rejected.csv` gives it."""


def decode_image(content: bytes) -> Image.Image:
    """The first frame, upright, in 8-bit RGB, with what is transparent laid on white."""
    if not content:
        raise RejectedImage("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise RejectedImage("a Git LFS pointer, not the image: run `git lfs pull`")
    Image.init()
    if content[4:8] == b"ftyp" and "HEIF" not in Image.OPEN:
        import pillow_heif

        pillow_heif.register_heif_opener()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"):
            if content[128:132] == b"DICM":
                return to_rgb(_dicom(content))
            image = Image.open(io.BytesIO(content), formats=formats)
            _check_size(*image.size)
            if image.mode == "RGB" and any("RGB;16" in str(tile.args) for tile in image.tile):
                _load_deep_colour(image, Image.open(io.BytesIO(content), formats=formats))
            image.load()
            # Damaged metadata does not spoil whole pixels.
            with contextlib.suppress(Exception):
                ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except (RejectedImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise RejectedImage(f"more pixels than the limit of {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        raise RejectedImage("not an image, or its header is damaged") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise RejectedImage(f"truncated or damaged: {error}") from None


def _dicom(content: bytes) -> Image.Image:
    try:
        from ccr_ray.data.dicom import decode_dicom
    except ImportError:
        raise RejectedImage("a DICOM file: run `pip install 'ccr-ray[dicom]'` to read it") from None
    return decode_dicom(content, _check_size)


def _load_deep_colour(image: Image.Image, twin: ImageFile.ImageFile) -> None:
    """Pillow keeps the high byte of 16-bit colour, which is almost black for 12-bit values.

    `twin`, the same file, is read in the other byte order to give the low byte.
    """
    high = np.asarray(image)
    if high.max() > _WHITES[-2] >> 8:
        return

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return (swapped(args[0]), *args[1:])
        return "RGB;16L" if args == "RGB;16B" else "RGB;16B"

    twin.tile = [tile._replace(args=swapped(tile.args)) for tile in twin.tile]
    values = high.astype(np.float32) * 256 + np.asarray(twin)
    white = next(white for white in _WHITES if values.max() <= white)
    image.paste(Image.fromarray((values * (255 / white)).round().astype(np.uint8)))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise RejectedImage(f"{width:,} x {height:,} pixels, over the limit of {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise RejectedImage(
            f"{width:,} x {height:,} pixels, thinner than the limit of {MAX_ASPECT_RATIO:,} to 1"
        )


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = _black_and_white(values, resized=image.mode == "F")
    if isinstance(clear := image.info.get("transparency"), int):
        values[values == clear] = white
    values -= black
    values *= 255 / (white - black or 1)
    return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))


def _black_and_white(values: NDArray[np.float32], resized: bool) -> tuple[float, float]:
    """The range of the fewest bits that hold the values, or else the values' own range.

    Resizing leaves some floats a little outside their range, on either side.
    """
    low, high = float(values.min()), float(values.max())
    slack = _OVERSHOOT if resized else 0
    for white in (1, *_WHITES) if resized else _WHITES:
        if high <= white * (1 + slack):
            excess = 0 if low >= 0 else -float(values.clip(max=0).mean())
            return (0, white) if low >= -slack * high and excess <= high / 50 else (low, high)
    return low, high
