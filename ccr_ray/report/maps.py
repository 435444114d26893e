"""The maps of a report's pictures: each concept's score in each region."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch.nn.functional import normalize

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Images
from ccr_ray.core.progress import progress
from ccr_ray.core.regions import RegionsInMemory
from ccr_ray.evaluation.audit import unrefined
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks
from ccr_ray.report.concept_pages import ConceptPage
from ccr_ray.report.gallery import Gallery, Picture
from ccr_ray.report.highlights import Highlight, highlight

log = logging.getLogger(__name__)

_EMBEDDED_AT_ONCE = 8
_MOST_ON_A_PICTURE = 10


@dataclass(frozen=True, kw_only=True)
class Map:
    picture: int
    concept: int
    refined: bool
    highlight: Highlight


def concept_maps(
    model: Model,
    gallery: Gallery,
    pictures: list[Picture],
    pages: list[ConceptPage],
    *,
    embedding_seconds: float,
) -> list[Map]:
    """For each picture, the maps of its own concepts and of those whose pages show it.

    Where the data has no regions, pictures are embedded again for about `embedding_seconds`.
    """
    wanted: dict[int, set[tuple[int, bool]]] = defaultdict(set)  # in order of priority
    for strip in ("at_cut", "highest", "highest_before", "at_cut_before"):
        for page in pages:
            for number, _ in page.strips.get(strip, ()):
                wanted[number].add((page.concept, not strip.endswith("_before")))
    for number, picture in enumerate(pictures):
        wanted[number] |= {(concept, True) for concept, _ in picture.codes[:_MOST_ON_A_PICTURE]}
    numbers = [number for number, pairs in wanted.items() if pairs and pictures[number].thumbnail]

    regions = gallery.pool.regions
    if regions is None and embedding_seconds and numbers and model.encoder.spec:
        regions = _embedded(model, gallery.images, gallery.positions[numbers], embedding_seconds)
        numbers = numbers[: len(regions.positions) if regions else 0]
    if regions is None:
        return []
    maps, positions = [], gallery.positions
    for part in chunks(len(numbers), REGION_CHUNK):
        x = normalize(as_tensor(regions.read(positions[numbers[part]])).float(), dim=-1)
        for refined, scorer in ((True, model), (False, unrefined(model))):
            pairs = [(n, i) for n in numbers[part] for i, r in sorted(wanted[n]) if r == refined]
            rows, columns = _places(n for n, _ in pairs), _places(i for _, i in pairs)
            theirs = x[[numbers[part].index(number) for number in rows]]
            scores = scorer.unit_region_scores(theirs, list(columns)).numpy()
            for number, concept in pairs:
                grid = scores[rows[number], :, columns[concept]]
                drawn = highlight(grid, regions.grid, pictures[number].size)
                maps.append(Map(picture=number, concept=concept, refined=refined, highlight=drawn))
    return maps


def _places(items: Iterable[int]) -> dict[int, int]:
    return {item: place for place, item in enumerate(dict.fromkeys(items))}


def _embedded(
    model: Model, images: Images, positions: NDArray[np.int64], seconds: float
) -> RegionsInMemory | None:
    """Of as many of the first `positions` as there is time for."""
    from ccr_ray.inputs.pairing import encoder_for

    values: list[NDArray[np.float16]] = []
    try:
        encoder = encoder_for(model.encoder)
        end = time.monotonic() + seconds
        with progress("Mapping concepts", len(positions)) as advance:
            for part in chunks(len(positions), _EMBEDDED_AT_ONCE):
                opened = [images.open(position) for position in positions[part].tolist()]
                if None in opened:
                    raise InputError("A picture can no longer be read.")
                values.extend(encoder.encode_regions(list(filter(None, opened)))[1])
                advance(len(opened))
                if time.monotonic() > end:
                    break
        order = positions[: len(values)].argsort()
        return RegionsInMemory(encoder.grid, positions[order], np.stack(values)[order])
    except (CCRError, OSError) as error:
        log.warning("The report has no maps of where concepts are. %s", error)
        return None
