"""Reads images in any form that X can hold: paths, encoded files, PIL images and pixel arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ccr_ray.core.errors import InputError
from ccr_ray.data.decoding import RejectedImage, decode_image, to_rgb
from ccr_ray.data.images import ImageReader
from ccr_ray.io.storage import Location

PATH = str | os.PathLike | Location
CHANNELS = (1, 3, 4)
_OVERSHOOT = 2  # Resampling takes pixels of 0 to 1 a little past 1, which is still white.


@dataclass(frozen=True)
class GivenImages:
    """The images of X. Each is read only when it is needed."""

    items: Sequence[Any] = field(repr=False)

    def __len__(self) -> int:
        return len(self.items)

    def file(self, position: int) -> str | None:
        """The path that the image comes from, where that is known."""
        item = self.items[position]
        path = item if isinstance(item, PATH) else getattr(item, "filename", None)
        return str(Location.of(path)) if path else None

    def name(self, position: int) -> str:
        return self.file(position) or f"row {position}"

    def content(self, position: int) -> bytes | Image.Image:
        """A file's bytes, not yet decoded, or else the image in RGB."""
        item = self.items[position]
        try:
            if isinstance(item, PATH):
                return _read(Location.of(item))
            if isinstance(item, bytes):
                return item
            if isinstance(item, Image.Image):
                return _upright(item)
            return _of_pixels(item)
        except RejectedImage as error:
            raise self._unusable(position, error) from None

    def decoded(self, position: int, content: bytes | Image.Image) -> Image.Image:
        try:
            return decode_image(content) if isinstance(content, bytes) else content
        except RejectedImage as error:
            raise self._unusable(position, error) from None

    def open(self, position: int) -> Image.Image | None:
        try:
            return self.decoded(position, self.content(position))
        except InputError:
            return None

    def _unusable(self, position: int, error: RejectedImage) -> InputError:
        path = f" ({file})" if (file := self.file(position)) else ""
        return InputError(f"Cannot use row {position} of X{path}: {error}. Correct or remove it.")


def _read(file: Location) -> bytes:
    if file.local and file.is_dir():
        raise RejectedImage("it is a folder, and not an image file")
    content = ImageReader(file.parent).stored({"path": file.name})
    assert isinstance(content, bytes)
    return content


def _upright(image: Image.Image) -> Image.Image:
    """Rotated and converted as its file would be, so that both get the same prediction."""
    if 0 in image.size:
        raise RejectedImage("it has no pixels")
    try:
        return to_rgb(ImageOps.exif_transpose(image))
    except (OSError, ValueError, AssertionError) as error:  # Pillow asserts that a file is open.
        raise RejectedImage(f"its file is damaged, or was closed unread ({error!r})") from None


def _of_pixels(item: Any) -> Image.Image:
    if not hasattr(item, "__array__") and not isinstance(item, list | tuple):
        raise RejectedImage(f"{item!r:.40} is not a path, a PIL image or an array of pixels")
    pixels = np.asarray(item)
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS and pixels.shape[0] in CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)
    if not is_image or not pixels.size or pixels.dtype.kind not in "biuf":
        raise RejectedImage(
            f"an array of {pixels.dtype} with the shape {pixels.shape} is not height x width "
            "pixels with 1, 3 or 4 channels"
        )
    if pixels.dtype != np.uint8:
        values = pixels.astype(np.float32)
        if not (values.min() >= 0 and values.max() < np.inf):
            raise RejectedImage(
                "its pixels are negative or not finite. Give them before any normalising: from 0 "
                "to 1, or from 0 to 255"
            )
        if values.max() < _OVERSHOOT:
            values = values.clip(max=1)
        # Lay the channels side by side, to scale them all as one grey image.
        flat = values.reshape(len(values), -1)
        grey = Image.fromarray(flat.astype(np.int32) if pixels.dtype.kind in "iu" else flat)
        pixels = np.asarray(to_rgb(grey))[..., 0].reshape(pixels.shape)
    return to_rgb(Image.fromarray(pixels))
