"""An encoder's resize and crop, in Pillow alone, so that decoding workers never load PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

_WIDEST = 100  # aspect ratio that is scaled whole, exactly as open_clip does it


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """open_clip's evaluation transform. `mean` and `std` are applied on the encoder's device."""

    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"  # or bilinear
    resize_mode: str = "shortest"  # crops; `longest` pads, and `squash` distorts
    fill_color: int = 0

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """height x width x 3."""
        if image.mode != "RGB":
            image = image.convert("RGB")
        bilinear = self.interpolation == "bilinear"
        resample = Image.Resampling.BILINEAR if bilinear else Image.Resampling.BICUBIC
        width, height = self._scaled(*image.size)
        if self.resize_mode == "longest":
            left, top = (self.width - width) // 2, (self.height - height) // 2
            border = (left, top, self.width - width - left, self.height - height - top)
            within = image.resize((width, height), resample)
            return np.asarray(ImageOps.expand(within, border, (self.fill_color,) * 3))
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        if width * height <= _WIDEST * self.width * self.height:
            scaled = np.asarray(image.resize((width, height), resample))
            return scaled[top : top + self.height, left : left + self.width]
        # A thin strip would scale to gigabytes, so only the part that the crop keeps is resampled.
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + self.width) * image.width / width,
            (top + self.height) * image.height / height,
        )
        return np.asarray(image.resize((self.width, self.height), resample, box))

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
