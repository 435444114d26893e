"""An encoder's resize and crop, in Pillow alone, so that decoding workers never load PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ccr_ray.core.regions import Grid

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

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """height x width x 3."""
        if image.mode != "RGB":
            image = image.convert("RGB")
        resample = getattr(Image.Resampling, self.interpolation.upper(), Image.Resampling.BICUBIC)
        width, height = self._scaled(*image.size)
        left, top = self._corner(width, height)
        if self.resize_mode == "longest":
            border = (-left, -top, self.width - width + left, self.height - height + top)
            within = image.resize((width, height), resample)
            return np.asarray(ImageOps.expand(within, border, (self.fill_color,) * 3))
        if width * height <= _WIDEST * self.width * self.height:
            scaled = np.asarray(image.resize((width, height), resample))
            return scaled[top : top + self.height, left : left + self.width]
        # A thin strip would scale to gigabytes, so only the part that the crop keeps is resampled.
        box = self.window(*image.size)
        return np.asarray(image.resize((self.width, self.height), resample, box))

    def grid(self, rows: int, columns: int) -> Grid:
        """Where equal cells of the encoder's input lie on a picture."""
        if self.resize_mode == "squash":
            return Grid(rows, columns, "squash", self._scaled(1, 1)[0] / self.width)
        zoom = self._scaled(self.width, self.height)[0] / self.width
        return Grid(rows, columns, "pad" if self.resize_mode == "longest" else "crop", zoom)

    def window(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Left, top, right and bottom of what the encoder sees, in an image's own pixels."""
        scaled_width, scaled_height = self._scaled(width, height)
        left, top = self._corner(scaled_width, scaled_height)
        return (
            left * width / scaled_width,
            top * height / scaled_height,
            (left + self.width) * width / scaled_width,
            (top + self.height) * height / scaled_height,
        )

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
