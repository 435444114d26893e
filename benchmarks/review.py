"""Whether the review page's requests slow down as the data grows tenfold, with 365 classes.

The regions are synthetic and made on demand, so the times leave out reading a store and an image.
They are CPU seconds on one thread.

    python -m benchmarks.review
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId, Problem, Rows
from ccr_ray.core.regions import Grid
from ccr_ray.evaluation.editor import Editor
from ccr_ray.io.storage import Location
from ccr_ray.method.config import recipe
from ccr_ray.method.model import Model
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.webapp.journal import Journal
from ccr_ray.webapp.server import create_app
from ccr_ray.webapp.session import Session

CLASSES, PHRASES, PARTS, DIM, SIZES = 365, 1000, 4, 768, (10_000, 100_000)
RNG = np.random.default_rng(0)


def unit(*shape: int) -> NDArray[np.float32]:
    vectors = RNG.standard_normal((*shape, DIM), np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Planted:
    """Both `Regions` and `Images`. An image shows some of its class's parts."""

    grid = Grid(7, 7)

    def __init__(self) -> None:
        self.phrases, self._noise = unit(PHRASES), unit(1009, len(self.grid)).astype(np.float16)
        self._parts = RNG.integers(PHRASES, size=(CLASSES, PARTS))

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        regions = self._noise[positions % len(self._noise)]
        for part in range(PARTS):
            rows = np.flatnonzero((positions // CLASSES >> part) % 2)
            shown = self.phrases[self._parts[positions[rows] % CLASSES, part], None]
            cells = (rows, slice(2 * part, 2 * part + 2))
            regions[cells] = 0.95 * regions[cells] + 0.3 * shown
        return regions

    def name(self, position: int) -> str:
        if position >= max(SIZES):
            raise IndexError(position)
        return f"{position}.jpg"

    def open(self, position: int) -> Image.Image:
        return Image.new("RGB", (256, 256))


def problem_of(planted: Planted, size: int) -> Problem:
    positions = np.arange(size)
    rows = Rows(unit(size).astype(np.float16), positions % CLASSES, positions, planted)
    train, val = rows.take(slice(size // 10, None)), rows.take(slice(size // 10))
    names = tuple(f"phrase {number}" for number in range(PHRASES))
    concepts = Concepts(names, planted.phrases, background=unit(100))
    classes = tuple(f"class {number}" for number in range(CLASSES))
    return Problem(classes, train, val, None, concepts, EncoderId(), planted, "", "")


def seconds_of(model: Model, problem: Problem, folder: Location) -> dict[str, float]:
    seconds = {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        started, result = time.process_time(), work()
        seconds[name] = time.process_time() - started
        return result

    def call(name: str, **body: Any) -> Any:
        response = client.post(f"/api/{name}", json=body)
        assert response.status_code == 200, response.text
        return response.get_json()

    def wait(start: Callable[[], object]) -> None:
        start()
        while session.jobs.waiting:
            time.sleep(0.1)
        assert session.jobs.failure is None, session.jobs.failure

    editor = Editor(model, problem, DataOptions(), {})
    session = timed("start", lambda: Session(editor, Journal(folder, model, folder), str))
    client = create_app(session, "").test_client()
    timed("measuring, in the background", lambda: wait(session.resume))
    timed("a page of rules", lambda: call("rules"))
    timed("the doubtful rules", lambda: call("rules", doubtful=True))
    asked = timed("a round of questions", lambda: call("questions"))
    key, position = asked["concept"], asked["tiles"][0]["position"]
    answer = {"do": "answer", "concept": key, "present": False}
    timed("an answer", lambda: call("act", action=answer, position=position))
    timed("a concept", lambda: call("concept", key=key))
    for name, side in (("the first preview", 0.2), ("a later preview", 0.3)):
        boxes = [{"position": position, "box": [0, 0, side, side]}]
        timed(name, lambda boxes=boxes: call("preview", boxes=boxes))  # type: ignore[misc]
    label, prediction, _ = timed("the matrix", lambda: call("mistakes"))["pairs"][0]
    timed("one of its cells", lambda: call("cases", label=label, prediction=prediction))
    timed("retraining, for one epoch", lambda: wait(lambda: call("retrain")))
    return seconds


def main() -> None:
    torch.set_num_threads(1)
    planted, columns = Planted(), []
    few = problem_of(planted, 2000)
    model = fit(TrainingSet.of(few), few.concepts, recipe("grounded", epochs=1))
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(seconds_of(model, problem_of(planted, size), Location.of(folder)))
    print(f"{'':30}{SIZES[0]:>10,}{SIZES[1]:>10,}{'ratio':>8}")
    for name in columns[0]:
        small, large = (column[name] for column in columns)
        print(f"{name:30}{small:10.3f}{large:10.3f}{large / small:8.1f}")


if __name__ == "__main__":
    main()
