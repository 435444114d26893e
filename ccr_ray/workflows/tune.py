"""A sweep: embed if need be, search, record, choose."""

from __future__ import annotations

import dataclasses
import logging
import math
import re
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from ccr_ray.cluster import connect
from ccr_ray.errors import CCRError, InputError
from ccr_ray.evaluation.concept_labels import ConceptLabels, read_concept_labels
from ccr_ray.options import DataOptions, SweepOptions
from ccr_ray.problem import Problem
from ccr_ray.progress import progress
from ccr_ray.redaction import without_password
from ccr_ray.storage import Location, Where
from ccr_ray.sweep.folder import OUTPUTS, SUMMARY, write_tables
from ccr_ray.sweep.header import HEADER, Header
from ccr_ray.sweep.lock import TakenOver, sole_driver
from ccr_ray.sweep.plan import Plan
from ccr_ray.sweep.record import TrialRecord
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.space import Limits, Space, load_space
from ccr_ray.sweep.study import Study, open_database, storage_name
from ccr_ray.tracking import uri
from ccr_ray.workflows.conclusion import TuneResult, conclude, publish
from ccr_ray.workflows.inputs import load_problem

if TYPE_CHECKING:
    from ccr_ray.parallel import Cluster

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TABLES = 5.0


def tune(
    data: Where,
    *,
    concepts: Where,
    out: Where,
    space: Where = "default",
    trials: int = 40,
    max_concepts: float | None = None,
    max_drift: float | None = None,
    settings: Mapping[str, Any] | None = None,
    concept_labels: Where | None = None,
    register: str | None = None,
    options: DataOptions | None = None,
    sweep: SweepOptions | None = None,
) -> TuneResult:
    """Sweep until `out` holds `trials` finished trials. The same call again resumes or extends.

    `settings` fixes parameters over the space. `register` names the chosen model in MLflow.
    """
    options, sweep = options or DataOptions(), sweep or SweepOptions()
    folder, limits = Location.of(out), Limits.of(max_concepts, max_drift)
    searched = load_space(space).with_fixed(dict(settings or {}))
    tracking_uri = uri.resolve(sweep.tracking_uri)
    if trials < 1:
        raise InputError(f"--trials must be 1 or more, not {trials}.")
    if register is not None and not re.fullmatch(r"\w[\w .-]{0,199}", register):
        raise InputError(f"--register {register!r}: use letters, digits, spaces, '.', '_' and '-'.")

    with ExitStack() as stack:
        check_lock = stack.enter_context(sole_driver(folder))
        earlier = _earlier_header(folder, searched, options, sweep)

        def ray() -> None:
            stack.enter_context(connect(options.address))

        if sweep.gpus_per_trial:  # Refused now, and not after a night's embedding.
            from ccr_ray.parallel import plan_slots

            ray()
            plan_slots(1, sweep.gpus_per_trial)
        problem = load_problem(data, concepts, options, connect=ray)
        labels = read_concept_labels(concept_labels, problem) if concept_labels else None
        if earlier:
            _refuse(folder, earlier.changed_inputs(problem))
        stored = earlier.study_storage if earlier else None
        header = Header(
            id=earlier.id if earlier else uuid.uuid4().hex,
            created=earlier.created if earlier else time.time(),
            data=str(Location.of(data)),
            concepts=str(Location.of(concepts)),
            data_fingerprint=problem.data_fingerprint,
            concepts_fingerprint=problem.concepts_fingerprint,
            encoder=problem.encoder,
            options=dataclasses.replace(options, address=None),
            space=searched,
            base=earlier.base if earlier else searched.base,
            study_storage=storage_name(sweep.study_storage) if sweep.study_storage else stored,
            trials=trials,
            limits=limits,
            tracking_uri=without_password(tracking_uri),
        )
        # The study comes first, so a header never stands for one that was not made.
        study = Study(folder, header, sweep.study_storage, create=earlier is None)
        header.write(folder)
        search = Search(
            folder=folder,
            study=study,
            plan=Plan(searched, problem.concepts, limits, header.base),
            trials=trials,
            seed=options.seed,
            random=sweep.sampler == "random",
            time_budget=sweep.time_budget or math.inf,
            check_lock=check_lock,
        )
        cluster = _cluster(search, problem, sweep, ray) if search.wants_more else None
        if cluster:
            problem = cluster.shared.in_place_of(problem)
        return _drive(search, header, problem, cluster, tracking_uri, labels, register)


def _drive(
    search: Search,
    header: Header,
    problem: Problem,
    cluster: Cluster | None,
    tracking_uri: str,
    labels: ConceptLabels | None,
    register: str | None,
) -> TuneResult:
    from ccr_ray.tracking.follower import Follower

    folder, records = search.folder, search.study.records
    (folder / SUMMARY).remove()  # Its presence says that the folder is a finished whole.
    follower = Follower(tracking_uri, folder, header)
    try:
        follower.update(records)
        if cluster:
            _search(search, header, cluster, follower.update)
        search.check_lock()
        search.tidy()
        write_tables(folder, header, records)
        search.require_a_success()
        result = conclude(folder, header, records, problem, labels, cluster)
        return publish(result, folder, follower, tracking_uri, register)
    except TakenOver:
        follower.leave()
        raise
    except KeyboardInterrupt:
        with suppress(OSError, CCRError):  # The tables can be written again from the study.
            write_tables(folder, header, records)
        log.info("Stopped after %d trials. The same command resumes the sweep.", len(records))
        follower.abandon("KILLED")
        raise
    except CCRError:
        with suppress(OSError, CCRError):
            write_tables(folder, header, records)
        follower.wait()
        follower.abandon("FAILED")
        raise
    except Exception:
        follower.abandon("FAILED")
        raise


def _cluster(
    search: Search, problem: Problem, sweep: SweepOptions, ray: Callable[[], None]
) -> Cluster:
    from ccr_ray.parallel import Cluster, Shared, plan_slots

    ray()
    # A sampler learns only from finished trials, so by default they run in four waves or more.
    most = sweep.concurrency or max(2, search.trials // 4)
    slots = plan_slots(min(most, search.trials - len(search.study.records)), sweep.gpus_per_trial)
    return Cluster(Shared.of(dataclasses.replace(problem, test=None)), slots)


def _search(
    search: Search, header: Header, cluster: Cluster, track: Callable[[list[TrialRecord]], None]
) -> None:
    from ccr_ray.sweep.runner import run_search

    records, slots, written = search.study.records, cluster.slots, 0.0
    log.info(
        "Running %d trials%s, %d at a time, each with %s.",
        search.trials - len(records),
        f" more, after {len(records)}" if records else "",
        slots.count,
        f"{slots.gpus:g} of a GPU" if slots.gpus else f"{slots.cpus} of the CPUs",
    )
    with progress("Trials", search.trials, done=len(records)) as advance:

        def on_record(record: TrialRecord) -> None:
            nonlocal written
            advance(1)
            track(records)
            if time.monotonic() - written > _SECONDS_BETWEEN_TABLES:
                write_tables(search.folder, header, records)
                written = time.monotonic()

        search.on_record = on_record
        run_search(search, cluster)
    if len(records) < search.trials:
        log.info("The time budget ended the search after %d trials.", len(records))


def _earlier_header(
    folder: Location, space: Space, options: DataOptions, sweep: SweepOptions
) -> Header | None:
    """That of the sweep being resumed, after the checks that need no data read."""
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
    header = Header.read(folder)
    changes = header.changed_settings(space, options)
    if sweep.study_storage and not header.study_storage:
        changes.append("--study-storage (the study is in the sweep's folder)")
    _refuse(folder, changes)
    return header


def _refuse(folder: Location, changes: list[str]) -> None:
    if changes:
        raise InputError(
            f"Cannot resume the sweep in {folder}, because this changed: {'; '.join(changes)}. "
            "Change it back, or choose another --out."
        )
