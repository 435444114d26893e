"""The figures by which a model is judged."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

REASONS = 3  # an image's reasons are at most this many of its largest positive contributions
_CALIBRATION_BINS = 10

Confusions = list[tuple[int, int, int]]  # a label, a prediction, and how many images have both


def _cost(label: str, resolution: float = 0.001, **objective: Any) -> dict[str, Any]:
    """Marks a metric that a sweep can minimise. The keywords are those of `sweep.Objective`."""
    return {"label": label, "resolution": resolution, **objective}


def _gain(label: str) -> dict[str, Any]:
    return _cost(label, maximise=True)


@dataclass(frozen=True)
class Metrics:
    """Shares are in 0..1. A metric that cannot be computed is None."""

    accuracy: float = field(metadata=_gain("accuracy"))
    # Average explanation length: non-zero code entries per image.
    ael: float = field(
        metadata=_cost("concepts per image", 0.1, limit="max_concepts", reference=128)
    )
    asr: float  # ael / number of concepts
    # The mean distance of a concept from its anchor, and the largest.
    aced: float = field(metadata=_cost("deviation", limit="max_drift"))
    max_deviation: float
    # The mean distance of a concept from its phrase, weighted by how often it is active.
    text_drift: float = field(metadata=_cost("drift", limit="max_drift"))
    empty_rate: float = field(metadata=_cost("share of images with no concept"))
    # The mean recall of the classes that are present.
    balanced_accuracy: float = field(metadata=_gain("balanced accuracy"))
    top5_accuracy: float
    _: KW_ONLY
    # Non-zero weights per class.
    effective_concepts: float | None = field(
        default=None, metadata=_cost("concepts per class", 0.1, reference=4096)
    )
    # The share of reasons that the relevance key lists for the predicted class.
    relevance: float | None = field(default=None, metadata=_gain("relevance"))
    # The share of images whose predicted class a text model names from the reasons alone.
    readability: float | None = field(default=None, metadata=_gain("readability"))
    calibration_error: float | None = field(default=None, metadata=_cost("calibration error"))
    # The share of reasons, and of all listed concepts, that concept labels mark as present.
    true_reasons: float | None = field(default=None, metadata=_gain("true reasons"))
    true_concepts: float | None = field(default=None, metadata=_gain("true concepts"))
    # The same two for a model that knew only the class, from the labels of training images.
    true_reasons_by_class: float | None = None
    true_concepts_by_class: float | None = None
    unlabelled_reasons: int | None = None  # `true_reasons` leaves these out.
    # The chance that an image which shows a concept outscores one of its class which does not.
    within_class_auroc: float | None = field(default=None, metadata=_gain("within-class AUROC"))
    # The mean, over the concepts that have labels, of the F1 score of being listed.
    concept_f1: float | None = field(default=None, metadata=_gain("concept F1"))
    reasons_per_image: float | None = None
    # The share of reasons that have a name, and are not in `Model.unconfirmed`.
    named_share: float | None = field(default=None, metadata=_gain("reasons with a usable name"))
    key_was_prior: bool | None = None  # Training saw the relevance key, which inflates `relevance`.
    absent_classes: int | None = None  # They have no image here, so no figure above counts them.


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
