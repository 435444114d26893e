"""The worker's side of Ray Tune. Workers import only this, and so neither Optuna nor MLflow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ccr_ray.cluster.trainings import Cluster
from ccr_ray.sweep.trial import Finished, Trial, TrialRequest


@dataclass(frozen=True, repr=False)
class Assignment:
    request: TrialRequest
    checkpoint: Any  # a reference to it in Ray's object store, or None
    checkpoint_seconds: float


class TrialActor(tune.Trainable):
    """Results and checkpoints go back to the driver, so workers need no disk or credentials."""

    def setup(self, config: dict[str, Any], cluster: Cluster) -> None:  # type: ignore[override]
        self._data, self._problem = cluster.open()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        assignment: Assignment = new_config["assignment"]
        checkpoint = ray.get(assignment.checkpoint) if assignment.checkpoint else None
        self._trial = Trial(assignment.request, self._data, self._problem, checkpoint)
        self._seconds = assignment.checkpoint_seconds
        # Tune copies the config into each result, and a large result is lost if its node dies.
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
        """The last step's. As a result of `step`, it would stay in memory until the trial ended."""
        return self._outcome
