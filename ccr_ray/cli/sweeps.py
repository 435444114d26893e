"""`ccr tune`, and the commands that work on a sweep."""

from __future__ import annotations

import contextlib
import threading
from typing import Annotated

from typer import Argument, Option

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.output import present
from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.io.formats import to_json

Sweep = Annotated[str, Argument(metavar="DIR", help="A sweep's folder or URI.")]
Trials = Annotated[
    int,
    Option(
        "--trials", help="Stop when this many trials have finished, counting earlier runs in --out."
    ),
]
MaxConcepts = Annotated[
    float | None,
    Option(
        "--max-concepts",
        metavar="K",
        help="Choose among models that list at most K concepts per image, on average. "
        "Default: what the search space says, 10 in grounded, rules and default.",
    ),
]
MaxDrift = Annotated[
    float | None,
    Option(
        "--max-drift",
        metavar="D",
        help="Choose among models whose mean drift is at most D. Drift is the distance "
        "from a concept's trained unit vector to its phrase's embedding. Default: "
        "what the search space says, 0.3 in grounded and 0.1 in the other bundled ones.",
    ),
]
StudyStorage = Annotated[
    str | None,
    Option(
        "--study-storage",
        metavar="URL",
        help="A database for Optuna's record of the trials. Default: a file in the sweep's folder.",
    ),
]


@flags.with_data_flags(*flags.TRAINING)
def tune(
    data: flags.Data,
    out: flags.Out = "ccr-sweep",
    concepts: flags.ConceptFile = None,
    space: Annotated[
        str | None,
        Option(
            "--space",
            metavar="NAME|FILE",
            help="Which settings to search: `grounded` (a few concepts per class, each found in "
            "the picture), `rules` (the same on pooled embeddings), `default` "
            "(every class weighs every concept), `paper`, or a YAML file. If left out, it "
            "is `default` when you give --concepts, and otherwise `rules`.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        Option(
            "--trials",
            help="Stop when this many trials have finished, counting earlier runs in --out. "
            "Default: 40, or on a small data set when the front stops improving.",
        ),
    ] = None,
    max_concepts: MaxConcepts = None,
    max_drift: MaxDrift = None,
    settings: flags.Settings = None,
    time_budget: Annotated[
        str | None,
        Option("--time-budget", help="Start no trial after this long: seconds, or 30m, or 2h."),
    ] = None,
    concurrency: Annotated[
        int | None,
        Option(
            "--concurrency",
            help="The most trials at once. Default: as many as the cluster's CPUs or GPUs "
            "hold, up to a quarter of --trials.",
        ),
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        Option(
            "--gpus-per-trial",
            help="The share of a GPU that a trial holds. Default: 0.25 where there are GPUs.",
        ),
    ] = None,
    sampler: Annotated[
        str,
        Option(
            "--sampler",
            help="tpe: Optuna's Bayesian search, which stops poor trials early. random: random "
            "search, with no early stopping.",
        ),
    ] = "tpe",
    folds: Annotated[
        int | None,
        Option(
            "--folds",
            help="Judge trials by N-fold cross-validation on train, pooled with validation. 0 "
            "turns it off. Default: 4 if validation has under 100 images.",
        ),
    ] = None,
    study_storage: StudyStorage = None,
    register: Annotated[
        str | None, Option("--register", metavar="NAME", help="Register the model in MLflow.")
    ] = None,
    concept_labels: flags.ConceptLabels = None,
    tracking_uri: flags.TrackingUri = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Search the settings, and save the best model.

    It keeps the Pareto front of higher validation accuracy, fewer concepts per image and less
    drift, and saves the most accurate model within --max-concepts and --max-drift, or else the
    nearest to them. Given here, those two also keep the search from trying larger values. The
    same command again resumes the sweep.
    """
    sweep = SweepOptions(
        time_budget=flags.seconds(time_budget),
        concurrency=concurrency,
        gpus_per_trial=gpus_per_trial,
        sampler=sampler,
        folds=folds,
        study_storage=study_storage,
        tracking_uri=tracking_uri,
    )
    present(
        lambda: ccr_ray.tune(
            data,
            concepts=concepts,
            out=out,
            space=space,
            trials=trials,
            max_concepts=max_concepts,
            max_drift=max_drift,
            settings=flags.pairs(settings),
            concept_labels=concept_labels,
            register=register,
            options=options,
            sweep=sweep,
        ),
        describe.sweep,
        as_json,
    )


@flags.with_data_flags("encoder", "precision", "seed", "address")
def demo(
    out: flags.Out = "ccr-demo",
    trials: Trials = 8,
    tracking_uri: flags.TrackingUri = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Run the whole flow on a bundled sample.

    The sample is from Fashion-MNIST, and the encoder is siglip2.
    """
    sweep = SweepOptions(tracking_uri=tracking_uri)
    present(
        lambda: ccr_ray.demo(out=out, trials=trials, options=options, sweep=sweep),
        describe.sweep,
        as_json,
    )


def status(folder: Sweep, study_storage: StudyStorage = None, as_json: flags.Json = False) -> None:
    """Show a sweep's progress and its best trials so far."""
    present(lambda: ccr_ray.status(folder, study_storage=study_storage), describe.status, as_json)


def sync(
    folder: Sweep,
    tracking_uri: flags.TrackingUri = None,
    study_storage: StudyStorage = None,
    as_json: flags.Json = False,
) -> None:
    """Copy a sweep's missing trials into MLflow.

    Use it after MLflow was unreachable.
    """
    present(
        lambda: ccr_ray.sync(folder, tracking_uri=tracking_uri, study_storage=study_storage),
        lambda r: f"Run {r.mlflow_run_id} at {r.tracking_uri} has all {r.trials} trials.",
        as_json,
    )


def select(
    folder: Sweep,
    out: Annotated[str, Option("--out", metavar="MODEL", help="The folder for the model.")],
    max_concepts: MaxConcepts = None,
    max_drift: MaxDrift = None,
    trial: Annotated[
        int | None, Option("--trial", help="Take this trial's model, which must be on the front.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="The sweep's data, if it has moved.")
    ] = None,
    overwrite: flags.Overwrite = False,
    study_storage: StudyStorage = None,
    as_json: flags.Json = False,
) -> None:
    """Save another of a sweep's models.

    It must be on the Pareto front, which `ccr status` shows. Nothing is trained.
    """
    present(
        lambda: ccr_ray.select(
            folder,
            out=out,
            max_concepts=max_concepts,
            max_drift=max_drift,
            trial=trial,
            data=data,
            overwrite=overwrite,
            study_storage=study_storage,
        ),
        describe.choice,
        as_json,
    )


def ui(
    port: Annotated[int, Option("--port", help="The port to serve on, at 127.0.0.1.")] = 5000,
    tracking_uri: flags.TrackingUri = None,
    as_json: flags.Json = False,
) -> None:
    """Serve the MLflow UI on the local runs."""
    with ccr_ray.ui(tracking_uri, port=port) as page, contextlib.suppress(KeyboardInterrupt):
        ending = " (Ctrl-C stops it)" if page.server else ""
        print(to_json(page) if as_json else f"MLflow is at {page.url}{ending}", flush=True)
        if page.server:
            threading.Event().wait()
