"""What OpenMP's way of waiting costs a training, alone or beside processes that keep cores busy.

    python -m benchmarks.waiting [BUSY_PROCESSES]

OpenMP reads its settings once, so each way has a process of its own, and they take turns. The
fastest epoch is the one that other work disturbed least, and stands for an idle machine.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

WAYS = {
    "spinning": {"OMP_WAIT_POLICY": "ACTIVE", "GOMP_SPINCOUNT": "300000"},  # GNU OpenMP's default
    "passive": {"OMP_WAIT_POLICY": "PASSIVE"},
    "brief spinning": {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"},
    "one thread": {"OMP_NUM_THREADS": "1"},  # never waits
}
TASKS = {
    "small, sparse": ((768, 100, 10), 64, "sparse"),
    "small, plain": ((768, 100, 10), 64, "plain"),
    "Places365, sparse": ((512, 2207, 365), 1024, "sparse"),
}
ROUNDS = 60


def serve() -> None:
    """Run one epoch of each task that stdin names, and print its wall and CPU seconds."""
    from benchmarks.shapes import Shape, made_up
    from ccr_ray.method.config import recipe
    from ccr_ray.method.training import start_training
    from ccr_ray.method.training_set import TrainingSet

    trainings = {}
    for name, (shape, images, trainer) in TASKS.items():
        rows, classes, concepts = made_up(Shape(*shape), images)
        config = recipe("default").updated({"trainer": trainer, "epochs": 1000, "min_batches": 4})
        data = TrainingSet(rows, classes, device="cpu")
        trainings[name] = start_training(data, concepts, config)
        trainings[name].run_epoch()
    print("ready", flush=True)
    for line in sys.stdin:
        wall, cpu = time.perf_counter(), time.process_time()
        trainings[line.strip()].run_epoch()
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), flush=True)


def ask(worker: subprocess.Popen[str], task: str) -> list[float]:
    assert worker.stdout
    print(task, file=worker.stdin, flush=True)
    return list(json.loads(worker.stdout.readline()))


def main(rivals: int) -> None:
    with ExitStack() as stack:

        def start(*arguments: str, **variables: str) -> subprocess.Popen[str]:
            pipe, command = subprocess.PIPE, [sys.executable, *arguments]
            process = subprocess.Popen(
                command, env=os.environ | variables, stdin=pipe, stdout=pipe, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        workers = {}
        for way, variables in WAYS.items():
            workers[way] = worker = start("-m", "benchmarks.waiting", "serve", **variables)
            assert worker.stdout
            worker.stdout.readline()
        for _ in range(rivals):
            start("-c", "while True: pass")
        print("| Training | Waiting | Fastest epoch, ms | Mean, ms | Mean CPU, ms |")
        print("|---|---|---|---|---|")
        for task in TASKS:
            rounds = [{way: ask(w, task) for way, w in workers.items()} for _ in range(ROUNDS)]
            for way in workers:
                walls, cpus = zip(*(times[way] for times in rounds), strict=True)
                figures = (min(walls), sum(walls) / ROUNDS, sum(cpus) / ROUNDS)
                cells = " | ".join(f"{1000 * seconds:.1f}" for seconds in figures)
                print(f"| {task} | {way} | {cells} |", flush=True)


if __name__ == "__main__":
    argument = sys.argv[1] if sys.argv[1:] else "0"
    serve() if argument == "serve" else main(int(argument))
