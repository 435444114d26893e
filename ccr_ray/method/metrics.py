"""The figures by which a model is judged."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

REASONS = 3  # an image's reasons are at most this many of its largest positive contributions
_CALIBRATION_BINS = 10

Confusions = list[tuple[int, int, int]]  # a label, a prediction, and how many images have both


def _goal(label: str, resolution: float, **goal: Any) -> dict[str, Any]:
    """Marks a metric that a search space may name. The keywords are those of `sweep.Objective`."""
    return {"label": label, "resolution": resolution, **goal}


@dataclass(frozen=True)
class Metrics:
    """Shares are in 0..1. A metric that cannot be computed is None."""

    accuracy: float = field(metadata=_goal("accuracy", 0.001, maximise=True))
    # Average explanation length: non-zero code entries per image.
    ael: float = field(
        metadata=_goal("concepts per image", 0.1, limit="max_concepts", reference=128)
    )
    asr: float  # ael / number of concepts
    # The mean distance of a concept from its anchor, and the largest.
    aced: float = field(metadata=_goal("deviation", 0.001, limit="max_drift"))
    max_deviation: float
    # The mean distance of a concept from its phrase, weighted by how often it is active.
    text_drift: float = field(metadata=_goal("drift", 0.001, limit="max_drift"))
    empty_rate: float = field(metadata=_goal("share of images with no concept", 0.001))
    # The mean recall of the classes that are present.
    balanced_accuracy: float = field(metadata=_goal("balanced accuracy", 0.001, maximise=True))
    top5_accuracy: float
    # Non-zero weights per class.
    effective_concepts: float | None = field(
        default=None, kw_only=True, metadata=_goal("concepts per class", 0.1, reference=4096)
    )
    # The share of reasons that the relevance key lists for the predicted class.
    relevance: float | None = field(
        default=None, kw_only=True, metadata=_goal("relevance", 0.001, maximise=True)
    )
    # The share of images whose predicted class a text model names from the reasons alone.
    readability: float | None = field(
        default=None, kw_only=True, metadata=_goal("readability", 0.001, maximise=True)
    )
    calibration_error: float | None = field(
        default=None, kw_only=True, metadata=_goal("calibration error", 0.001)
    )
    # Of the reasons, and of all listed concepts, the share that concept labels mark as present.
    true_reasons: float | None = field(
        default=None, kw_only=True, metadata=_goal("true reasons", 0.001, maximise=True)
    )
    true_concepts: float | None = field(
        default=None, kw_only=True, metadata=_goal("true concepts", 0.001, maximise=True)
    )
    # The same two for a model that knew only the class, from the labels of training images.
    true_reasons_by_class: float | None = field(default=None, kw_only=True)
    true_concepts_by_class: float | None = field(default=None, kw_only=True)
    # The reasons that have no label, which `true_reasons` leaves out.
    unlabelled_reasons: int | None = field(default=None, kw_only=True)
    # The chance that an image which shows a concept outscores one of its class which does not.
    within_class_auroc: float | None = field(
        default=None, kw_only=True, metadata=_goal("within-class AUROC", 0.001, maximise=True)
    )
    # The mean, over the concepts that have labels, of the F1 score of being listed.
    concept_f1: float | None = field(
        default=None, kw_only=True, metadata=_goal("concept F1", 0.001, maximise=True)
    )
    reasons_per_image: float | None = field(default=None, kw_only=True)
    # The share of reasons that have a name, and are not in `Model.unconfirmed`.
    named_share: float | None = field(
        default=None, kw_only=True, metadata=_goal("share of named reasons", 0.001, maximise=True)
    )
    # Whether the model was trained with the key as its prior, which flatters `relevance`.
    key_was_prior: bool | None = field(default=None, kw_only=True)
    # Classes with no image here, which every figure above leaves out.
    absent_classes: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Outcome:
    """What a classifier did with each labelled image."""

    labels: Tensor
    predictions: Tensor
    in_top5: Tensor
    confidences: Tensor | None = None  # the probability of each prediction
    reasons: Tensor | None = None  # images x REASONS concepts, and −1 past an image's last

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, contributions: Tensor | None = None) -> Outcome:
        """`contributions` are those to the predicted class, images x concepts."""
        top = logits.topk(min(5, logits.shape[1]), dim=1).indices
        return cls(
            labels,
            logits.argmax(dim=1),
            (top == labels[:, None]).any(dim=1),
            logits.softmax(dim=1).amax(dim=1),
            None if contributions is None else reasons_of(contributions),
        )

    @classmethod
    def joined(cls, parts: list[Outcome]) -> Outcome:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else torch.cat(c).cpu() for c in columns]
        return cls(*joined)

    @property
    def calibration_error(self) -> float | None:
        """The expected gap between confidence and accuracy, over bins of equal count."""
        if self.confidences is None:
            return None
        gaps = (self.confidences.double() - self.correct.double())[self.confidences.argsort()]
        bins = gaps.tensor_split(_CALIBRATION_BINS)
        return sum(abs(gap.sum().item()) for gap in bins) / len(gaps)

    @property
    def confusions(self) -> Confusions:
        """The cells of the confusion matrix that are not zero, the largest first."""
        pairs = Counter(zip(self.labels.tolist(), self.predictions.tolist(), strict=True))
        return [(*pair, images) for pair, images in pairs.most_common()]

    @property
    def correct(self) -> Tensor:
        return self.predictions == self.labels

    @property
    def accuracy(self) -> float:
        return self.correct.double().mean().item()

    @property
    def top5_accuracy(self) -> float:
        return self.in_top5.double().mean().item()

    @property
    def balanced_accuracy(self) -> float:
        return self.recalls().nanmean().item()

    def recalls(self, classes: int = 0) -> Tensor:
        """Each class's share of right predictions, and NaN for a class with no images."""
        right = torch.bincount(self.labels, self.correct.double(), minlength=classes)
        return right / torch.bincount(self.labels, minlength=classes)


def reasons_of(contributions: Tensor) -> Tensor:
    """Images x REASONS, however few concepts there are."""
    missing = max(0, REASONS - contributions.shape[1])
    top = (pad(contributions, (0, missing)) if missing else contributions).topk(REASONS, dim=1)
    return torch.where(top.values > 0, top.indices, -1)


def weighted_drift(drifts: Tensor, firings: Tensor) -> float:
    """Their mean weighted by `firings`, and unweighted where no concept ever fires."""
    weights = firings.double() if firings.any() else torch.ones_like(drifts)
    return (drifts @ weights / weights.sum()).item()


def distances(first: Tensor, second: Tensor) -> Tensor:
    """The distance between each pair of rows."""
    return (first - second).norm(dim=1).double()
