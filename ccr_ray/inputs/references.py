"""What explanations are measured against: the relevance key, a text model and concept labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.core.errors import InputError, some
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, References
from ccr_ray.data.class_names import match_class, readable_class_name
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.method.truth import class_rates

log = logging.getLogger(__name__)


def load_references(
    phrases: Sequence[str], classes: Sequence[str], options: DataOptions
) -> References:
    from ccr_ray.embedding.encoders.lite import read_texts

    key = None if options.relevance_key is None else _key(phrases, classes, options)
    try:
        # The text side of `lite` is all-MiniLM-L6-v2 as published, which never saw an image.
        read = read_texts([*phrases, *map(readable_class_name, classes)])
    except InputError as error:
        log.info("`readability` is not measured, because its text model is missing. %s", error)
        return References(key, concepts=tuple(phrases))
    read_phrases, read_classes = np.split(read, [len(phrases)])
    return References(key, read_phrases - read_phrases.mean(axis=0), read_classes, tuple(phrases))


def with_labels(problem: Problem, labels: ConceptLabels | None) -> Problem:
    """`problem` with concept labels. Training uses those of training images. The rest measure."""
    if labels is None:
        return problem
    rates = class_rates(labels, problem.train, len(problem.classes))
    return replace(
        problem,
        concepts=replace(problem.concepts, labels=labels.only(problem.train.positions)),
        references=replace(problem.references, labels=labels, class_rates=rates),
    )


def phrases_by_class(listed: ConceptList, classes: Sequence[str]) -> dict[str, list[str]]:
    """The phrases that a list puts under each of `classes`. Its other headings are ignored."""
    headings = {heading for names in listed.written_for.values() for heading in names}
    matches = {heading: match_class(heading, tuple(classes)) for heading in headings}
    by_class: dict[str, list[str]] = {}
    for phrase, names in listed.written_for.items():
        for name in dict.fromkeys(filter(None, map(matches.get, names))):
            by_class.setdefault(name, []).append(phrase)
    return by_class


def _key(phrases: Sequence[str], classes: Sequence[str], options: DataOptions) -> NDArray[np.bool_]:
    assert options.relevance_key is not None
    by_class = phrases_by_class(read_concepts(options.relevance_key, options), classes)
    rows = {phrase.casefold(): row for row, phrase in enumerate(phrases)}
    key = np.zeros((len(phrases), len(classes)), bool)
    for column, name in enumerate(classes):
        listed = (phrase.casefold() for phrase in by_class.get(name, ()))
        key[[rows[phrase] for phrase in listed if phrase in rows], column] = True
    if not key.any():
        raise InputError(
            f"--relevance-key {options.relevance_key} lists none of the concepts under any of the "
            f'classes ({some(classes)}). Write it as {{"{classes[0]}": ["{phrases[0]}"]}}.'
        )
    if unlisted := [name for name in classes if name not in by_class]:
        log.warning("The relevance key has no phrases for %s.", some(unlisted))
    return key
