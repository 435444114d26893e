"""The maps of a report's pictures: each concept's score in each region."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch.nn.functional import normalize

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.progress import progress
from ccr_ray.core.regions import Regions, RegionsInMemory
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks
from ccr_ray.report.concept_pages import ConceptPage, unrefined
from ccr_ray.report.gallery import Gallery, Picture
from ccr_ray.report.highlights import Highlight, highlight

log = logging.getLogger(__name__)

MOST_EMBEDDED = 96  # pictures of a pooled model, whose data has no regions
_EMBEDDED_AT_ONCE = 16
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
    use_encoder: bool,
) -> list[Map]:
    """For each picture, the maps of its own concepts and of those whose pages show it."""
    wanted: dict[int, set[tuple[int, bool]]] = defaultdict(set)  # in order of priority
    for strip in ("at_cut", "highest", "highest_before", "at_cut_before"):
        for page in pages:
            for number, _ in page.strips.get(strip, ()):
                wanted[number].add((page.concept, not strip.endswith("_before")))
    for number, picture in enumerate(pictures):
        wanted[number] |= {(concept, True) for concept, _ in picture.codes[:_MOST_ON_A_PICTURE]}
    numbers = [number for number, pairs in wanted.items() if pairs and pictures[number].thumbnail]

    regions = gallery.pool.regions
    if regions is None and use_encoder and numbers and model.encoder.spec:
        numbers = numbers[:MOST_EMBEDDED]
        regions = _embedded(model, gallery, numbers)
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


def _embedded(model: Model, gallery: Gallery, numbers: list[int]) -> Regions | None:
    from ccr_ray.inputs.pairing import encoder_for

    positions, values = np.sort(gallery.positions[numbers]), []
    try:
        encoder = encoder_for(model.encoder)
        with progress("Mapping concepts", len(positions)) as advance:
            for part in chunks(len(positions), _EMBEDDED_AT_ONCE):
                opened = [gallery.images.open(position) for position in positions[part].tolist()]
                if None in opened:
                    raise InputError("A picture can no longer be read.")
                values.append(encoder.encode_regions(list(filter(None, opened)))[1])
                advance(len(opened))
        return RegionsInMemory(encoder.grid, positions, np.concatenate(values))
    except (CCRError, OSError) as error:
        log.warning("The report has no maps of where concepts are. %s", error)
        return None
