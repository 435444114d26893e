"""Which concepts each class's rule may start from. Tables are concepts x classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ccr_ray.core.concepts import Concepts
from ccr_ray.method.config import recipe
from ccr_ray.method.model import Model
from ccr_ray.method.rules.detectors import PHRASE_CONTRAST, Detectors, make_detectors
from ccr_ray.method.rules.unseen import cannot_be_seen
from ccr_ray.method.sample import Sample
from ccr_ray.method.scoring import image_scores

LISTED_A_CLASS = 8  # phrases, for a list that no rule limits
DUPLICATE = 0.9  # the correlation within classes from which two concepts detect the same thing
_CHANCE = 0.02  # A share of images below this cannot be told from none.
_HEADING = 2.0  # the log prior of a phrase that the list puts under the class
_TRUSTED = 0.3  # the correlation with the images from which class names count in full
_EVERYWHERE = 0.25  # the prior of a pattern that points at nothing
# Among a vocabulary's thousands of phrases, some pass their cuts where images only resemble what
# they name. So one needs this mean code in a class: it is common there, or rare but unmistakable.
_CLEAR = 0.5
_EXPLAINED = 0.9  # the F-score from which a class's phrases leave no need for a pattern


@dataclass(frozen=True)
class Fit:
    """How each concept suits each class, before any training."""

    shown: Tensor  # the share of the class's images that show it
    is_shown: Tensor  # whether that is enough to count
    merits: Tensor  # the log of how much more often this class shows it, times how often it does
    priors: Tensor  # 0 forbids it

    @property
    def worth(self) -> Tensor:
        return self.merits * self.priors * self.is_shown


def fit_to_classes(detectors: Detectors, sample: Sample, among: Sequence[int] = ()) -> Fit:
    """With `among`, only those classes are told apart."""
    model, phrases = detectors.model, detectors.are_phrases
    rivals = sample.counts > 0
    if among:
        rivals = torch.zeros_like(rivals).index_fill(0, sample.y.new_tensor(among), True)
    presence = sample.class_means(detectors.odds.sigmoid()).T
    shown = sample.class_means((detectors.odds > 0).float()).T
    lifts = (presence + _CHANCE) / (elsewhere(presence, rivals).clamp_min(0) + _CHANCE)

    listed = class_mask(model.constraints.written_for, model)
    priors = (_HEADING * listed).exp()
    if model.class_vectors is not None and model.params.name_prior and phrases.any():
        likeness = _like_names(model.text_vectors[phrases], model.class_vectors, presence[phrases])
        priors[phrases] *= (model.params.name_prior * likeness).exp()
    for name, pattern in model.patterns.items():
        if not model.has_name(name):  # Only the class that it was found in may use it.
            at = model.concepts.index(name)
            priors[at] = listed[at] * (_EVERYWHERE if pattern.everywhere else 1.0)
    is_shown = shown > 0
    if model.origin == "vocabulary":
        is_clear = sample.class_means(detectors.odds.clamp_min(0)).T >= _CLEAR
        is_shown &= is_clear | ~phrases[:, None]
        priors *= ~(phrases[:, None] & _synonyms(detectors, sample))
    unseen = [cannot_be_seen(name) and name not in model.taught for name in model.concepts]
    priors[phrases & phrases.new_tensor(unseen)] = 0
    priors *= ~class_mask(model.constraints.forbidden, model)
    # Training may yet make use of a phrase that is no more common under its heading than elsewhere.
    merits = presence * lifts.log().maximum(_CHANCE * listed)
    return Fit(shown, is_shown, merits * rivals, priors)


def elsewhere(values: Tensor, classes: Tensor) -> Tensor:
    """For each class, the mean of `values` over the others among the marked `classes`."""
    return (values[:, classes].sum(dim=1, keepdim=True) - values) / (classes.sum() - 1).clamp_min(1)


def _synonyms(detectors: Detectors, sample: Sample) -> Tensor:
    """A phrase that detects what the class's own name does only restates it in other words."""
    model = detectors.model
    if model.class_vectors is None or model.background is None:
        return torch.zeros_like(model.weights, dtype=torch.bool)
    names = normalize(model.class_vectors - model.background.float().mean(dim=0))
    theirs = sample.each(image_scores, names, names.new_tensor(PHRASE_CONTRAST))
    return responses(detectors.scores, sample) @ responses(theirs, sample).T >= DUPLICATE


def _like_names(phrases: Tensor, names: Tensor, presence: Tensor) -> Tensor:
    """Higher for a phrase that is like this class's name, and less like the other classes'."""
    both = torch.cat([phrases, names])
    _, spreads, axes = torch.linalg.svd(both - both.mean(dim=0), full_matrices=False)
    floor = 2 * spreads.square().sum() / both.shape[1] + 1e-12
    whitening = axes.T * (spreads.square() + floor).rsqrt()  # What all texts share counts for less.
    ours, theirs = (normalize((v - v.mean(dim=0)) @ whitening) for v in (phrases, names))
    likeness, seen = (t - t.mean(dim=1, keepdim=True) for t in (ours @ theirs.T, presence))
    likeness /= likeness.std(correction=0).clamp_min(1e-6)
    # A name such as "class 7" agrees with the images no better than chance, and is ignored.
    agreement = torch.cosine_similarity(likeness.flatten(), seen.flatten(), dim=0)
    rivals = likeness.topk(min(3, len(names)), dim=1).values.mean(dim=1, keepdim=True)
    return (agreement / _TRUSTED).clamp(0, 1) * (likeness - rivals)


def best(worth: Tensor, count: int) -> Tensor:
    """Marks each class's `count` worthiest concepts, of those that are worth anything."""
    top = worth.topk(min(count, len(worth)), dim=0).indices
    return torch.zeros_like(worth, dtype=torch.bool).scatter_(0, top, True) & (worth > 0)


def responses(scores: Tensor, sample: Sample) -> Tensor:
    """A unit row for each concept. Their cosines are the correlations of scores within classes."""
    return normalize(sample.within_classes(scores).T)


def distinct(worth: Tensor, count: int, detectors: Detectors, sample: Sample) -> Tensor:
    """`worth` of each class's best `count` concepts, less those that repeat a worthier one.

    Concepts that people have labelled are distinct, however they go together.
    """
    taught = worth.new_tensor([name in detectors.model.taught for name in detectors.model.concepts])
    kept, rows = torch.zeros_like(worth), responses(detectors.scores, sample)
    for label, top in enumerate(worth.topk(min(2 * count, len(worth)), dim=0).indices.T):
        repeats = (rows[top] @ rows[top].T >= DUPLICATE).tril(-1).any(dim=1)
        kept[top, label] = worth[top, label] * (~repeats | (taught[top] > 0))
    return kept * best(kept, count)


def choose(fit: Fit, count: int, detectors: Detectors, sample: Sample) -> Tensor:
    """Marks up to `count` candidates for each class."""
    chosen = distinct(fit.worth, count, detectors, sample) > 0
    # A class that shows no concept tries the nearest one, which training may yet find in it.
    nearness = fit.merits + 1e-6 * sample.class_means(detectors.odds).T.softmax(dim=1)
    return chosen | (best(nearness * fit.priors, 1) & ~chosen.any(dim=0) & (sample.counts > 0))


def unexplained(worth: Tensor, detectors: Detectors, sample: Sample) -> Tensor:
    """Marks the classes whose images an untrained rule of these concepts does not pick out."""
    support = detectors.odds.clamp_min(0) @ normalize(worth ** (1 / 3), p=1, dim=0)
    chosen = one_hot(support.argmax(dim=1), len(sample.classes)) * support.any(dim=1, keepdim=True)
    confusion = sample.class_means(chosen.float())
    f_scores = 2 * confusion.diagonal() / (1 + confusion.sum(dim=0))
    return (f_scores < _EXPLAINED) & (sample.counts > 0)


def shortlist(sample: Sample, vocabulary: Concepts) -> Concepts:
    """The phrases that rules would start from, under their classes, for a method without rules."""
    detectors = make_detectors(sample, vocabulary, recipe("rules"))
    chosen = choose(fit_to_classes(detectors, sample), LISTED_A_CLASS, detectors, sample)
    by_class = {
        name: [vocabulary.names[at] for at in column.nonzero()[:, 0].tolist()]
        for name, column in zip(sample.classes, chosen.T, strict=True)
    }
    constraints = replace(vocabulary.constraints, written_for=by_class, forbidden={})
    kept = chosen.any(dim=1).nonzero()[:, 0].tolist()
    return replace(vocabulary.take(kept), constraints=constraints)


def class_mask(by_class: Mapping[str, Sequence[str]], model: Model) -> Tensor:
    rows = {name: row for row, name in enumerate(model.concepts)}
    mask = torch.zeros(len(rows), len(model.classes), dtype=torch.bool)
    for column, name in enumerate(model.classes):
        listed = [rows[concept] for concept in by_class.get(name, ()) if concept in rows]
        mask[listed, column] = True
    return mask.to(model.cuts.device)
