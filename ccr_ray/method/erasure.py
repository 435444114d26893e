"""Taking what a phrase detects out of the embeddings, as LEACE does (Belrose et al., 2023).

A shortcut goes with the class, so its pattern is estimated within classes. Across them it would
hold the difference between the classes too, and erasing it would take that away.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import torch
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Rows
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import damped, damping_axes
from ccr_ray.method.tensors import as_tensor

_MOST_IMAGES = 20_000
_ROUNDS = 6
_FEWEST_EXCEPTIONS = 2  # images that differ from the rest of their class


def erase(model: Model, train: Rows, phrase: str, vector: Tensor) -> Model:
    """`model` with one more erasure. Its concepts and weights have yet to be fitted to that."""
    rows = train.take(np.random.default_rng(0).permutation(len(train))[:_MOST_IMAGES])
    x = model.over(rows, lambda x: _where_shown(model.after_erasure(x), vector))
    y = as_tensor(rows.y)
    residuals = _within_classes(x, y)
    pattern = vector
    # The phrase is a noisy detector. The images that it picks give a better one, and so on.
    for _ in range(_ROUNDS):
        shown = _within_classes(_upper_cluster(x @ pattern).float()[:, None], y)[:, 0]
        if shown.square().sum() < _FEWEST_EXCEPTIONS / 2:
            raise InputError(
                f"Cannot erase {phrase!r}: each class shows it in all of its training images or in "
                "none, so it cannot be told from the class. Add a few images that differ."
            )
        pattern = shown @ residuals / shown.square().sum()
    axes = damping_axes(residuals - shown.outer(pattern))
    reader = damped(damped(pattern, axes), axes)
    reader /= reader @ pattern
    readers, patterns = reader[None], pattern[None]
    if model.erased_readers is not None and model.erased_patterns is not None:
        # The new reader was fitted to images that the earlier erasures had changed.
        readers = readers - readers @ model.erased_patterns.T @ model.erased_readers
        readers = torch.cat([model.erased_readers, readers])
        patterns = torch.cat([model.erased_patterns, patterns])
    return dataclasses.replace(
        model, erased=[*model.erased, phrase], erased_readers=readers, erased_patterns=patterns
    )


def _where_shown(x: Tensor, vector: Tensor) -> Tensor:
    """Each image's embedding, or that of the region in which the phrase scores highest."""
    return x if x.ndim == 2 else x[torch.arange(len(x)), (x @ vector).argmax(dim=1)]


def _within_classes(values: Tensor, y: Tensor) -> Tensor:
    counts = torch.bincount(y).clamp_min(1)[:, None]
    means = values.new_zeros(len(counts), values.shape[1]).index_add_(0, y, values) / counts
    return values - means[y]


def _upper_cluster(scores: Tensor) -> Tensor:
    """Two-means on a line, started far apart so that a rare cluster is found too."""
    cut = scores.quantile(scores.new_tensor([0.1, 0.99])).mean()
    for _ in range(10):
        if (upper := scores > cut).any():
            cut = (scores[upper].mean() + scores[~upper].mean()) / 2
    return scores > cut
