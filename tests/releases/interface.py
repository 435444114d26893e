"""What a program may rely on, one fact a line: the flags, arguments, attributes and JSON keys
that a release's manual showed."""

import dataclasses
import inspect
import re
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


def shown_in(manual, lines):
    """The facts all of whose names the manual sets as code."""
    code = code_in(manual)
    known = names_in(code)

    def shown(line):
        owner, verb, word = parts(line)
        constructs = owner[0].isupper() and verb in ("takes", "argument", "requires")
        if constructs and f"{owner}(" not in code:
            return False
        if verb in ("argument", "requires"):  # A call shows their values, and not their names.
            return names_in(owner) <= known
        return names_in(f"{owner} {word}") <= known

    return [line for line in lines if shown(line)]


def parts(line):
    """A fact's owner, its verb, and the name that it ends in."""
    pattern = r"(.+?)(?: (takes|argument|requires|has|returns) (?:\d+ )?(.+))?"
    return re.fullmatch(pattern, line).groups("")


def code_in(markdown):
    return "\n".join(re.findall(r"```.*?```|`[^`]+`", markdown, re.DOTALL))


def names_in(code):
    """A flag counts as the argument of the same name: `--add-from` is `add_from`."""
    return {word.replace("-", "_") for word in re.findall(r"\w[\w-]*", code)}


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
