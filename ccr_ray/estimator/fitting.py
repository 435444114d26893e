"""Reads the estimator's `concepts`, and trains on every row instead of holding some out."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.data.concepts import ConceptList, distinct_concepts, read_concepts
from ccr_ray.data.phrase_lists import Phrase
from ccr_ray.estimator.images import PATH
from ccr_ray.estimator.labels import class_name_of
from ccr_ray.evaluation.validation import FEW_IMAGES, folds_of
from ccr_ray.io.storage import Location
from ccr_ray.method.calibration import calibrate, with_class_statistics
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.crops import with_crops
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)

CONCEPTS = Location("`concepts`")  # its name in messages
_FOLDS = 4


def concept_list(given: Any) -> ConceptList:
    """From a file, a list of phrases, or a mapping from class to phrases."""
    if isinstance(given, PATH):
        return read_concepts(given)
    if not isinstance(given, Mapping):
        return distinct_concepts(CONCEPTS, _phrases(given, ""))
    by_class = (_phrases(given[key], f"class {key!r}, ", class_name_of(key)) for key in given)
    return distinct_concepts(CONCEPTS, (phrase for own in by_class for phrase in own))


def _phrases(given: Any, place: str, *classes: str) -> list[Phrase]:
    many = isinstance(given, Iterable) and not isinstance(given, str)
    if many and iter(given) is given:
        raise InputError("`concepts` holds an iterator, which only one fit can read. Give a list.")
    items = [*(sorted(given, key=str) if isinstance(given, set) else given)] if many else [given]
    for at, item in enumerate(items):
        if not isinstance(item, str):
            raise InputError(
                f"`concepts`, {place}item {at}: {item!r:.40} is not a phrase. Give a list of "
                "phrases, a dict from each class to its phrases, or a file."
            )
    return [Phrase(f"{place}item {at}", str(item), classes) for at, item in enumerate(items)]


def fit_calibrated(problem: Problem, config: TrainConfig, seed: int) -> Model:
    """Train on every row. Calibrate by cross-validation, until enough rows have been held out."""
    data = TrainingSet.of(problem)
    model = with_class_statistics(fit(data, problem.concepts, config, seed=seed), data)
    held_out = []
    for rest, fold in folds_of(data, problem, _FOLDS, seed):
        # Skip rows whose class this fold cannot learn: the full model can.
        learned = np.unique(rest.rows.y)
        fold = fold.take(np.flatnonzero(np.isin(fold.y, learned)))
        if len(learned) > 1 and len(fold):
            other = fit(rest, problem.concepts, model.params, seed=seed)
            held_out.append((with_class_statistics(other, rest), fold))
        if sum(len(rows) for _, rows in held_out) >= FEW_IMAGES:
            break
    if held_out:
        fitted = calibrate(held_out)
        model = replace(model, temperature=fitted.temperature, novelty_limit=fitted.novelty_limit)
    else:
        log.warning("No class has two different rows, so the probabilities are not calibrated.")
    return with_crops(model, problem.images).to("cpu")
