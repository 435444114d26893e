"""`ccr rules`: the whole model, a class at a time."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.core.concepts import Source
from ccr_ray.evaluation.doubts import restated_classes
from ccr_ray.io.storage import Where
from ccr_ray.method.saved import load_model


@dataclass(frozen=True)
class WeightedConcept:
    name: str
    weight: float
    source: Source = "phrase"
    restates_class: bool = False  # Its phrase names this class, so it explains nothing.
    unconfirmed: bool = False  # Its name is not evidence of what it detects.


@dataclass(frozen=True)
class ModelRules:
    rules: dict[str, list[WeightedConcept]]  # by class, the heaviest first
    biases: dict[str, float]
    erased: list[str]  # phrases whose trace is taken out of every embedding first
    names_doubtful: bool = False


def rules(model: Where) -> ModelRules:
    """Every non-zero weight. In a model without rules, that is every concept for every class."""
    loaded = load_model(model)
    restated, unconfirmed = restated_classes(loaded), set(loaded.unconfirmed)
    return ModelRules(
        rules={
            name: [
                WeightedConcept(c, w, loaded.source(c), restated.get(c) == name, c in unconfirmed)
                for c, w in rule
            ]
            for name, rule in loaded.rules().items()
        },
        biases=dict(zip(loaded.classes, loaded.bias.tolist(), strict=True)),
        erased=loaded.erased,
        names_doubtful=loaded.names_doubtful,
    )
