"""`ccr train`: one training."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ccr_ray.concepts.automatic import concept_list_for
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audited_model import new_model_folder, save_with_audit
from ccr_ray.evaluation.validation import validate_one
from ccr_ray.inputs.loading import load_problem
from ccr_ray.io.storage import Where
from ccr_ray.method import config as configs
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.training import run_to_end, start_training
from ccr_ray.method.training_set import TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    model: str  # its folder
    params: TrainConfig
    val: Metrics
    test: Metrics | None  # None where DATA has no test images
    train_images_per_second: float
    encoder: str | None
    notice: str | None


def train(
    data: Where,
    *,
    concepts: Where | None = None,
    out: Where,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    options: DataOptions | None = None,
    overwrite: bool = False,
) -> TrainResult:
    """Train `recipe`, with `settings` changed, and save the model in `out`.

    Without `concepts` it finds some, and the recipe is then `rules` and not `default`.
    """
    options = options or DataOptions()
    config = configs.recipe(recipe or ("default" if concepts else "rules")).updated(settings or {})
    folder = new_model_folder(out, overwrite=overwrite)
    concepts = concepts or concept_list_for(data, folder, options, overwrite=overwrite)
    problem = load_problem(data, concepts, options)
    images = TrainingSet.of(problem)
    training = start_training(images, problem.concepts, config, seed=options.seed)
    validated = validate_one(run_to_end(training), images, problem)
    model, val = validated.model, validated.metrics
    if val.ael == 0:
        fix = "Give phrases that the images show" if config.length else "Lower `threshold`"
        log.warning("No concept is active on any validation image. %s.", fix)
    save_with_audit(model, problem.val, folder)
    return TrainResult(
        model=str(folder),
        params=model.params,
        val=val,
        test=assess(model, problem.test, problem.references)[0] if problem.test else None,
        train_images_per_second=training.images_per_second,
        encoder=problem.encoder.spec,
        notice=problem.encoder.notice,
    )
