"""What every baseline is: features of an embedding, then a linear head."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import torch
from torch import Tensor

from ccr_ray.baselines.head import Head
from ccr_ray.core.problem import Rows
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import as_tensor, chunks

Settings = Mapping[str, float | None]


@dataclass(frozen=True)
class Classifier:
    features: Callable[[Tensor], Tensor]  # of unit embeddings; dense or sparse
    head: Head
    uses_concepts: bool


class Baseline(Protocol):
    """Making one does the work that all of its fits share."""

    def candidates(self, count: int) -> list[Settings]:
        """At most `count` settings to try on validation."""

    def fit(self, settings: Settings, seed: int) -> Classifier: ...


def classify(classifiers: Sequence[Classifier], rows: Rows) -> list[tuple[Outcome, float | None]]:
    """What each did with the rows, and its mean number of active concepts if it has concepts.

    Features that neighbours in the list share are computed once.
    """
    device = classifiers[0].head.bias.device
    parts: list[list[Outcome]] = [[] for _ in classifiers]
    active = [0] * len(classifiers)
    for part in chunks(len(rows)):
        x = as_tensor(rows.x[part]).to(device, torch.float32)
        labels = as_tensor(rows.y[part]).to(device)
        for function, group in groupby(enumerate(classifiers), lambda pair: pair[1].features):
            features = function(x)
            count = int(features.to_dense().count_nonzero())
            for at, classifier in group:
                active[at] += count
                parts[at].append(Outcome.of(classifier.head(features), labels))
    return [
        (Outcome.joined(outcomes), count / len(rows) if classifier.uses_concepts else None)
        for classifier, outcomes, count in zip(classifiers, parts, active, strict=True)
    ]


def log_grid(low: float, high: float, count: int) -> list[float]:
    """The middles of `count` equal parts of a range, on a logarithmic scale.

    >>> log_grid(1, 10_000, 2)
    [10.0, 1000.0]
    """
    return [float(f"{low * (high / low) ** ((i + 0.5) / count):.3g}") for i in range(count)]
