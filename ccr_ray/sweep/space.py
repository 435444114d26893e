"""Search spaces: what a sweep varies, what it optimises, and how it chooses."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from ccr_ray.core.errors import InputError, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.config import PARAMETERS, TrainConfig, is_whole, parse, recipe
from ccr_ray.sweep.objectives import FEWEST, MOST, OBJECTIVES, in_order
from ccr_ray.sweep.yaml_file import read_yaml

log = logging.getLogger(__name__)

SHARE = "dispersion_share"
_MOST_SHARE = 2.0  # Up to here, r = 1 + s·(auto − 1) cannot fold any concept set over.
_COUPLED = ("code", "center", "rule_size")  # Some values of these rule out values of others.
_EXCLUSIVE = (("threshold", "length"), ("dispersion", SHARE))
_PACKAGE = Path(__file__).parents[1]


class _Section(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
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

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None

    @pydantic.model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices is not None:
            if self.low is not None or self.high is not None or self.log:
                raise ValueError("give `choices`, or `low` and `high`, but not both.")
        elif self.low is None or self.high is None:
            raise ValueError("give `low` and `high`, or `choices`.")
        elif self.low > self.high:
            raise ValueError(f"`low` ({self.low:g}) is above `high` ({self.high:g}).")
        elif self.log and self.low <= 0:
            raise ValueError("`log: true` needs a `low` above 0.")
        return self


class Space(_Section, frozen=True):
    recipe: str = "default"
    objectives: tuple[str, ...] = ("accuracy", "ael", "text_drift")
    choose: Limits = Limits()
    fixed: dict[str, Any] = {}
    search: Annotated[dict[str, Range], Field(min_length=1)]

    @pydantic.field_validator("objectives")
    @classmethod
    def _known_objectives(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in OBJECTIVES:
                raise ValueError(f"there is no objective {name!r}. {suggest(name, OBJECTIVES)}")
        if not FEWEST <= len(set(names)) == len(names) <= MOST:
            raise ValueError(f"name {FEWEST} to {MOST} different metrics.")
        return tuple(in_order(names))

    @pydantic.field_validator("fixed")
    @classmethod
    def _typed_values(cls, fixed: dict[str, Any]) -> dict[str, Any]:
        return {name: _value(name, value) for name, value in fixed.items()}

    @pydantic.field_validator("search")
    @classmethod
    def _typed_ranges(cls, search: dict[str, Range]) -> dict[str, Range]:
        for name, values in search.items():
            if values.choices is None:
                _value(name, values.low), _value(name, values.high)
            else:
                choices = tuple(dict.fromkeys(_value(name, value) for value in values.choices))
                search[name] = Range(choices=choices)
        return search

    @pydantic.model_validator(mode="after")
    def _makes_trainings(self) -> Self:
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
            self._training(dict(zip(coupled, choices, strict=True)))
        return self

    @property
    def base(self) -> TrainConfig:
        return recipe(self.recipe)

    @property
    def first(self) -> TrainConfig:
        """One of its trainings, which shows what kind they are."""
        return self._training({})

    def _training(self, point: dict[str, Any]) -> TrainConfig:
        """At `point`, with every other searched parameter at the start of its range."""
        firsts = {name: (r.choices or [r.low])[0] for name, r in self.search.items()}
        values = self.fixed | firsts | point
        return self.base.updated({n: v for n, v in values.items() if n != SHARE})

    @property
    def takes_regions(self) -> bool:
        return bool(self.fixed.get("regions", self.base.regions))

    def with_fixed(self, settings: dict[str, Any]) -> Space:
        """This space with `settings` fixed, and so no longer searched."""
        gone = {name for pair in _EXCLUSIVE if settings.keys() & set(pair) for name in pair}
        gone |= settings.keys()
        content = self.model_dump()
        content["search"] = {n: v for n, v in content["search"].items() if n not in gone}
        content["fixed"] = {n: v for n, v in self.fixed.items() if n not in gone} | settings
        return _validate(content, "--set")

    def written(self) -> dict[str, Any]:
        """As a YAML file would hold it."""
        content = self.model_dump(mode="json", exclude={"search", "choose"})
        content["choose"] = self.choose.model_dump(exclude_none=True)
        content["search"] = {}
        for name, values in self.search.items():
            entry = values.model_dump(mode="json", exclude_defaults=True)
            if is_whole(name) and values.choices is None:
                entry |= {"low": int(entry["low"]), "high": int(entry["high"])}
            content["search"][name] = entry
        return content


def bundled_spaces() -> dict[str, Path]:
    # A wheel has them inside the package, and a clone beside it.
    inside = _PACKAGE / "search_spaces"
    folder = inside if inside.is_dir() else _PACKAGE.parent / "search_spaces"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def load_space(space: Where, options: DataOptions | None = None) -> Space:
    """A bundled space by its name, or a YAML file."""
    bundled = bundled_spaces()
    file = Location.of(bundled.get(space, space) if isinstance(space, str) else space)
    if not file.is_file():
        hint = suggest(os.path.basename(str(space)), bundled)
        raise InputError(f"{file.name!r} is no bundled search space, and {file} no file. {hint}")
    content = read_yaml(file, options)
    if not isinstance(content, dict):
        raise InputError(f"{file} is not a search space: it needs at least the key `search`.")
    return _validate(content, str(file))


def space_for(
    space: Where,
    concepts: Where | None,
    settings: Mapping[str, Any] | None,
    options: DataOptions,
    *,
    labelled: bool = False,
) -> Space:
    """`space` with `settings` fixed.

    A bundled space adds no patterns to a user's own list. If it trains rules and there are concept
    labels, it also optimises `true_reasons`.
    """
    loaded, settings = load_space(space, options), dict(settings or {})
    if unused := loaded.first.unused([*loaded.fixed, *loaded.search]):
        log.warning("%s names `%s`, which its recipe does not use. Remove it.", space, unused[0])
    if space in bundled_spaces() and concepts and "discover" in loaded.search:
        loaded = loaded.with_fixed({"discover": 0})
    if space in bundled_spaces() and labelled and loaded.base.rule_size:
        objectives = tuple(in_order([*loaded.objectives, "true_reasons"]))
        loaded = loaded.model_copy(update={"objectives": objectives})
    fixed = loaded.with_fixed(settings)
    fixed.first.refuse_unused(settings)
    return fixed


def _validate(content: dict[str, Any], source: str) -> Space:
    try:
        return Space.model_validate(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "model_type":
            cause = "expected keys and values, such as {low: 0, high: 1}."
        elif first["type"] != "value_error":
            given = f", not {first['input']!r}" if isinstance(first["input"], str) else ""
            cause = f"{cause.lower()}{given}."
        raise InputError(f"{source}{f', `{key}`' if key else ''}: {cause}") from None


def _value(name: str, value: Any) -> Any:
    if name != SHARE:
        if name not in PARAMETERS:
            hint = suggest(name, (*PARAMETERS, SHARE))
            raise ValueError(f"there is no parameter {name!r}. {hint}")
        return parse(name, None if value == "~" else value)
    try:
        if 0 <= float(value) <= _MOST_SHARE:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"`{SHARE}` must be a number from 0 to {_MOST_SHARE:g}.")
