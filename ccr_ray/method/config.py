"""The parameters of one training. The CLI, YAML, Optuna and MLflow take their names from here."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from ccr_ray.core.errors import InputError, suggest

Code = Literal["threshold", "abs_threshold", "topk"]
Auto = Literal["auto"]
DISCOVER = 2  # `discover: auto` without a concept list
_RULES_ONLY = ("false_alarms", "fidelity", "min_gain", "name_prior")
_DENSE_ONLY = (
    *("optimizer", "schedule", "precision", "head_start", "scale_scores", "lr_scales", "trainer"),
)
Number = Annotated[float, Field(allow_inf_nan=False)]
Rate = Annotated[Number, Field(ge=0)]
Count = Annotated[
    int, Field(ge=1, le=100_000), BeforeValidator(TypeAdapter(Number).validate_python)
]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Validated when made. The defaults are the paper's recipe."""

    code: Code = "threshold"  # which scores an image keeps
    threshold: Number | None = None  # λ; give this or `length`
    length: Count | None = 30  # target concepts per image: k itself, or the quantile that sets λ
    radius: Annotated[Rate, Field(le=2)] | None = 0.1  # ρ; None turns the projection off
    # r. With `rule_size` it is s, the share of the mean general phrase taken off each phrase.
    dispersion: Rate | Auto = "auto"
    lr_concepts: Rate = 1e-4  # η_D; 0 leaves the concepts unrefined
    lr_head: Rate = 1.0  # η_L
    center: bool = False  # subtract the training mean from every image
    dropout: Annotated[Rate, Field(lt=1)] = 0.5  # on the code
    optimizer: Literal["sgd", "adam"] = "sgd"  # SGD has momentum 0.9
    batch_size: Count | Auto = 100  # auto: 256 to 4,096, growing with the data
    epochs: Count = 20
    precision: Literal["auto", "float32", "bfloat16"] = "float32"  # of the dense products
    class_weights: Literal["none", "balanced"] = "none"
    schedule: Literal["constant", "linear"] = "constant"  # linear: the rates fall to zero
    min_batches: Count = 1  # an epoch repeats a small training set until it has this many batches
    head_start: Literal["random", "class_means"] = "random"
    weight_decay: Rate = 0.0  # on the head, decoupled from the gradient
    scale_scores: bool = False  # each concept gets a positive scale, first for unit spread
    lr_scales: Rate = 0.0  # of the logarithms of those scales
    softness: Rate = 0.0  # width of the top-k cut early in training, in score spreads
    # The share of a batch that is drawn from a Gaussian model of the classes.
    synthetic: Annotated[Rate, Field(le=1)] | Auto = 0.0
    trainer: Literal["auto", "plain", "sparse", "graph"] = "auto"
    # The most concepts that a class may weigh. It makes the weights positive, and gives each
    # concept its own cut. None: every class weighs every concept.
    rule_size: Count | None = None
    regions: bool = False  # score a concept by an image's best regions, not its pooled embedding
    # The most discovered concepts in a rule. auto: 0 with a concept list, and otherwise 2.
    discover: Annotated[int, Field(ge=0, le=100)] | Auto = 0
    # λ for rules: a phrase's cut is the score that this share of general phrases pass.
    false_alarms: Annotated[Number, Field(gt=0, le=0.5)] = 0.01
    fidelity: Rate = 1.0  # the weight of each concept's agreement with its phrase or its labels
    # A rule drops a concept that contributes less than this share of what its first does.
    min_gain: Annotated[Rate, Field(lt=1)] = 0.12
    name_prior: Annotated[Rate, Field(le=5)] = 0.8  # for phrases that are like the class's name

    def __post_init__(self) -> None:
        for name in PARAMETERS:
            object.__setattr__(self, name, parse(name, getattr(self, name)))
        if (self.threshold is None) == (self.length is None):
            raise InputError("Give one of `threshold` and `length`: each sets the sparsity.")
        if self.code == "topk" and self.length is None:
            raise InputError(
                "`threshold` has no effect with code=topk, where each image keeps its `length` "
                "strongest concepts. Set `length` instead, or also set code=threshold."
            )
        if self.rule_size and not (self.code == "topk" and self.center):
            raise InputError(
                "`rule_size` sets each concept's cut on centred scores, and keeps at most `length` "
                "concepts an image. It needs code=topk and center=true, as the recipe `rules` has."
            )
        if not self.rule_size and self.dispersion != "auto" and self.dispersion < 1:
            raise InputError(f"`dispersion` must be 1 or more, or 'auto', not {self.dispersion:g}.")
        if self.regions and not self.rule_size:
            raise InputError("`regions` needs a `rule_size`, as the recipe `grounded` has.")
        if self.discover not in (0, "auto") and not self.rule_size:
            raise InputError("`discover` adds patterns to rules. Use the recipe `grounded`.")

    def updated(self, changes: Mapping[str, Any]) -> TrainConfig:
        """This config with `changes`, in which `threshold` or `length` replaces the other."""
        values = {name: parse(name, value) for name, value in changes.items()}
        for given, other in (("threshold", "length"), ("length", "threshold")):
            if values.get(given) is not None:
                values.setdefault(other, None)
        return dataclasses.replace(self, **values)

    def refuse_unused(self, names: Iterable[str]) -> Self:
        """For the parameters that a user has just set."""
        if unused := self.unused(names):
            sparse, dense = "`grounded` and `rules`", "`default` and `paper`"
            own, others = (sparse, dense) if self.rule_size else (dense, sparse)
            raise InputError(
                f"`{unused[0]}` has no effect on the kind of model that the recipes {own} train, "
                f"such as this one. Leave it out, or change --recipe or --space: {others} use it."
            )
        return self

    def unused(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in (_DENSE_ONLY if self.rule_size else _RULES_ONLY)]


PARAMETERS = tuple(field.name for field in dataclasses.fields(TrainConfig))


def parse(name: str, value: Any) -> Any:
    """The valid value of the parameter `name` that `value`, or its text, stands for.

    >>> parse("epochs", "1e2"), parse("radius", "None")
    (100, None)
    """
    if name not in PARAMETERS:
        raise InputError(f"There is no parameter {name!r}. {suggest(str(name), PARAMETERS)}")
    text = str(value).strip().lower()
    try:
        is_none = text in ("none", "null") and name != "class_weights"
        return _validator(name).validate_python(None if is_none else text)
    except ValidationError as error:
        allowed = (e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise InputError(f"`{name}` must be {', or '.join(allowed)}, not {value!r}.") from None


def is_whole(name: str) -> bool:
    """Whether the numbers that the parameter `name` takes are whole ones."""
    return name == "discover" or "Count" in TrainConfig.__annotations__.get(name, "")


@functools.cache
def _validator(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(TrainConfig, include_extras=True)[name])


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
RECIPES["rules"] = RECIPES["default"].updated(
    {
        "rule_size": 5,
        "class_weights": "balanced",
        "radius": 0.3,
        "lr_concepts": 4e-3,
        "lr_head": 0.05,
        "weight_decay": 0,
        "lr_scales": 0,
        "min_batches": 1,
        "epochs": 5,
        "synthetic": 1,
        "false_alarms": 0.005,
        "min_gain": 0.1,
        "name_prior": 1.5,
    }
)
RECIPES["grounded"] = RECIPES["rules"].updated(
    {
        "regions": True,
        "rule_size": 12,
        "discover": "auto",
        "synthetic": "auto",
        "false_alarms": 0.012,
        "min_gain": 0.02,
        "name_prior": 0,
    }
)


def recipe(name: str = "default", /, **changes: Any) -> TrainConfig:
    """The named recipe with some parameters changed.

    >>> recipe("paper", threshold=0.22).length is None
    True
    """
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. {suggest(name, RECIPES)}")
    return RECIPES[name].updated(changes).refuse_unused(changes)
