"""`ccr rules`: the whole model, a class at a time."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.core.concepts import Source
from ccr_ray.data.class_names import restating
from ccr_ray.io.storage import Where
from ccr_ray.method.saved import load_model


@dataclass(frozen=True)
class WeightedConcept:
    name: str
    weight: float
    source: Source = "phrase"
    restates_class: bool = False  # Its phrase names this class, so it explains nothing.


@dataclass(frozen=True)
class ModelRules:
    rules: dict[str, list[WeightedConcept]]  # by class, the heaviest first
    biases: dict[str, float]
    erased: list[str]  # phrases whose trace is taken out of every embedding first


def rules(model: Where) -> ModelRules:
    """Every non-zero weight. Without `rule_size`, that is every concept for every class."""
    loaded = load_model(model)
    circular = restating(
        [name for name in loaded.concepts if name not in loaded.patterns], loaded.classes
    )
    return ModelRules(
        rules={
            name: [
                WeightedConcept(c, w, loaded.source(c), c in circular.get(name, ()))
                for c, w in rule
            ]
            for name, rule in loaded.rules().items()
        },
        biases=dict(zip(loaded.classes, loaded.bias.tolist(), strict=True)),
        erased=loaded.erased,
    )
