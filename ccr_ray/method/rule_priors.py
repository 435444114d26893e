"""Which concepts may enter each class's rule. Every matrix here is concepts x classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.initialization import score_spreads
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

_NAME_WEIGHT = 2.0  # of a phrase's likeness to the class's name, against 1 for the images
_NAME_TRUSTED = 0.4  # the correlation with the images from which a name counts in full
_SHARED_PENALTY = 0.9  # for a phrase that suits other classes as well
_WRITTEN_FOR = 2.0  # added to the affinity of a phrase that the list puts under the class
_LEAST_SHARE = 0.1  # of a class's images, that must show a phrase
_NEEDED, _NEEDED_PRIOR = 0.08, 0.3  # the share of a class that keeps a weak candidate; its prior
_LEAST_LIFT = 0.45  # as a share of the class's highest
_ECHO = 0.75  # the correlation within classes from which a concept adds nothing to better ones
_WEAKER_FIT = 0.8  # A phrase that fits a class under this share of another is clearly worse.
_PREFERENCE = 1.5  # how fast the prior falls with the affinity
_LEAST_PRIOR = 0.1  # Weaker candidates are left out, so a rule may be short.


def rule_priors(data: TrainingSet, concepts: Concepts, cuts: Tensor, size: int) -> Tensor:
    """Up to `size` candidates a class, each with a prior in (0, 1]. The others have 0.

    Candidates are chosen before any refinement, so that a concept is in a rule for what its phrase
    detects and not for what training could bend it to.
    """
    texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
    lifts = texts @ data.class_offsets.T  # a class's mean score less the mean of all images
    affinity = _affinity(data, texts, lifts)
    written_for, fixed, forbidden = (
        class_mask(by_class, concepts.names, data.classes).to(data.device)
        for by_class in (
            concepts.constraints.written_for,
            concepts.constraints.fixed,
            concepts.constraints.forbidden,
        )
    )
    shares = _shares_showing(data, texts, cuts).masked_fill(forbidden, -1)
    # Every class gets a rule, from its best phrases if none is good.
    seen = shares >= shares.amax(dim=0).clamp(0, _LEAST_SHARE)
    highest = lifts.masked_fill(~seen, -torch.inf).amax(dim=0)
    seen &= (lifts >= torch.minimum(_LEAST_LIFT * highest, highest)) & (data.counts > 0)
    affinity = (affinity + _WRITTEN_FOR * written_for).masked_fill(~seen, -torch.inf)

    top = affinity.topk(min(size, len(texts)), dim=0)
    # A place that no candidate fills repeats the first, so that it can be no better than that.
    ranked = torch.where(top.values.isfinite(), top.indices, top.indices[:1])
    values = top.values.masked_fill(_echoes(data, texts, ranked), -torch.inf)
    priors = (_PREFERENCE * (values - values.amax(dim=0))).exp().nan_to_num(0.0)
    # A weak candidate stays only for the images of its class that better ones leave unexplained.
    shown = shares.gather(0, ranked) * (priors > 0)
    unexplained = torch.cat([torch.ones_like(shown[:1]), 1 - shown[:-1]]).cumprod(dim=0)
    needed = shown * unexplained >= _NEEDED
    priors = torch.where(needed, priors.clamp_min(_NEEDED_PRIOR), priors * (priors >= _LEAST_PRIOR))
    chosen = torch.zeros_like(lifts).scatter(0, top.indices, priors)
    return torch.where(fixed.any(dim=0), fixed.float(), chosen)


def _shares_showing(data: TrainingSet, texts: Tensor, cuts: Tensor) -> Tensor:
    """The share of each class's images that pass each cut, taking a class's cosines as normal."""
    spreads = score_spreads(data.residual_sample @ texts.T)
    means = texts @ (data.class_offsets + data.mean).T
    shares: Tensor = torch.special.ndtr((means - cuts[:, None]) / spreads[:, None])
    return shares


def _affinity(data: TrainingSet, texts: Tensor, lifts: Tensor) -> Tensor:
    """How well each phrase suits each class, and that class more than the others."""
    spreads = score_spreads(data.sample @ texts.T)[:, None]
    affinity = (_standardised(lifts / spreads) + _standardised(lifts)) / 2
    if data.class_vectors is not None:
        likeness = _name_likeness(texts, as_tensor(data.class_vectors).to(texts))
        # A name such as "class 7" agrees with the images no better than chance, and is ignored.
        agreement = (_standardised(likeness) * _standardised(affinity)).mean()
        weight = _NAME_WEIGHT * (2 * agreement / _NAME_TRUSTED - 1).clamp(0, 1)
        affinity = (affinity + weight * likeness) / (1 + weight)
    best = affinity.topk(min(3, affinity.shape[1]), dim=1).values
    return affinity - _SHARED_PENALTY * best.mean(dim=1, keepdim=True)


def _name_likeness(texts: Tensor, names: Tensor) -> Tensor:
    """Cosines of phrases to class names, whitened so that what all texts share counts for less."""
    both = torch.cat([texts, names])
    _, spreads, axes = torch.linalg.svd(both - both.mean(dim=0), full_matrices=False)
    variances = spreads.square()
    whitening = axes.T * (variances + 2 * variances.sum() / texts.shape[1] + 1e-12).rsqrt()
    phrases, classes = (normalize((v - v.mean(dim=0)) @ whitening) for v in (texts, names))
    cosines = phrases @ classes.T
    return _standardised(cosines - cosines.mean(dim=1, keepdim=True))


def _echoes(data: TrainingSet, texts: Tensor, ranked: Tensor) -> Tensor:
    """Which candidates only echo others that describe the class better (ranks x classes).

    "A pyramid" rises and falls with "a triangle" among pictures of triangles, and scores lower.
    """
    cosines = texts @ (data.class_offsets + data.mean).T
    typical = cosines.median(dim=0).values
    fits = (cosines.gather(0, ranked) - typical).T  # classes x ranks
    distinct, places = ranked.T.unique(return_inverse=True)
    scores = normalize(texts[distinct] @ data.residual_sample.T)
    correlations = (scores @ scores.T)[places[:, :, None], places[:, None, :]]
    ridge = 1e-3 * torch.eye(len(ranked), device=texts.device)
    echoes = []
    for rank in range(len(ranked)):
        # How far a regression on the clearly better candidates predicts this one.
        better = (_WEAKER_FIT * fits > fits[:, rank, None]) & (fits > 0)
        among = correlations * better[:, :, None] * better[:, None, :] + ridge
        with_it = correlations[:, rank] * better
        explained = (torch.linalg.solve(among, with_it) * with_it).sum(dim=1)
        echoes.append(explained > _ECHO**2)
    return torch.stack(echoes)


def class_mask(
    by_class: Mapping[str, Sequence[str]], phrases: Sequence[str], classes: Sequence[str]
) -> Tensor:
    rows = {phrase: row for row, phrase in enumerate(phrases)}
    mask = torch.zeros(len(phrases), len(classes), dtype=torch.bool)
    for column, name in enumerate(classes):
        mask[[rows[phrase] for phrase in by_class.get(name, ()) if phrase in rows], column] = True
    return mask


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std(correction=0).clamp_min(1e-6)
