"""`ccr suggest`: a concept list for a data set, or more phrases for a model."""

from __future__ import annotations

import logging
from dataclasses import asdict, dataclass, replace

from ccr_ray.concepts.confusions import Confusion, suggest_for_model
from ccr_ray.concepts.language_model import LanguageModel, ask_for_phrases
from ccr_ray.concepts.list_file import list_content, reasons_file
from ccr_ray.concepts.suggestions import suggest_phrases
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.data.ready import is_ready
from ccr_ray.embedding.encoders import vocabulary as built_in
from ccr_ray.inputs import sources
from ccr_ray.inputs.for_model import as_trained, check_same_data
from ccr_ray.inputs.loading import VOCABULARY, build_problem, default_recipe
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import new_file, replacing, write_table
from ccr_ray.method import config as configs
from ccr_ray.method.saved import load_model
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SuggestResult:
    out: str  # the list's file
    concepts: list[str]
    by_class: dict[str, list[str]]
    reasons: str  # the CSV file that says why each candidate was kept or dropped
    candidates: int  # how many phrases were considered
    confusions: list[Confusion]  # of `model`, the worst first
    encoder: str | None
    notice: str | None


def suggest(
    data: Where,
    *,
    out: Where,
    count: int | None = None,
    vocabulary: Where | None = None,
    llm: str | None = None,
    llm_model: str | None = None,
    llm_timeout: float = LanguageModel.timeout,
    model: Where | None = None,
    recipe: str | None = None,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> SuggestResult:
    """Write up to `count` phrases that DATA's training images show and that tell classes apart.

    They come from `vocabulary`, from `llm_model` at the OpenAI-compatible URL `llm`, or without
    either from the built-in vocabulary. With `model`, they are for the classes that it confuses.
    `recipe` says how they are scored: by regions under `grounded`, and pooled under `rules`.
    """
    options = options or DataOptions()
    if count is not None and count < 1:
        raise InputError(f"--count must be 1 or more, not {count}.")
    if (llm is None) != (not llm_model):
        raise InputError("Give --llm URL and --llm-model NAME together.")
    language_model = LanguageModel(llm or "", llm_model, llm_timeout) if llm_model else None
    if vocabulary is not None and Location.of(vocabulary) == Location.of(out):
        raise InputError(f"--out {Location.of(out)} is the vocabulary. Choose another.")
    trained = None if model is None else load_model(model)
    file = new_file(out, (".txt", ""), overwrite=overwrite)
    reasons = new_file(reasons_file(file), (".csv",), overwrite=overwrite)

    if recipe is None and trained is not None:
        recipe = "grounded" if trained.takes_regions and not is_ready(data) else "rules"
    config = configs.recipe(recipe or default_recipe(data, None, options))
    if not config.rule_size:
        raise InputError(f"--recipe must be `grounded` or `rules` here, not {recipe!r}.")
    options = replace(options, regions=config.regions or bool(trained and trained.takes_regions))
    options = as_trained(trained, options) if trained else options
    problem = load_candidates(data, options, vocabulary, language_model)
    confusions: list[Confusion] = []
    if trained is None:
        selection = suggest_phrases(TrainingSet.of(problem), problem.concepts, config, count=count)
    else:
        check_same_data(trained, problem, options)
        selection, confusions = suggest_for_model(trained, problem, config, count=count)
    if count is not None and len(selection.phrases) < count:
        log.warning("Only %d phrases qualify, fewer than --count.", len(selection.phrases))
    with replacing(file.parent) as new:
        write_table(new / reasons.name, [asdict(decision) for decision in selection.decisions])
        (new / file.name).write_text(list_content(selection.by_class))
    return SuggestResult(
        out=str(file),
        concepts=selection.phrases,
        by_class=selection.by_class,
        reasons=str(reasons),
        candidates=len(selection.decisions),
        confusions=confusions,
        encoder=problem.encoder.spec,
        notice=problem.encoder.notice,
    )


def load_candidates(
    data: Where, options: DataOptions, vocabulary: Where | None, llm: LanguageModel | None
) -> Problem:
    """DATA with the phrases of `vocabulary` and `llm`, or without either the built-in ones."""
    if vocabulary is not None:
        listed = read_concepts(vocabulary, options)
    else:
        listed = ConceptList(() if llm else built_in.vocabulary())
    source = sources.open_data(data, options)
    if llm is not None:
        if listed.vectors is not None:
            raise InputError("The vocabulary holds vectors. With --llm, give --vocabulary as text.")
        known = {phrase.lower() for phrase in listed.names}
        new = [p for p in ask_for_phrases(llm, sources.classes_of(source)) if p not in known]
        listed = ConceptList((*listed.names, *new), warnings=listed.warnings)
    listed, options = replace(listed, origin="vocabulary"), replace(options, relevance_key=None)
    phrases = sources.concept_source(listed, vocabulary or VOCABULARY)
    return build_problem(data, listed, phrases, options, source=source)
