"""Concepts before refinement: each with its scores, its cut and its width, and no weight yet.

Nothing here depends on which other concepts are listed, or on the sizes of the classes.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.codes import Coder
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.dispersion import disperse
from ccr_ray.method.model import Model, erasure_fields
from ccr_ray.method.presence import log_odds
from ccr_ray.method.rules.cuts import common_cut, first_cuts, taught_cuts, widths_of
from ccr_ray.method.tensors import as_tensor, chunks
from ccr_ray.method.training_set import TrainingSet

CONTRAST = 0.5  # of a pattern that is in one part of a picture
_SCORED_AT_ONCE = 2**23  # region scores


@dataclass(frozen=True)
class Detectors:
    """A model with no weights, and what it and people say of the images. All images x concepts."""

    model: Model
    scores: Tensor
    shown: Tensor
    known: Tensor

    @property
    def presence(self) -> Tensor:
        """A person's label where there is one."""
        return torch.where(self.known, self.shown.float(), self.model.presence_of(self.scores))

    def take(self, index: list[int]) -> Detectors:
        columns = (values[:, index] for values in (self.scores, self.shown, self.known))
        return Detectors(self.model.take(index), *columns)

    @property
    def odds(self) -> Tensor:
        assert self.model.cuts is not None
        assert self.model.widths is not None
        return log_odds(self.scores, self.model.cuts, self.model.widths)


def make_detectors(data: TrainingSet, concepts: Concepts, config: TrainConfig) -> Detectors:
    """For `data` as `TrainingSet.as_seen_by` gives it."""
    model = unfitted(data, concepts, config)
    scores = _remembered_scores(model, data)
    widths, common = widths_of(scores, data), None
    if concepts.background is not None:
        names = tuple(map(str, range(len(concepts.background))))
        general = Concepts(names, concepts.background, background=concepts.background)
        plain = unfitted(data, general, config.updated({"dispersion": 1.0}))
        common = common_cut(_remembered_scores(plain, data), data)
    phrases = torch.tensor([name not in concepts.patterns for name in concepts.names])
    cuts = first_cuts(scores, data, common, phrases.to(data.device))

    shown = known = torch.zeros_like(scores, dtype=torch.bool)
    if concepts.labels is not None:
        marks = concepts.labels.of_rows(data.rows.positions, concepts.names)
        shown, known = (as_tensor(flags).to(data.device) for flags in marks)
        cuts = taught_cuts(scores, cuts, widths, shown, known)
    given = cuts.new_tensor([concepts.constraints.cuts.get(n, np.nan) for n in concepts.names])
    cuts = torch.where(given.isnan(), cuts, given)
    odds = log_odds(scores, cuts, widths).clamp_min(0)
    typical = (odds.sum(dim=0) / odds.count_nonzero(dim=0).clamp_min(1)).clamp_min(1)
    model = replace(model, cuts=cuts, widths=widths, typical_scores=typical)
    return Detectors(model, scores, shown, known)


def unfitted(data: TrainingSet, concepts: Concepts, config: TrainConfig) -> Model:
    """A model that can score, and no more."""
    texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
    anchors = disperse(texts, float(config.dispersion))
    count, zeros = len(texts), texts.new_zeros
    patterns = [concepts.patterns.get(name) for name in concepts.names]
    local = [pattern is not None and not pattern.everywhere for pattern in patterns]
    background = None if concepts.background is None else as_tensor(concepts.background)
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
        background=None if background is None else background.to(data.device, torch.float16),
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
        class_vectors=None
        if data.class_vectors is None
        else as_tensor(data.class_vectors).to(texts),
        **erasure_fields(concepts.erasure, data.device),
    )
    # Every score is then a cosine, so that one cut means the same for every phrase.
    return replace(model, scales=1 / (anchors - model.baselines).norm(dim=1).clamp_min(1e-3))


def scores_of(model: Model, data: TrainingSet) -> Tensor:
    """The training images' scores. What is erased is already out of those images."""
    model, inputs = without_erasure(model), data.inputs
    size = max(
        min(_SCORED_AT_ONCE // (inputs.shape[1] * len(model.concepts)), 8192 // inputs.shape[1]), 1
    )
    return torch.cat([model.unit_scores(inputs[part].float()) for part in chunks(len(data), size)])


def without_erasure(model: Model) -> Model:
    return replace(model, erased=[], erased_readers=None, erased_patterns=None)


def response_directions(model: Model, data: TrainingSet) -> Tensor:
    """A unit row for each concept. Their cosines are the correlations of scores within classes.

    This is the one measure of redundancy: two concepts that rise and fall together over the regions
    of one class detect the same thing, whatever their words.
    """
    return normalize((model.concept_vectors - model.baselines) @ data.within_class_axes)


def _remembered_scores(model: Model, data: TrainingSet) -> Tensor:
    """Scoring a vocabulary takes longer than a training, and each trial and fold needs it."""
    assert model.contrasts is not None
    digest = hashlib.sha256()
    for tensor in (model.concept_vectors - model.baselines, model.contrasts):
        digest.update(tensor.cpu().contiguous().numpy().data)
    return data.for_each_image(digest.digest(), lambda whole: scores_of(model, whole))
