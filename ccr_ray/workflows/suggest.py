"""`ccr suggest`: a concept list for a data set, or more phrases for a model."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

from ccr_ray.concepts.candidates import load_candidates
from ccr_ray.concepts.confusions import Confusion, suggest_for_model
from ccr_ray.concepts.language_model import LanguageModel
from ccr_ray.concepts.list_file import new_list_file, reasons_file, write_list
from ccr_ray.concepts.suggestions import suggest_phrases
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.ready import is_ready
from ccr_ray.inputs.problems import default_recipe
from ccr_ray.io.storage import Location, Where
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
    candidates: int  # how many there were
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
    file = new_list_file(out, overwrite=overwrite)

    if recipe is None and trained is not None:
        recipe = "grounded" if trained.takes_regions and not is_ready(data) else "rules"
    config = configs.recipe(recipe or default_recipe(data, None, options))
    if not config.rule_size:
        raise InputError(f"--recipe must be `grounded` or `rules` here, not {recipe!r}.")
    options = replace(options, regions=config.regions or bool(trained and trained.takes_regions))
    problem = load_candidates(
        data, options, vocabulary=vocabulary, language_model=language_model, model=trained
    )
    confusions: list[Confusion] = []
    if trained is None:
        selection = suggest_phrases(TrainingSet.of(problem), problem.concepts, config, count=count)
    else:
        selection, confusions = suggest_for_model(trained, problem, config, count=count)
    if count is not None and len(selection.phrases) < count:
        log.warning("Only %d phrases qualify, fewer than --count.", len(selection.phrases))
    write_list(selection.by_class, file, selection.decisions)
    return SuggestResult(
        out=str(file),
        concepts=selection.phrases,
        by_class=selection.by_class,
        reasons=str(reasons_file(file)),
        candidates=len(selection.decisions),
        confusions=confusions,
        encoder=problem.encoder.spec,
        notice=problem.encoder.notice,
    )
