"""All that a program may rely on, one fact a line: flags, arguments, attributes and JSON keys."""

import dataclasses
import inspect
import typing

import typer

import ccr_ray
from ccr_ray.cli import app


def facts():
    lines = {line for name in ccr_ray.__all__ for line in _of_export(name, getattr(ccr_ray, name))}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p.name for p in command.params if p.param_type_name == "argument"]
        lines |= {f"ccr {name} argument {at} {word}" for at, word in enumerate(arguments)}
        for parameter in command.params:
            lines |= {f"ccr {name} takes {flag}" for flag in parameter.opts}
            if parameter.required:
                lines.add(f"ccr {name} requires {parameter.opts[0]}")
    return sorted(lines)


def _of_export(name, export):
    yield name
    if inspect.isfunction(export) or dataclasses.is_dataclass(export):
        for at, parameter in enumerate(inspect.signature(export).parameters.values()):
            yield f"{name} takes {parameter.name}"
            if parameter.kind < parameter.VAR_POSITIONAL:
                yield f"{name} argument {at} {parameter.name}"
            if parameter.default is parameter.empty:
                yield f"{name} requires {parameter.name}"
    if inspect.isclass(export):
        yield from (f"{name} has {word}" for word in vars(export) if not word.startswith("_"))
    else:
        yield from (f"{name} returns {key}" for key in _keys(_hints(export).get("return")))


def _hints(owner):
    """Each annotation that can be resolved without the imports made for type checkers alone."""
    hints = {}
    for holder in reversed(getattr(owner, "__mro__", [inspect.unwrap(owner)])):
        for name, text in getattr(holder, "__annotations__", {}).items():
            try:
                hints[name] = eval(text, vars(inspect.getmodule(holder)))
            except NameError:
                hints[name] = None
    return hints


def _keys(kind):
    for inner in typing.get_args(kind):
        yield from _keys(inner)
    if dataclasses.is_dataclass(kind):
        for name, inner in _hints(kind).items():
            yield name
            # An exported class has lines of its own.
            if getattr(inner, "__name__", None) not in ccr_ray.__all__:
                yield from (f"{name}.{key}" for key in _keys(inner))
