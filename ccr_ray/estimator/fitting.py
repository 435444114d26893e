"""Training on every row, where `ccr train` would set some aside to validate."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np

from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.validation import FEW_IMAGES, folds_of
from ccr_ray.method.calibration import calibrate, with_class_statistics
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.crops import with_crops
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)

_FOLDS = 4


def fit_calibrated(problem: Problem, config: TrainConfig, seed: int) -> Model:
    """A model of all of train, calibrated on as many folds as it takes to hold out enough rows."""
    data = TrainingSet.of(problem)
    model = with_class_statistics(fit(data, problem.concepts, config, seed=seed), data)
    held_out = []
    for rest, fold in folds_of(data, problem, _FOLDS, seed):
        # A row whose class has no other says nothing of how often the full model is right.
        learnt = np.unique(rest.rows.y)
        fold = fold.take(np.flatnonzero(np.isin(fold.y, learnt)))
        if len(learnt) > 1 and len(fold):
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
