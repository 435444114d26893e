"""The arguments and flags that several commands share."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DEFAULT_ENCODER, DataOptions

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder with a subfolder per class, a table of paths and labels, a store "
        "that `ccr embed` wrote, or an .npz of embeddings. docs/data.md lists every "
        "layout.",
    ),
]
ConceptFile = Annotated[
    str | None,
    Option(
        "--concepts",
        metavar="FILE",
        help="A list of phrases, or an .npz of their vectors. Default: each training chooses from "
        "the built-in vocabulary, and `train` and `tune` save the choice in --out.",
    ),
]
ConceptLabels = Annotated[
    str | None,
    Option(
        "--concept-labels",
        metavar="FILE",
        help="A table of which images show which concepts, with any cells missing. It measures "
        "how true the reasons are. Under `grounded` and `rules`, its rows of training images also "
        "teach a training.",
    ),
]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder or URI for the results.")]
TrackingUri = Annotated[
    str | None,
    Option(
        "--tracking-uri",
        help="Where MLflow records runs. Default: $MLFLOW_TRACKING_URI, or a SQLite file "
        "in $CCR_HOME (by default ~/.local/share/ccr-ray).",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Set a training parameter, such as rule_size=3, which a sweep then does not "
        "search. Give it once per parameter. docs/method.md lists them.",
    ),
]

# Each field of DataOptions -> the flag's metavar and help.
_DATA_FLAGS = {
    "encoder": (
        "SPEC",
        "The image-text model: siglip2 or siglip (Google's, at base size); hf:REPO or "
        "hf:FOLDER in transformers format; MODEL:TAG, hf-hub:REPO or local-dir:PATH "
        "in open_clip format; or lite, a small, weak one for tests. It must match a "
        "model's or store's own, which is the default. For new images the default is "
        "siglip2 under `grounded` and in `ccr demo`, and elsewhere "
        f"{DEFAULT_ENCODER}.",
    ),
    "precision": (
        "NAME",
        "The arithmetic of embedding images: float32, bfloat16, int8, or auto for the "
        "fastest whose embeddings keep a cosine of 0.99 to float32's.",
    ),
    "max_rejected": (
        "SHARE",
        "Unreadable images are skipped. Stop if they are more than this share.",
    ),
    "address": ("ADDRESS", "A Ray cluster. Default: RAY_ADDRESS, or Ray on this machine."),
    "path_column": ("HEADER", "The column of a label table that names each image's file."),
    "label_column": ("HEADER", "The column of a label table that holds each image's class."),
    "split_column": ("HEADER", "The column of a label table that says train, val or test."),
    "group_column": (
        "HEADER",
        "The column of a label table, such as a patient's id, whose images must share a split.",
    ),
    "encoding": ("NAME", "The encoding of text files that are not Unicode, such as cp1250 or gbk."),
    "seed": ("N", "The random seed of the validation split and of the training."),
    "val_fraction": ("SHARE", "The share of train to validate on, when DATA has no val split."),
    "train_fraction": ("SHARE", "Learn from only this share of each class's training images."),
    "drop_class_names": (None, "Leave out phrases that only restate a class's name."),
    "relevance_key": (
        "FILE",
        'A concept list by class, as {"cat": ["whiskers"]}. It is used only to '
        "measure `relevance`: the share of the strongest concepts in explanations "
        "that it lists for the predicted class.",
    ),
}
READING = ("path_column", "label_column", "split_column", "group_column", "encoding")
EMBEDDING = ("encoder", "precision", "max_rejected", "address", *READING)
JUDGING = (*EMBEDDING, "relevance_key")
TRAINING = (*JUDGING, "seed", "val_fraction", "train_fraction", "drop_class_names")

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def with_data_flags(*fields: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each of these fields of its parameter `options: DataOptions`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(**values: Any) -> None:
            options = DataOptions(**{field: values.pop(field) for field in fields})
            command(**values, options=options)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [own[name] for name in own if name != "options"]
        return with_parameters(with_options, [*parameters, *map(_data_flag, fields)])

    return decorate


def with_parameters(function: Any, parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """`function`, which takes keywords, as typer should see it."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _data_flag(field: str) -> inspect.Parameter:
    metavar, text = _DATA_FLAGS[field]
    flag = Option(f"--{field.replace('_', '-')}", metavar=metavar, help=text)
    return inspect.Parameter(
        field,
        inspect.Parameter.KEYWORD_ONLY,
        default=getattr(DataOptions, field),
        annotation=Annotated[get_type_hints(DataOptions)[field], flag],
    )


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
