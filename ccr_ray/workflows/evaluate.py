"""`ccr evaluate`: a saved model's metrics on labelled DATA."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Rows
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.inputs.for_model import (
    check_split,
    in_model_classes,
    open_for,
    rows_by_split,
    unseen_rows,
)
from ccr_ray.inputs.references import load_references
from ccr_ray.io.storage import Where
from ccr_ray.method.assessment import assess
from ccr_ray.method.devices import best_device
from ccr_ray.method.interventions import Intervention, intervention_curve
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import load_model
from ccr_ray.method.truth import ConceptScore, by_concept, class_rates


@dataclass(frozen=True)
class Evaluation(Metrics):
    split: str
    images: int
    notice: str | None
    # With concept labels:
    interventions: list[Intervention] | None
    by_concept: dict[str, ConceptScore] | None


def evaluate(
    model: Where,
    data: Where,
    *,
    split: str | None = None,
    concept_labels: Where | None = None,
    options: DataOptions | None = None,
) -> Evaluation:
    """Measure the model on `split`. Labels match its classes by name.

    The default is the test split, or else all images, without those that the model learned from.
    """
    check_split(split)
    loaded, options = load_model(model), options or DataOptions()
    references, table = load_references(loaded.concepts, loaded.classes, options), None
    if concept_labels is not None:
        table = read_label_table(
            concept_labels, loaded.concepts, options, ignore_unknown=True, classes=loaded.classes
        )
    embedded = open_for(
        loaded, data, replace(options, concept_labels=concept_labels), labelled=True
    )
    if split is None:
        split, rows = unseen_rows(loaded, embedded)
    else:
        rows = Rows.joined(rows_by_split(loaded, embedded, split, labelled=True).values())
    rows = in_model_classes(loaded, embedded.classes, rows)
    labels = table.on(embedded.splits.values(), embedded.images) if table else None
    train, rates = embedded.splits.get("train"), None
    if labels and train and train.has_labels:
        train = in_model_classes(loaded, embedded.classes, train)
        # The baseline that guesses concepts from the class must not learn from scored images.
        others = train.take(np.flatnonzero(~np.isin(train.positions, rows.positions)))
        rates = class_rates(labels, others or train, len(loaded.classes))
    loaded = loaded.to(best_device())
    metrics, _ = assess(loaded, rows, replace(references, labels=labels, class_rates=rates))
    return Evaluation(
        **vars(metrics),
        split=split,
        images=len(rows),
        notice=loaded.encoder.notice,
        interventions=intervention_curve(loaded, rows, labels) if labels else None,
        by_concept=by_concept(loaded, rows, labels) if labels else None,
    )
