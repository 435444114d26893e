"""What `rule_size` changes in a training: where it starts, and the model that it gives."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.errors import InputError
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.cuts import NEVER, cuts_for_counts, phrase_cuts
from ccr_ray.method.model import Model
from ccr_ray.method.rule_priors import class_mask, rule_priors
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.trainers.state import Parameters, RuleState
from ccr_ray.method.training_set import TrainingSet

_FIRST_TOTAL = 2.5  # of a rule's weights, for scores of unit spread
_LEAST_FIXED_WEIGHT = 0.01  # keeps a concept in a rule that a person has fixed


class Rules:
    """Only the concepts that some rule may have are trained, which is why it is quick."""

    def __init__(self, data: TrainingSet, concepts: Concepts, config: TrainConfig) -> None:
        assert config.rule_size
        self._data, self._config, self._concepts = data, config, concepts
        texts = as_tensor(concepts.vectors).to(data.device, torch.float32)
        cuts = phrase_cuts(texts, data)
        priors = rule_priors(data, concepts, cuts, config.rule_size)
        self.trained = priors.any(dim=1).nonzero()[:, 0]
        if not len(self.trained):
            raise InputError("Every concept is forbidden for every class. Allow some.")
        showing = data.class_sample @ texts[self.trained].T > cuts[self.trained]
        self._counts = showing.sum(dim=0).clamp_min(1)
        self.state = RuleState(priors.new_zeros(len(self.trained)), priors[self.trained])

    def start(self, parameters: Parameters, spread: float) -> None:
        """Weights in proportion to their priors, and a bias that training will not change."""
        shares = normalize(self.state.step_sizes, p=1, dim=0)
        parameters.weights.copy_(shares * _FIRST_TOTAL / spread)
        counts = self._data.counts.float()
        if self._config.class_weights == "balanced":
            counts = counts.clamp_max(1)
        # The log prior of the class, which is zero where the classes are of one size.
        parameters.bias.copy_((counts.clamp_min(1e-3) / counts[counts > 0].mean()).log())
        self.set_cuts(parameters)

    def set_cuts(self, parameters: Parameters) -> None:
        """After every epoch, so that refinement cannot lift a concept over a cut that stays put."""
        directions = parameters.concepts * parameters.log_scales.exp()[:, None]
        self.state.cuts.copy_(cuts_for_counts(directions, self._counts, self._data))

    def whole_model(self, trained: Model, anchors: Tensor, texts: Tensor) -> Model:
        """`trained`, which has only the trained concepts, with the others back and never active."""

        def among_all(values: Tensor, others: Tensor | float) -> Tensor:
            whole = values.new_empty(len(anchors), *values.shape[1:])
            whole[:] = others
            return whole.index_copy_(0, self.trained, values)

        data, names = self._data, self._concepts.names
        fixed = class_mask(self._concepts.constraints.fixed, names, data.classes).to(data.device)
        weights = among_all(trained.weights, 0.0).maximum(fixed * _LEAST_FIXED_WEIGHT)
        cuts = among_all(self.state.cuts, NEVER)
        in_class = (trained.concept_vectors @ data.class_offsets.T).amax(dim=1) * trained.scales
        return dataclasses.replace(
            trained,
            concept_vectors=among_all(trained.concept_vectors, anchors),
            anchors=anchors,
            text_vectors=texts,
            scales=among_all(trained.scales, 1.0),
            weights=weights,
            cuts=torch.where(weights.any(dim=1), cuts, NEVER),
            typical_scores=among_all(in_class.maximum(self.state.cuts), 0.0),
            class_vectors=None
            if data.class_vectors is None
            else as_tensor(data.class_vectors).to(texts),
        )
