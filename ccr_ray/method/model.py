"""A trained CCR model: scores, a sparse code and a linear head."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ccr_ray.core.concepts import Constraints
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, SplitConfig
from ccr_ray.method.codes import Coder
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.tensors import as_tensor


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
    carving: SplitConfig = dataclasses.field(default_factory=SplitConfig)  # how DATA was split
    cuts: Tensor | None = None  # concepts: the score above which each is present, with `rule_size`
    typical_scores: Tensor | None = None  # concepts: its mean score in its class, with `rule_size`
    class_vectors: Tensor | None = None  # classes x dim: the class names, which rules draw on
    hints: Constraints = dataclasses.field(default_factory=Constraints)
    temperature: float = 1.0  # divides the logits for probabilities; fitted on held-out images
    # For `novelty`, in models that were calibrated: see `method.novelty`.
    training_mean: Tensor | None = None  # dim, with or without `center`
    class_directions: Tensor | None = None  # classes x dim
    damped_axes: Tensor | None = None  # axes x dim
    blanks: Tensor | None = None  # embeddings of blank frames and noise, added when it is applied
    novelty_limit: float | None = None  # an image above it is unfamiliar
    # Before scoring, x − mean loses ⟨x − mean, erased_readers[j]⟩·erased_patterns[j] for each j.
    erased: list[str] = dataclasses.field(default_factory=list)  # the phrases
    erased_readers: Tensor | None = None
    erased_patterns: Tensor | None = None

    def __repr__(self) -> str:
        return f"Model({len(self.concepts)} concepts, {len(self.classes)} classes, {self.coder})"

    @property
    def split_config(self) -> SplitConfig:
        """How DATA was split. `carving` is its released name."""
        return self.carving

    @property
    def constraints(self) -> Constraints:
        """What people have said of the rules. `hints` is its released name."""
        return self.hints

    @property
    def dim(self) -> int:
        return len(self.mean)

    def centred(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """What the concepts are scored on: unit embeddings, less the mean and what is erased."""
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
        return self.after_erasure(x / lengths - self.mean)

    def after_erasure(self, x: Tensor) -> Tensor:
        if self.erased_readers is None or self.erased_patterns is None:
            return x
        return x - x @ self.erased_readers.T @ self.erased_patterns

    @property
    def directions(self) -> Tensor:
        """The unit direction that each score responds to, which an erasure turns."""
        if self.erased_readers is None or self.erased_patterns is None:
            return self.concept_vectors
        lost = self.concept_vectors @ self.erased_patterns.T @ self.erased_readers
        return torch.nn.functional.normalize(self.concept_vectors - lost)

    def scores(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """Every concept's score (images x concepts). The embeddings are normalised first."""
        return (self.centred(embeddings) @ self.concept_vectors.T).mul_(self.scales)

    def codes(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """The kept scores, and zero elsewhere (images x concepts)."""
        return self.coder(self.scores(embeddings), self.cuts)

    def logits(self, embeddings: ArrayLike | Tensor) -> Tensor:
        """Images x classes."""
        return self.head(self.codes(embeddings))

    def head(self, codes: Tensor) -> Tensor:
        return torch.addmm(self.bias, codes, self.weights)

    def probabilities(self, logits: Tensor) -> Tensor:
        return (logits / self.temperature).softmax(dim=-1)

    def bias_decides(self, codes: Tensor) -> Tensor:
        """For each image, whether its concepts alone would give another class, or none."""
        support = codes @ self.weights
        chosen = self.head(codes).argmax(dim=1, keepdim=True)
        return ~codes.any(dim=1) | (support.gather(1, chosen)[:, 0] < support.amax(dim=1))

    def rules(self) -> dict[str, list[tuple[str, float]]]:
        """Each class's concepts with their weights, the heaviest first."""
        rules = {}
        for name, weights in zip(self.classes, self.weights.T.tolist(), strict=True):
            weighed = (pair for pair in zip(self.concepts, weights, strict=True) if pair[1])
            rules[name] = sorted(weighed, key=lambda pair: -pair[1])
        return rules

    @property
    def in_use(self) -> Tensor:
        """Which concepts some class weighs."""
        return self.weights.any(dim=1)

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> Model:
        moved: dict[str, Any] = {name: value.to(device) for name, value in self.tensors().items()}
        return dataclasses.replace(self, **moved)
