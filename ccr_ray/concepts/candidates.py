"""The phrases to choose from, embedded together with DATA."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ccr_ray.concepts.language_model import LanguageModel, ask_for_phrases
from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId, Problem
from ccr_ray.data.class_names import readable_class_name
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.embedding.encoders.vocabulary import VOCABULARY
from ccr_ray.inputs import sources
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.loading import build_problem
from ccr_ray.inputs.pairing import VectorSource, shared_encoder
from ccr_ray.io.storage import Where
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)


_FEW = 1_000  # Fewer candidates than this are ranked among general phrases too.
_GENERAL_STRIDE = 16  # One phrase in so many of the built-in vocabulary serves for that.


@dataclass(frozen=True)
class Candidates:
    phrases: Concepts
    # Neither of these is ever chosen, and both are empty for a vocabulary of ready vectors.
    class_names: Concepts  # each class, with the vector of its bare name
    general: NDArray[np.float32]  # phrases x dim: what a short list of candidates is ranked among


def load_candidates(
    data: Where,
    options: DataOptions,
    *,
    vocabulary: Where | None = None,
    language_model: LanguageModel | None = None,
    model: Model | None = None,
    connect: Callable[[], object] | None = None,
) -> tuple[Problem, Candidates]:
    """DATA, embedded and split as a training has it, and the phrases on offer.

    They are those of `vocabulary` and of `language_model`, or without either the built-in ones.
    With `model`, the encoder and the splits are those of its training.
    """
    options = replace(options, drop_class_names=False, relevance_key=None)
    if model is not None:
        spec = options.encoder or model.encoder.spec
        options = replace(options, encoder=spec, **model.split_config.settings)
    listed = _phrases_on_offer(data, options, vocabulary, language_model)
    ready = listed.vectors
    if ready is None:
        concept_source = VectorSource("the phrases", "text")
    else:
        concept_source = VectorSource(
            "the vocabulary", "ready", EncoderId(listed.encoder), ready.shape[1]
        )
    # One phrase settles the encoder, and spares the others what only a training needs of them.
    first = ConceptList(listed.names[:1], None if ready is None else ready[:1], listed.encoder)
    for warning in listed.warnings:
        log.warning("%s", warning)
    problem = build_problem(data, first, concept_source, options, connect=connect)
    embedded = VectorSource("the data", "ready", problem.encoder, problem.train.x.shape[1])
    if model is not None:
        shared_encoder(embedded, model_source(model), options.encoder)
    if ready is not None:
        none = ready[:0]
        return problem, Candidates(Concepts(listed.names, ready), Concepts((), none), none)

    encoder = shared_encoder(embedded, concept_source, options.encoder)[1]
    assert encoder is not None  # There is text to embed.
    general = read_concepts(VOCABULARY).names[::_GENERAL_STRIDE] if len(listed.names) < _FEW else ()
    class_names = [readable_class_name(name) for name in problem.classes]
    return problem, Candidates(
        phrases=Concepts(listed.names, encoder.encode_texts(listed.names)),
        class_names=Concepts(problem.classes, encoder.encode_texts(class_names)),
        general=encoder.encode_texts(general),
    )


def _phrases_on_offer(
    data: Where,
    options: DataOptions,
    vocabulary: Where | None,
    language_model: LanguageModel | None,
) -> ConceptList:
    if vocabulary is not None:
        listed = read_concepts(vocabulary, options)
    else:
        listed = ConceptList(()) if language_model else read_concepts(VOCABULARY)
    if language_model is None:
        return listed
    if listed.vectors is not None:
        raise InputError("The vocabulary holds vectors. With --llm, give --vocabulary as text.")
    known = {phrase.lower() for phrase in listed.names}
    answers = ask_for_phrases(language_model, sources.classes_of(sources.open_data(data, options)))
    new = (phrase for phrase in answers if phrase not in known)
    return ConceptList((*listed.names, *new), warnings=listed.warnings)
