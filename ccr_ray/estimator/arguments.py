"""The estimator's `concepts` and `encoder`, read and checked."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import REGIONS_ENCODER
from ccr_ray.core.problem import EncoderId
from ccr_ray.data.concepts import ConceptList, distinct_concepts, read_concepts
from ccr_ray.data.phrase_lists import Phrase
from ccr_ray.embedding.encoders.encoder import Encoder
from ccr_ray.embedding.encoders.precision import AUTO
from ccr_ray.embedding.encoders.specs import canonical, refuse_mixed
from ccr_ray.estimator.labels import class_name_of
from ccr_ray.estimator.pictures import PATH
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)


def concept_list(given: Any) -> ConceptList | None:
    if given is None:
        return None
    if isinstance(given, PATH):
        listed = read_concepts(given)
    elif isinstance(given, Mapping):
        by_class = (_phrases(given[key], f"class {key!r}, ", class_name_of(key)) for key in given)
        listed = distinct_concepts(Location("`concepts`"), (p for ps in by_class for p in ps))
    else:
        listed = distinct_concepts(Location("`concepts`"), _phrases(given, ""))
    for warning in listed.warnings:
        log.warning("%s", warning)
    return listed


def _phrases(given: Any, place: str, *classes: str) -> list[Phrase]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    if many and iter(given) is given:
        raise InputError("`concepts` holds an iterator, which only one fit can read. Give a list.")
    items = [*(sorted(given, key=str) if isinstance(given, set) else given)] if many else [given]
    for at, item in enumerate(items):
        if not isinstance(item, str):
            raise InputError(
                f"`concepts`, {place}item {at}: {item!r:.40} is not a phrase. Give a list of "
                "phrases, a dict from each class to its phrases, or a file."
            )
    return [Phrase(f"{place}item {at}", str(item), classes) for at, item in enumerate(items)]


def encoder_spec(given: str | None, listed: ConceptList | None, *, pictures: bool) -> str | None:
    """The encoder of X and of the concepts. None for embeddings that need no phrase embedded."""
    if given is not None and not isinstance(given, str):
        raise InputError(f"`encoder` is a name such as 'siglip2', not {given!r:.40}.")
    named = listed.encoder if listed else None
    refuse_mixed(EncoderId(named), "`concepts`", EncoderId(given), "`encoder`")
    if spec := given or named:
        return canonical(spec)
    if listed is not None and pictures != (listed.vectors is None):
        raise InputError(
            f"It is not known which encoder made the vectors of "
            f"{'`concepts`' if pictures else 'X'}, and many encoders share a width. Name it, as in "
            "encoder='siglip2', so that pictures and phrases are embedded alike."
        )
    return canonical(REGIONS_ENCODER) if pictures else None


@functools.lru_cache(maxsize=2)
def loaded_encoder(spec: str) -> Encoder:
    """Folds share it. No estimator holds one, so that a pickle stays small."""
    return cpu_encoder(spec)


def picture_encoder(
    spec: str, precision: str | None, *, required: bool = False, whole_strips: bool = True
) -> Encoder:
    """`auto` is float32."""
    name = "float32" if precision in (None, AUTO) else precision
    if required:  # It refuses a precision that this machine lacks.
        loaded_encoder(spec).in_precision(name, required=True)
    return _converted(spec, name, whole_strips)


@functools.lru_cache(maxsize=2)
def _converted(spec: str, precision: str | None, whole_strips: bool) -> Encoder:
    return loaded_encoder(spec).with_whole_strips(whole_strips).in_precision(precision)


def check_width(dim: int, listed: ConceptList, encoder: Encoder | None) -> None:
    widths = {
        "`concepts`": None if listed.vectors is None else listed.vectors.shape[1],
        "the encoder": encoder.dim if encoder else None,
    }
    for owner, width in widths.items():
        if width not in (None, dim):
            raise InputError(
                f"The embeddings of X have width {dim}, but those of {owner} have width {width}. "
                "Use one encoder for both. Flattened pixels need their shape back: images x "
                "height x width."
            )
