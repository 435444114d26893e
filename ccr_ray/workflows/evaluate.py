"""`ccr evaluate`: a saved model's metrics on labelled DATA."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs.for_model import check_split, in_model_classes, joined, open_for, parts_of
from ccr_ray.inputs.references import load_references
from ccr_ray.io.storage import Where
from ccr_ray.method.assessment import assess
from ccr_ray.method.devices import best_device
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import load_model
from ccr_ray.method.truth import class_rates


@dataclass(frozen=True)
class Evaluation(Metrics):
    split: str
    images: int
    notice: str | None


def evaluate(
    model: Where,
    data: Where,
    *,
    split: str | None = None,
    concept_labels: Where | None = None,
    options: DataOptions | None = None,
) -> Evaluation:
    """Labels match the model's classes by name. The default is the test split, or all images."""
    check_split(split)
    loaded = load_model(model)
    options = options or DataOptions()
    references = load_references(loaded.concepts, loaded.classes, options)
    table = (
        None
        if concept_labels is None
        else read_label_table(concept_labels, loaded.concepts, options, ignore_unknown=True)
    )
    embedded = open_for(loaded, data, options)
    parts = parts_of(loaded, embedded, split, labelled=True)
    rows = in_model_classes(loaded, embedded.classes, joined(parts))
    if table is not None:
        labels, train = (
            table.on(embedded.splits.values(), embedded.images),
            embedded.splits.get("train"),
        )
        rates = None
        if train is not None and (train.y != UNLABELLED).any():
            rates = class_rates(
                labels, in_model_classes(loaded, embedded.classes, train), len(loaded.classes)
            )
        references = dataclasses.replace(references, labels=labels, class_rates=rates)
    metrics = dataclasses.asdict(assess(loaded.to(best_device()), rows, references)[0])
    name = split or ("test" if parts[0].split == "test" else "all")
    return Evaluation(**metrics, split=name, images=len(rows), notice=loaded.encoder.notice)
