"""A command is declared by its arguments and help. It runs the workflow of the same name."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import ccr_ray
from ccr_ray.cli import flags
from ccr_ray.cli.output import present
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions, SweepOptions

Values = dict[str, Any]
Declaration = Callable[..., Values | None]

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def command(
    describe: Callable[[Any], str], *data: str, sweep: Sequence[str] = ()
) -> Callable[[Declaration], Callable[..., None]]:
    """Add flags for these fields of `DataOptions` and `SweepOptions`, and pass everything on.

    The declaration's body may return values that replace or add to its arguments. `describe` puts
    the result in words, and adds --json.
    """

    def decorate(declaration: Declaration) -> Callable[..., None]:
        @functools.wraps(declaration)
        def run(*, as_json: bool = False, **values: Any) -> None:
            shared: Values = {}
            if data:
                shared["options"] = DataOptions(**{name: values.pop(name) for name in data})
            if "time_budget" in sweep:
                values["time_budget"] = _seconds(values["time_budget"])
            if sweep:
                shared["sweep"] = SweepOptions(**{name: values.pop(name) for name in sweep})
            values |= declaration(**values) or {}
            if "settings" in values:
                values["settings"] = _pairs(values["settings"] or ())
            given = {name: value for name, value in values.items() if value is not None} | shared
            # Looking the workflow up imports it, which takes seconds and may print.
            present(lambda: getattr(ccr_ray, declaration.__name__)(**given), describe, as_json)

        parameters = [
            *inspect.signature(declaration, eval_str=True).parameters.values(),
            flags.keyword("as_json", flags.Json, False),
            *(flags.of_field(SweepOptions, name) for name in sweep),
            *(flags.of_field(DataOptions, name) for name in data),
        ]
        return flags.with_parameters(run, parameters)

    return decorate


def _pairs(settings: Sequence[str]) -> dict[str, str]:
    """The names and values of --set."""
    for setting in settings:
        if "=" not in setting:
            raise InputError(f"--set {setting!r} must be written as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (s.partition("=") for s in settings)}


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    parts = re.fullmatch(r"\s*(\d*\.?\d+)\s*([a-z]*)\s*", duration.lower())
    if parts is None or parts[2] not in _UNITS:
        raise InputError(f"--time-budget {duration!r} must be seconds, or as 90s, 30m, 2h or 1d.")
    return float(parts[1]) * _UNITS[parts[2]]
