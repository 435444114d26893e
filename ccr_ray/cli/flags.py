"""The arguments and flags that several commands share."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from ccr_ray.core.options import DataOptions, SweepOptions


def option(options: type, name: str) -> Any:
    """The flag that a field of `DataOptions` or `SweepOptions` declares."""
    about = next(field.metadata for field in dataclasses.fields(options) if field.name == name)
    return Option(f"--{name.replace('_', '-')}", **about)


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
        help="A table of which images show which concepts. Labels of training images teach, and "
        "the others measure how true the reasons are. Without --concepts, its columns are the "
        "concepts.",
    ),
]
Out = Annotated[str, Option("--out", metavar="DIR", help="The folder or URI for the results.")]
TrackingUri = Annotated[str | None, option(SweepOptions, "tracking_uri")]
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

# The fields of DataOptions that each kind of command offers.
READING = (
    *("path_column", "label_column", "split_column", "group_column", "folder_labels", "encoding"),
)
EMBEDDING = ("encoder", "precision", "max_rejected", "address", *READING)
JUDGING = (*EMBEDDING, "relevance_key", "blank_means_no")
TRAINING = (*JUDGING, "seed", "val_fraction", "train_fraction", "drop_class_names")

SWEEPING = tuple(field.name for field in dataclasses.fields(SweepOptions))


def with_data_flags(*fields: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each of these fields of its parameter `options: DataOptions`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_options(**values: Any) -> None:
            options = DataOptions(**{field: values.pop(field) for field in fields})
            command(**values, options=options)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [own[name] for name in own if name != "options"]
        return with_parameters(
            with_options, [*parameters, *(of_field(DataOptions, f) for f in fields)]
        )

    return decorate


def with_parameters(function: Any, parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """`function`, which takes keywords, as typer should see it."""
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def keyword(name: str, annotation: Any, default: object) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def of_field(options: type, name: str) -> inspect.Parameter:
    kind = str | None if name == "time_budget" else get_type_hints(options)[name]  # such as 30m
    return keyword(name, Annotated[kind, option(options, name)], getattr(options, name))
