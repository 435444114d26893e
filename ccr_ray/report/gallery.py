"""The pictures in a report, each with what the page needs to classify it again.

Every picture is stored once, however many sections show it. Three budgets bound the file's size
and the time to write it: of pictures, of their bytes, and of the weights of their concepts.
"""

from __future__ import annotations

import base64
import io
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ccr_ray.core.problem import Images, Rows
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import familiarity

_POOL = 4096  # the images from which a report's pictures are picked
_MOST_PICTURES = 1000
_THUMBNAIL_BYTES = 2_700_000
_LONGEST_SIDE = 320
_BYTES_A_PIXEL = 0.12  # of a typical photograph in WebP
_MOST_WEIGHTS = 800_000
_MOST_SWITCHES = 20  # on one picture


@dataclass(frozen=True)
class Packed:
    """A number for each class: `scale` times 16-bit integers, in base64."""

    scale: float
    integers: str


ClassValues = Packed | dict[int, float]  # the second leaves out the zeros


@dataclass(frozen=True, kw_only=True)
class Picture:
    """Its logits are the bias, plus `rest`, plus each score times that concept's weights."""

    name: str
    held_out: bool  # from validation, and not from train
    label: int
    scores: list[tuple[int, float]]  # its active concepts, or the most influential of very many
    more: int  # the other active concepts
    rest: ClassValues  # their contributions
    unfamiliar: bool
    thumbnail: str | None  # a data URI


class Gallery:
    """Validation images, and training ones after them where those are few. Never test images."""

    def __init__(self, model: Model, val: Rows, train: Rows, images: Images) -> None:
        rng = np.random.default_rng(0)
        val = val.take(rng.permutation(len(val))[:_POOL])
        train = train.take(rng.permutation(len(train))[: _POOL - len(val)])
        columns = zip(*((rows.x, rows.y, rows.positions) for rows in (val, train)), strict=True)
        self.pool = Rows(*map(np.concatenate, columns))  # each part in random order
        self.held_out = len(val)  # the pool's first rows
        self.codes = model.codes(self.pool.x)
        self.logits = model.head(self.codes)
        self._model, self._images = model, images
        self._numbers: dict[int, int] = {}  # a row of the pool -> its place in `pictures()`
        self._weighed: set[int] = set()
        self._weight_counts = model.weights.count_nonzero(dim=1).tolist()
        self._weights_left = _MOST_WEIGHTS

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, row: int, share: float = 1.0) -> int | None:
        """The row's number in the report. None if it would pass this `share` of a budget."""
        if row not in self._numbers:
            if len(self) >= share * _MOST_PICTURES:
                return None
            switches, others = self._active(row)
            new = set(switches) - self._weighed
            cost = sum(self._weight_counts[concept] for concept in new)
            cost += len(self._model.classes) if others else 0
            if self._weights_left - cost < (1 - share) * _MOST_WEIGHTS:
                return None
            self._weights_left -= cost
            self._weighed |= new
            self._numbers[row] = len(self)
        return self._numbers[row]

    def open(self, number: int) -> Image | None:
        return self._images.open(int(self.pool.positions[list(self._numbers)[number]]))

    def weights(self) -> dict[int, ClassValues]:
        """Of each concept that can be switched off on some picture."""
        return {i: _class_values(self._model.weights[i]) for i in sorted(self._weighed)}

    def pictures(self) -> list[Picture]:
        rows = list(self._numbers)
        most_bytes = _THUMBNAIL_BYTES // max(len(rows), 1)
        with ThreadPoolExecutor(4) as threads:
            thumbnails = list(
                threads.map(lambda n: _thumbnail(self.open(n), most_bytes), range(len(rows)))
            )
        unfamiliar = familiarity(self._model, self.pool.x[rows])[1]
        return list(map(self._picture, rows, unfamiliar, thumbnails))

    def _picture(self, row: int, unfamiliar: bool, thumbnail: str | None) -> Picture:
        code, (switches, others) = self.codes[row], self._active(row)
        return Picture(
            name=self._images.name(int(self.pool.positions[row])),
            held_out=row < self.held_out,
            label=int(self.pool.y[row]),
            scores=list(zip(switches, code[switches].tolist(), strict=True)),
            more=len(others),
            rest=_class_values(code[others] @ self._model.weights[others]),
            unfamiliar=unfamiliar,
            thumbnail=thumbnail,
        )

    def _active(self, row: int) -> tuple[list[int], list[int]]:
        """The concepts that get a switch, and the others."""
        code = self.codes[row]
        active = code.nonzero()[:, 0]
        sizes = (code[active] * self._model.weights[active, self.logits[row].argmax()]).abs()
        ordered = active[sizes.argsort(descending=True, stable=True)].tolist()
        return ordered[:_MOST_SWITCHES], ordered[_MOST_SWITCHES:]


def _class_values(values: Tensor) -> ClassValues:
    nonzero = values.nonzero()[:, 0]
    if 6 * len(nonzero) <= len(values):  # An entry is about as long as six packed numbers.
        return dict(zip(nonzero.tolist(), values[nonzero].tolist(), strict=True))
    scale = values.abs().max().item() / torch.iinfo(torch.int16).max
    integers = (values / scale).round().numpy().astype("<i2")
    return Packed(scale, base64.b64encode(integers.tobytes()).decode())


def _thumbnail(image: Image | None, most_bytes: int) -> str | None:
    if image is None:
        return None
    side, image = min(_LONGEST_SIDE, math.sqrt(most_bytes / _BYTES_A_PIXEL)), image.convert("RGB")
    while True:
        image.thumbnail((side, side))
        content = io.BytesIO()
        image.save(content, "WEBP", quality=75, method=2)
        if content.tell() <= most_bytes:
            return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
        side *= 0.8
