"""Each concept's own cut: the score above which it counts as present.

A phrase's own embedding decides on how many training images it is present. Refinement may change
which those are, but not how many, so it cannot stretch a concept over a whole class.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ccr_ray.method.training_set import TrainingSet

NEVER = 1e4  # the cut of a concept that no rule has
_ABSENT, _PRESENT = 0.25, 0.99  # quantiles of a phrase's cosines with the training images
_LEVEL = 0.65  # of the way from the one to the other
_OFFSET = 0.5  # of a phrase's median cosine, which says more of its wording than of any image
_TOP_SHARE, _TOP_FEWEST = 0.05, 4  # of the phrases, that an average image may show
# With few classes, a phrase that suits one of them is in many images. Divided by the number of
# classes, these are the least shares of images that clearly show it, and of phrases that one shows.
_PRESENT_OF_A_CLASS, _TOP_OF_A_CLASS = 0.3, 0.6


def phrase_cuts(texts: Tensor, data: TrainingSet) -> Tensor:
    """The cosine above which an image shows each phrase. It must be high in two ways.

    High for that phrase: past halfway from images that clearly lack it to those that clearly show
    it. And high among all phrases, since one that no image shows has its highest images too.
    """
    cosines, classes = data.class_sample @ texts.T, int(data.counts.count_nonzero())
    absent, median, present = (
        cosines.kthvalue(1 + int(share * (len(cosines) - 1)), dim=0).values
        for share in (_ABSENT, 0.5, min(_PRESENT, 1 - _PRESENT_OF_A_CLASS / classes))
    )
    # Among hundreds of classes, the one that shows a phrase is under 1% of the images.
    present = present.maximum((texts @ (data.class_offsets + data.mean).T).amax(dim=1))
    pooled = (cosines[:2048] - _OFFSET * median).flatten()
    share = min(max(_TOP_SHARE, _TOP_FEWEST / len(texts), _TOP_OF_A_CLASS / classes), 1)
    common = pooled.kthvalue(1 + int((1 - share) * (len(pooled) - 1))).values
    return absent.lerp(present, _LEVEL).maximum(common + _OFFSET * median)


def cuts_for_counts(directions: Tensor, counts: Tensor, data: TrainingSet) -> Tensor:
    """For scores ⟨direction, x − mean⟩, the cuts that `counts` of the sampled images pass.

    A cut is never below the training mean, so a score that passes it is positive.
    """
    scores = directions @ (data.class_sample - data.mean).T
    last = scores.shape[1] - 1
    ranked = scores.topk(min(int(counts.max()), last) + 1, dim=1).values
    around = torch.stack([counts - 1, counts], dim=1).clamp(0, last)
    return ranked.gather(1, around).mean(dim=1).clamp_min(0)
