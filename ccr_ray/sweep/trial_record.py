"""What the study keeps of a finished trial."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ccr_ray.method.config import TrainConfig
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.training import Epoch

EndState = Literal["complete", "pruned", "failed"]
STATES: tuple[EndState, ...] = ("complete", "pruned", "failed")


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    number: int
    state: EndState
    params: TrainConfig
    curve: tuple[Epoch, ...] = ()
    cut: float | None = None  # the λ that `length` gave, or k
    error: str | None = None
    seconds: float = 0.0  # of its own work
    ended: float = 0.0  # seconds since 1970, by the driver's clock
    node: str | None = None
    resumed_at: int = 0  # the epochs that a checkpoint supplied

    @property
    def val(self) -> Metrics:
        """After the last epoch that ran. A failed trial may have none."""
        return self.curve[-1].val

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> TrialRecord:
        rest = {key: value for key, value in content.items() if key not in ("params", "curve")}
        return cls(
            params=TrainConfig(**content["params"]), curve=curve_of(content["curve"]), **rest
        )


def curve_of(content: list[dict[str, Any]]) -> tuple[Epoch, ...]:
    return tuple(Epoch(epoch["loss"], Metrics(**epoch["val"])) for epoch in content)


def count_states(records: Sequence[TrialRecord]) -> dict[str, int]:
    return {state: sum(record.state == state for record in records) for state in STATES}
