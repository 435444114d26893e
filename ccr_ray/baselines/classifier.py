"""What every baseline is: features of an embedding, then a linear head."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

import torch
from torch import Tensor

from ccr_ray.baselines.head import Head
from ccr_ray.core.problem import Rows
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import as_tensor, chunks

Settings = Mapping[str, float | None]

_L1_SHARE, _STRENGTHS, _BISECTIONS = 0.99, (1e-6, 1e-1), 6


@dataclass(frozen=True)
class Classifier:
    features: Callable[[Tensor], Tensor]  # of unit embeddings; dense or sparse
    head: Head
    concepts: Tensor | None = None  # which concept each feature is, where the features are concepts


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
            dense = features.to_dense()
            count = int(dense.count_nonzero())
            for at, classifier in group:
                active[at] += count
                parts[at].append(_outcome(classifier, classifier.head(features), dense, labels))
    return [
        (Outcome.joined(outcomes), count / len(rows) if classifier.concepts is not None else None)
        for classifier, outcomes, count in zip(classifiers, parts, active, strict=True)
    ]


def _outcome(classifier: Classifier, logits: Tensor, features: Tensor, labels: Tensor) -> Outcome:
    if classifier.concepts is None or not len(classifier.concepts):
        return Outcome.of(logits, labels)
    outcome = Outcome.of(logits, labels, features * classifier.head.weights.T[logits.argmax(dim=1)])
    places = outcome.reasons
    assert places is not None
    return replace(outcome, reasons=torch.where(places >= 0, classifier.concepts[places], -1))


def at_effective_concepts(
    baseline: Baseline, settings: Settings, seed: int, count: int
) -> Classifier:
    """With `count` non-zero weights a class on average, as VLG-CBM compares concept models.

    The strongest L1 penalty that leaves enough is found by bisection. The smallest weights then go.
    """

    def fitted(strength: float) -> Classifier:
        return baseline.fit({**settings, "strength": strength, "l1_share": _L1_SHARE}, seed)

    (weak, strong), kept = _STRENGTHS, None
    for _ in range(_BISECTIONS):
        middle = (weak * strong) ** 0.5
        if (classifier := fitted(middle)).head.weights_per_class >= count:
            weak, kept = middle, classifier
        else:
            strong = middle
    kept = kept or fitted(weak)
    weights, bias = kept.head.weights, kept.head.bias
    largest = weights.abs().flatten().topk(min(count * len(bias), weights.numel())).indices
    pruned = torch.zeros_like(weights).put_(largest, weights.take(largest))
    return replace(kept, head=Head(pruned, bias))


def log_grid(low: float, high: float, count: int) -> list[float]:
    """The middles of `count` equal parts of a range, on a logarithmic scale.

    >>> log_grid(1, 10_000, 2)
    [10.0, 1000.0]
    """
    return [float(f"{low * (high / low) ** ((i + 0.5) / count):.3g}") for i in range(count)]
