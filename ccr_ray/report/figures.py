"""A model's metrics as the terminal and the report list them, each with what it means."""

from __future__ import annotations

from collections.abc import Sequence

from ccr_ray.method.metrics import Metrics
from ccr_ray.sweep.objectives import OBJECTIVES

_MAIN = {  # Each has its format and its meaning.
    "accuracy": (".1%", "predictions that are right"),
    "ael": (".1f", "concepts found in an image, on average"),
    "empty_rate": (".1%", "the prediction is then only a guess"),
    "true_reasons": (".1%", "share of reasons (top 3 concepts) that labels confirm"),
    "named_share": (".1%", "the rest have no name, or one that the encoder may not know"),
    "text_drift": (".3f", "how far concepts moved from their text: 0 is none, 1.4 unrelated"),
}
_FURTHER = {
    "balanced_accuracy": (".1%", "accuracy if all classes were the same size"),
    "effective_concepts": (".1f", "concepts with a weight for a class, on average"),
    "calibration_error": (".3f", "mean gap between stated probability and accuracy"),
    "true_concepts": (".1%", "share of all found concepts that labels confirm"),
    "within_class_auroc": (".3f", "finding a concept among one class's images: 0.5 is chance"),
    "concept_f1": (".2f", "how well found concepts match their labels, 0 to 1"),
    "relevance": (".1%", "reasons that the relevance key lists for the class"),
    "readability": (".1%", "how often the reasons alone let a text model guess the prediction"),
}
MEANINGS = {name: meaning for name, (_, meaning) in (_MAIN | _FURTHER).items()}
_BY_CLASS = "baseline: the same concepts on any image of that class"


def figure_rows(samples: Sequence[Metrics], *, brief: bool = False) -> list[tuple[str, ...]]:
    """For each metric that was measured: its label, its value in each sample, and its meaning."""
    rows = []
    for name, (form, meaning) in (_MAIN if brief else _MAIN | _FURTHER).items():
        for field, label, words in (
            (name, OBJECTIVES[name].label, meaning),
            (f"{name}_by_class", "  from the class alone", _BY_CLASS),
        ):
            values = [getattr(metrics, field, None) for metrics in samples]
            if any(value is not None and (name, value) != ("named_share", 1) for value in values):
                rows.append((label, *("" if v is None else f"{v:{form}}" for v in values), words))
    return rows


def caveats(name: str, metrics: Metrics) -> list[str]:
    """What the figures of the sample `name` leave out or overstate."""
    said = {
        f"Classes left out of the figures because {name} has no image of them: "
        f"{metrics.absent_classes}.": metrics.absent_classes,
        f"Reasons in {name} that have no concept label, and so count as neither true nor false: "
        f"{metrics.unlabelled_reasons or 0:,}.": metrics.unlabelled_reasons,
        "Relevance is overstated, because the model's concept list grouped its phrases by class as "
        "the relevance key does.": metrics.key_was_prior,
    }
    return [words for words, applies in said.items() if applies]
