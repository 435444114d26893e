"""The phrases to choose from, embedded together with DATA."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ccr_ray.concepts.language_model import LanguageModel, ask_for_phrases
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Concepts, EncoderId, Problem
from ccr_ray.data.class_names import readable_class_name
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.inputs import sources
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.loading import build_problem
from ccr_ray.inputs.pairing import VectorSource, shared_encoder
from ccr_ray.io.storage import Where
from ccr_ray.method.model import Model

VOCABULARY = Path(__file__).with_name("vocabulary.txt")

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
    options = replace(options, drop_class_names=False)
    if model is not None:
        encoder = options.encoder or model.encoder.spec
        options = replace(options, encoder=encoder, **model.carving.settings)
    listed = _phrases_on_offer(data, options, vocabulary, language_model)
    side = text = VectorSource("the phrases", "text")
    if listed.vectors is not None:
        side = VectorSource(
            "the vocabulary", "ready", EncoderId(listed.encoder), listed.vectors.shape[1]
        )
    problem = build_problem(data, listed, side, options, connect=connect)
    phrases = problem.concepts
    embedded = VectorSource("the data", "ready", problem.encoder, phrases.vectors.shape[1])
    if model is not None:
        shared_encoder(embedded, model_source(model), options.encoder)
    if listed.vectors is not None:
        none = phrases.vectors[:0]
        return problem, Candidates(phrases, Concepts((), none), none)

    general = read_concepts(VOCABULARY).names[::_GENERAL_STRIDE] if len(listed.names) < _FEW else ()
    loaded = shared_encoder(embedded, text, options.encoder)[1]
    assert loaded is not None  # There is text to embed.
    vectors = loaded.encode_texts([*map(readable_class_name, problem.classes), *general])
    named, others = np.split(vectors, [len(problem.classes)])
    return problem, Candidates(phrases, Concepts(problem.classes, named), others)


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
        return replace(listed, written_for={})  # A vocabulary's headings are not classes.
    if listed.vectors is not None:
        raise InputError("The vocabulary holds vectors. With --llm, give --vocabulary as text.")
    known = {phrase.lower() for phrase in listed.names}
    answers = ask_for_phrases(language_model, sources.classes_of(sources.open_data(data, options)))
    new = (phrase for phrase in answers if phrase not in known)
    return ConceptList((*listed.names, *new), warnings=listed.warnings)
