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
    int, Option("--trials", help="The total of finished trials. A larger one extends the sweep.")
]
MaxConcepts = Annotated[
    float | None,
    Option(
        "--max-concepts",
        metavar="K",
        help="Choose a model that lists at most K concepts an image, on average.",
    ),
]
MaxDrift = Annotated[
    float | None,
    Option(
        "--max-drift",
        metavar="D",
        help="Choose a model whose concepts are within D of their phrases' embeddings, on "
        "average. Unrelated phrases are about 1 apart.",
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
            help="What to search: rules (a few concepts a class), default, paper, or a YAML file. "
            "Default: default, or rules without --concepts.",
        ),
    ] = None,
    trials: Trials = 40,
    max_concepts: MaxConcepts = None,
    max_drift: MaxDrift = None,
    settings: flags.Settings = None,
    time_budget: Annotated[
        str | None,
        Option("--time-budget", help="Start no trial after this long: seconds, or 30m, or 2h."),
    ] = None,
    concurrency: Annotated[
        int | None, Option("--concurrency", help="The most trials at once. Default: what fits.")
    ] = None,
    gpus_per_trial: Annotated[
        float | None,
        Option(
            "--gpus-per-trial",
            help="The share of a GPU that a trial holds. Default: 0.25 where there are GPUs.",
        ),
    ] = None,
    sampler: Annotated[
        str, Option("--sampler", help="tpe, or random: plain random search with no pruning.")
    ] = "tpe",
    folds: Annotated[
        int | None,
        Option(
            "--folds",
            help="Also judge trials by cross-validation on train, with this many folds, or 0 "
            "for "
            "none. Default: 4 when validation has under 100 images.",
        ),
    ] = None,
    study_storage: StudyStorage = None,
    register: Annotated[
        str | None, Option("--register", metavar="NAME", help="Register the model in MLflow.")
    ] = None,
    concept_labels: Annotated[
        str | None,
        Option(
            "--concept-labels",
            metavar="FILE",
            help="A table of which images show which concepts, to score the concepts against.",
        ),
    ] = None,
    tracking_uri: flags.TrackingUri = None,
    as_json: flags.Json = False,
    *,
    options: DataOptions,
) -> None:
    """Train many models, and choose the most accurate one whose explanations are short enough.

    It keeps the front: the models that no other beats on accuracy, explanation length and drift at
    once. The same command again resumes. --max-concepts and --max-drift also narrow the search.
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
    """Embed, tune and report on a bundled sample of Fashion-MNIST, by default with siglip."""
    sweep = SweepOptions(tracking_uri=tracking_uri)
    present(
        lambda: ccr_ray.demo(out=out, trials=trials, options=options, sweep=sweep),
        describe.sweep,
        as_json,
    )


def status(folder: Sweep, study_storage: StudyStorage = None, as_json: flags.Json = False) -> None:
    """Show a sweep's progress and its front so far."""
    present(lambda: ccr_ray.status(folder, study_storage=study_storage), describe.status, as_json)


def sync(
    folder: Sweep,
    tracking_uri: flags.TrackingUri = None,
    study_storage: StudyStorage = None,
    as_json: flags.Json = False,
) -> None:
    """Fill in a sweep's MLflow runs from its study."""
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
    """Choose another model from a sweep's front, with no new search."""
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
