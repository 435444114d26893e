"""A concept's score for an image, from its regions. A pooled embedding is a single region."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

BEST_REGIONS = 2  # One region may score high by chance, and more would lose small things.


def against_image(cosines: Tensor, contrasts: Tensor) -> Tensor:
    """Images x regions x concepts, less the share `contrasts` of each image's mean.

    A positive share keeps what sets a region apart from the rest of its image. A negative one lets
    the rest of the image support the region.
    """
    return cosines - cosines.mean(dim=1, keepdim=True) * contrasts


def best_regions(region_scores: Tensor) -> Tensor:
    """Images x concepts: the mean score of each concept's best regions."""
    if region_scores.shape[1] <= BEST_REGIONS:
        return region_scores.mean(dim=1)
    return best_with_regions(region_scores)[0].mean(dim=1)


def image_scores(x: Tensor, directions: Tensor, contrasts: Tensor) -> Tensor:
    """Images x concepts, from images x regions x dim. It is differentiable in `directions`."""
    best: Tensor = (
        _BestRegions.apply(x, directions)
        if x.shape[1] > BEST_REGIONS
        else x.mean(dim=1) @ directions.T
    )
    return best - x.mean(dim=1) @ directions.T * contrasts if x.shape[1] > 1 else best


def best_with_regions(region_scores: Tensor) -> tuple[Tensor, Tensor]:
    """What `topk` over the regions gives, three times as quickly."""
    values, regions = [], []
    for left in reversed(range(min(BEST_REGIONS, region_scores.shape[1]))):
        value, region = region_scores.max(dim=1, keepdim=True)
        values.append(value)
        regions.append(region)
        if left:
            region_scores = region_scores.scatter(1, region, -torch.inf)
    return torch.cat(values, dim=1), torch.cat(regions, dim=1)


class _BestRegions(torch.autograd.Function):
    """Its gradient reads only each concept's best regions, where autograd would read them all."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, directions: Tensor) -> Tensor:
        scores, regions = best_with_regions(x @ directions.T)
        ctx.save_for_backward(x, regions)
        return scores.mean(dim=1)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[None, Tensor]:
        x, regions = ctx.saved_tensors
        rows = regions + x.shape[1] * torch.arange(len(x), device=x.device)[:, None, None]
        shares = slopes[:, None].expand_as(rows) / BEST_REGIONS
        rows, shares = (t.flatten(0, 1).T.contiguous() for t in (rows, shares))
        return None, embedding_bag(rows, x.flatten(0, 1), mode="sum", per_sample_weights=shares)
