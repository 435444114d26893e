"""A trained CCR model: scores, a sparse code and a linear head."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ccr_ray.core.concepts import Concepts, Constraints, Erasure, Origin, Pattern, Source, Taught
from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import EncoderId, Rows, SplitConfig
from ccr_ray.core.regions import Grid
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.scoring import against_image, best_regions
from ccr_ray.method.tensors import REGION_CHUNK, as_tensor, chunks

Embeddings = ArrayLike | Tensor | Rows  # images x dim, or images x regions x dim
_BY_CONCEPT = (
    *("concept_vectors", "anchors", "text_vectors", "scales", "offsets", "contrasts"),
    *("cuts", "widths", "typical_scores", "weights"),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A direction, a cut and a width for each concept, an activation, and a linear head.

    For a region's unit embedding x, concept i scores scales[i]·⟨concept_vectors[i], x − mean⟩ +
    offsets[i]. `method.scoring` makes an image's score from those of its regions.
    """

    classes: list[str]
    concepts: list[str]
    concept_vectors: Tensor  # concepts x dim: the refined unit directions d_i
    anchors: Tensor  # concepts x dim: a_i, where refinement started
    text_vectors: Tensor  # concepts x dim: t_i, the embeddings of the phrases or the examples
    mean: Tensor  # dim; zero without `center`
    scales: Tensor  # concepts, as are the next five
    offsets: Tensor
    contrasts: Tensor  # the share of the image's mean score that is taken off each region's
    cuts: Tensor  # the score above which a concept is present
    widths: Tensor  # the rise in score that makes its presence e times as likely
    typical_scores: Tensor | None = None  # its mean code where it is present
    activation: Activation
    weights: Tensor  # concepts x classes
    bias: Tensor  # classes
    params: TrainConfig  # with a value in place of every `auto`
    seed: int
    encoder: EncoderId
    split_config: SplitConfig = field(default_factory=SplitConfig)
    background: Tensor | None = None  # general phrases x dim, kept to train again
    grid: Grid | None = None  # of the regions that it takes
    patterns: Mapping[str, Pattern] = field(default_factory=dict)  # not from phrases
    taught: Taught = field(default_factory=dict)  # the concept labels it learnt from
    warnings: list[str] = field(default_factory=list)  # of its training
    images_seen: int | None = None  # the training images that a training of rules read
    names_doubtful: bool = False  # Most of its concepts are unconfirmed: see `method.names`.
    unconfirmed: list[str] = field(default_factory=list)  # may not match their names
    origin: Origin = "model"  # where its candidates came from; see `Concepts.origin`
    class_vectors: Tensor | None = None  # classes x dim: the class names, which rules draw on
    constraints: Constraints = field(default_factory=Constraints)
    temperature: float = 1.0  # divides the logits for probabilities; fitted on held-out images
    # For `novelty`, in models that were calibrated: see `method.novelty`.
    training_mean: Tensor | None = None  # dim, with or without `center`
    class_directions: Tensor | None = None  # classes x dim
    damped_axes: Tensor | None = None  # axes x dim
    blanks: Tensor | None = None  # embeddings of blank frames and noise, added when it is applied
    training_sketches: Tensor | None = None  # of each training image: see `method.sketches`
    novelty_limit: float | None = None  # an image above it is unfamiliar
    # Before scoring, x − mean loses ⟨x − mean, erased_readers[j]⟩·erased_patterns[j] for each j.
    erased: list[str] = field(default_factory=list)  # the phrases
    erased_readers: Tensor | None = None
    erased_patterns: Tensor | None = None

    def __repr__(self) -> str:
        return f"Model({len(self.concepts)} concepts, {len(self.classes)} classes)"

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def takes_regions(self) -> bool:
        return self.params.regions

    @property
    def has_rules(self) -> bool:
        """Whether each class weighs only a few concepts."""
        return self.params.rule_size is not None

    @property
    def has_presence(self) -> bool:
        """Whether `presence` gives the probability that an image shows a concept."""
        return self.activation.kind == "presence"

    def source(self, concept: str) -> Source:
        return self.patterns[concept].source if concept in self.patterns else "phrase"

    def has_name(self, concept: str) -> bool:
        """Whether its name is a phrase or came from a person."""
        return self.source(concept) != "discovered" or self.patterns[concept].named

    def as_concepts(self) -> Concepts:
        """Its concepts as they were before refinement, to fit again."""
        return Concepts(
            tuple(self.concepts),
            self.text_vectors.cpu().numpy(),
            self.constraints,
            origin="model",
            patterns=self.patterns,
            erasure=self.erasure,
            background=None if self.background is None else self.background.float().cpu().numpy(),
        )

    @property
    def erasure(self) -> Erasure | None:
        if self.erased_readers is None or self.erased_patterns is None:
            return None
        readers, patterns = (t.cpu().numpy() for t in (self.erased_readers, self.erased_patterns))
        return Erasure(tuple(self.erased), readers, patterns)

    def unit(self, embeddings: Embeddings) -> Tensor:
        """What this model takes of `embeddings`, checked and normalised, on its device."""
        if isinstance(embeddings, Rows):
            regions = embeddings.regions if self.takes_regions else None
            embeddings = regions.read(embeddings.positions) if regions else embeddings.x
        x = as_tensor(embeddings).to(self.mean)
        if self.takes_regions and x.ndim == 2 and len(x):
            raise InputError(
                "This model takes images x regions x dim embeddings, and these are pooled, one for "
                "each image. Give it the images, or a store from `ccr embed --regions`."
            )
        if self.takes_regions and x.ndim == 2:
            x = x[:, None].expand(-1, len(self.grid) if self.grid else 1, -1)
        if x.ndim != 2 + self.takes_regions or x.shape[-1] != self.dim:
            shape = "images x regions" if self.takes_regions else "images"
            raise InputError(
                f"This model takes {shape} x {self.dim} embeddings, and these have the shape "
                f"{tuple(x.shape)}. Embed the images with {self.encoder.spec or 'its encoder'}."
            )
        lengths = x.norm(dim=-1, keepdim=True)
        if (bad := (~torch.isfinite(lengths) | (lengths == 0))).any():
            row = bad.nonzero()[0, 0].item()
            raise InputError(f"Embedding row {row} is zero or not finite. Embed that image again.")
        return x / lengths

    def over(self, embeddings: Embeddings, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of the unit embeddings. Regions go a chunk at a time, as they are large."""
        given = embeddings if isinstance(embeddings, Rows) else as_tensor(embeddings)
        if not self.takes_regions or len(given) <= REGION_CHUNK:
            return function(self.unit(given))
        parts = chunks(len(given), REGION_CHUNK)
        taken = (given.take(part) if isinstance(given, Rows) else given[part] for part in parts)
        return torch.cat([function(self.unit(part)) for part in taken])

    def centred(self, embeddings: Embeddings) -> Tensor:
        """What the concepts are scored on: unit embeddings, less the mean and what is erased."""
        return self.after_erasure(self.unit(embeddings) - self.mean)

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

    @property
    def meanings(self) -> Tensor:
        """What each direction should detect: its phrase, or for a concept in a rule its anchor.

        That anchor is the phrase as it differs from other phrases, or what concept labels define.
        """
        return self.anchors if self.has_presence else self.text_vectors

    @property
    def drifts(self) -> Tensor:
        return (self.directions - self.meanings).norm(dim=1).double()

    def unit_region_scores(self, x: Tensor, concepts: Sequence[int] | None = None) -> Tensor:
        """`region_scores` of unit embeddings, unchecked."""
        some = slice(None) if concepts is None else list(concepts)
        centred = self.after_erasure((x if x.ndim == 3 else x[:, None]) - self.mean)
        scores = centred @ self.concept_vectors[some].T
        if self.takes_regions:
            scores = against_image(scores, self.contrasts[some])
        return torch.addcmul(self.offsets[some], scores, self.scales[some])

    def unit_scores(self, x: Tensor) -> Tensor:
        """`scores` of unit embeddings, unchecked."""
        return best_regions(self.unit_region_scores(x))

    def region_scores(
        self, embeddings: Embeddings, concepts: Sequence[int] | None = None
    ) -> Tensor:
        """Images x regions x concepts: each concept's map, of which its score is the best part."""
        return self.over(embeddings, lambda x: self.unit_region_scores(x, concepts))

    def scores(self, embeddings: Embeddings) -> Tensor:
        """Every concept's score (images x concepts). The embeddings are normalised first."""
        return self.over(embeddings, self.unit_scores)

    def presence(self, embeddings: Embeddings) -> Tensor:
        """The probability that each image shows each concept."""
        return self.presence_of(self.scores(embeddings))

    def presence_of(self, scores: Tensor) -> Tensor:
        if not self.has_presence:
            raise InputError("This model has no `presence`. Train with `rules` or `grounded`.")
        return self.log_odds(scores).sigmoid()

    def log_odds(self, scores: Tensor) -> Tensor:
        """How many widths each score is above its cut."""
        return (scores - self.cuts) / self.widths

    def codes(self, embeddings: Embeddings) -> Tensor:
        """What the head is given: a value for each listed concept, and zero elsewhere."""
        return self.codes_of(self.scores(embeddings))

    def codes_of(self, scores: Tensor) -> Tensor:
        if self.has_presence:  # A concept in no rule is not listed, and takes no other's place.
            scores = scores.where(self.in_use, self.cuts)
        return self.activation(scores, self.cuts, self.widths)

    def logits(self, embeddings: Embeddings) -> Tensor:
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

    def take(self, index: Sequence[int]) -> Model:
        """With only these concepts."""
        names = [self.concepts[at] for at in index]
        rows: dict[str, Any] = {
            name: value[list(index)]
            for name, value in self.tensors().items()
            if name in _BY_CONCEPT
        }
        rows["patterns"] = {name: self.patterns[name] for name in names if name in self.patterns}
        rows["unconfirmed"] = [name for name in self.unconfirmed if name in names]
        return dataclasses.replace(self, concepts=names, **rows)

    def extended(self, other: Model) -> Model:
        """With the concepts of `other` after its own."""
        ours, theirs = self.tensors(), other.tensors()
        rows: dict[str, Any] = {
            name: torch.cat([ours[name], theirs[name]]) for name in _BY_CONCEPT if name in ours
        }
        names, patterns = self.concepts + other.concepts, {**self.patterns, **other.patterns}
        return dataclasses.replace(self, concepts=names, patterns=patterns, **rows)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> Model:
        moved: dict[str, Any] = {name: value.to(device) for name, value in self.tensors().items()}
        return dataclasses.replace(self, **moved)


def erasure_fields(erasure: Erasure | None, device: torch.device) -> dict[str, Any]:
    """`erasure` as arguments of `Model`."""
    if erasure is None:
        return {}
    readers, patterns = (as_tensor(a).to(device) for a in (erasure.readers, erasure.patterns))
    return {"erased": list(erasure.phrases), "erased_readers": readers, "erased_patterns": patterns}
