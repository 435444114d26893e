"""Starting a sweep in a folder, or taking up the one that is there."""

from __future__ import annotations

import dataclasses
import logging
import math
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from ccr_ray.concepts.list_file import LIST, reasons_file
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.validation import default_folds
from ccr_ray.inputs.loading import VOCABULARY
from ccr_ray.io.redaction import without_password
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.saved import load_model
from ccr_ray.sweep.folder import OUTPUTS
from ccr_ray.sweep.front import pareto_front
from ccr_ray.sweep.info import (
    HEADER,
    SweepInfo,
    headings_fingerprint,
    key_fingerprint,
    labels_fingerprint,
)
from ccr_ray.sweep.narrowing import NarrowedSpace
from ccr_ray.sweep.objectives import bounded_by, named
from ccr_ray.sweep.search import Search, model_folder
from ccr_ray.sweep.space import Limits, Space
from ccr_ray.sweep.study import Study, open_database, storage_name

log = logging.getLogger(__name__)

MOST_TRIALS = 40
_SMALL = 5_000  # training images. With fewer, the differences between trials are soon only noise.
# Objective -> the field of `References` that it is measured against, and where that comes from.
_MEASURED_WITH = {
    "relevance": ("key", "--relevance-key FILE"),
    "readability": ("reader_phrases", "`ccr fetch-encoder lite`"),
    **dict.fromkeys(
        ("true_reasons", "true_concepts", "within_class_auroc", "concept_f1"),
        ("labels", "--concept-labels FILE"),
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What one `ccr tune` command asks for."""

    folder: Location
    data: Where
    space: Space
    trials: int | None  # None: up to MOST_TRIALS
    limits: Limits
    options: DataOptions
    sweep: SweepOptions
    tracking_uri: str = dataclasses.field(repr=False)
    concept_labels: Where | None = None

    def __post_init__(self) -> None:
        if self.trials is not None and self.trials < 1:
            raise InputError(f"--trials must be 1 or more, not {self.trials}.")
        objectives = named(self.space.objectives)
        for limit in self.limits.over(self.space.choose).model_dump(exclude_none=True):
            # Only the front's models are kept, and one within such a limit need not be on it.
            if (bounded := bounded_by(limit, objectives)) not in objectives:
                raise InputError(
                    f"--{limit.replace('_', '-')} limits `{bounded.name}`, which is not among the "
                    "space's objectives. Add it to them."
                )


def resumed_space(
    folder: Location, given: Where | None, settings: Mapping[str, Any] | None
) -> Space | None:
    """A sweep keeps its space where none is given, and where the bundled one has changed since."""
    if not (folder / HEADER).is_file():
        return None
    space = SweepInfo.read(folder).space
    keeps = given is None or (given == space.recipe and space.base.rule_size)
    return space.with_fixed(dict(settings or {})) if keeps else None


def options_for(request: SweepRequest, earlier: SweepInfo | None) -> DataOptions:
    """The request's, but a resumed sweep's data is split the way that it first was."""
    first = (earlier or request).options
    return dataclasses.replace(
        request.options, group_duplicates=first.group_duplicates, group_folders=first.group_folders
    )


def concepts_for(folder: Location, given: Where | None, earlier: SweepInfo | None) -> Where | None:
    """The list to read. Up to format 2, a sweep that was given none made one, and it keeps that."""
    made = earlier and earlier.concepts != VOCABULARY and reasons_file(folder / LIST).is_file()
    return given or (folder / LIST if made else None)


def begin_search(
    request: SweepRequest,
    earlier: SweepInfo | None,
    concepts: Where | None,
    problem: Problem,
    check_lock: Callable[[], None],
) -> tuple[SweepInfo, Search]:
    """Open or make the study, and write `sweep.json`."""
    folder, sweep = request.folder, request.sweep
    if earlier:
        _refuse(folder, earlier.changed_inputs(problem))
    for name, (reference, need) in _MEASURED_WITH.items():
        if name in request.space.objectives and getattr(problem.references, reference) is None:
            raise InputError(f"The objective `{name}` cannot be measured without {need}.")
    folds = default_folds(problem) if sweep.folds is None else sweep.folds
    key, labels = request.options.relevance_key, request.concept_labels
    stored = earlier.study_storage if earlier else None
    info = SweepInfo(
        id=earlier.id if earlier else uuid.uuid4().hex,
        created=earlier.created if earlier else time.time(),
        data=str(Location.of(request.data)),
        concepts=VOCABULARY if concepts is None else str(Location.of(concepts)),
        concept_labels=None if labels is None else str(Location.of(labels)),
        labels_fingerprint=labels_fingerprint(problem),
        data_fingerprint=problem.data_fingerprint,
        concepts_fingerprint=problem.concepts_fingerprint,
        encoder=problem.encoder,
        options=dataclasses.replace(
            options_for(request, earlier), address=None, relevance_key=key and str(Location.of(key))
        ),
        hints_fingerprint=headings_fingerprint(problem),
        key_fingerprint=key_fingerprint(problem),
        space=request.space,
        base=earlier.base if earlier else request.space.base,
        study_storage=storage_name(sweep.study_storage) if sweep.study_storage else stored,
        trials=request.trials or MOST_TRIALS,
        limits=request.limits,
        tracking_uri=without_password(request.tracking_uri),
        folds=earlier.folds if earlier else folds,
        rounded=earlier.rounded if earlier else True,
    )
    if info.folds:
        log.info(
            "Validation has %d images, so trials are also judged by %d-fold cross-validation on "
            "the %d training images.",
            *(len(problem.val), info.folds, len(problem.train)),
        )
    # The study comes first, so `sweep.json` never stands for one that was not made.
    study = Study(folder, info, sweep.study_storage, create=earlier is None)
    for trial in pareto_front(study.records, info.objectives):
        load_model(model_folder(folder, trial.number))  # Damage is named before anything changes.
    info.write(folder)
    return info, Search(
        folder=folder,
        study=study,
        space=NarrowedSpace(request.space, problem.concepts, request.limits, info.base),
        trials=info.trials,
        stops_early=request.trials is None and len(problem.train) < _SMALL,
        folds=info.folds,
        seed=request.options.seed,
        random=sweep.sampler == "random",
        time_budget=sweep.time_budget or math.inf,
        check_lock=check_lock,
    )


def earlier_sweep(request: SweepRequest) -> SweepInfo | None:
    """The sweep that is being resumed, after the checks that need no data read."""
    folder, sweep = request.folder, request.sweep
    if sweep.study_storage:
        storage_name(sweep.study_storage)
        open_database(sweep.study_storage).engine.dispose()
    if not (folder / HEADER).is_file():
        for name in (*OUTPUTS, "trials", "checkpoints"):
            if (folder / name).exists():
                raise InputError(
                    f"{folder} is not a sweep, and a sweep would overwrite its {name}. Choose "
                    "another --out."
                )
        return None
    info = SweepInfo.read(folder)
    changes = info.changed_settings(request.space, request.options)
    if sweep.folds not in (None, info.folds):
        changes.append(f"--folds (it was {info.folds})")
    if sweep.study_storage and not info.study_storage:
        changes.append("--study-storage (the study is in the sweep's folder)")
    _refuse(folder, changes)
    return info


def _refuse(folder: Location, changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"Cannot resume the sweep in {folder}, because this changed: {'; '.join(changes)}. "
            "Change it back, or choose another --out."
        )
