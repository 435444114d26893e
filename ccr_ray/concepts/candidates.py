"""The phrases that `ccr suggest` chooses from, embedded together with DATA."""

from __future__ import annotations

from dataclasses import replace

from ccr_ray.concepts.language_model import LanguageModel, ask_for_phrases
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.embedding.encoders import vocabulary as built_in
from ccr_ray.inputs import sources
from ccr_ray.inputs.for_model import as_for, check_encoder
from ccr_ray.inputs.problems import VOCABULARY, vocabulary_problem
from ccr_ray.io.storage import Where
from ccr_ray.method.model import Model


def load_candidates(
    data: Where,
    options: DataOptions,
    *,
    vocabulary: Where | None = None,
    language_model: LanguageModel | None = None,
    model: Model | None = None,
) -> Problem:
    """DATA, embedded and split as a training has it, with the phrases on offer.

    They are those of `vocabulary` and of `language_model`, or without either the built-in ones.
    With `model`, the encoder and the splits are those of its training.
    """
    options = replace(options, relevance_key=None)
    if model is not None:
        options = as_for(model, options)
    offered = _phrases_on_offer(data, options, vocabulary, language_model)
    problem = vocabulary_problem(data, offered, vocabulary or VOCABULARY, options)
    if model is not None:
        check_encoder(model, problem, options)
    return problem


def _phrases_on_offer(
    data: Where,
    options: DataOptions,
    vocabulary: Where | None,
    language_model: LanguageModel | None,
) -> ConceptList:
    if vocabulary is not None:
        listed = read_concepts(vocabulary, options)
    else:
        listed = ConceptList(() if language_model else built_in.vocabulary())
    if language_model is None:
        return listed
    if listed.vectors is not None:
        raise InputError("The vocabulary holds vectors. With --llm, give --vocabulary as text.")
    known = {phrase.lower() for phrase in listed.names}
    answers = ask_for_phrases(language_model, sources.classes_of(sources.open_data(data, options)))
    new = (phrase for phrase in answers if phrase not in known)
    return ConceptList((*listed.names, *new), warnings=listed.warnings)
