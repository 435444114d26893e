"""A trained CCR model: scores, a sparse code and a linear head."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Rows, SplitConfig
from ccr_ray.method.codes import Coder
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Metrics, Outcome, distances, weighted_drift

_CHUNK = 2048  # images scored at once, so that memory does not grow with a split


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """For a unit embedding x, concept i scores scales[i]·⟨concept_vectors[i], x − mean⟩."""

    classes: list[str]
    concepts: list[str]
    concept_vectors: Tensor  # concepts x dim: the refined unit directions d_i
    anchors: Tensor  # concepts x dim: a_i, where refinement started
    text_vectors: Tensor  # concepts x dim: t_i, the phrases' own embeddings
    mean: Tensor  # dim; zero without `center`
    scales: Tensor  # concepts; one without `scale_scores`
    weights: Tensor  # concepts x classes
    bias: Tensor  # classes
    coder: Coder
    params: TrainConfig  # with every `auto` settled
    seed: int
    encoder: EncoderId
    carving: SplitConfig = dataclasses.field(default_factory=SplitConfig)

    def __repr__(self) -> str:
        return f"Model({len(self.concepts)} concepts, {len(self.classes)} classes, {self.coder})"

    @property
    def dim(self) -> int:
        return len(self.mean)

    def scores(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """Every concept's score (images x concepts). The embeddings are normalised first."""
        x = as_tensor(embeddings).to(self.mean)
        if x.ndim != 2 or x.shape[1] != self.dim:
            raise InputError(
                f"This model takes images x {self.dim} embeddings, and these have the shape "
                f"{tuple(x.shape)}. Embed the images with {self.encoder.spec or 'its encoder'}."
            )
        lengths = x.norm(dim=1, keepdim=True)
        if (bad := (~torch.isfinite(lengths) | (lengths == 0))).any():
            row = bad.nonzero()[0, 0].item()
            raise InputError(f"Embedding row {row} is zero or not finite. Embed that image again.")
        return ((x / lengths - self.mean) @ self.concept_vectors.T).mul_(self.scales)

    def codes(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """The kept scores, and zero elsewhere (images x concepts)."""
        return self.coder(self.scores(embeddings))

    def logits(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """Images x classes."""
        return self.head(self.codes(embeddings))

    def head(self, codes: Tensor) -> Tensor:
        return torch.addmm(self.bias, codes, self.weights)

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> Model:
        moved: dict[str, Any] = {name: value.to(device) for name, value in self.tensors().items()}
        return dataclasses.replace(self, **moved)


def assess(model: Model, rows: Rows) -> tuple[Metrics, Outcome]:
    """The model's metrics on labelled rows, and what it did with each."""
    device = model.mean.device
    firings = torch.zeros(len(model.concepts), dtype=torch.int64, device=device)
    empty, parts = 0, []
    for part in chunks(len(rows)):
        codes = model.codes(rows.x[part])
        active = codes != 0
        firings += active.sum(dim=0, dtype=torch.int32)
        empty += int((~active.any(dim=1)).sum())
        parts.append(Outcome.of(model.head(codes), as_tensor(rows.y[part]).to(device)))
    outcome = Outcome.joined(parts)
    deviations = distances(model.concept_vectors, model.anchors)
    ael = firings.sum().item() / len(rows)
    metrics = Metrics(
        accuracy=outcome.accuracy,
        ael=ael,
        asr=ael / len(model.concepts),
        aced=deviations.mean().item(),
        max_deviation=deviations.max().item(),
        text_drift=weighted_drift(model.concept_vectors, model.text_vectors, firings),
        empty_rate=empty / len(rows),
        balanced_accuracy=outcome.balanced_accuracy,
        top5_accuracy=outcome.top5_accuracy,
    )
    return metrics, outcome


def chunks(count: int, size: int = _CHUNK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def as_tensor(values: ArrayLike | Tensor | NDArray[Any]) -> Tensor:
    """`values` without a copy. The result may be read-only shared memory: never write to it."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)
