"""`ccr tune`, and the commands that work on a sweep."""

from __future__ import annotations

import contextlib
import threading
from typing import Annotated

from typer import Argument

import ccr_ray
from ccr_ray.cli import describe, flags
from ccr_ray.cli.commands import command
from ccr_ray.cli.flags import flag
from ccr_ray.core.options import SweepOptions
from ccr_ray.io.formats import to_json

Sweep = Annotated[str, Argument(metavar="DIR", help="A sweep's folder or URI.")]
_TRIALS = "Stop when this many trials have finished, counting those already in --out."
MaxConcepts = Annotated[
    float | None,
    flag(
        "--max-concepts K",
        "Choose a model that lists at most K concepts per image, on average. Default: the "
        "search space's limit, usually 10.",
    ),
]
MaxDrift = Annotated[
    float | None,
    flag(
        "--max-drift D",
        "Choose a model whose concepts are on average at most D from their phrases, as unit "
        "vectors. Default: 0.3 in the spaces grounded and rules, and otherwise 0.1.",
    ),
]
StudyStorage = Annotated[str | None, flags.option(SweepOptions, "study_storage")]


def ui(
    port: Annotated[int, flag("--port", "The port to serve on, at 127.0.0.1.")] = 5000,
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
        flag(
            "--space NAME|FILE",
            "The search space: grounded (a few concepts per class, located in the image), "
            "rules (the same without locations), default (every class uses every concept), paper, "
            "or a YAML file. If left out: grounded for images and stores with regions. For other "
            "embeddings, default with --concepts and rules without.",
        ),
    ] = None,
    trials: Annotated[
        int | None,
        flag("--trials", f"{_TRIALS} Default: 40, or fewer on a small data set."),
    ] = None,
    max_concepts: MaxConcepts = None,
    max_drift: MaxDrift = None,
    settings: flags.Settings = None,
    register: Annotated[
        str | None, flag("--register NAME", "Register the model in MLflow.")
    ] = None,
    concept_labels: flags.ConceptLabels = None,
) -> None:
    """Search the settings, and save the best model.

    The sweep finds the Pareto front of validation accuracy, concepts per image and drift. It
    saves the most accurate model within --max-concepts and --max-drift, which also narrow the
    search. Run the same command again to resume a sweep.
    """


@command(describe.sweep, "encoder", "precision", "seed", "address", sweep=["tracking_uri"])
def demo(
    out: flags.Out = "ccr-demo", trials: Annotated[int, flag("--trials", _TRIALS)] = 8
) -> None:
    """Run a sweep on a bundled sample of Fashion-MNIST."""


@command(describe.status)
def status(folder: Sweep, study_storage: StudyStorage = None) -> None:
    """Show a sweep's progress and its Pareto front so far."""


@command(lambda r: f"Run {r.mlflow_run_id} at {r.tracking_uri} has all {r.trials} trials.")
def sync(
    folder: Sweep, tracking_uri: flags.TrackingUri = None, study_storage: StudyStorage = None
) -> None:
    """Copy a sweep's missing trials into MLflow, after an outage."""


@command(describe.choice)
def select(
    folder: Sweep,
    out: Annotated[str, flag("--out MODEL", "The folder for the model.")],
    max_concepts: MaxConcepts = None,
    max_drift: MaxDrift = None,
    trial: Annotated[int | None, flag("--trial", "Take the model of this trial.")] = None,
    data: Annotated[str | None, flag("--data DATA", "The sweep's data, if it has moved.")] = None,
    overwrite: flags.Overwrite = False,
    study_storage: StudyStorage = None,
) -> None:
    """Save another model from a sweep's Pareto front, without training."""
