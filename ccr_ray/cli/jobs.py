"""Commands as scripts for `ray job submit`.

A job is a `ccr` command with three differences: every option also reads `CCR_<OPTION>`, DATA is
given as `--data`, and results are kept out of the temporary folder that Ray may run the job in.
"""

from __future__ import annotations

import copy
import inspect
import logging
import os
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from ccr_ray.cli import sweeps
from ccr_ray.cli.commands import Values
from ccr_ray.cli.flags import Command, parameters_of, with_parameters
from ccr_ray.cli.output import announced, run
from ccr_ray.core.errors import InputError
from ccr_ray.core.home import ccr_home
from ccr_ray.io.storage import Location
from ccr_ray.tracking.uri import resolve, sqlite_file

log = logging.getLogger(__name__)

# Benchmark -> what to download, and what its folder then holds.
_SOURCES = {
    "cifar10": (
        "the Python version of CIFAR-10 from https://www.cs.toronto.edu/~kriz/cifar.html",
        "data_batch_1 to data_batch_5, test_batch and batches.meta",
    ),
    "cifar100": (
        "the Python version of CIFAR-100 from https://www.cs.toronto.edu/~kriz/cifar.html",
        "train, test and meta",
    ),
    "cub": (
        "CUB-200-2011 from https://www.vision.caltech.edu/datasets/cub_200_2011/",
        "images/, images.txt, classes.txt, image_class_labels.txt and train_test_split.txt",
    ),
    "places365": (
        "the small (256 x 256) train and validation images of Places365-Standard, and its file "
        "lists, from http://places2.csail.mit.edu/download.html",
        "categories_places365.txt, places365_train_standard.txt, places365_val.txt, data_256/ "
        "and val_256/",
    ),
    "imagenet": (
        "ILSVRC2012 from https://www.image-net.org/download.php",
        "train/, val/, LOC_synset_mapping.txt and, for a flat val/, LOC_val_solution.csv",
    ),
}


def run_job(
    command: Command,
    defaults: Values | None = None,
    prepare: Callable[[Values], None] = lambda values: None,
) -> None:
    """Run `command` with this process's arguments. `prepare` may check or complete its values."""

    def job(**values: Any) -> None:
        _keep_results(values)
        prepare(values)
        command(**values)

    parameters = [_as_job_option(own, defaults or {}) for own in parameters_of(command)]
    job.__doc__ = command.__doc__
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(announced(with_parameters(job, parameters)))
    run(app)


def tune_benchmark(name: str) -> None:
    """`ccr tune` with a default for everything, for one of the paper's benchmarks."""

    def prepare(values: Values) -> None:
        data, (source, contents) = Location.of(values["data"]), _SOURCES[name]
        if not (data.is_file() or data.children()):
            raise InputError(
                f"There is no data in {data}. Download {source}, and unpack it there, so that the "
                f"folder holds {contents}. Every node must be able to read it. To use another "
                "folder or a URI, give --data or set CCR_DATA."
            )
        if values["concepts"] is None:
            from ccr_ray.data.paper_concepts import paper_concepts

            values["concepts"] = paper_concepts(name)

    defaults = {
        "data": str(ccr_home() / "data" / name),
        "concepts": None,
        "out": str(ccr_home() / "sweeps" / name),
        "space": name,
    }
    run_job(sweeps.tune, defaults, prepare)


def _as_job_option(parameter: inspect.Parameter, defaults: Values) -> inspect.Parameter:
    kind, info = get_args(parameter.annotation)
    if isinstance(info, typer.models.ArgumentInfo):
        info = typer.Option(f"--{parameter.name}", help=info.help, metavar=info.metavar)
    info = copy.copy(info)
    # Within Annotated, typer keeps the flag where a default would be.
    info.envvar = "CCR_" + info.default.removeprefix("--").replace("-", "_").upper()
    return parameter.replace(
        kind=inspect.Parameter.KEYWORD_ONLY,
        annotation=Annotated[kind, info],
        default=defaults.get(parameter.name, parameter.default),
    )


def _keep_results(values: Values) -> None:
    """With --working-dir, Ray runs a job in a copy that it later deletes."""
    lasting = {
        "CCR_HOME": ccr_home(),
        "CCR_CACHE": os.environ.get("CCR_CACHE"),
        "The tracking URI": sqlite_file(resolve(values.get("tracking_uri"))),
        "--study-storage": sqlite_file(values.get("study_storage") or ""),
    }
    if _is_temporary(values["out"]) and not os.path.isabs(values["out"]):
        values["out"] = str(ccr_home() / "sweeps" / values["out"])
        log.warning("The job's own folder is temporary, so --out is %s.", values["out"])
    for name, place in (lasting | {"--out": values["out"]}).items():
        if place and _is_temporary(place):
            raise InputError(
                f"{name} is {Location.of(place)}, in the job's temporary folder, which Ray "
                "deletes. Give an absolute path elsewhere, or a URI."
            )


def _is_temporary(place: str | os.PathLike[str]) -> bool:
    return "/runtime_resources/" in str(Location.of(place))
