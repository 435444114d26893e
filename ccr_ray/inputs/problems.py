"""The one way from DATA and a concept list, or none, to what the core learns from."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.data.concepts import ConceptList
from ccr_ray.data.ready import is_ready
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.embedding.store import is_store, open_store
from ccr_ray.inputs.for_model import as_for, check_encoder, model_source, warn_of_other_val
from ccr_ray.inputs.loading import build_problem, load_problem
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.inputs.sources import concept_source
from ccr_ray.io.storage import Where
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)

VOCABULARY = "the built-in vocabulary"


def problem_for(
    data: Where,
    concepts: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """Read, embed and split. Without `concepts`, the candidates are the built-in vocabulary.

    If images need embedding, `connect` is called and must leave Ray initialised.
    """
    if concepts is None:
        return vocabulary_problem(data, ConceptList(vocabulary()), VOCABULARY, options, connect)
    return load_problem(data, concepts, options, connect=connect)


def problem_beside(
    model: Model,
    data: Where,
    concepts: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """For methods to compare with `model`: in its encoder and splits, by default its phrases."""
    options = as_for(model, options)
    if concepts is not None:
        problem = problem_for(data, concepts, options, connect=connect)
        check_encoder(model, problem, options)
    else:
        phrases = [at for at, name in enumerate(model.concepts) if name not in model.patterns]
        own = model.as_concepts().take(phrases or range(len(model.concepts)))
        listed = ConceptList(own.names, own.vectors, model.encoder.spec)
        problem = build_problem(data, listed, model_source(model), options, connect=connect)
        if problem.class_vectors is None and model.class_vectors is not None:
            problem = replace(problem, class_vectors=model.class_vectors.numpy())
    warn_of_other_val(model, problem.val)
    if list(problem.classes) != model.classes:
        raise InputError(
            "The data's classes are not those of --model. Give the data it learnt from."
        )
    return problem


def vocabulary_problem(
    data: Where,
    offered: ConceptList,
    name: Where,
    options: DataOptions,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """With phrases for a training to choose from."""
    offered = replace(offered, origin="vocabulary")
    return build_problem(data, offered, concept_source(offered, name), options, connect=connect)


def default_recipe(data: Where, concepts: Where | None, options: DataOptions) -> str:
    """The recipe or the search space where none is named: `grounded`, if DATA can give regions."""
    if is_ready(data):
        has_regions = False
    elif is_store(data):
        has_regions = open_store(data).contents.regions is not None
    elif concepts and is_ready(concepts) and not options.encoder:
        has_regions = False  # Ready concepts belong to their own encoder, and not to siglip2.
    else:
        has_regions = not options.encoder or cpu_encoder(options.encoder).image_tower.has_regions
    name = "grounded" if has_regions else "default" if concepts else "rules"
    log.info("Recipe: %s, as none is named.", name)
    return name
