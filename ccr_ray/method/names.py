"""Whether a concept's name is evidence of what the model found.

It is not where the encoder does not know the field, unless concept labels confirm it, and it is not
where labels show the concept to be no better than chance.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.model import Model
from ccr_ray.method.sample import SAMPLE_SIZE, Labels, Sample
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.truth import within_class_auroc

# An encoder does not know a field if both hold: general phrases score nearly the same on all its
# images, and the class names classify them far worse than the class means do. The first alone is
# true of any narrow field, and the second of classes named "batch 1" and "batch 2".
_VARYING = 0.25  # of the variance in phrases' scores, that is between images
_NAMES_WORK = 0.8  # of the accuracy of the class means
_USEFUL_AUROC = 0.7


def knows_field(sample: Sample, concepts: Concepts) -> bool:
    """Whether the encoder's words tell these images apart. With no encoder, only labels can say."""
    if concepts.background is None or sample.data.class_vectors is None:
        labels = Labels.of(concepts.labels, sample, list(concepts.names)).first(SAMPLE_SIZE)
        scores = sample.data.rows.x[labels.rows] @ concepts.vectors[labels.columns].T
        found = [auroc for auroc, _ in _aurocs(labels, scores).values()]
        return not found or bool(np.mean(found) >= _USEFUL_AUROC)

    def centred(vectors: Tensor) -> Tensor:
        return normalize(vectors - vectors.mean(dim=0))

    def accuracy(cosines: Tensor) -> Tensor:
        return sample.balanced_mean((cosines.argmax(dim=1) == sample.y).float())

    x = sample.data.x[as_tensor(sample.rows)].float()
    general = x @ centred(x.new_tensor(concepts.background)).T
    general -= general.mean(dim=1, keepdim=True)
    varies = general.var(dim=0, correction=0).mean() >= _VARYING * general.square().mean()
    x = x - sample.balanced_mean(x)
    means = sample.class_means(x)
    others = normalize(means[sample.y] * sample.counts[sample.y, None] - x)  # of the image's class
    by_mean = (x @ normalize(means).T).scatter(1, sample.y[:, None], (x * others).sum(1, True))
    by_name = x @ centred(x.new_tensor(sample.data.class_vectors)).T
    return bool(varies or accuracy(by_name) >= _NAMES_WORK * accuracy(by_mean))


def with_unconfirmed(
    model: Model, labels: Labels, scores: NDArray[np.float32], *, field_known: bool
) -> Model:
    """`scores` are those of `labels`, each from a fit that did not see that label."""
    trusted = {name: field_known or name in model.patterns for name in model.concepts}
    for column, (auroc, margin) in _aurocs(labels, scores).items():
        if auroc + margin < _USEFUL_AUROC:
            trusted[model.concepts[column]] = False
        elif auroc >= max(0.5 + margin, _USEFUL_AUROC):
            trusted[model.concepts[column]] = True
    doubted = [name for name, trust in trusted.items() if not trust]
    return replace(model, unconfirmed=doubted, names_doubtful=not field_known)


def with_verdict(model: Model) -> Model:
    """Once its weights are known: names are doubtful if most of those in use are unconfirmed."""
    used = (name for name, use in zip(model.concepts, model.in_use.tolist(), strict=True) if use)
    marks = [name in model.unconfirmed for name in used if model.has_name(name)]
    return replace(model, names_doubtful=2 * sum(marks) > len(marks)) if marks else model


def judged_dense(model: Model, sample: Sample, concepts: Concepts) -> Model:
    """For a model that learned nothing from concept labels, so that all of them can check it."""
    labels = Labels.of(concepts.labels, sample, model.concepts).first(SAMPLE_SIZE)
    scores = model.scores(sample.data.rows.take(labels.rows))[:, labels.columns].cpu().numpy()
    known = knows_field(sample, concepts)
    return with_verdict(with_unconfirmed(model, labels, scores, field_known=known))


def _aurocs(labels: Labels, scores: NDArray[np.float32]) -> dict[int, tuple[float, float]]:
    """For each concept with both yeses and noes: its AUROC, and its one-sided 95% margin."""
    found = {}
    for at, column in enumerate(labels.columns.tolist()):
        known = labels.known[:, at]
        shown = labels.shown[known, at]
        auroc = within_class_auroc(scores[known, at], shown, np.zeros(len(shown), np.int64))
        if auroc is not None:
            pairs = int(shown.sum()) * int((~shown).sum())
            found[column] = auroc, 1.645 * math.sqrt((len(shown) + 1) / (12 * pairs))
    return found
