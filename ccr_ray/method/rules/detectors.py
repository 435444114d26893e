"""Concepts before any class weighs them: each with its anchor, its cut and its width."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model, erasure_fields
from ccr_ray.method.sample import Sample
from ccr_ray.method.scoring import best_with_regions, image_scores
from ccr_ray.method.tensors import as_tensor

# The share of its mean over the image that comes off a concept's score. A local pattern is what
# stands out in its image, while a phrase is more likely present where the scene fits it.
PATTERN_CONTRAST, PHRASE_CONTRAST = 0.5, -0.4
# Of a score's standard deviation within classes. On photographs with every object labelled, the
# odds of presence rose e-fold over this much.
_WIDTH = 0.75
# Some phrases score high on all of a data set. This share of that is taken for the phrase's own
# bias, and the rest for its really being common there.
_OWN_LEVEL = 0.5
_A_REGION = 0.01  # the share of a list's phrases that can be true of one region at once


@dataclass(frozen=True)
class Detectors:
    """A model with no weights yet. The tables are the sampled images x its concepts."""

    model: Model
    scores: Tensor
    # How much better other phrases describe a phrase's best regions. A bus scores high as "a
    # truck", but higher as "a bus".
    deficits: Tensor

    @cached_property
    def odds(self) -> Tensor:
        """The log odds that each image shows each concept, given its rivals too."""
        return self.model.log_odds(self.scores - self.deficits)

    @cached_property
    def are_phrases(self) -> Tensor:
        model = self.model
        return self.scores.new_tensor([name not in model.patterns for name in model.concepts]) > 0

    def take(self, index: list[int]) -> Detectors:
        return Detectors(self.model.take(index), self.scores[:, index], self.deficits[:, index])

    def extended(self, other: Detectors) -> Detectors:
        scores = torch.cat([self.scores, other.scores], dim=1)
        deficits = torch.cat([self.deficits, other.deficits], dim=1)
        return Detectors(self.model.extended(other.model), scores, deficits)


def make_detectors(
    sample: Sample, concepts: Concepts, config: TrainConfig, *, field_known: bool = True
) -> Detectors:
    """From the phrases and examples alone. `rules.teaching` then applies any concept labels."""
    data, vectors = sample.data, as_tensor(concepts.vectors).to(sample.device, torch.float32)
    patterns = [concepts.patterns.get(name) for name in concepts.names]
    phrases = vectors.new_tensor([pattern is None for pattern in patterns]) > 0
    local = vectors.new_tensor([bool(pattern and not pattern.everywhere) for pattern in patterns])
    contrasts = (PHRASE_CONTRAST * phrases + PATTERN_CONTRAST * local) * sample.has_regions
    general, given = None, concepts.background
    if given is not None:  # Rounded as a model stores them, so that a refit gives the same cuts.
        general = vectors.new_tensor(given).half()
    shared = _shared_part(vectors[phrases] if general is None else general.float())
    shared *= 1.0 if config.dispersion == "auto" else config.dispersion
    anchors = normalize(vectors - phrases[:, None] * shared)

    offered = concepts.origin == "vocabulary"
    if field_known and phrases.any() and (offered or sample.has_regions):
        room = 1 if offered else math.ceil(_A_REGION * int(phrases.sum()))
        table = sample.each(_with_deficits, anchors, contrasts, phrases, torch.tensor(room))
        scores, deficits = table.unbind(dim=1)
    else:
        scores = sample.each(image_scores, anchors, contrasts)
        deficits = torch.zeros_like(scores)

    spreads, absent = _spreads(scores, sample), _absent_levels(scores, sample)
    cuts = absent + NormalDist().inv_cdf(1 - config.false_alarms) * spreads
    if field_known and sample.has_regions and general is not None:
        # Nearly all general phrases are absent from any image, so they show what chance gives.
        theirs = normalize(general.float() - shared)
        chance = sample.each(image_scores, theirs, theirs.new_tensor(PHRASE_CONTRAST))
        chance = chance - _OWN_LEVEL * _absent_levels(chance, sample)
        cut = _passed_by(chance, config.false_alarms, sample)
        cuts = torch.where(phrases, absent.maximum(_OWN_LEVEL * absent + cut), cuts)

    zeros, names = torch.zeros_like(cuts), data.class_vectors
    model = Model(
        classes=list(data.classes),
        concepts=list(concepts.names),
        concept_vectors=anchors,
        anchors=anchors,
        text_vectors=vectors,
        mean=vectors.new_zeros(vectors.shape[1]),
        scales=zeros + 1,
        offsets=zeros,
        contrasts=contrasts,
        cuts=cuts,
        widths=_WIDTH * spreads,
        typical_scores=zeros + 1,
        activation=Activation("presence", config.length),
        weights=vectors.new_zeros(len(vectors), len(data.classes)),
        bias=vectors.new_zeros(len(data.classes)),
        params=config,
        seed=0,
        encoder=data.encoder,
        split_config=data.split_config,
        background=general,
        constraints=concepts.constraints,
        patterns=dict(concepts.patterns),
        grid=data.rows.regions.grid if sample.has_regions and data.rows.regions else None,
        origin=concepts.origin,
        class_vectors=None if names is None else vectors.new_tensor(names),
        **erasure_fields(concepts.erasure, sample.device),
    )
    return with_given_cuts(Detectors(model, scores, deficits))


def with_given_cuts(detectors: Detectors) -> Detectors:
    """A cut that a person has set overrides any other."""
    model = detectors.model
    given = model.cuts.new_tensor([model.constraints.cuts.get(n, math.nan) for n in model.concepts])
    model = replace(model, cuts=model.cuts.where(given.isnan(), given))
    return Detectors(model, detectors.scores, detectors.deficits * given.isnan())


def _with_deficits(
    x: Tensor, anchors: Tensor, contrasts: Tensor, phrases: Tensor, room: Tensor
) -> Tensor:
    """Images x 2 x concepts: the scores, and their lag behind a region's `room` best phrases."""
    cosines = x @ anchors.T
    best, regions = best_with_regions(cosines)
    rivals = (cosines if phrases.all() else cosines[..., phrases]).topk(int(room)).values[..., -1:]
    deficits = (rivals.expand_as(cosines).gather(1, regions) - best).clamp_min(0) * phrases
    return torch.stack([best - cosines.mean(dim=1, keepdim=True) * contrasts, deficits], 1).mean(2)


def _shared_part(phrases: Tensor) -> Tensor:
    """What unit `phrases` have in common: their mean, less what so few would share by chance."""
    if len(phrases) < 2:
        return phrases.new_zeros(phrases.shape[1])
    mean = phrases.mean(dim=0)
    mean_cosine = (len(phrases) * mean @ mean - 1) / (len(phrases) - 1)
    return mean * mean_cosine.clamp_min(0) / (mean @ mean).clamp_min(1e-12)


def _spreads(scores: Tensor, sample: Sample) -> Tensor:
    """Each score's standard deviation within classes."""
    # One imagined image keeps it positive, even with one image a class.
    imagined = (scores - scores.mean(dim=0)).square().mean(dim=0) / len(sample)
    variances = sample.balanced_mean(sample.within_classes(scores).square())
    return (variances + imagined).sqrt().clamp_min(1e-4)


def _absent_levels(scores: Tensor, sample: Sample) -> Tensor:
    """What each concept scores where it is absent: the lower quartile of its class means."""
    means = sample.class_means(scores)[sample.counts > 0]
    return means.sort(dim=0).values[(len(means) - 1) // 4]


def _passed_by(scores: Tensor, share: float, sample: Sample) -> Tensor:
    """The value that this share of `scores` pass, with every class weighing the same."""
    count = scores.shape[1]
    # The images of a small class may take up many of the places, so ten times as many are read.
    top = scores.flatten().topk(max(int(scores.numel() * min(10 * share, 1)), 1))
    passing = (sample.balanced_shares[top.indices // count] / count).cumsum(dim=0)
    return top.values[(passing < share).sum().clamp_max(len(passing) - 1)]
