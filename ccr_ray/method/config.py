"""The parameters of one training. The CLI, YAML, Optuna and MLflow take their names from here."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ccr_ray.core.errors import InputError, suggest

Code = Literal["threshold", "abs_threshold", "topk"]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Validated when made. The defaults are the paper's recipe."""

    code: Code = "threshold"  # which scores an image keeps
    threshold: float | None = None  # λ; give this or `length`
    length: int | None = 30  # target concepts per image: k itself, or the quantile that sets λ
    radius: float | None = 0.1  # ρ; None turns the projection off
    dispersion: float | Literal["auto"] = "auto"  # r
    lr_concepts: float = 1e-4  # η_D; 0 leaves the concepts unrefined
    lr_head: float = 1.0  # η_L
    center: bool = False  # subtract the training mean from every image
    dropout: float = 0.5  # on the code
    optimizer: Literal["sgd", "adam"] = "sgd"  # SGD has momentum 0.9
    batch_size: int | Literal["auto"] = 100  # auto: 256 to 4,096, growing with the data
    epochs: int = 20
    precision: Literal["auto", "float32", "bfloat16"] = "float32"  # of the dense products
    class_weights: Literal["none", "balanced"] = "none"
    schedule: Literal["constant", "linear"] = "constant"  # linear: the rates fall to zero
    min_batches: int = 1  # an epoch repeats a small training set until it has this many batches
    head_start: Literal["random", "class_means"] = "random"
    weight_decay: float = 0.0  # on the head, decoupled from the gradient
    scale_scores: bool = False  # each concept gets a positive scale, first for unit spread
    lr_scales: float = 0.0  # of the logarithms of those scales
    softness: float = 0.0  # width of the top-k cut early in training, in score spreads
    synthetic: float | Literal["auto"] = 0.0  # share of a batch drawn from a model of the classes
    trainer: Literal["auto", "plain", "sparse", "graph"] = "auto"

    def __post_init__(self) -> None:
        for name in PARAMETERS:
            object.__setattr__(self, name, parse(name, getattr(self, name)))
        if (self.threshold is None) == (self.length is None):
            raise InputError("Give one of `threshold` and `length`: each sets the sparsity.")
        if self.code == "topk" and self.length is None:
            raise InputError(
                "The code `topk` keeps `length` concepts and has no `threshold`. Give `length`, "
                "or set code to `threshold`."
            )

    def updated(self, changes: Mapping[str, Any]) -> TrainConfig:
        """This config with `changes`, in which `threshold` or `length` replaces the other."""
        values = {name: parse(name, value) for name, value in changes.items()}
        for given, other in (("threshold", "length"), ("length", "threshold")):
            if values.get(given) is not None:
                values.setdefault(other, None)
        return dataclasses.replace(self, **values)


@dataclass(frozen=True)
class _Rule:
    """The values of one parameter: some words, and perhaps a range of numbers."""

    expected: str
    words: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    within: Callable[[float], bool] | None = None
    whole: bool = False


def _one_of(*words: str) -> _Rule:
    return _Rule(f"one of {', '.join(words)}", {word: word for word in words})


_NONE = {"none": None, "null": None}
_AUTO = {"auto": "auto"}
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FLAG = _Rule("true or false", _TRUTHS | {"1": True, "0": False})
_RATE = _Rule("a number, 0 or more", within=lambda v: v >= 0)
_COUNT = _Rule("a whole number from 1 to 100000", within=lambda v: 1 <= v <= 100_000, whole=True)
_RULES = {
    "code": _one_of("threshold", "abs_threshold", "topk"),
    "threshold": _Rule("a number", _NONE, lambda v: True),
    "length": dataclasses.replace(_COUNT, words=_NONE),
    "radius": _Rule("a number from 0 to 2, or none", _NONE, lambda v: 0 <= v <= 2),
    "dispersion": _Rule("a number, 1 or more, or auto", _AUTO, lambda v: v >= 1),
    "lr_concepts": _RATE,
    "lr_head": _RATE,
    "center": _FLAG,
    "dropout": _Rule("a number from 0 to below 1", within=lambda v: 0 <= v < 1),
    "optimizer": _one_of("sgd", "adam"),
    "batch_size": dataclasses.replace(_COUNT, expected=f"{_COUNT.expected}, or auto", words=_AUTO),
    "epochs": _COUNT,
    "precision": _one_of("auto", "float32", "bfloat16"),
    "class_weights": _one_of("none", "balanced"),
    "schedule": _one_of("constant", "linear"),
    "min_batches": _COUNT,
    "head_start": _one_of("random", "class_means"),
    "weight_decay": _RATE,
    "scale_scores": _FLAG,
    "lr_scales": _RATE,
    "softness": _RATE,
    "synthetic": _Rule("a number from 0 to 1, or auto", _AUTO, lambda v: 0 <= v <= 1),
    "trainer": _one_of("auto", "plain", "sparse", "graph"),
}
PARAMETERS = tuple(field.name for field in dataclasses.fields(TrainConfig))


def parse(name: str, value: Any) -> Any:
    """The valid value of the parameter `name` that `value`, or its text, stands for."""
    if name not in _RULES:
        raise InputError(f"There is no parameter {name!r}. {suggest(str(name), PARAMETERS)}")
    rule = _RULES[name]
    if isinstance(value, list | dict):
        raise InputError(f"`{name}` must be {rule.expected}, not a {type(value).__name__}.")
    text = str(value).strip().lower()
    if text in rule.words:
        return rule.words[text]
    with contextlib.suppress(ValueError):
        number = float(text)
        fits = rule.within and math.isfinite(number) and rule.within(number)
        if fits and (number.is_integer() or not rule.whole):
            return int(number) if rule.whole else number
    raise InputError(f"`{name}` must be {rule.expected}, not {value!r}.")


def is_whole(name: str) -> bool:
    """Whether the numbers that the parameter `name` takes are whole ones."""
    return name in _RULES and _RULES[name].whole


RECIPES = {
    "default": TrainConfig(
        code="topk",
        length=10,
        dispersion=1.0,
        lr_concepts=5e-4,
        lr_head=0.015,
        center=True,
        dropout=0.0,
        optimizer="adam",
        batch_size="auto",
        epochs=12,
        precision="auto",
        schedule="linear",
        min_batches=64,
        head_start="class_means",
        weight_decay=1.5,
        scale_scores=True,
        lr_scales=0.006,
        softness=0.3,
        synthetic="auto",
    ),
    "paper": TrainConfig(),
}


def recipe(name: str = "default", /, **changes: Any) -> TrainConfig:
    """The named recipe with some parameters changed.

    >>> recipe("paper", threshold=0.22).length is None
    True
    """
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name].updated(changes)
