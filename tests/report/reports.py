"""Reports of made-up sweeps of real models, written as `ccr tune` writes them."""

import dataclasses

import numpy as np

from ccr_ray.core.problem import EncoderId, Problem, Rows
from ccr_ray.evaluation.control import judge
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.training import Epoch
from ccr_ray.report.sweep_report import report_sweep
from ccr_ray.sweep.choice import Choice
from tests.trials import record


def made_up_trials(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        length, radius = int(2 ** rng.uniform(1, 6)), rng.uniform(0, 0.3)
        accuracy = 0.8 - 0.6 / length + radius / 5 - rng.exponential(0.05)
        state = rng.choice(["complete", "pruned", "failed"], p=[0.8, 0.15, 0.05]).item()
        rate = 10 ** rng.uniform(-2, -1)
        yield record(
            number, accuracy, length, radius, state, length=length, radius=radius, lr_head=rate
        )


def with_metrics(trial, **changes):
    val = dataclasses.replace(trial.val, **changes)
    return dataclasses.replace(trial, curve=(Epoch(1.0, val),))


def problem_of(arrays, concepts, images):
    """The splits of `tests.synthetic.arrays`, whose positions run on from train to test."""
    splits, start = {}, 0
    for split in ("train", "val", "test"):
        y = arrays[f"{split}_y"]
        splits[split] = Rows(arrays[f"{split}_x"], y, start + np.arange(len(y)))
        start += len(y)
    return Problem(
        classes=tuple(arrays["classes"].tolist()),
        concepts=concepts,
        encoder=EncoderId(),
        images=images,
        data_fingerprint="d",
        concepts_fingerprint="c",
        **splits,
    )


def write(folder, info, records, chosen, model, problem):
    outcome = assess(model, problem.val)[1]
    verdict = judge([outcome], [outcome], balanced=False, split="val")
    test = problem.test and assess(model, problem.test)[0]
    best = Choice.of(Location.of(folder), chosen, test, True, None)
    report_sweep(Location.of(folder), info, records, best, model, verdict, problem, None)
    return folder / "report.html"
