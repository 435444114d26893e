"""What every baseline is: features of an embedding, then a linear head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

import torch
from torch import nn

from ccr_ray.baselines.head import Head
from ccr_ray.core.problem import Rows
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.truth import ConceptTally

Settings = Mapping[str, float | None]

_L1_SHARE, _STRENGTHS, _BISECTIONS = 0.99, (1e-6, 1e-1), 6


@dataclass(frozen=True)
class Classifier:
    features: nn.Module  # takes unit embeddings, and gives a dense or a sparse matrix
    head: Head
    # The name of each feature, where those are concepts. One that is above zero is present.
    concepts: tuple[str, ...] | None = None

    def cpu(self) -> Classifier:
        return Classifier(self.features.cpu(), self.head.cpu(), self.concepts)


class Baseline(Protocol):
    """Making one does the work that all of its fits share."""

    def candidates(self, count: int) -> list[Settings]:
        """At most `count` settings to try on validation."""

    def fit(self, settings: Settings, seed: int) -> Classifier: ...


def classify(
    classifiers: Sequence[Classifier], rows: Rows, tally: ConceptTally | None = None
) -> list[tuple[Outcome, float | None]]:
    """Each one's predictions, and its mean number of active concepts if it has concepts.

    Features that neighbours in the list share are computed once. `tally` counts the first one's.
    """
    device = classifiers[0].head.bias.device
    parts: list[list[Outcome]] = [[] for _ in classifiers]
    active = [0] * len(classifiers)
    for part in map(rows.take, chunks(len(rows))):
        x, labels = as_tensor(part.x).to(device, torch.float32), as_tensor(part.y).to(device)
        for function, group in groupby(enumerate(classifiers), lambda pair: pair[1].features):
            features = function(x).to_dense()
            for at, classifier in group:
                logits, contributions = classifier.head(features), None
                if classifier.concepts is not None:
                    weights = classifier.head.weights.T[logits.argmax(dim=1)]
                    contributions = features.clamp_min(0) * weights
                outcome = Outcome.of(logits, labels, contributions)
                parts[at].append(outcome)
                active[at] += int(features.count_nonzero())
                if tally and at == 0 and classifier.concepts and outcome.reasons is not None:
                    tally.add(classifier.concepts, part, features, features > 0, outcome.reasons)
    return [
        (Outcome.joined(outcomes), None if classifier.concepts is None else count / len(rows))
        for classifier, outcomes, count in zip(classifiers, parts, active, strict=True)
    ]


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
