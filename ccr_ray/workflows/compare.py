"""`ccr compare`: CCR beside its baselines and controls, on the same splits and limits."""

from __future__ import annotations

from dataclasses import replace

from ccr_ray.cluster import ray_on_demand
from ccr_ray.comparison.results import Comparison
from ccr_ray.comparison.run import run_comparison
from ccr_ray.comparison.tables import write_comparison
from ccr_ray.core.budgets import MAX_DRIFT, SEEDS, TRIALS, check_count
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.concept_labels import labelled_problem, with_label_file
from ccr_ray.inputs.for_model import problem_beside
from ccr_ray.inputs.loading import default_recipe
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing, writable_folder
from ccr_ray.method.saved import load_model
from ccr_ray.sweep.space import Limits, space_for
from ccr_ray.tracking.uri import resolve


def compare(
    data: Where,
    *,
    concepts: Where | None = None,
    out: Where,
    max_concepts: float,
    max_drift: float | None = None,
    space: Where | None = None,
    seeds: int = SEEDS,
    trials: int = TRIALS,
    options: DataOptions | None = None,
    tracking_uri: str | None = None,
    model: Where | None = None,
    concept_labels: Where | None = None,
) -> Comparison:
    """Give each method `trials` trials on validation, and test its best with `seeds` seeds.

    `model` is a saved model to test unchanged. Every method then uses that model's splits.
    """
    options = options or DataOptions()
    Limits.of(max_concepts, max_drift)
    if max_concepts < 1:
        raise InputError(f"--max-concepts must be 1 or more, not {max_concepts:g}.")
    concepts = concepts or (None if model else concept_labels)
    saved = None if model is None else load_model(model)
    if space is None and saved:
        space = "grounded" if saved.takes_regions else "default"
    space = space or default_recipe(data, concepts, options)
    searched = space_for(space, concepts or model, None, options)
    if max_drift is None:
        max_drift = (searched.base.rule_size and searched.base.radius) or MAX_DRIFT
    regions = searched.takes_regions or bool(saved and saved.takes_regions)
    options = replace(options, regions=regions)
    check_count("seeds", seeds)
    check_count("trials", trials)
    resolve(tracking_uri)
    folder = writable_folder(out)

    with ray_on_demand(options.address) as start_ray:
        if saved is None:
            problem = labelled_problem(data, concepts, concept_labels, options, connect=start_ray)
        else:
            problem = problem_beside(saved, data, concepts, options, connect=start_ray)
            problem = with_label_file(problem, concept_labels, options)
        comparison, chosen, tested = run_comparison(
            problem,
            searched,
            start_ray,
            max_concepts=max_concepts,
            max_drift=max_drift,
            seeds=range(options.seed, options.seed + seeds),
            trials=trials,
            saved=saved,
        )

    summary = folder / "comparison.json"
    with replacing(folder) as new:
        files = [*write_comparison(comparison, chosen, tested, new), summary]
        comparison = replace(comparison, files=tuple(map(str, files)), space=str(space))
        write_json(new / summary.name, comparison)

    # MLflow takes seconds to import.
    from ccr_ray.tracking.comparison_runs import record_comparison

    run_id = record_comparison(comparison, f"compare {Location.of(data).name}", files, tracking_uri)
    comparison = replace(comparison, mlflow_run_id=run_id)
    write_json(summary, comparison)
    return comparison
