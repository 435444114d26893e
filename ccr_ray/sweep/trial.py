"""One trial's work: train, watch validation, and stop early if the front is clearly ahead."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from ccr_ray.core.errors import CCRError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.validation import validate
from ccr_ray.io.formats import plain
from ccr_ray.io.redaction import redact
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.epochs import DivergedError
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import Packed, pack
from ccr_ray.method.training import Epoch, Training, start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.objectives import Objectives
from ccr_ray.sweep.pruning import should_prune
from ccr_ray.sweep.trial_record import EndState, TrialRecord, curve_of

_MOST_WATCHED = 2_000  # validation images with regions, for the curve. The result uses them all.


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    """What the driver asks of a worker."""

    number: int
    config: TrainConfig
    seed: int
    objectives: Objectives
    folds: int = 0  # of cross-validation
    front_curves: tuple[tuple[Metrics, ...], ...] = ()  # the curves of the front so far


@dataclass(frozen=True)
class Finished:
    record: TrialRecord
    model: Packed | None = None
    broken: bool = False  # It failed for a reason that its settings do not explain.


class Trial:
    """An exception ends it as failed. Only the loss of its process or device is a crash."""

    def __init__(
        self,
        request: TrialRequest,
        data: TrainingSet,
        problem: Problem,
        checkpoint: bytes | None = None,
    ) -> None:
        self._request, self._data, self._problem = request, data, problem
        self._checkpoint = checkpoint
        self._training: Training | None = None
        self._curve: list[Epoch] = []
        self._seconds, self._resumed_at = 0.0, 0

    def advance(self, seconds: float) -> Finished | bytes:
        """Train to the end, or for whole epochs until `seconds` pass and return a checkpoint."""
        started = time.perf_counter()
        error = model = None
        broken = False
        try:
            state = self._train(started + seconds)
            if state == "complete" and self._training:
                judged = validate(
                    self._training.model(), self._data, self._problem, self._request.folds
                )
                self._curve[-1] = Epoch(self._curve[-1].loss, judged.metrics)
                model = pack(judged.model)
        except (torch.AcceleratorError, torch.OutOfMemoryError):
            raise  # The device may stay broken for this process, so the trial gets another.
        except Exception as cause:
            known, broken = isinstance(cause, CCRError), not isinstance(cause, DivergedError)
            state, error = "failed", redact(str(cause) if known else repr(cause))
        self._seconds += time.perf_counter() - started
        if state is None:
            return self._save()
        record = TrialRecord(
            number=self._request.number,
            state=state,
            params=self._training.config if self._training else self._request.config,
            curve=tuple(self._curve),
            cut=self._training.cut if self._training else None,
            error=error,
            seconds=self._seconds,
            resumed_at=self._resumed_at,
        )
        return Finished(record, model, broken)

    def _train(self, until: float) -> EndState | None:
        request, val = self._request, self._problem.val
        if request.config.regions:  # Scoring them all after each epoch could outlast the training.
            val = val.take(slice(None, None, -(-len(val) // _MOST_WATCHED)))
        if self._training is None:
            concepts = self._problem.concepts
            self._training = start_training(self._data, concepts, request.config, seed=request.seed)
            if self._checkpoint:
                self._restore(self._training, self._checkpoint)
        while True:
            loss = self._training.run_epoch()
            self._curve.append(
                Epoch(loss, assess(self._training.model(), val, self._problem.references)[0])
            )
            if self._training.finished:
                return "complete"
            points = [epoch.val for epoch in self._curve]
            if should_prune(
                points, request.config.epochs, request.front_curves, request.objectives, len(val)
            ):
                return "pruned"
            if time.perf_counter() >= until:
                return None

    def _save(self) -> bytes:
        """A line of JSON, then the trainer's tensors."""
        assert self._training
        tensors = {name: tensor.cpu() for name, tensor in self._training.checkpoint().items()}
        header = json.dumps({"curve": plain(self._curve), "seconds": self._seconds})
        return header.encode() + b"\n" + safetensors.torch.save(tensors)

    def _restore(self, training: Training, checkpoint: bytes) -> None:
        line, _, tensors = checkpoint.partition(b"\n")
        header: dict[str, Any] = json.loads(line)
        state = safetensors.torch.load(tensors)
        if state.keys() != training.checkpoint().keys():
            return  # An earlier version trained rules another way, so the trial starts again.
        self._curve, self._seconds = list(curve_of(header["curve"])), header["seconds"]
        self._resumed_at = len(self._curve)
        training.restore(state, self._resumed_at)
