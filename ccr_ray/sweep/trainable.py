"""The worker's side of Ray Tune. Workers import only this, and so neither Optuna nor MLflow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ccr_ray.cluster.trainings import Shared, Slots
from ccr_ray.sweep.trial import Finished, Trial, TrialRequest


@dataclass(frozen=True, repr=False)
class Assignment:
    request: TrialRequest
    checkpoint: Any  # a reference to one, or None
    checkpoint_seconds: float


class TrialActor(tune.Trainable):
    """Results and checkpoints go back to the driver, so workers need no disk or credentials."""

    def setup(self, config: dict[str, Any], shared: Shared, slots: Slots) -> None:  # type: ignore[override]
        self._data, self._problem = shared.open(slots)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        assignment: Assignment = new_config["assignment"]
        checkpoint = ray.get(assignment.checkpoint) if assignment.checkpoint else None
        self._trial = Trial(assignment.request, self._data, self._problem, checkpoint)
        self._seconds = assignment.checkpoint_seconds
        # Tune adds it to its own results. A large one waits on its node, and is lost with it.
        self.config = {}
        return True

    def step(self) -> dict[str, Any]:
        self._outcome = self._trial.advance(self._seconds)
        context = ray.get_runtime_context()
        return {
            "actor": context.current_actor,
            "done": isinstance(self._outcome, Finished),
            "node": context.get_node_id(),
            "on_gpu": self._data.device.type != "cpu",
        }

    def outcome(self) -> Finished | bytes:
        """Of the last step. Tune would hold each one in the object store until the trial ended."""
        return self._outcome
