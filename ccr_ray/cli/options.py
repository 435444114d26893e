"""The arguments and flags that several commands share."""

from __future__ import annotations

import re
from typing import Annotated

from typer import Argument, Option

from ccr_ray.errors import InputError
from ccr_ray.options import DEFAULT_ENCODER

Data = Annotated[
    str,
    Argument(metavar="DATA", help="A data set of images, an embedding store or an .npz file."),
]
ConceptFile = Annotated[
    str, Option("--concepts", metavar="FILE", help="Concept phrases, or an .npz of their vectors.")
]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder or URI for the results.")]
Encoder = Annotated[
    str | None,
    Option(
        "--encoder",
        metavar="SPEC",
        help="An open_clip MODEL:TAG, hf-hub:REPO, local-dir:PATH or lite. "
        f"Default: what the inputs name, or {DEFAULT_ENCODER}.",
    ),
]
Seed = Annotated[int, Option("--seed", help="Seeds the carved splits and the training.")]
ValFraction = Annotated[
    float, Option("--val-fraction", help="The share of train to carve when there is no val split.")
]
TrainFraction = Annotated[
    float, Option("--train-fraction", help="Learn from this stratified share of train.")
]
MaxRejected = Annotated[
    float, Option("--max-rejected", help="Stop when more than this share of images is unreadable.")
]
DropClassNames = Annotated[
    bool, Option("--drop-class-names", help="Remove concepts that only restate a class.")
]
Address = Annotated[
    str | None,
    Option("--address", help="A Ray cluster. Default: RAY_ADDRESS, or an embedded instance."),
]
TrackingUri = Annotated[
    str | None,
    Option("--tracking-uri", help="MLflow. Default: MLFLOW_TRACKING_URI, or SQLite in CCR_HOME."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Fix a parameter. Repeatable.")
]

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def pairs(settings: list[str] | None) -> dict[str, str]:
    """The names and values of --set."""
    for setting in settings or ():
        if "=" not in setting:
            raise InputError(f"--set {setting!r} must be written as NAME=VALUE.")
    halves = (setting.partition("=") for setting in settings or ())
    return {name.strip(): value for name, _, value in halves}


def seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    parts = re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z]*)\s*", duration.lower())
    if parts is None or parts[2] not in _UNITS:
        raise InputError(f"--time-budget {duration!r} must be seconds, or as 90s, 30m, 2h or 1d.")
    return float(parts[1]) * _UNITS[parts[2]]
