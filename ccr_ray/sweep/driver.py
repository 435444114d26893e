"""Running a sweep's trials from the driver, with its tables kept up to date."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ccr_ray.core.errors import CCRError
from ccr_ray.core.options import SweepOptions
from ccr_ray.core.problem import Problem
from ccr_ray.core.progress import announce, progress
from ccr_ray.io.lock import LockLost
from ccr_ray.sweep.folder import SUMMARY, write_tables
from ccr_ray.sweep.info import SweepInfo
from ccr_ray.sweep.search import Search
from ccr_ray.sweep.trial_record import TrialRecord

if TYPE_CHECKING:
    from ccr_ray.cluster.trainings import Cluster


log = logging.getLogger(__name__)


_SECONDS_BETWEEN_TABLES = 5.0


def check_gpus(sweep: SweepOptions, start_ray: Callable[[], None]) -> None:
    """Refuse a --gpus-per-trial that no node has now, and not after a night's embedding."""
    if sweep.gpus_per_trial:
        from ccr_ray.cluster.trainings import plan_slots

        start_ray()
        plan_slots(1, sweep.gpus_per_trial)


def share(
    search: Search, problem: Problem, sweep: SweepOptions, start_ray: Callable[[], None]
) -> tuple[Cluster | None, Problem]:
    """The cluster with the problem on it, if any trial is left to run.

    The problem that is returned reads the cluster's copy, so the driver can let its own go.
    """
    if not search.wants_more:
        return None, problem
    from ccr_ray.cluster.trainings import Cluster, Shared, plan_slots

    start_ray()
    # A sampler learns only from finished trials, so by default they run in four waves or more.
    most = sweep.concurrency or max(2, search.trials // 4)
    slots = plan_slots(min(most, search.trials - len(search.study.records)), sweep.gpus_per_trial)
    shared = Shared.of(dataclasses.replace(problem, test=None))
    return Cluster(shared, slots), shared.in_place_of(problem)


def run_trials(
    search: Search,
    info: SweepInfo,
    cluster: Cluster | None,
    track: Callable[[list[TrialRecord]], None],
) -> list[TrialRecord]:
    """Every finished trial, once there are enough. `track` hears of each as it ends."""
    folder, records = search.folder, search.study.records
    (folder / SUMMARY).remove()  # Its presence says that the folder is a finished whole.
    try:
        track(records)
        if cluster:
            _search(search, info, cluster, track)
        search.check_lock()
    except (KeyboardInterrupt, CCRError) as error:
        if not isinstance(error, LockLost):
            with suppress(OSError, CCRError):  # The tables can be written again from the study.
                write_tables(folder, info, records)
        raise
    search.tidy()
    write_tables(folder, info, records)
    search.require_a_success()
    return records


def _search(
    search: Search, info: SweepInfo, cluster: Cluster, track: Callable[[list[TrialRecord]], None]
) -> None:
    from ccr_ray.sweep.runner import run_search

    records, slots, written = search.study.records, cluster.slots, 0.0
    log.info(
        "Running %s%d trials%s, %d at a time, each with %s.",
        "up to " * search.stops_early,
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
                write_tables(search.folder, info, records)
                written = time.monotonic()

        search.on_record = on_record
        run_search(search, cluster)
    if len(records) < search.trials and search.has_stalled:
        announce(f"The front stopped improving after {len(records)} trials. --trials runs more.")
    elif len(records) < search.trials:
        announce(f"The time budget ended the search after {len(records)} trials.")
