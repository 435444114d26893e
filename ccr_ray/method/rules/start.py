"""Where a training of rules starts: the candidates of each class, and what each concept means."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.core.errors import InputError
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model
from ccr_ray.method.names import knows_field, with_unconfirmed
from ccr_ray.method.rules.advice import advice_on_vocabulary
from ccr_ray.method.rules.candidates import (
    best,
    choose,
    class_mask,
    fit_to_classes,
    unexplained,
)
from ccr_ray.method.rules.detectors import Detectors, make_detectors
from ccr_ray.method.rules.patterns import NEW, described, with_patterns
from ccr_ray.method.rules.teaching import teach
from ccr_ray.method.sample import SAMPLE_SIZE, Labels, Sample
from ccr_ray.method.saved import Packed, pack

SURPLUS = 4  # candidates for each place in a rule
# How firmly a concept is held to its anchor where that says little: a pattern that nobody has
# named, or a phrase in a field that the encoder does not know.
_LOOSELY = 0.1


@dataclass(frozen=True)
class Start:
    """The tables have a row or a column for each candidate, in the order of `trained`."""

    model: Model  # every concept that the result may have
    trained: Tensor  # which of those are candidates
    worth: Tensor  # candidates x classes: the mean code in the class, times the prior
    targets: Tensor  # sampled images x candidates: the log odds that each anchor gives
    holds: Tensor  # candidates: how firmly each is held to its targets

    def tensors(self) -> dict[str, Tensor]:
        """With the concepts' names, so that it means the same on every kind of device."""
        files = vars(pack(self.model)).items()
        packed = {
            name: torch.frombuffer(bytearray(file), dtype=torch.uint8) for name, file in files
        }
        return packed | {name: value for name, value in vars(self).items() if name != "model"}

    @classmethod
    def of(cls, tensors: dict[str, Tensor], device: torch.device) -> Start:
        packed = Packed(*(tensors[name].cpu().numpy().tobytes() for name in ("config", "weights")))
        tables = (tensors[name].to(device) for name in ("trained", "worth", "targets", "holds"))
        return cls(packed.unpack().to(device), *tables)


def make_start(sample: Sample, concepts: Concepts, config: TrainConfig, seed: int) -> Start:
    """`config` has a value in place of every `auto`."""
    assert config.rule_size
    offered, known = concepts.origin == "vocabulary", knows_field(sample, concepts)
    if known and concepts.names and not offered:
        known = _describes_a_class(sample, concepts, config)
    detectors = _taught(sample, concepts, config, known, seed)
    # In a field that the encoder does not know, the best of a vocabulary's phrases are accidents.
    has_words = known or not (offered and config.discover)

    fit = fit_to_classes(detectors, sample)
    worth = fit.worth * has_words
    wanting = unexplained(worth * best(worth, config.rule_size), detectors, sample)
    if config.discover and concepts.origin != "model" and wanting.any():
        detectors = with_patterns(detectors, sample, wanting.nonzero()[:, 0].tolist())
        fit = fit_to_classes(detectors, sample)
    model = detectors.model
    named = fit.priors.new_tensor([*map(model.has_name, model.concepts)]) > 0
    allowed = torch.where(named, has_words | ~detectors.are_phrases, bool(config.discover))
    priors = fit.priors * allowed[:, None]

    chosen = choose(replace(fit, priors=priors), SURPLUS * config.rule_size, detectors, sample)
    fixed = class_mask(model.constraints.fixed, model)
    chosen = torch.where(fixed.any(dim=0), fixed, chosen)
    if not chosen.any():
        raise InputError(
            "Every concept is forbidden for every class, or names something that cannot be seen, "
            "such as a sound. Allow or add some."
        )

    trained = chosen.any(dim=1)
    listed = trained.new_tensor([not (offered or n.startswith(NEW)) for n in model.concepts])
    kept = (trained | listed).nonzero()[:, 0].tolist()
    codes = detectors.odds.clamp_min(0)
    model = replace(
        model,
        seed=seed,
        patterns={**model.patterns, **described(detectors, sample, kept)},
        typical_scores=(codes.sum(dim=0) / codes.count_nonzero(dim=0).clamp_min(1)).clamp_min(1),
        warnings=advice_on_vocabulary(model, wanting) if offered else [],
    )
    targets = detectors.odds[:, trained]
    usual = sample.class_means(softplus(targets, 3)).T.clamp_min(1e-12)
    is_firm = named & (known | ~detectors.are_phrases)
    return Start(
        model.take(kept),
        trained[kept].nonzero()[:, 0],
        (usual * priors.where(~fixed, 1)[trained] * chosen[trained]).contiguous(),
        targets.half().contiguous(),
        torch.where(is_firm, 1.0, _LOOSELY)[trained],
    )


def _taught(
    sample: Sample, concepts: Concepts, config: TrainConfig, known: bool, seed: int
) -> Detectors:
    detectors = make_detectors(sample, concepts, config, field_known=known)
    labels = Labels.of(concepts.labels, sample, detectors.model.concepts)
    detectors, held_out = teach(detectors, sample, labels, field_known=known, seed=seed)
    model = with_unconfirmed(
        detectors.model, labels.first(SAMPLE_SIZE), held_out, field_known=known
    )
    taught = concepts.labels.only(sample.data.rows.positions).by_name() if concepts.labels else {}
    return replace(detectors, model=replace(model, taught=taught))


def _describes_a_class(sample: Sample, concepts: Concepts, config: TrainConfig) -> bool:
    """Whether most images of some class show some concept, before any label or cut is applied.

    A list that describes no class is as little evidence as one in an unknown field.
    """
    odds = make_detectors(sample, replace(concepts, constraints=Constraints()), config).odds
    return bool(sample.class_means((odds > 0).any(dim=1, keepdim=True).float()).max() > 0.5)
