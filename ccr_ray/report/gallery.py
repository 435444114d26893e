"""The pictures in a report, each with what the page needs to classify it again.

Every picture is stored once, however many sections show it. Three budgets bound the file's size
and the time to write it: of pictures, of their bytes, and of the weights of their concepts.
"""

from __future__ import annotations

import base64
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from ccr_ray.core.problem import Images, Rows
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import familiarity
from ccr_ray.report.highlights import data_uri

_POOL, _POOL_OF_REGIONS = 4096, 2048  # the images from which a report's pictures are picked
_MOST_PICTURES, _FEWEST_PICTURES = 1000, 120
_MOST_PIXELS = 1e9  # to decode, so large photographs are fewer
_THUMBNAIL_BYTES = 3_600_000  # in base64
_LONGEST_SIDE = 320
_BYTES_A_PIXEL = 0.16  # of a typical photograph in WebP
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
    """Its logits are the bias, plus `rest`, plus each code times that concept's weights."""

    name: str
    held_out: bool  # from validation, and not from train
    label: int
    codes: list[tuple[int, float]]  # of its active concepts, or the most influential of very many
    # Under rules, all that its codes are made from: the concepts above their cuts, up to the first
    # that the limit on length leaves out, each with its score and any presence.
    above_cut: list[tuple[int, float, float | None]]
    more: int  # the other active concepts
    rest: ClassValues  # their contributions
    unfamiliar: bool
    thumbnail: str | None  # a data URI
    size: tuple[int, int]  # of the picture itself


class Gallery:
    """Validation images, and training ones after them where those are few. Never test images."""

    def __init__(self, model: Model, val: Rows, train: Rows, images: Images) -> None:
        rng, most = np.random.default_rng(0), _POOL_OF_REGIONS if model.takes_regions else _POOL
        val = val.take(rng.permutation(len(val))[:most])
        train = train.take(rng.permutation(len(train))[: most - len(val)])
        columns = zip(*((rows.x, rows.y, rows.positions) for rows in (val, train)), strict=True)
        x, y, positions = map(np.concatenate, columns)
        self.pool = Rows(x, y, positions, val.regions)  # each part in random order
        self.held_out = len(val)  # the pool's first rows
        self.scores = model.scores(self.pool)
        self.codes = model.codes_of(self.scores)
        self.logits = model.head(self.codes)
        self._model, self.images = model, images
        self._numbers: dict[int, int] = {}  # a row of the pool -> its place in `pictures()`
        self._weighed: set[int] = set()
        self._weight_counts = model.weights.count_nonzero(dim=1).tolist()
        self._weights_left = _MOST_WEIGHTS
        self._in_use = model.in_use
        first = images.open(int(positions[0]))
        affordable = _MOST_PIXELS / math.prod(first.size if first else ())
        self._most_pictures = min(max(affordable, _FEWEST_PICTURES), _MOST_PICTURES)

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, row: int, share: float = 1.0) -> int | None:
        """The row's number in the report. None if it would pass this `share` of a budget."""
        if row not in self._numbers:
            if len(self) >= share * self._most_pictures:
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

    @property
    def positions(self) -> NDArray[np.int64]:
        """In the data set, of each of `pictures()`."""
        return self.pool.positions[list(self._numbers)]

    def weights(self) -> dict[int, ClassValues]:
        """Of each concept that can be switched off on some picture."""
        return {i: _class_values(self._model.weights[i]) for i in sorted(self._weighed)}

    def pictures(self) -> list[Picture]:
        rows = np.array(list(self._numbers), np.int64)
        unfamiliar = familiarity(self._model, self.pool.take(rows))[1]
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(self._picture, rows.tolist(), unfamiliar))

    def _picture(self, row: int, unfamiliar: bool) -> Picture:
        code, (switches, others) = self.codes[row], self._active(row)
        position = int(self.pool.positions[row])
        image = self.images.open(position)
        return Picture(
            name=self.images.name(position),
            held_out=row < self.held_out,
            label=int(self.pool.y[row]),
            codes=list(zip(switches, code[switches].tolist(), strict=True)),
            above_cut=self._above_cut(self.scores[row]),
            more=len(others),
            rest=_class_values(code[others] @ self._model.weights[others]),
            unfamiliar=unfamiliar,
            thumbnail=_thumbnail(image, _THUMBNAIL_BYTES // len(self)) if image else None,
            size=image.size if image else (0, 0),
        )

    def _above_cut(self, scores: Tensor) -> list[tuple[int, float, float | None]]:
        model = self._model
        if model.cuts is None:
            return []
        margins = scores - model.cuts
        if model.widths is not None:
            margins = torch.where(self._in_use, margins / model.widths, 0)
        top = margins.topk(min(int(model.coder.cut) + 1, len(scores)))
        above = top.indices[top.values > 0]
        presences = [None] * len(above)
        if model.has_presence:
            presences = model.presence_of(scores[None])[0, above].tolist()
        return list(zip(above.tolist(), scores[above].tolist(), presences, strict=True))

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


def _thumbnail(image: Image, most_bytes: int) -> str:
    side = min(_LONGEST_SIDE, math.sqrt(most_bytes / _BYTES_A_PIXEL))
    image = image.reduce(max(1, int(max(image.size) / side / 2)))  # once for all the tries
    while len(uri := data_uri(image, round(side))) > most_bytes:
        side *= 0.8
    return uri
