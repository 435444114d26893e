"""`ccr rules`: the whole model, a class at a time."""

from __future__ import annotations

from dataclasses import dataclass

from ccr_ray.io.storage import Where
from ccr_ray.method.saved import load_model
from ccr_ray.report.concept_notes import WeightedConcept, marked_rules


@dataclass(frozen=True)
class ModelRules:
    rules: dict[str, list[WeightedConcept]]  # by class, the heaviest first
    biases: dict[str, float]
    erased: list[str]  # phrases that are erased from every embedding before it is scored
    names_doubtful: bool = False


def rules(model: Where) -> ModelRules:
    """Every non-zero weight. In a model without rules, that is every concept for every class."""
    loaded = load_model(model)
    biases = dict(zip(loaded.classes, loaded.bias.tolist(), strict=True))
    return ModelRules(marked_rules(loaded), biases, loaded.erased, loaded.names_doubtful)
