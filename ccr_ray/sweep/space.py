"""Search spaces: what a sweep varies, what it optimises, and how it chooses a model."""

from __future__ import annotations

import itertools
import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
import yaml
from pydantic import Field

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.data.text import read_text, unfenced
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.config import PARAMETERS, TrainConfig, is_whole, parse, recipe
from ccr_ray.sweep.objectives import OBJECTIVES, in_order

log = logging.getLogger(__name__)

SHARE = "dispersion_share"
_MOST_SHARE = 2.0  # Up to here, r = 1 + s·(auto − 1) cannot fold any concept set over.
_COUPLED = ("code", "center", "rule_size")  # Some values of these rule out values of others.
_EXCLUSIVE = (("threshold", "length"), ("dispersion", SHARE))
# Aliases of aliases multiply, so a small YAML file could expand into a vast one.
_MOST_BYTES, _MOST_DEPTH, _MOST_ALIASES = 1_000_000, 20, 30


class _Section(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected keys and values, such as {low: 0, high: 1}.")
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"there is no key {key!r}. {suggest(key, cls.model_fields)}")
        return {key: value for key, value in given.items() if value not in ("", "~", "null")}


class Limits(_Section, frozen=True):
    """The most that a chosen model may have. None is no limit."""

    max_concepts: Annotated[float, Field(gt=0)] | None = None
    max_drift: Annotated[float, Field(ge=0)] | None = None

    @classmethod
    def of(cls, max_concepts: float | None, max_drift: float | None) -> Limits:
        """From the command line."""
        try:
            return cls(max_concepts=max_concepts, max_drift=max_drift)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            flag = str(first["loc"][0]).replace("_", "-")
            raise InputError(f"--{flag} {first['input']}: {first['msg'].lower()}.") from None

    def over(self, defaults: Limits) -> Limits:
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


class Range(_Section, frozen=True):
    """`low` to `high`, or one of `choices`."""

    low: float = -math.inf
    high: float = math.inf
    log: bool = False
    choices: Annotated[tuple[Any, ...], Field(min_length=1)] = ()

    @pydantic.model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys()
        if given not in ({"choices"}, {"low", "high"}, {"low", "high", "log"}):
            raise ValueError("give either `low` and `high`, or `choices`.")
        if self.low > self.high:
            raise ValueError(f"`low` ({self.low:g}) is above `high` ({self.high:g}).")
        if self.log and self.low <= 0:
            raise ValueError("`log: true` needs a `low` above 0.")
        return self


class Space(_Section, frozen=True):
    recipe: str = "default"
    objectives: tuple[str, ...] = ("accuracy", "ael", "text_drift")
    fixed: dict[str, Any] = {}
    choose: Limits = Limits()
    search: Annotated[dict[str, Range], Field(min_length=1)]

    @pydantic.field_validator("objectives")
    @classmethod
    def _known_objectives(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in OBJECTIVES:
                raise ValueError(f"there is no objective {name!r}. {suggest(name, OBJECTIVES)}")
        if not 2 <= len(set(names)) == len(names) <= 5:
            raise ValueError("name 2 to 5 different metrics.")
        return in_order(names)

    @pydantic.field_validator("fixed")
    @classmethod
    def _typed_values(cls, fixed: dict[str, Any]) -> dict[str, Any]:
        return {name: _value(name, value) for name, value in fixed.items()}

    @pydantic.field_validator("search")
    @classmethod
    def _typed_ranges(cls, search: dict[str, Range]) -> dict[str, Range]:
        for name, values in search.items():
            typed = [_value(name, v) for v in values.choices or (values.low, values.high)]
            if values.choices:
                search[name] = Range(choices=tuple(dict.fromkeys(typed)))
        return search

    @pydantic.model_validator(mode="after")
    def _makes_valid_configs(self) -> Self:
        if both := sorted(self.fixed.keys() & self.search.keys()):
            raise ValueError(f"`{both[0]}` is under both `fixed` and `search`. Keep one.")
        if "regions" in self.search:
            raise ValueError("`regions` decides what is embedded, so it cannot be searched.")
        named = self.search.keys() | {n for n, value in self.fixed.items() if value is not None}
        for first, second in _EXCLUSIVE:
            if first in named and second in named:
                raise ValueError(f"`{first}` and `{second}` set the same thing. Keep one.")
        coupled = {n: r.choices for n, r in self.search.items() if n in _COUPLED and r.choices}
        for choices in itertools.product(*coupled.values()):
            self.example(**dict(zip(coupled, choices, strict=True)))
        return self

    @property
    def base(self) -> TrainConfig:
        return recipe(self.recipe)

    @property
    def takes_regions(self) -> bool:
        return self.example().regions

    def example(self, **point: Any) -> TrainConfig:
        """The config at `point`, with every other searched parameter at the start of its range."""
        values = self.fixed | {n: (*r.choices, r.low)[0] for n, r in self.search.items()} | point
        return self.base.updated({n: v for n, v in values.items() if n != SHARE})

    def with_fixed(self, settings: Mapping[str, Any]) -> Space:
        """This space with `settings` fixed, and so no longer searched."""
        rivals = (name for pair in _EXCLUSIVE if settings.keys() & set(pair) for name in pair)
        content, gone = self.written(), {*settings, *rivals}
        content["search"] = {n: v for n, v in content["search"].items() if n not in gone}
        content["fixed"] = {n: v for n, v in self.fixed.items() if n not in gone} | dict(settings)
        return _validate(content, "--set")

    def written(self) -> dict[str, Any]:
        """The space as its YAML file would hold it."""
        content = self.model_dump(mode="json", exclude={"search", "choose"})
        content |= self.model_dump(mode="json", include={"search"}, exclude_defaults=True)
        for name, values in self.search.items():
            if is_whole(name) and not values.choices:
                content["search"][name] |= {"low": int(values.low), "high": int(values.high)}
        return content | {"choose": self.choose.model_dump(exclude_none=True)}


def bundled_spaces() -> dict[str, Path]:
    package = Path(__file__).parents[1]  # A wheel has them inside it, and a clone beside it.
    root = package if (package / "search_spaces").is_dir() else package.parent
    return {file.stem: file for file in sorted(root.glob("search_spaces/*.yaml"))}


def load_space(space: Where, options: DataOptions | None = None) -> Space:
    """A bundled space by its name, or a YAML file."""
    bundled = bundled_spaces()
    file = Location.of(bundled.get(space, space) if isinstance(space, str) else space)
    if not file.is_file():
        hint = suggest(os.path.basename(str(space)), bundled)
        raise InputError(f"There is no search space {file.name!r}, and no file {file}. {hint}")
    text = read_text(file, encoding=options.encoding if options else None, max_bytes=_MOST_BYTES)
    try:
        documents = _parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{file}{place}: {error.problem}. Fix the YAML there.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}.") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{file} is not a search space: one YAML document with the key `search`.")
    return _validate(documents[0], str(file))


def space_for(
    space: Where,
    concepts: Where | None,
    settings: Mapping[str, Any] | None,
    options: DataOptions,
    *,
    labelled: bool = False,
) -> Space:
    """`space` with `settings` fixed.

    A bundled space discovers no patterns if the user gave a concept list. If it trains rules and
    there are concept labels, it also optimises `true_reasons`.
    """
    loaded = load_space(space, options)
    if unused := loaded.example().unused([*loaded.fixed, *loaded.search]):
        log.warning("%s names `%s`, which its recipe does not use. Remove it.", space, unused[0])
    if space in bundled_spaces() and concepts and "discover" in loaded.search:
        loaded = loaded.with_fixed({"discover": 0})
    if space in bundled_spaces() and labelled and loaded.base.rule_size:
        objectives = in_order([*loaded.objectives, "true_reasons"])
        loaded = loaded.model_copy(update={"objectives": objectives})
    fixed = loaded.with_fixed(settings or {})
    fixed.example().refuse_unused(settings or {})
    return fixed


def _validate(content: dict[str, Any], source: str) -> Space:
    try:
        return Space.model_validate(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] != "value_error":
            given = f", not {first['input']!r}" if isinstance(first["input"], str) else ""
            cause = f"{cause.lower()}{given}."
        raise InputError(f"{source}{f', `{key}`' if key else ''}: {cause}") from None


def _value(name: str, value: Any) -> Any:
    if name in PARAMETERS:
        return parse(name, None if value == "~" else value)
    if name != SHARE:
        raise ValueError(f"there is no parameter {name!r}. {suggest(name, (*PARAMETERS, SHARE))}")
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= _MOST_SHARE:
            return float(value)
    raise ValueError(f"`{SHARE}` must be a number from 0 to {_MOST_SHARE:g}.")


def _parse_yaml(text: str) -> list[Any]:
    """The documents that are not empty. Every value stays text, for its own field to parse."""
    # Word processors and web pages put these where a space or a plain quote was typed.
    text = unfenced(text).translate(str.maketrans("\xa0“”‘’", " \"\"''")).expandtabs(2)
    depth = aliases = 0
    event: Any
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > _MOST_DEPTH or aliases > _MOST_ALIASES:
            problem = f"a search space has at most {_MOST_DEPTH} levels and {_MOST_ALIASES} aliases"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
    return [document for document in yaml.load_all(text, _Loader) if document]


class _Loader(yaml.BaseLoader):
    """YAML's own typing reads 1e-4 as text and 010 as eight, and keeps the last of two keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)
