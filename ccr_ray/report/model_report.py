"""Writes `report.html`: one file that holds its own data, style and script."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ccr_ray.core.problem import Problem
from ccr_ray.data.inspection import embedding_warnings
from ccr_ray.evaluation.audit import ConceptAudit, audit_concepts
from ccr_ray.evaluation.intervals import Share
from ccr_ray.evaluation.spot_check import TrueReasons
from ccr_ray.io.formats import plain
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.explanation import CAUTIONS, NAMES_DOUBTFUL
from ccr_ray.method.interventions import intervention_curve
from ccr_ray.method.metrics import REASONS, Confusions, Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.report.figures import MEANINGS, caveats, figure_rows
from ccr_ray.report.gallery import Gallery
from ccr_ray.report.overview import LEAST_WEIGHT, overview_of
from ccr_ray.report.templating import templates
from ccr_ray.sweep.folder import REPORT

_LONGEST_NAME = 160  # With 5,000 concepts, this keeps the file small whatever their phrases.
_IMAGES_PER_BIN, _MOST_BINS = 20, 5  # of the calibration
_MOST_CONFUSED = 12


@dataclass(frozen=True)
class ImageSet:
    """Some images, and the model's figures on them."""

    name: str
    images: int
    metrics: Metrics

    @property
    def accuracy(self) -> Share:
        return Share.of(self.metrics.accuracy, self.images)

    @property
    def labelled_reasons(self) -> int:
        reasons = round((self.metrics.reasons_per_image or 0) * self.images)
        return reasons - (self.metrics.unlabelled_reasons or 0)


def report_model(
    folder: Location,
    model: Model,
    problem: Problem,
    *,
    audits: Sequence[ConceptAudit] | None = None,
    test: Metrics | None = None,
    confusions: Confusions | None = None,
    spot_check: TrueReasons | None = None,
    chosen_on: ImageSet | None = None,
    sweep: Mapping[str, Any] | None = None,
) -> Location:
    """Write the report of `model`, on `problem`'s validation and training images, in `folder`.

    `test` is shown if it is given, and never measured here. Give `confusions` if cross-validation
    made held-out predictions beyond those of the validation images.
    """
    model, val, labels = model.to("cpu"), problem.val, problem.references.labels
    metrics, outcome = assess(model, val, problem.references)
    samples = [chosen_on or ImageSet("validation", len(val), metrics)]
    if test and problem.test:
        samples.append(ImageSet("test", len(problem.test), test))
    audits = audits or audit_concepts(model, val, labels, problem.train)
    # Only a sweep takes long enough to justify loading the encoder for maps.
    overview = overview_of(
        model, Gallery(model, problem), outcome, audits, may_embed=sweep is not None
    )
    confusions = confusions or outcome.confusions
    data = {
        "classes": [_short(name) for name in model.classes],
        "concepts": [_short(name) for name in model.concepts],
        "overview": overview,
        "confusions": _most_confused(confusions),
        "interventions": intervention_curve(model, val, labels) if labels else [],
        "least_weight": LEAST_WEIGHT,
        "takes_regions": model.takes_regions,
        "most_reasons": REASONS,
        "cautions": CAUTIONS,
    }
    splits = {"train": problem.train, "val": val, "test": problem.test}
    duplicates = embedding_warnings({k: v for k, v in splits.items() if v}, problem.images.name)
    page = templates().get_template("report.html")
    html = page.render(
        name=folder.name,
        model=model,
        overview=overview,
        samples=samples,
        sweep=sweep,
        spot_check=spot_check,
        doubt=model.names_doubtful and NAMES_DOUBTFUL,
        warnings=[*model.warnings, *duplicates],
        validation=len(val),
        has_labels=labels is not None,
        labelled=int(np.isin(val.positions, labels.positions).sum()) if labels else 0,
        errors=int((~outcome.correct).sum()),
        predictions=sum(images for *_, images in confusions),
        mistaken=sum(images for label, given, images in confusions if label != given),
        figures=figure_rows([sample.metrics for sample in samples]),
        meanings=MEANINGS,
        caveats=dict.fromkeys(c for s in samples for c in caveats(f"the {s.name} set", s.metrics)),
        reliability=_reliability(outcome),
        marks=Counter(doubt.mark for page in overview.pages for doubt in page.doubts),
        best_regions=BEST_REGIONS,
        data=_rounded(plain(data)),
    )
    (folder / REPORT).write_bytes(html.encode(errors="replace"))
    return folder / REPORT


def _most_confused(confusions: Confusions) -> list[tuple[int, int, int, int]]:
    """The largest confusions, each with the number of images that have its label."""
    sizes: Counter[int] = Counter()
    for label, _, images in confusions:
        sizes[label] += images
    return [(*cell, sizes[cell[0]]) for cell in confusions if cell[0] != cell[1]][:_MOST_CONFUSED]


def _reliability(outcome: Outcome) -> list[tuple[float, Share]]:
    """The mean stated probability and the share that is right, in bins of equal count."""
    stated, right = outcome.confidences, outcome.correct.double()
    assert stated is not None
    bins = min(_MOST_BINS, max(1, len(right) // _IMAGES_PER_BIN))
    return [
        (stated[rows].mean().item(), Share.of(right[rows].mean().item(), len(rows)))
        for rows in stated.argsort().tensor_split(bins)
    ]


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
