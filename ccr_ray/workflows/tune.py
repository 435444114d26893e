"""`ccr tune`: read, embed, split, search, choose, test, record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ccr_ray.cluster import ray_on_demand, require
from ccr_ray.cluster.trainings import Cluster
from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.evaluation.concept_labels import labelled_problem
from ccr_ray.inputs.loading import default_recipe
from ccr_ray.io.lock import sweep_lock
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing
from ccr_ray.report.sweep_report import report_sweep
from ccr_ray.sweep.choice import Choice, against_control, keep_chosen, pick, score_on_test
from ccr_ray.sweep.folder import MODEL
from ccr_ray.sweep.resuming import SweepRequest, begin_search, resume, resumed_space
from ccr_ray.sweep.runner import run_trials, slots_for
from ccr_ray.sweep.space import Limits, space_for
from ccr_ray.sweep.summary import TuneResult, progress_of
from ccr_ray.tracking import uri
from ccr_ray.tracking.tracker import check_model_name, tracked


def tune(
    data: Where,
    *,
    concepts: Where | None = None,
    out: Where = "ccr-sweep",
    space: Where | None = None,
    trials: int | None = None,
    max_concepts: float | None = None,
    max_drift: float | None = None,
    settings: Mapping[str, Any] | None = None,
    concept_labels: Where | None = None,
    register: str | None = None,
    options: DataOptions | None = None,
    sweep: SweepOptions | None = None,
) -> TuneResult:
    """Sweep until `out` holds `trials` finished trials. The same call again resumes or extends.

    `trials` defaults to 40, and a small sweep then stops once its Pareto front stops improving.
    `settings` fixes parameters of the space. `register` names the chosen model in MLflow.
    Without `concepts`, each trial chooses its own from the built-in vocabulary.
    """
    options, sweep, folder = options or DataOptions(), sweep or SweepOptions(), Location.of(out)
    check_model_name(register)
    concepts = concepts or concept_labels  # Its columns are then the concepts.
    searched = resumed_space(folder, space, settings or {}) or space_for(
        space or default_recipe(data, concepts, options),
        concepts,
        settings,
        options,
        labelled=concept_labels is not None,
    )
    request = SweepRequest(
        folder=folder,
        data=data,
        concepts=concepts,
        concept_labels=concept_labels,
        space=searched,
        trials=trials,
        limits=Limits.of(max_concepts, max_drift),
        options=replace(options, regions=searched.takes_regions),
        sweep=sweep,
        tracking_uri=uri.resolve(sweep.tracking_uri),
    )
    with sweep_lock(folder) as check_lock, ray_on_demand(options.address) as start_ray:
        request = resume(request)
        if sweep.gpus_per_trial:  # Refuse it now, and not after hours of embedding.
            start_ray()
            require(1, sweep.gpus_per_trial, "a trial")
        concepts, options = request.concepts, request.options
        problem = labelled_problem(data, concepts, concept_labels, options, connect=start_ray)
        search = begin_search(request, problem, check_lock)
        study, info, cluster = search.study, search.study.info, None
        if search.wants_more:
            start_ray()
            cluster = Cluster.of(problem, slots_for(search, sweep))
            problem = cluster.in_place_of(problem)

        with tracked(request.tracking_uri, study) as tracker:
            run_trials(search, cluster, tracker.update)
            trial, within = pick(study, info.choice_limits)
            with replacing(folder) as new:
                model = keep_chosen(new, trial, problem)
                control = against_control(study, trial, model, problem, cluster)
                test = score_on_test(model, problem, folder, trial.number, "tune")
                best = Choice.of(folder / MODEL, model, trial, test, within)
                verdict, confusions = control.verdict, control.confusions
                report_sweep(new, info, study.records, best, model, verdict, confusions, problem)
            result = TuneResult(**vars(progress_of(study)), best=best, verdict=verdict)
            return tracker.publish(result, register)
