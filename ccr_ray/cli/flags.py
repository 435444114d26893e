"""The arguments and flags that several commands share."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions, SweepOptions

Command = Callable[..., None]

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def flag(usage: str, text: str) -> Any:
    """An option from its usage, such as "--out FILE", and its help."""
    name, _, metavar = usage.partition(" ")
    return Option(name, metavar=metavar or None, help=text)


def option(options: type, name: str) -> Any:
    """The flag that a field of `DataOptions` or `SweepOptions` declares."""
    about = next(field.metadata for field in dataclasses.fields(options) if field.name == name)
    callback = _seconds if name == "time_budget" else None
    return Option(f"--{name.replace('_', '-')}", callback=callback, **about)


_DATA = (
    "A folder with a subfolder per class, a table of paths and labels, a store that `ccr embed` "
    "wrote, or an .npz of embeddings. docs/data.md lists every layout."
)
_CONCEPTS = (
    "A list of phrases, or an .npz of their vectors. Default: training chooses from the built-in "
    "vocabulary, and `train` and `tune` save its choice in --out."
)
_LABELS = (
    "A table of which images show which concepts. The model learns from the labels of training "
    "images, and the others measure how true its reasons are. Without --concepts, the table's "
    "columns are the concepts."
)
_SET = (
    "Set a training parameter, such as rule_size=3. A sweep then does not search it. Give the flag "
    "once per parameter. docs/parameters.md lists them."
)
_MODEL = "A model's folder, or a sweep's folder to use its chosen model."
Model = Annotated[str, Argument(metavar="MODEL", help=_MODEL)]
Data = Annotated[str, Argument(metavar="DATA", help=_DATA)]
ConceptFile = Annotated[str | None, flag("--concepts FILE", _CONCEPTS)]
ConceptLabels = Annotated[str | None, flag("--concept-labels FILE", _LABELS)]
Settings = Annotated[list[str] | None, flag("--set NAME=VALUE", _SET)]
Out = Annotated[str, flag("--out DIR", "The folder or URI for the results.")]
TrackingUri = Annotated[str | None, option(SweepOptions, "tracking_uri")]
Json = Annotated[bool, flag("--json", "Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, flag("--overwrite", "Replace what --out already holds.")]

# The fields of DataOptions that each kind of command offers.
_COLUMNS = ("path_column", "label_column", "split_column", "group_column")
READING = (*_COLUMNS, "folder_labels", "encoding")
EMBEDDING = ("encoder", "precision", "max_rejected", "address", *READING)
JUDGING = (*EMBEDDING, "relevance_key", "blank_means_no")
TRAINING = (*JUDGING, "seed", "val_fraction", "train_fraction", "drop_class_names")

SWEEPING = tuple(field.name for field in dataclasses.fields(SweepOptions))


def with_data_flags(*fields: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of these fields of its parameter `options: DataOptions`."""
    return lambda command: with_options(command, "options", DataOptions, fields)


def with_options(command: Command, name: str, kind: type, fields: Sequence[str]) -> Command:
    """`command` with flags for these fields of `kind`, which it receives as one argument `name`."""

    @functools.wraps(command)
    def with_flags(**values: Any) -> None:
        options = kind(**{field: values.pop(field) for field in fields})
        command(**values, **{name: options})

    types = get_type_hints(kind) | {"time_budget": str | None}  # as typed, such as 30m
    own = [parameter for parameter in parameters_of(command) if parameter.name != name]
    added = [keyword(f, Annotated[types[f], option(kind, f)], getattr(kind, f)) for f in fields]
    return with_parameters(with_flags, own + added) if fields else command


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def with_parameters(function: Any, parameters: list[inspect.Parameter]) -> Command:
    """Declare to typer that `function`, which takes keywords, has these parameters."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def keyword(name: str, annotation: Any, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    parts = re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z]*)\s*", duration.lower())
    if parts is None or parts[2] not in _UNITS:
        raise InputError(f"--time-budget {duration!r} is not a time such as 90, 30m, 2h or 1d.")
    return float(parts[1]) * _UNITS[parts[2]]
