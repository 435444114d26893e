"""A command is declared by its arguments and help. It runs the workflow of the same name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ccr_ray
from ccr_ray.cli import flags
from ccr_ray.cli.output import present
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions, SweepOptions

Values = dict[str, Any]
Declaration = Callable[..., Values | None]


def command(
    describe: Callable[[Any], str], *data: str, sweep: Sequence[str] = ()
) -> Callable[[Declaration], Callable[..., None]]:
    """Make a command that passes its arguments to the workflow, and prints the result.

    It gains --json, and flags for these fields of `DataOptions` and `SweepOptions`. The body of
    the declaration may return values that replace or add to its arguments.
    """

    def decorate(declaration: Declaration) -> Callable[..., None]:
        own = flags.parameters_of(declaration)

        @functools.wraps(declaration)
        def run(*, as_json: bool = False, **values: Any) -> None:
            values |= declaration(**{p.name: values[p.name] for p in own}) or {}
            if "settings" in values:
                values["settings"] = _pairs(values["settings"] or ())
            given = {name: value for name, value in values.items() if value is not None}
            # Looking the workflow up imports it, which takes seconds and may print.
            present(lambda: getattr(ccr_ray, declaration.__name__)(**given), describe, as_json)

        flags.with_parameters(run, [*own, flags.keyword("as_json", flags.Json, False)])
        swept = flags.with_options(run, "sweep", SweepOptions, sweep)
        return flags.with_options(swept, "options", DataOptions, data)

    return decorate


def _pairs(settings: Sequence[str]) -> dict[str, str]:
    """The names and values of --set."""
    for setting in settings:
        if "=" not in setting:
            raise InputError(f"--set {setting!r} must be written as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (s.partition("=") for s in settings)}
