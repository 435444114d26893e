"""Concepts before refinement: each with its scores, its cut and its width, and no weight yet."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.codes import Coder
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dispersion import disperse
from ccr_ray.method.model import Model, erasure_fields
from ccr_ray.method.presence import log_odds
from ccr_ray.method.rules.cuts import first_cuts, general_cuts, taught_cuts, widths_of
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

CONTRAST = 0.5  # of a pattern that is in one part of a picture: see `scoring.against_picture`
_STRICTER = 5  # times fewer false alarms, for a phrase that is one of thousands on offer
_SHOWN_AT_ONCE = 6  # phrases that one image may show, however short the vocabulary
_REGIONS_AT_ONCE = 2048


@dataclass(frozen=True)
class Detectors:
    """A model with no weights, and what it and people say of the training images."""

    model: Model
    scores: Tensor  # images x concepts, as are the next two
    shown: Tensor
    known: Tensor
    responses: Tensor  # a row for each concept: see `response_directions`
    name_likeness: Tensor  # concepts x classes, standardised; zero without the classes' names
    strict_cut: float

    @cached_property
    def odds(self) -> Tensor:
        assert self.model.cuts is not None
        assert self.model.widths is not None
        return log_odds(self.scores, self.model.cuts, self.model.widths)

    @cached_property
    def presence(self) -> Tensor:
        """A person's label where there is one."""
        return torch.where(self.known, self.shown.float(), self.odds.sigmoid())

    @property
    def clearly_present(self) -> Tensor:
        return (self.odds > 0) & (self.scores > self.strict_cut)

    @cached_property
    def are_phrases(self) -> Tensor:
        return self.known.new_tensor([n not in self.model.patterns for n in self.model.concepts])

    @cached_property
    def are_named(self) -> Tensor:
        return self.known.new_tensor([*map(self.model.is_named, self.model.concepts)])

    def take(self, index: list[int]) -> Detectors:
        columns = {name: getattr(self, name)[:, index] for name in ("scores", "shown", "known")}
        rows = {name: getattr(self, name)[index] for name in ("responses", "name_likeness")}
        return replace(self, model=self.model.take(index), **columns, **rows)

    def extended(self, other: Detectors) -> Detectors:
        axes = {"scores": 1, "shown": 1, "known": 1, "responses": 0, "name_likeness": 0}
        joined = {n: torch.cat([getattr(self, n), getattr(other, n)], at) for n, at in axes.items()}
        return Detectors(self.model.extended(other.model), **joined, strict_cut=self.strict_cut)


def make_detectors(data: TrainingSet, concepts: Concepts, config: TrainConfig) -> Detectors:
    """For `data` as `TrainingSet.as_seen_by` gives it."""
    model = _unfitted(data, concepts, config)
    scores, cut, strict_cut = _remembered_scores(model, data), None, -math.inf
    if concepts.background is not None:
        names = tuple(map(str, range(len(concepts.background))))
        general = Concepts(names, concepts.background, background=concepts.background)
        theirs = _remembered_scores(_unfitted(data, general, replace(config, dispersion=1)), data)
        rate = config.false_alarms
        cut, strict_cut = general_cuts(theirs, data, [rate, rate / _STRICTER])
    elif concepts.origin == "vocabulary" and concepts.names:  # It stands in for general phrases.
        rate = max(config.false_alarms / _STRICTER, min(_SHOWN_AT_ONCE / len(concepts.names), 0.5))
        (strict_cut,) = general_cuts(scores, data, [rate])
    widths = widths_of(scores, data)
    phrases = widths.new_tensor([name not in concepts.patterns for name in concepts.names]).bool()
    cuts = first_cuts(scores, widths, data, phrases, cut)

    shown = known = torch.zeros_like(scores, dtype=torch.bool)
    if concepts.labels is not None:
        marks = concepts.labels.of_rows(data.rows.positions, concepts.names)
        shown, known = (as_tensor(flags).to(data.device) for flags in marks)
        cuts = taught_cuts(scores, cuts, widths, shown, known)
    given = cuts.new_tensor([concepts.constraints.cuts.get(n, math.nan) for n in concepts.names])
    cuts = torch.where(given.isnan(), cuts, given)

    codes = log_odds(scores, cuts, widths).clamp_min(0)
    typical = (codes.sum(dim=0) / codes.count_nonzero(dim=0).clamp_min(1)).clamp_min(1)
    return Detectors(
        replace(model, cuts=cuts, widths=widths, typical_scores=typical),
        *(scores, shown, known),
        responses=response_directions(model.anchors - model.baselines, data),
        name_likeness=_name_likeness(model, data),
        strict_cut=strict_cut,
    )


def scores_of(model: Model, data: TrainingSet) -> Tensor:
    model, inputs = without_erasure(model), data.inputs
    parts = chunks(len(data), max(_REGIONS_AT_ONCE // inputs.shape[1], 1))
    return torch.cat([model.unit_scores(inputs[part].float()) for part in parts])


def without_erasure(model: Model) -> Model:
    """For the training images, from which what is erased is already out."""
    return replace(model, erased=[], erased_readers=None, erased_patterns=None)


def response_directions(directions: Tensor, data: TrainingSet) -> Tensor:
    """A unit row for each direction. Their cosines are the correlations of scores within classes.

    This is the one measure of redundancy: two concepts that rise and fall together over the regions
    of one class detect the same thing, whatever their words.
    """
    return normalize(directions @ data.within_class_axes)


def _unfitted(data: TrainingSet, concepts: Concepts, config: TrainConfig) -> Model:
    """A model that can score, and no more."""
    texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
    anchors = texts if config.dispersion == 1 else disperse(texts, float(config.dispersion))
    count, zeros = len(texts), texts.new_zeros
    patterns = [concepts.patterns.get(name) for name in concepts.names]
    local = [bool(pattern and not pattern.everywhere and config.regions) for pattern in patterns]
    background, names = concepts.background, data.class_vectors
    model = Model(
        classes=list(data.classes),
        concepts=list(concepts.names),
        concept_vectors=anchors,
        anchors=anchors,
        text_vectors=texts,
        mean=zeros(texts.shape[1]),
        scales=1 + zeros(count),
        offsets=zeros(count),
        contrasts=CONTRAST * texts.new_tensor(local),
        background=None if background is None else as_tensor(background).to(texts).half(),
        weights=zeros(count, len(data.classes)),
        bias=zeros(len(data.classes)),
        coder=Coder("topk", config.length or count),
        params=config,
        seed=0,
        encoder=data.encoder,
        carving=data.split_config,
        hints=concepts.constraints,
        patterns=dict(concepts.patterns),
        grid=data.rows.regions.grid if config.regions and data.rows.regions else None,
        class_vectors=None if names is None else as_tensor(names).to(texts),
        **erasure_fields(concepts.erasure, data.device),
    )
    # Every score is then a cosine, so that one cut means the same for every phrase.
    return replace(model, scales=1 / (anchors - model.baselines).norm(dim=1).clamp_min(1e-3))


def _name_likeness(model: Model, data: TrainingSet) -> Tensor:
    """Cosines of phrases to class names, whitened so that what all texts share counts for less."""
    phrases = [at for at, name in enumerate(model.concepts) if name not in model.patterns]
    likeness, names = torch.zeros_like(model.weights), model.class_vectors
    if names is None or not phrases or not model.params.name_prior:
        return likeness
    texts = model.text_vectors[phrases]

    def compute() -> Tensor:
        both = torch.cat([texts, names])
        centred = both - both.mean(dim=0)
        _, spreads, axes = torch.linalg.svd(centred, full_matrices=False)
        floor = 2 * spreads.square().sum() / texts.shape[1] + 1e-12
        whitening = axes.T * (spreads.square() + floor).rsqrt()
        ours, theirs = (normalize((v - v.mean(dim=0)) @ whitening) for v in (texts, names))
        cosines = ours @ theirs.T
        cosines = cosines - cosines.mean(dim=1, keepdim=True)
        return cosines / cosines.std(correction=0).clamp_min(1e-6)

    likeness[phrases] = data.remembered(_digest(texts, names), compute)
    return likeness


def _remembered_scores(model: Model, data: TrainingSet) -> Tensor:
    """Scoring a vocabulary takes longer than a training, and each trial and fold needs it."""
    assert model.contrasts is not None
    if len(model.patterns) == len(model.concepts):  # Each training finds its own.
        return scores_of(model, data)
    key = _digest(model.concept_vectors - model.baselines, model.contrasts)
    return data.for_each_image(key, lambda whole: scores_of(model, whole))


def _digest(*tensors: Tensor) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.digest()
