"""Starting a sweep in a folder, or resuming the one that is there."""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ccr_ray.concepts.list_file import LIST, reasons_file
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions, SweepOptions
from ccr_ray.core.problem import Problem
from ccr_ray.embedding.encoders.specs import differ
from ccr_ray.evaluation.validation import default_folds
from ccr_ray.inputs.loading import VOCABULARY
from ccr_ray.inputs.sources import fingerprint_of
from ccr_ray.io.redaction import without_password
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.saved import load_model
from ccr_ray.sweep.folder import HEADER, OUTPUTS, SweepInfo, model_folder
from ccr_ray.sweep.objectives import bounded_by, named
from ccr_ray.sweep.sampling import NarrowedSpace
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.space import Limits, Space
from ccr_ray.sweep.study import Study, open_database, storage_name

log = logging.getLogger(__name__)

_DEFAULT_TRIALS = 40
_SMALL = 5_000  # training images. With fewer, the differences between trials are soon only noise.
_NEED_LABELS = ("true_reasons", "true_concepts", "within_class_auroc", "concept_f1")
# Objective -> the field of `References` that it is measured against, and where that comes from.
_MEASURED_WITH = {
    "relevance": ("key", "--relevance-key FILE"),
    "readability": ("reader_phrases", "`ccr fetch-encoder lite`"),
    **dict.fromkeys(_NEED_LABELS, ("labels", "--concept-labels FILE")),
}


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """What one `ccr tune` command asks for."""

    folder: Location
    data: Where
    concepts: Where | None
    concept_labels: Where | None
    space: Space
    trials: int | None
    limits: Limits
    options: DataOptions
    sweep: SweepOptions
    tracking_uri: str = field(repr=False)
    earlier: SweepInfo | None = None  # the sweep that it resumes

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


def resumed_space(folder: Location, given: Where | None, fixed: Mapping[str, Any]) -> Space | None:
    """The sweep's own space, if none is given or the given bundled one may have changed since."""
    if not (folder / HEADER).is_file():
        return None
    space = SweepInfo.read(folder).space
    keeps = given is None or (given == space.recipe and space.base.rule_size)
    return space.with_fixed(fixed) if keeps else None


def resume(request: SweepRequest) -> SweepRequest:
    """The request, fitted to the sweep in its folder. These checks need no data to be read."""
    folder = request.folder
    if url := request.sweep.study_storage:
        storage_name(url)
        open_database(url).engine.dispose()
    if not (folder / HEADER).is_file():
        for name in (*OUTPUTS, "trials", "checkpoints"):
            if (folder / name).exists():
                raise InputError(
                    f"{folder} is not a sweep, and a sweep would overwrite its {name}. Choose "
                    "another --out."
                )
        return request
    earlier = SweepInfo.read(folder)
    _refuse(folder, _changed_settings(earlier, request))
    # Up to format 2, a sweep that was given no concept list wrote one, and it keeps that list.
    wrote_list = earlier.concepts != VOCABULARY and reasons_file(folder / LIST).is_file()
    grouping = {n: getattr(earlier.options, n) for n in ("group_duplicates", "group_folders")}
    return replace(
        request,
        earlier=earlier,
        concepts=request.concepts or (folder / LIST if wrote_list else None),
        options=replace(request.options, **grouping),
    )


def begin_search(request: SweepRequest, problem: Problem, check_lock: Callable[[], None]) -> Search:
    """Open or create the study, and write `sweep.json`."""
    folder, sweep, info = request.folder, request.sweep, _describe(request, problem)
    if earlier := request.earlier:
        _refuse(folder, _changed_inputs(earlier, info))
        kept = {n: getattr(earlier, n) for n in ("id", "created", "base", "folds", "rounded")}
        info = replace(info, study_storage=info.study_storage or earlier.study_storage, **kept)
    for name, (reference, need) in _MEASURED_WITH.items():
        if name in request.space.objectives and getattr(problem.references, reference) is None:
            raise InputError(f"The objective `{name}` cannot be measured without {need}.")
    if info.folds:
        log.info("Trials are judged by %d-fold cross-validation too.", info.folds)
    # The study comes first, so that `sweep.json` never refers to one that does not exist.
    study = Study(folder, info, sweep.study_storage, create=earlier is None)
    for trial in study.front:  # A damaged model is reported before anything changes.
        load_model(model_folder(folder, trial.number))
    info.write(folder)
    return Search(
        study=study,
        space=NarrowedSpace(request.space, problem.concepts, request.limits, info.base),
        trials=info.trials,
        stops_early=request.trials is None and len(problem.train) < _SMALL,
        random=sweep.sampler == "random",
        time_budget=sweep.time_budget or math.inf,
        check_lock=check_lock,
    )


def _describe(request: SweepRequest, problem: Problem) -> SweepInfo:
    """The request as a new sweep."""

    def place(where: Where | None) -> str | None:
        return str(Location.of(where)) if where else None

    sweep, key, labels = request.sweep, problem.references.key, problem.references.labels
    used = labels and labels.only(np.concatenate([problem.train.positions, problem.val.positions]))
    marks = used and fingerprint_of(used.concepts, used.positions, used.shown, used.known)
    key_file = place(request.options.relevance_key)
    return SweepInfo(
        id=uuid.uuid4().hex,
        created=time.time(),
        data=str(Location.of(request.data)),
        concepts=place(request.concepts) or VOCABULARY,
        concept_labels=place(request.concept_labels),
        data_fingerprint=problem.data_fingerprint,
        concepts_fingerprint=problem.concepts_fingerprint,
        hints_fingerprint=fingerprint_of(sorted(problem.concepts.constraints.written_for.items())),
        key_fingerprint=None if key is None else fingerprint_of("key", key),
        labels_fingerprint=marks or "none",
        encoder=problem.encoder,
        options=replace(request.options, address=None, relevance_key=key_file),
        space=request.space,
        base=request.space.base,
        study_storage=sweep.study_storage and storage_name(sweep.study_storage),
        trials=request.trials or _DEFAULT_TRIALS,
        limits=request.limits,
        tracking_uri=without_password(request.tracking_uri),
        folds=default_folds(problem) if sweep.folds is None else sweep.folds,
        rounded=True,
    )


def _changed_settings(earlier: SweepInfo, request: SweepRequest) -> Iterator[str]:
    """A space's `choose` may change, because no trial depends on it."""
    old, new = earlier.space.written(), request.space.written()
    keys = [key for key in ("recipe", "objectives") if old[key] != new[key]]
    for part in ("fixed", "search"):
        names = sorted({*old[part], *new[part]})
        keys += [f"{part}.{n}" for n in names if old[part].get(n, ...) != new[part].get(n, ...)]
    if keys:
        yield f"the search space ({', '.join(keys)})"
    for name in ("seed", "val_fraction", "train_fraction", "drop_class_names"):
        if (was := getattr(earlier.options, name)) != getattr(request.options, name):
            yield f"--{name.replace('_', '-')} (it was {was})"
    if request.sweep.folds not in (None, earlier.folds):
        yield f"--folds (it was {earlier.folds})"
    if request.sweep.study_storage and not earlier.study_storage:
        yield "--study-storage (the study is in the sweep's folder)"


def _changed_inputs(old: SweepInfo, new: SweepInfo) -> Iterator[str]:
    was, now, objectives = old.encoder, new.encoder, set(old.space.objectives)
    if differ(was, now) or (was.spec is None) != (now.spec is None):
        how = "its weights differ" if was.spec == now.spec else f"it was {was.spec or 'unnamed'}"
        yield f"the encoder ({how})"
        return  # Another encoder also changes the fingerprints below.
    has_rules = old.base.rule_size or "rule_size" in {*old.space.fixed, *old.space.search}
    if old.data_fingerprint != new.data_fingerprint:
        yield f"the data (its images, labels or splits are not those of {old.data})"
    if old.concepts_fingerprint != new.concepts_fingerprint:
        yield "the concepts"
    elif has_rules and old.hints_fingerprint not in (None, new.hints_fingerprint):
        yield "the classes that the concepts are listed under"
    elif "relevance" in objectives and old.key_fingerprint != new.key_fingerprint:
        yield "the relevance key"
    uses_labels = has_rules or objectives.intersection(_NEED_LABELS)
    if uses_labels and old.labels_fingerprint not in (None, new.labels_fingerprint):
        yield f"the concept labels (they were {old.concept_labels or 'not given'})"


def _refuse(folder: Location, changes: Iterable[str]) -> None:
    if listed := "; ".join(changes):
        raise InputError(
            f"Cannot resume the sweep in {folder}, because this changed: {listed}. Change it "
            "back, or choose another --out."
        )
