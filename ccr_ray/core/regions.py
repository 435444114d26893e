"""An image as a grid of regions, each with its own embedding."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

Box = tuple[float, float, float, float]  # left, top, right and bottom, in an image's pixels
# An image is a strip from this ratio of its sides, where a square crop would lose half of it. It is
# under 2, so that a panorama and its rounded thumbnail are both strips.
STRIP_RATIO = 1.95


def is_strip(size: tuple[int, int]) -> bool:
    return max(size) >= STRIP_RATIO * min(size)


@dataclass(frozen=True)
class Grid:
    """Where an encoder's regions lie on an image. They are numbered row by row."""

    rows: int
    columns: int
    fit: Literal["squash", "crop", "pad"] = "squash"  # how an image gets the encoder's shape
    zoom: float = 1.0  # above 1 where the encoder resizes to more than it crops
    whole_strips: bool = False  # whether a strip is squashed, where other images are cropped

    def __len__(self) -> int:
        return self.rows * self.columns

    def window(self, size: tuple[int, int]) -> Box:
        """What the regions cover of an image of this width and height. Padding lies outside it.

        >>> Grid(2, 2, "crop").window((300, 100))
        (100.0, 0.0, 200.0, 100.0)
        """
        width, height = map(float, size)
        if self.whole_strips and is_strip(size):
            return 0.0, 0.0, width, height
        if self.fit != "squash":
            cell = (min if self.fit == "crop" else max)(width / self.columns, height / self.rows)
            width, height = cell * self.columns, cell * self.rows
        left, top = (size[0] - width / self.zoom) / 2, (size[1] - height / self.zoom) / 2
        return left, top, size[0] - left, size[1] - top

    def box(self, region: int, size: tuple[int, int], margin: float = 0.0) -> Box:
        """One region, widened by `margin` regions on each side, and kept within the image."""
        left, top, right, bottom = self.window(size)
        width, height = (right - left) / self.columns, (bottom - top) / self.rows
        row, column = divmod(region, self.columns)
        x0, x1 = (left + width * (column + at) for at in (-margin, 1 + margin))
        y0, y1 = (top + height * (row + at) for at in (-margin, 1 + margin))
        x0, y0, x1, y1 = np.clip([x0, y0, x1, y1], 0, [*size, *size]).tolist()
        return x0, y0, x1, y1

    def overlaps(self, box: Box, size: tuple[int, int]) -> NDArray[np.float64]:
        """The area that each region shares with `box`."""
        cells = np.array([self.box(region, size) for region in range(len(self))])
        sides = np.minimum(cells[:, 2:], box[2:]) - np.maximum(cells[:, :2], box[:2])
        areas: NDArray[np.float64] = sides.clip(0).prod(axis=1)
        return areas


class Regions(Protocol):
    """The region embeddings of a data set, which may be too many to hold in memory."""

    @property
    def grid(self) -> Grid: ...

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        """images x regions x dim, unit along the last axis, in the order asked for."""


@dataclass(frozen=True)
class RegionsInMemory:
    grid: Grid
    positions: NDArray[np.int64] = field(repr=False)  # ascending
    values: NDArray[np.float16] = field(repr=False)  # of those positions

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        if np.array_equal(positions, self.positions):
            return self.values  # no copy, since it may be a gigabyte of shared memory
        at = np.searchsorted(self.positions, positions).clip(max=len(self.positions) - 1)
        if (missing := self.positions[at] != positions).any():
            raise KeyError(f"The regions of image {positions[missing][0]} are not in memory.")
        return self.values[at]
