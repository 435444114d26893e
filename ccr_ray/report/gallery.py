"""The images in a report, each with its explanation and the maps of its concepts.

Every image is stored once, however many sections show it. Three budgets bound the file's size and
the time to write it: the number of images, their bytes, and the number of weights.
"""

from __future__ import annotations

import base64
import logging
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from ccr_ray.core.errors import CCRError
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.core.regions import Regions
from ccr_ray.evaluation.audit import unrefined
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import REGION_CHUNK, chunks
from ccr_ray.report.highlights import FreshRegions, Highlight, concept_maps, data_uri, highlight

log = logging.getLogger(__name__)

_POOL, _POOL_OF_REGIONS = 4096, 2048  # the images from which a report's are picked
_MOST_IMAGES, _FEWEST_IMAGES = 1000, 120
_MOST_PIXELS = 1e9  # to decode in all, so a report has fewer large photographs
_THUMBNAIL_BYTES = 3_600_000  # in base64
_LONGEST_SIDE = 320
_BYTES_A_PIXEL = 0.16  # of a typical photograph in WebP
_MOST_WEIGHTS = 800_000
_MOST_SWITCHES, _MOST_MAPS = 20, 10  # on one image
_MOST_EMBEDDED = 48  # images that are embedded again for maps, if the data has no regions

# A number for each class: a scale with 16-bit integers in base64, or only the non-zero entries.
ClassValues = tuple[float, str] | dict[int, float]
_Wanted = dict[int, set[tuple[int, bool]]]  # case -> its maps: a concept, and whether refined


@dataclass(frozen=True, kw_only=True)
class Case:
    """An image's explanation, as the page needs it to predict again without some concepts.

    Its logits are the bias, plus `rest`, plus each code times that concept's weights.
    """

    name: str
    held_out: bool  # from validation, and not from train
    label: int
    codes: list[tuple[int, float, float | None]]  # its strongest concepts, with any presence
    more: int  # its other active concepts
    rest: ClassValues  # their contributions
    # Under rules: the scores above their cuts, up to the first that the limit on length excludes.
    above_cut: list[tuple[int, float]]
    unfamiliar: bool
    thumbnail: str | None  # a data URI
    size: tuple[int, int]  # of the image itself
    maps: dict[int, Highlight] = field(default_factory=dict)  # by concept
    maps_before: dict[int, Highlight] = field(default_factory=dict)  # before refinement


class Gallery:
    """Validation images, and training ones after them where those are few. Never test images."""

    def __init__(self, model: Model, problem: Problem) -> None:
        rng, most = np.random.default_rng(0), _POOL_OF_REGIONS if model.takes_regions else _POOL
        val = problem.val.take(rng.permutation(len(problem.val))[:most])
        train = problem.train.take(rng.permutation(len(problem.train))[: most - len(val)])
        self.pool = Rows.joined([val, train])  # each part in random order
        self.held_out = len(val)  # the pool's first rows
        self.scores = model.scores(self.pool)
        self.codes = model.codes_of(self.scores)
        self.logits = model.head(self.codes)
        self._model, self._images, self._in_use = model, problem.images, model.in_use
        self._numbers: dict[int, int] = {}  # a row of the pool -> its place in `cases()`
        self._weighed: set[int] = set()
        self._weight_counts = model.weights.count_nonzero(dim=1).tolist()
        self._weights_left = _MOST_WEIGHTS
        first = self._images.open(int(self.pool.positions[0]))
        affordable = _MOST_PIXELS / math.prod(first.size if first else ())
        self._most_images = min(max(affordable, _FEWEST_IMAGES), _MOST_IMAGES)

    def add(self, row: int, share: float = 1.0) -> int | None:
        """The row's number in the report. None if it would pass this `share` of a budget."""
        if row not in self._numbers:
            if len(self._numbers) >= share * self._most_images:
                return None
            switches, others = self._active(row)
            new = set(switches) - self._weighed
            cost = sum(self._weight_counts[concept] for concept in new)
            cost += len(self._model.classes) if others else 0
            if self._weights_left - cost < (1 - share) * _MOST_WEIGHTS:
                return None
            self._weights_left -= cost
            self._weighed |= new
            self._numbers[row] = len(self._numbers)
        return self._numbers[row]

    def weights(self) -> dict[int, ClassValues]:
        """The weights of each concept that can be switched off on some image."""
        return {i: _class_values(self._model.weights[i]) for i in sorted(self._weighed)}

    def cases(self, maps: list[tuple[int, int, bool]], *, may_embed: bool) -> list[Case]:
        """`maps` are those that concept pages need: a case, a concept, and whether refined."""
        rows = self.pool.take(np.array(list(self._numbers), np.int64))
        names = [self._images.name(position) for position in rows.positions.tolist()]
        explanations = explain_embeddings(self._model, rows, names)
        with ThreadPoolExecutor(4) as threads:
            cases = list(threads.map(self._case, self._numbers, explanations))
        own = [(n, i, True) for n, case in enumerate(cases) for i, *_ in case.codes[:_MOST_MAPS]]
        wanted: _Wanted = {}
        for number, concept, refined in maps + own:
            if cases[number].thumbnail:
                wanted.setdefault(number, set()).add((concept, refined))
        if rows.regions is not None:
            self._map(cases, rows, rows.regions, wanted)
        elif may_embed and wanted and self._model.encoder.spec:
            try:
                encoder = encoder_for(self._model.encoder)
                first = list(wanted.items())[: _MOST_EMBEDDED * encoder.image_tower.has_regions]
                self._map(cases, rows, FreshRegions(encoder, self._images), dict(first))
            except (CCRError, OSError) as error:
                log.warning("The report has no maps of where concepts are. %s", error)
        return cases

    def _map(self, cases: list[Case], rows: Rows, regions: Regions, wanted: _Wanted) -> None:
        numbers, scorers = list(wanted), {True: self._model, False: unrefined(self._model)}
        for part in (numbers[at] for at in chunks(len(numbers), REGION_CHUNK)):
            for number, x in zip(part, regions.read(rows.positions[part]), strict=True):
                case = cases[number]
                for refined, maps in ((True, case.maps), (False, case.maps_before)):
                    concepts = sorted(i for i, kind in wanted[number] if kind == refined)
                    scores = concept_maps(scorers[refined], x, concepts)
                    for concept, own in zip(concepts, scores, strict=True):
                        maps[concept] = highlight(own, regions.grid, case.size)

    def _case(self, row: int, why: Explanation) -> Case:
        code, (switches, others) = self.codes[row], self._active(row)
        image = self._images.open(int(self.pool.positions[row]))
        presences = {part.name: part.presence for part in why.concepts}
        return Case(
            name=why.image,
            held_out=row < self.held_out,
            label=int(self.pool.y[row]),
            codes=[(i, code[i].item(), presences.get(self._model.concepts[i])) for i in switches],
            more=len(others),
            rest=_class_values(code[others] @ self._model.weights[others]),
            above_cut=self._above_cut(self.scores[row]) if self._model.has_rules else [],
            unfamiliar=why.unfamiliar,
            thumbnail=_thumbnail(image, _THUMBNAIL_BYTES // len(self._numbers)) if image else None,
            size=image.size if image else (0, 0),
        )

    def _above_cut(self, scores: Tensor) -> list[tuple[int, float]]:
        model = self._model
        margins = model.log_odds(scores)
        if model.has_presence:
            margins = margins * self._in_use
        top = margins.topk(min((model.activation.length or 0) + 1, len(scores)))
        above = top.indices[top.values > 0]
        return list(zip(above.tolist(), scores[above].tolist(), strict=True))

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
    return scale, base64.b64encode(integers.tobytes()).decode()


def _thumbnail(image: Image, most_bytes: int) -> str:
    side = min(_LONGEST_SIDE, math.sqrt(most_bytes / _BYTES_A_PIXEL))
    image = image.reduce(max(1, int(max(image.size) / side / 2)))  # once for all the tries
    while len(uri := data_uri(image, round(side))) > most_bytes:
        side *= 0.8
    return uri
