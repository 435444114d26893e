"""One trial: it trains, watches validation, and stops early if the front is clearly ahead."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import safetensors.torch
import torch

from ccr_ray.core.errors import CCRError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import plain
from ccr_ray.io.redaction import redact
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.epochs import DivergedError, Training
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import Packed, pack
from ccr_ray.method.training import Epoch, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.objectives import Objectives, weakly_dominates

EndState = Literal["complete", "pruned", "failed"]

_MOST_WATCHED = 2_000  # validation images with regions, for the curve. The result uses them all.
_PRUNE_FROM, _PRUNE_UNTIL = 0.25, 0.75  # of the epochs: earlier is noisy, and later saves little
_LEAST_MARGIN = 0.01


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    """What the driver asks of a worker."""

    number: int
    config: TrainConfig
    seed: int
    objectives: Objectives
    folds: int = 0  # of cross-validation
    front_curves: tuple[tuple[Metrics, ...], ...] = ()  # the curves of the front so far


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """What the study keeps of a finished trial."""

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
        params, curve = TrainConfig(**content["params"]), tuple(_read_curve(content["curve"]))
        return replace(cls(**content), params=params, curve=curve)


@dataclass(frozen=True)
class Finished:
    record: TrialRecord
    model: Packed | None = None
    broken: bool = False  # It failed with an error other than divergence.


class Trial:
    """An exception ends the trial as failed. Only the loss of its process or device is a crash."""

    def __init__(
        self, request: TrialRequest, data: TrainingSet, problem: Problem, checkpoint: bytes | None
    ) -> None:
        self._request, self._data, self._problem = request, data, problem
        self._checkpoint = checkpoint
        self._training: Training | None = None
        self._curve: list[Epoch] = []
        self._seconds, self._resumed_at = 0.0, 0

    def advance(self, seconds: float) -> Finished | bytes:
        """Train to the end, or for whole epochs until `seconds` pass and return a checkpoint."""
        started, error, model, broken = time.perf_counter(), None, None, False
        try:
            self._training = training = self._training or self._start()
            state = self._train(training, started + seconds)
            if state == "complete":
                judged = validate(training.model(), self._data, self._problem, self._request.folds)
                self._curve[-1] = Epoch(self._curve[-1].loss, judged.metrics)
                model = pack(judged.model)
        except (torch.AcceleratorError, torch.OutOfMemoryError):
            raise  # The device may stay broken in this process, so the trial gets another worker.
        except Exception as cause:
            known, broken = isinstance(cause, CCRError), not isinstance(cause, DivergedError)
            state, error = "failed", redact(str(cause) if known else repr(cause))
        self._seconds += time.perf_counter() - started
        if state is None:  # A checkpoint is a line of JSON, then the trainer's tensors.
            tensors = {name: tensor.cpu() for name, tensor in training.checkpoint().items()}
            header = json.dumps({"curve": plain(self._curve), "seconds": self._seconds})
            return header.encode() + b"\n" + safetensors.torch.save(tensors)
        record = TrialRecord(
            number=self._request.number,
            state=state,
            params=(self._training or self._request).config,
            curve=tuple(self._curve),
            cut=self._training.cut if self._training else None,
            error=error,
            seconds=self._seconds,
            resumed_at=self._resumed_at,
        )
        return Finished(record, model, broken)

    def _start(self) -> Training:
        request, concepts = self._request, self._problem.concepts
        training = start_training(self._data, concepts, request.config, seed=request.seed)
        if self._checkpoint:
            line, _, tensors = self._checkpoint.partition(b"\n")
            header, state = json.loads(line), safetensors.torch.load(tensors)
            # A checkpoint of an earlier version may hold other tensors. The trial then restarts.
            if state.keys() == training.checkpoint().keys():
                self._curve, self._seconds = _read_curve(header["curve"]), header["seconds"]
                self._resumed_at = len(self._curve)
                training.restore(state, self._resumed_at)
        return training

    def _train(self, training: Training, until: float) -> EndState | None:
        request, val, references = self._request, self._problem.val, self._problem.references
        if request.config.regions:  # Scoring them all after each epoch could outlast the training.
            val = val.take(slice(None, None, math.ceil(len(val) / _MOST_WATCHED)))
        while True:
            loss = training.run_epoch()
            now = assess(training.model(), val, references)[0]
            self._curve.append(Epoch(loss, now))
            if training.finished:
                return "complete"
            stage = len(self._curve) / request.config.epochs
            if should_prune(now, stage, request.front_curves, request.objectives, len(val)):
                return "pruned"
            if time.perf_counter() >= until:
                return None


def should_prune(
    now: Metrics,
    stage: float,
    front_curves: Sequence[Sequence[Metrics]],
    objectives: Objectives,
    val_images: int,
) -> bool:
    """Whether a trial of the front, after the same share of its epochs, was better in every way.

    On the first objective, a share such as accuracy, its lead must be two standard errors.
    """
    first = objectives[0]
    if not (_PRUNE_FROM <= stage <= _PRUNE_UNTIL and first.maximise):
        return False
    share = first.of(now)
    margin = max(2 * math.sqrt(share * (1 - share) / val_images), _LEAST_MARGIN)
    others = (curve[max(round(stage * len(curve)), 1) - 1] for curve in front_curves)
    return any(
        first.of(other) >= share + margin and weakly_dominates(other, now, objectives)
        for other in others
    )


def _read_curve(content: list[dict[str, Any]]) -> list[Epoch]:
    return [Epoch(epoch["loss"], Metrics(**epoch["val"])) for epoch in content]
