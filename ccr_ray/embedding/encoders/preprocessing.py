"""An encoder's resize and crop, in Pillow alone, so that decoding workers never load PyTorch."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ccr_ray.core.regions import Grid, is_strip

_WIDEST = 100  # aspect ratio that is scaled whole, exactly as open_clip does it


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """open_clip's evaluation transform. `mean` and `std` are applied on the encoder's device."""

    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"  # one of Pillow's filters
    resize_mode: str = "shortest"  # crops; `longest` pads, and `squash` distorts
    fill_color: int = 0
    whole_strips: bool = False  # Squash a long, narrow image that would otherwise be cropped.

    @property
    def published(self) -> dict[str, Any]:
        """What the encoder's authors set, which enters its fingerprint."""
        return {name: value for name, value in asdict(self).items() if name != "whole_strips"}

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """height x width x 3."""
        if image.mode != "RGB":
            image = image.convert("RGB")
        resample = getattr(Image.Resampling, self.interpolation.upper(), Image.Resampling.BICUBIC)
        if self.whole_strips and is_strip(image.size):
            return np.asarray(image.resize((self.width, self.height), resample))
        width, height = self._scaled(*image.size)
        left, top = self._corner(width, height)
        if self.resize_mode == "longest":
            border = (-left, -top, self.width - width + left, self.height - height + top)
            within = image.resize((width, height), resample)
            return np.asarray(ImageOps.expand(within, border, (self.fill_color,) * 3))
        if width * height <= _WIDEST * self.width * self.height:
            scaled = np.asarray(image.resize((width, height), resample))
            return scaled[top : top + self.height, left : left + self.width]
        # A thin strip would scale to gigabytes, so only the part that is kept is resampled.
        across, down = image.width / width, image.height / height
        box = left * across, top * down, (left + self.width) * across, (top + self.height) * down
        box = *box[:2], min(box[2], image.width), min(box[3], image.height)
        return np.asarray(image.resize((self.width, self.height), resample, box))

    def grid(self, rows: int, columns: int) -> Grid:
        """Where equal cells of the encoder's input lie on an image."""
        if self.resize_mode == "squash":
            return Grid(rows, columns, "squash", self._scaled(1, 1)[0] / self.width)
        zoom = self._scaled(self.width, self.height)[0] / self.width
        fit: Any = "pad" if self.resize_mode == "longest" else "crop"
        return Grid(rows, columns, fit, zoom, self.whole_strips)

    def _corner(self, width: int, height: int) -> tuple[int, int]:
        """Where the encoder's input begins in the scaled image. Negative where that is padded."""
        if self.resize_mode == "longest":
            return -((self.width - width) // 2), -((self.height - height) // 2)
        return round((width - self.width) / 2), round((height - self.height) / 2)

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        if self.resize_mode == "squash":
            return self.width, self.height
        if self.resize_mode == "shortest" and self.width == self.height:
            # torchvision truncates here, where open_clip's other modes round.
            short = min(width, height)
            return self.width * width // short, self.height * height // short
        pick = max if self.resize_mode == "longest" else min
        ratio = pick(width / self.width, height / self.height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))


@dataclass(frozen=True, kw_only=True)
class TransformersPreprocessing(Preprocessing):
    """A `transformers` image processor, which may resize to more than it crops."""

    resized: tuple[int, int]  # width and height, or twice the shortest side

    def _corner(self, width: int, height: int) -> tuple[int, int]:
        return (width - self.width) // 2, (height - self.height) // 2

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        if self.resize_mode == "squash":
            return self.resized
        short = min(width, height)
        return self.resized[0] * width // short, self.resized[1] * height // short
