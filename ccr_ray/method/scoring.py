"""A concept's score for a picture, from its regions. A pooled embedding is a single region."""

from __future__ import annotations

import torch
from torch import Tensor

BEST_REGIONS = 2  # One region may score high by chance, and more would lose small things.


def against_picture(cosines: Tensor, contrasts: Tensor) -> Tensor:
    """Images x regions x concepts, less the share `contrasts` of each picture's mean.

    Every region carries some of the whole picture. What is left sets a region apart from the rest.
    """
    return cosines - cosines.mean(dim=1, keepdim=True) * contrasts


def best_regions(region_scores: Tensor) -> Tensor:
    """Images x concepts: the mean score of each concept's best regions."""
    if region_scores.shape[1] <= BEST_REGIONS:
        return region_scores.mean(dim=1)
    total = torch.zeros_like(region_scores[:, 0])
    for _ in range(BEST_REGIONS - 1):  # three times as quick as `topk`
        best, region = region_scores.max(dim=1, keepdim=True)
        total, region_scores = total + best[:, 0], region_scores.scatter(1, region, -torch.inf)
    return (total + region_scores.amax(dim=1)) / BEST_REGIONS
