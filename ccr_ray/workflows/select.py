"""`ccr select`: choose another model from a sweep's front."""

from __future__ import annotations

import logging
from dataclasses import replace

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.core.problem import Problem
from ccr_ray.data.ready import is_ready
from ccr_ray.embedding.store import is_store
from ccr_ray.evaluation.audit import new_model_folder, save_with_audit
from ccr_ray.evaluation.concept_labels import with_label_file
from ccr_ray.inputs.for_model import problem_of
from ccr_ray.io.lock import claimed_folder
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.crops import with_crops
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.sweep.choice import Choice, front_member, pick, score_on_test
from ccr_ray.sweep.folder import SweepInfo, model_folder
from ccr_ray.sweep.space import Limits
from ccr_ray.sweep.study import Study

log = logging.getLogger(__name__)


def select(
    folder: Where,
    *,
    out: Where,
    max_concepts: float | None = None,
    max_drift: float | None = None,
    trial: int | None = None,
    data: Where | None = None,
    overwrite: bool = False,
    study_storage: str | None = None,
) -> Choice:
    """Save another model of the Pareto front, without training. Limits default to the sweep's.

    `data` says where the sweep's DATA is now, if it has moved.
    """
    sweep, given = Location.of(folder), Limits.of(max_concepts, max_drift)
    if trial is not None and given != Limits():
        raise InputError("Give --trial, or limits to choose by, but not both.")
    info = SweepInfo.read(sweep)
    study = Study(sweep, info, study_storage)
    if trial is None:
        chosen, within = pick(study, given.over(info.choice_limits))
    else:
        chosen, within = front_member(study, trial), True
    if f"{Location.of(out)}/".startswith((f"{sweep}/trials/", f"{sweep}/model/")):
        raise InputError(f"The sweep manages {Location.of(out)} itself. Choose another --out.")
    model = load_model(model_folder(sweep, chosen.number))
    with claimed_folder(out) as claimed:
        target = new_model_folder(claimed, overwrite=overwrite)
        if data is None:
            save_with_audit(model, None, target)  # Reading the data may take long, or fail.
        if problem := _sweeps_problem(info, data, model):
            model = with_crops(model, problem.images)
            save_with_audit(model, problem.val, target, problem.references.labels, problem.train)
    test = score_on_test(model, problem, sweep, chosen.number, "select")
    return Choice.of(target, model, chosen, test, within)


def _sweeps_problem(info: SweepInfo, data: Where | None, model: Model) -> Problem | None:
    """The sweep's own splits, or None with a warning if its data is no longer as it was."""
    options = replace(info.options, encoder=info.encoder.spec, concept_labels=info.concept_labels)
    if is_store(data or info.data) or is_ready(data or info.data):
        options = options.without_columns()
    if options.relevance_key and not Location.of(options.relevance_key).is_file():
        log.warning("%s is missing, so `relevance` is not measured.", options.relevance_key)
        options = replace(options, relevance_key=None)
    try:
        problem = problem_of(model, data or info.data, options)
        if problem.data_fingerprint != info.data_fingerprint:
            raise InputError(f"{Location.of(data or info.data)} is not the data of this sweep.")
    except (CCRError, OSError) as error:
        if data:
            raise
        log.warning("%s The model is saved with no test score or audit. Give --data.", error)
        return None
    try:
        chosen = replace(problem, concepts=model.as_concepts())
        return with_label_file(chosen, info.concept_labels, options)
    except InputError as error:
        log.warning("The sweep's concept labels are not used. %s", error)
        return problem
