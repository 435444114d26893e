"""A concept that a person adds to a model, by a phrase or by examples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts, Pattern
from ccr_ray.core.errors import InputError
from ccr_ray.method.model import Model
from ccr_ray.method.names import knows_field
from ccr_ray.method.rules.detectors import PATTERN_CONTRAST, make_detectors
from ccr_ray.method.sample import Sample
from ccr_ray.method.scoring import BEST_REGIONS
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training_set import TrainingSet

# An image's regions x dim, and the area of each inside the concept's box, if one is drawn.
Example = tuple[NDArray[Any], NDArray[Any] | None]

_ROUNDS = 3


def with_concept(
    model: Model,
    data: TrainingSet,
    name: str,
    vector: NDArray[np.float32],
    pattern: Pattern | None = None,
) -> Model:
    """`model` with one more concept, which has its cut and no weight, to see what it finds."""
    if not model.has_presence:
        raise InputError("This model has no `presence`. Train with `rules` or `grounded`.")
    known = model.as_concepts()
    patterns = {name: pattern} if pattern else {}
    new = Concepts((name,), vector[None], patterns=patterns, background=known.background)
    sample = Sample.of(data, model.takes_regions, known.erasure)
    trusted = not model.names_doubtful and knows_field(sample, new)
    added = make_detectors(sample, new, model.params, field_known=trusted).model
    return model.extended(added.to(model.mean.device))


def anchor_from_examples(
    data: TrainingSet, examples: Sequence[Example]
) -> tuple[NDArray[np.float32], list[int]]:
    """The direction that sets the examples' regions apart from others, and each one's best region.

    Without a box, it starts from the whole image and narrows to what the examples share.
    """
    sample = Sample.of(data, len(examples[0][0]) > 1)
    images = [normalize(as_tensor(regions).float()).to(data.device) for regions, _ in examples]
    # As a pattern is scored: partly against its own image, and partly against all.
    apart = [x - sample.mean.lerp(x.mean(dim=0), PATTERN_CONTRAST * (len(x) > 1)) for x in images]
    boxes = [None if areas is None else as_tensor(areas).to(sample.mean) for _, areas in examples]
    if any(box is not None and not box.any() for box in boxes):
        raise InputError(
            "An example's box lies outside the part of its image that the encoder sees."
        )
    # Regions that lie mostly in a box count for far more than those at its edge.
    shares = [
        torch.ones_like(x[:, 0]) if b is None else b.square()
        for x, b in zip(apart, boxes, strict=True)
    ]
    for _ in range(_ROUNDS):
        means = torch.stack([s @ x / s.sum() for s, x in zip(shares, apart, strict=True)])
        anchor = normalize(sample.damped(means.mean(dim=0)), dim=0)
        for at, (x, box) in enumerate(zip(apart, boxes, strict=True)):
            if box is None:
                best = (x @ anchor).topk(min(2 * BEST_REGIONS, len(x))).indices
                shares[at] = torch.zeros_like(shares[at]).index_fill_(0, best, 1)
    peaks = [
        (x @ anchor).masked_fill(s == 0, -torch.inf).argmax()
        for s, x in zip(shares, apart, strict=True)
    ]
    return anchor.cpu().numpy(), [int(peak) for peak in peaks]
