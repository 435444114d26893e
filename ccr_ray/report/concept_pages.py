"""What each concept responds to: its highest pictures, those at its cut, and their maps."""

from __future__ import annotations

import base64
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING

import torch
from PIL.Image import Image

from ccr_ray.core.errors import CCRError
from ccr_ray.core.progress import progress
from ccr_ray.embedding.encoders.specs import refuse_mixed
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.method.model import Model
from ccr_ray.report import where
from ccr_ray.report.gallery import Gallery

if TYPE_CHECKING:
    from ccr_ray.embedding.encoders.encoder import Encoder

log = logging.getLogger(__name__)

MAPPED_PICTURES = 40  # Each costs a pass of the encoder.
_MOST_ILLUSTRATED = 500  # concepts
_MOST_CLASSES = 8
_STRIP = 4  # pictures
# Where a budget is short, a page's places are filled in this order: (strip, place in the strip).
_PLACES = [("highest", 0), ("highest", 1), ("at_cut", 0), ("highest_before", 0)]
_PLACES += [
    (strip, place)
    for place in range(_STRIP)
    for strip in ("highest", "at_cut", "highest_before", "at_cut_before")
    if (strip, place) not in _PLACES
]


@dataclass(frozen=True, kw_only=True)
class ConceptPage:
    concept: int
    present: int  # in how many images of the gallery's pool
    cut: float | None  # its own, or else the threshold that all share
    classes: list[tuple[int, float]]  # those that weigh it most, with their weights
    # Each is a list of pictures with their scores. A phrase has no cut of its own, so the one
    # `_before` refinement is where it would be present as often as the refined concept is.
    strips: dict[str, list[tuple[int, float]]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Map:
    picture: int
    concept: int
    refined: bool
    columns: int
    heat: str  # a byte for each cell, row by row, in base64


def concept_pages(model: Model, gallery: Gallery) -> tuple[list[ConceptPage], list[int]]:
    """A page for each concept in use, the most used first. Also their pictures, by priority."""
    active = gallery.codes != 0
    counts = active.sum(dim=0)
    by_use = counts.argsort(descending=True, stable=True)
    used = by_use[model.in_use[by_use]].tolist()
    # A dense model has thousands of pages, and weights of every size for each.
    most = _MOST_CLASSES if model.cuts is not None or len(used) <= _MOST_ILLUSTRATED else 3
    top = model.weights.topk(min(most, len(model.classes)), dim=1)
    classes, weights = top.indices.tolist(), top.values.tolist()
    shared_cut = None if model.coder.code == "topk" else model.coder.cut
    pages = [
        ConceptPage(
            concept=i,
            present=int(counts[i]),
            cut=shared_cut if model.cuts is None else model.cuts[i].item(),
            classes=[pair for pair in zip(classes[i], weights[i], strict=True) if pair[1] > 0],
        )
        for i in used
    ]

    illustrated, centred = used[:_MOST_ILLUSTRATED], model.centred(gallery.pool.x)
    after, before = (
        (vectors[illustrated] * model.scales[illustrated, None]) @ centred.T
        for vectors in (model.concept_vectors, model.text_vectors)
    )
    wanted = []
    for rank, page in enumerate(pages[:_MOST_ILLUSTRATED]):
        order, old_order = (scores[rank].argsort(descending=True) for scores in (after, before))
        present = order[(active[:, page.concept] & (after[rank] > 0))[order]]
        strips = {
            "highest": order[:_STRIP],
            "at_cut": present[-_STRIP:].flip(0),
            "highest_before": old_order[:_STRIP],
            "at_cut_before": old_order[: len(present)][-_STRIP:].flip(0),
        }
        for turn, (strip, place) in enumerate(_PLACES, 1):
            if place < len(strips[strip]):
                row = int(strips[strip][place])
                score = (before if strip.endswith("_before") else after)[rank, row].item()
                wanted.append((turn * (rank + 8), rank, strip, row, score))

    priority, cut_short = [], set()
    for _, rank, strip, row, score in sorted(wanted):
        # A strip never skips a picture, or its later ones would pass for the highest.
        if (rank, strip) in cut_short or (number := gallery.add(row)) is None:
            cut_short.add((rank, strip))
        else:
            pages[rank].strips.setdefault(strip, []).append((number, score))
            priority.append(number)
    return pages, list(dict.fromkeys(priority))


def concept_maps(
    model: Model, gallery: Gallery, pages: list[ConceptPage], pictures: list[int]
) -> list[Map]:
    """For each of `pictures`, the maps of every concept whose page shows it."""
    if not pictures or model.encoder.spec is None:
        return []
    shown: dict[int, set[int]] = defaultdict(set)
    for page in pages:
        for strip in page.strips.values():
            for number, _ in strip:
                shown[number].add(page.concept)
    maps: list[Map] = []
    try:
        encoder = cpu_encoder(model.encoder.spec)
        refuse_mixed(model.encoder, "the model", encoder.id, "the encoder that is there now")
        with progress("Mapping concepts", len(pictures)) as advance:
            for number in pictures:
                if (image := gallery.open(number)) is not None:
                    maps += _maps(model, encoder, image, number, sorted(shown[number]))
                advance(1)
    except (CCRError, OSError) as error:
        log.warning("The report has no maps of where concepts are. %s", error)
        return []
    return maps


def _maps(
    model: Model, encoder: Encoder, image: Image, picture: int, concepts: list[int]
) -> list[Map]:
    along = [where.directions(model, concepts, refined=refined) for refined in (True, False)]
    grids = encoder.score_maps(image, torch.cat(along))
    return [
        Map(
            picture=picture,
            concept=concept,
            refined=refined,
            columns=grid.shape[1],
            heat=base64.b64encode(where.heat(grid).tobytes()).decode(),
        )
        for (refined, concept), grid in zip(product((True, False), concepts), grids, strict=True)
    ]
