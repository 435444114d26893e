"""The figures by which a model is judged."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Metrics:
    accuracy: float  # 0..1
    ael: float  # average explanation length: non-zero code entries per image
    asr: float  # ael / number of concepts
    aced: float  # mean distance of a concept from its anchor
    max_deviation: float  # the largest such distance
    text_drift: float  # mean distance of a concept from its phrase, weighted by how often it fires
    empty_rate: float  # share of images with no active concept
    balanced_accuracy: float  # mean recall over the classes that are present
    top5_accuracy: float


@dataclass(frozen=True)
class Outcome:
    """What a classifier did with each labelled image."""

    labels: Tensor
    predictions: Tensor
    in_top5: Tensor

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> Outcome:
        top = logits.topk(min(5, logits.shape[1]), dim=1).indices
        return cls(labels, logits.argmax(dim=1), (top == labels[:, None]).any(dim=1))

    @classmethod
    def joined(cls, parts: list[Outcome]) -> Outcome:
        return cls(
            torch.cat([part.labels for part in parts]).cpu(),
            torch.cat([part.predictions for part in parts]).cpu(),
            torch.cat([part.in_top5 for part in parts]).cpu(),
        )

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
        """Each class's share of right answers, and NaN for a class with no images."""
        right = torch.bincount(self.labels, self.correct.double(), minlength=classes)
        return right / torch.bincount(self.labels, minlength=classes)


def weighted_drift(concepts: Tensor, texts: Tensor, firings: Tensor) -> float:
    """Mean ‖d_i − t_i‖ weighted by `firings`, and unweighted where no concept ever fires."""
    drifts = distances(concepts, texts)
    weights = firings.double() if firings.any() else torch.ones_like(drifts)
    return (drifts @ weights / weights.sum()).item()


def distances(first: Tensor, second: Tensor) -> Tensor:
    """The distance between each pair of rows."""
    return (first - second).norm(dim=1).double()
