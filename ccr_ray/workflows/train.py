"""`ccr train`: one training."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ccr_ray.concepts.list_file import record_choice
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audit import log_warnings, new_model_folder, save_with_audit
from ccr_ray.evaluation.concept_labels import labelled_problem
from ccr_ray.evaluation.validation import validate_one
from ccr_ray.inputs.loading import default_recipe
from ccr_ray.io.lock import claimed_folder
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import replacing
from ccr_ray.method import config as configs
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.training import run_to_end, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.report.model_report import report_model


@dataclass(frozen=True)
class TrainResult:
    model: str  # its folder
    params: TrainConfig
    val: Metrics
    test: Metrics | None  # None where DATA has no test images
    names_doubtful: bool
    train_images: int
    val_images: int
    images_seen: int  # On a large data set, rules may be trained on only some of the images.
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
    concept_labels: Where | None = None,
    options: DataOptions | None = None,
    overwrite: bool = False,
) -> TrainResult:
    """Train `recipe`, with `settings` changed, and save the model in `out`.

    Without `concepts`, training chooses them. The default recipe is `grounded` if DATA has regions.
    """
    concepts = concepts or concept_labels  # Its columns are then the concepts.
    options = options or DataOptions()
    config = configs.recipe(recipe or default_recipe(data, concepts, options), **(settings or {}))
    options = replace(options, regions=config.regions)
    with claimed_folder(out) as claimed:
        folder = new_model_folder(claimed, overwrite=overwrite)
        problem = labelled_problem(data, concepts, concept_labels, options)
        images = TrainingSet.of(problem)
        training = start_training(images, problem.concepts, config, seed=options.seed)
        validated = validate_one(run_to_end(training), images, problem)
        model = validated.model
        log_warnings(model, validated.metrics)
        with replacing(folder) as new:
            audits = save_with_audit(
                model, problem.val, new, problem.references.labels, problem.train
            )
            if concepts is None:
                record_choice(model, new, replace=overwrite)
            test = assess(model, problem.test, problem.references)[0] if problem.test else None
            confusions = validated.outcome.confusions
            report_model(new, model, problem, audits=audits, test=test, confusions=confusions)
    return TrainResult(
        model=str(folder),
        params=model.params,
        val=validated.metrics,
        test=test,
        names_doubtful=model.names_doubtful,
        train_images=len(images),
        val_images=len(problem.val),
        images_seen=model.images_seen or len(images),
        train_images_per_second=training.images_per_second,
        encoder=problem.encoder.spec,
        notice=problem.encoder.notice,
    )
