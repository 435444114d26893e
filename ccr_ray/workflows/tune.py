"""`ccr tune`: read, embed, split, search, choose, test, record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ccr_ray.cluster import ray_on_demand
from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.evaluation.concept_labels import labelled_problem
from ccr_ray.inputs.loading import default_recipe
from ccr_ray.io.lock import sweep_lock
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing
from ccr_ray.report.sweep_report import report_sweep
from ccr_ray.sweep.choice import Choice, keep_chosen, pick, score_on_test
from ccr_ray.sweep.driver import check_gpus, run_trials, share
from ccr_ray.sweep.folder import MODEL
from ccr_ray.sweep.resuming import (
    SweepRequest,
    begin_search,
    concepts_for,
    earlier_sweep,
    options_for,
    resumed_space,
)
from ccr_ray.sweep.space import Limits, space_for
from ccr_ray.sweep.summary import TuneResult, summarise_sweep
from ccr_ray.sweep.verdict import against_control
from ccr_ray.tracking import uri
from ccr_ray.tracking.publishing import check_model_name, publish, tracked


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

    Without `trials` that is 40, or fewer where a small sweep's front has stopped improving.
    `settings` fixes parameters over the space. `register` names the chosen model in MLflow.
    Without `concepts` it finds some. The space defaults to `grounded` where DATA can give regions.
    """
    options, sweep, folder = options or DataOptions(), sweep or SweepOptions(), Location.of(out)
    check_model_name(register)
    concepts = concepts or concept_labels  # Its columns are then the concepts.
    searched = resumed_space(folder, space, settings) or space_for(
        space or default_recipe(data, concepts, options),
        concepts,
        settings,
        options,
        labelled=concept_labels is not None,
    )
    request = SweepRequest(
        folder=folder,
        data=data,
        space=searched,
        trials=trials,
        limits=Limits.of(max_concepts, max_drift),
        options=replace(options, regions=searched.takes_regions),
        sweep=sweep,
        tracking_uri=uri.resolve(sweep.tracking_uri),
        concept_labels=concept_labels,
    )
    with sweep_lock(folder) as check_lock, ray_on_demand(options.address) as start_ray:
        earlier = earlier_sweep(request)
        check_gpus(sweep, start_ray)
        options, concepts = options_for(request, earlier), concepts_for(folder, concepts, earlier)
        problem = labelled_problem(data, concepts, concept_labels, options, connect=start_ray)
        info, search = begin_search(request, earlier, concepts, problem, check_lock)
        cluster, problem = share(search, problem, sweep, start_ray)

        with tracked(request.tracking_uri, folder, info, search.study.records) as tracker:
            records = run_trials(search, info, cluster, tracker.update)  # Each chooses concepts.
            trial, within = pick(records, info.objectives, info.limits.over(info.space.choose))
            with replacing(folder) as new:
                model = keep_chosen(new, trial, problem)
                verdict, confusions = against_control(folder, info, trial, model, problem, cluster)
                test = score_on_test(model, problem, folder, trial.number, "tune")

                best = Choice.of(folder / MODEL, model, trial, test, within)
                report_sweep(new, info, records, best, model, verdict, confusions, problem)
            result = summarise_sweep(folder, info, records, best, verdict)
            return publish(result, folder, tracker, request.tracking_uri, register)
