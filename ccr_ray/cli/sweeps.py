"""`ccr tune`, and the commands that work on a sweep."""

from __future__ import annotations

import contextlib
import threading
from typing import Annotated

from typer import Argument, Option

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.core.options import SweepOptions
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
        "from a concept's trained unit vector to that of its phrase or its labels. Default: "
        "what the search space says, 0.3 in grounded and rules, and 0.1 in the others.",
    ),
]
StudyStorage = Annotated[str | None, flags.option(SweepOptions, "study_storage")]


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


@command(describe.sweep, *flags.TRAINING, sweep=flags.SWEEPING)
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
            "the image), `rules` (the same on pooled embeddings), `default` (every class weighs "
            "every concept), `paper`, or a YAML file. If left out, it is `grounded` for images and "
            "for stores with regions. For pooled embeddings it is `default` with --concepts, and "
            "otherwise `rules`.",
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
    register: Annotated[
        str | None, Option("--register", metavar="NAME", help="Register the model in MLflow.")
    ] = None,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Search the settings, and save the best model.

    It keeps the Pareto front of higher validation accuracy, fewer concepts per image and less
    drift, and saves the most accurate model within --max-concepts and --max-drift, or else the
    nearest to them. Given here, those two also keep the search from trying larger values. The
    same command again resumes the sweep.
    """


@command(describe.sweep, "encoder", "precision", "seed", "address", sweep=["tracking_uri"])
def demo(
    out: flags.Out = "ccr-demo",
    trials: Trials = 8,
) -> None:
    """Run the whole flow on a bundled sample.

    The sample is from Fashion-MNIST, and the encoder is siglip2.
    """


@command(describe.status)
def status(folder: Sweep, study_storage: StudyStorage = None) -> None:
    """Show a sweep's progress and its best trials so far."""


@command(lambda r: f"Run {r.mlflow_run_id} at {r.tracking_uri} has all {r.trials} trials.")
def sync(
    folder: Sweep,
    tracking_uri: flags.TrackingUri = None,
    study_storage: StudyStorage = None,
) -> None:
    """Copy a sweep's missing trials into MLflow.

    Use it after MLflow was unreachable.
    """


@command(describe.choice)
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
) -> None:
    """Save another of a sweep's models.

    It must be on the Pareto front, which `ccr status` shows. Nothing is trained.
    """
