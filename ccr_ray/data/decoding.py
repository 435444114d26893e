"""Any common image file, as the RGB picture that a viewer would show."""

from __future__ import annotations

import contextlib
import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ccr_ray.core.errors import InputError
from ccr_ray.data.limits import MAX_ASPECT_RATIO, MAX_PIXELS

# Pillow also reads formats such as EPS, by running another program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")


class RejectedImage(InputError):
    """An image that cannot be used. Its message is the reason, as `rejected.csv` gives it."""

    @property
    def reason(self) -> str:
        return str(self)


def decode_image(content: bytes) -> Image.Image:
    """The first frame, upright, in 8-bit RGB, with what is transparent laid on white."""
    if not content:
        raise RejectedImage("the file is empty")
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=formats)
            _check_size(*image.size)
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
        raise RejectedImage(_what_it_is(content)) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise RejectedImage(f"truncated or damaged: {error}") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise RejectedImage(f"{width:,} x {height:,} pixels, over the limit of {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise RejectedImage(
            f"{width:,} x {height:,} pixels, thinner than the limit of {MAX_ASPECT_RATIO:,} to 1"
        )


def _what_it_is(content: bytes) -> str:
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "a HEIC image, which is not read: convert it to JPEG"
    if content.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image: run `git lfs pull`"
    return "not an image, or its header is damaged"


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale the type's range to 0..255, or the picture's own range if the type suggests none."""
    values = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    ranges = (1, 255, 65_535) if image.mode == "F" else (65_535,)
    if low >= 0 and high <= ranges[-1]:
        low, high = 0, next(top for top in ranges if high <= top)
    if isinstance(clear := image.info.get("transparency"), int):
        values[values == clear] = high
    values -= low
    values *= 255 / (high - low or 1)
    return Image.fromarray(values.round().astype(np.uint8))
