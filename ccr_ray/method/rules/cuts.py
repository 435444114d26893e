"""Each concept's cut and width for `method.presence`. Scores are images x concepts.

A concept's own scores and labels set them, and never the other concepts'. Classes weigh the same.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.training_set import TrainingSet

# Of the spread of a concept's scores within a class. On photographs with every object labelled,
# the odds of presence rose e-fold over this much.
_WIDTH = 0.75
# Where no general phrases set a cut, it lies this far from the classes that lack the concept to the
# clear cases of the class that shows it best. A pattern's is lower, since it scores higher on the
# images that it was found in than on new ones.
_PHRASE_LEVEL, _PATTERN_LEVEL = 0.52, 0.2
# How far labels are expected to move a cut, in widths. People label what shows a concept more
# readily than what does not, so it takes more answers to lower a cut than to raise it.
_UP, _DOWN = 1.5, 0.8
_FAR = -12.0  # the least log prior, so that a few dozen answers can put a cut anywhere
_WRONG = 0.05  # the share of answers
_UNSEEN = (0.03, 0.15, 0.4)  # shares of low-scoring images that may show the concept all the same


def widths_of(scores: Tensor, data: TrainingSet) -> Tensor:
    residuals = scores - data.class_means(scores)[data.y]
    # One imagined image keeps the width positive, even with one image a class.
    imagined = (scores - scores.mean(dim=0)).square().mean(dim=0) / len(data)
    return _WIDTH * (data.balanced_mean(residuals.square()) + imagined).sqrt().clamp_min(1e-4)


def general_cuts(general_scores: Tensor, data: TrainingSet, rates: list[float]) -> list[float]:
    """The scores that general phrases pass at these rates. Nearly all are absent from any image."""
    count = general_scores.shape[1]
    # Rates are of balanced classes, so the images of a small one may take up many of the places.
    top = general_scores.flatten().topk(
        max(int(general_scores.numel() * min(10 * max(rates), 1)), 1)
    )
    passing = (data.balanced_shares[top.indices // count] / count).cumsum(dim=0)
    places = torch.searchsorted(passing, passing.new_tensor(rates)).clamp_max(len(passing) - 1)
    return top.values[places].tolist()


def first_cuts(
    scores: Tensor, widths: Tensor, data: TrainingSet, phrases: Tensor, general: float | None
) -> Tensor:
    """`general` is the cut that general phrases give to the concepts that are `phrases`."""
    means = data.class_means(scores)[data.counts > 0]
    absent = means.kthvalue(1 + (len(means) - 1) // 4, dim=0).values
    clear = means.amax(dim=0) + widths / _WIDTH
    own = absent.lerp(clear, torch.where(phrases, _PHRASE_LEVEL, _PATTERN_LEVEL))
    return own if general is None else torch.where(phrases, absent.clamp_min(general), own)


def taught_cuts(
    scores: Tensor,
    cuts: Tensor,
    widths: Tensor,
    shown: Tensor,
    known: Tensor,
    *,
    again: bool = False,
) -> Tensor:
    """The posterior mean of each cut, given people's labels. `again`: they have moved it once."""
    unseen, cuts = cuts.new_tensor(_UNSEEN)[:, None, None], cuts.clone()
    for concept in known.any(dim=0).nonzero()[:, 0].tolist():
        rows = known[:, concept]
        odds = (scores[rows, concept] - cuts[concept]) / widths[concept]
        reach = 6 + odds.abs().max().item()
        shifts = torch.linspace(-reach, reach, 241, device=scores.device)
        doubts = torch.where(shifts > 0, _DOWN if again else _UP, _DOWN)
        prior = (-(shifts / doubts).square() / 2).clamp_min(_FAR)
        yes = unseen + (1 - _WRONG - unseen) * (odds - shifts[:, None]).sigmoid()
        evidence = torch.where(shown[rows, concept], yes, 1 - yes).log().sum(dim=2).logsumexp(dim=0)
        cuts[concept] += widths[concept] * ((evidence + prior).softmax(dim=0) @ shifts)
    return cuts
