"""Questions and answers in files: a table with a row for each, and a model's skipped questions."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.concept_labels import LabelTable
from ccr_ray.evaluation.image_names import find_images
from ccr_ray.inputs.edits import Answers, Skipped
from ccr_ray.io.formats import read_versioned, write_csv, write_json
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)

_SKIPPED, _FORMAT_VERSION = "skipped.json", 1


def write_answers(file: Location, rows: Iterable[tuple[str, str, bool | None]]) -> None:
    """Each row is an image, a concept and the answer, if there is one."""
    cells = ((image, concept, "" if said is None else int(said)) for image, concept, said in rows)
    write_csv(file, ("image", "concept", "present"), cells)


def answers_in(table: LabelTable, problem: Problem, names: Mapping[str, str]) -> Answers:
    """Those about training and validation images, under the concepts' final `names`."""
    labels = table.on((problem.train, problem.val, problem.test), problem.images)
    usable = labels.only(np.concatenate([problem.train.positions, problem.val.positions]))
    if not len(usable.positions):
        raise InputError(
            f"{table.file} labels only test images, which never teach. `ccr ask` writes "
            "questions about training images, and `ccr evaluate` takes this table."
        )
    if left_out := len(labels.positions) - len(usable.positions):
        log.info("The labels of %d test images are left out.", left_out)
    images = [image for image, _ in table.unanswered]
    found = find_images(images, [problem.train, problem.val], problem.images, table.file.parent)
    answers: dict[str, dict[str, bool | None]] = {}
    for (_, concept), position in zip(table.unanswered, found.tolist(), strict=True):
        if position >= 0:
            answers.setdefault(names.get(concept, concept), {})[problem.images.name(position)] = (
                None
            )
    for concept, said in usable.by_name().items():
        answers.setdefault(names.get(concept, concept), {}).update(said)
    return answers


def read_skipped(folder: Location) -> Skipped:
    """The questions that were left unanswered. The answers are in `Model.taught`."""
    if not (folder / _SKIPPED).is_file():
        return {}
    record = read_versioned(folder / _SKIPPED, kind="model", newest=_FORMAT_VERSION)
    return dict(record.get("skipped", {}))


def write_skipped(folder: Location, answers: Answers) -> None:
    images = {c: [image for image in said if said[image] is None] for c, said in answers.items()}
    if skipped := {concept: listed for concept, listed in images.items() if listed}:
        write_json(folder / _SKIPPED, {"format_version": _FORMAT_VERSION, "skipped": skipped})
    else:
        (folder / _SKIPPED).remove()  # It would be another model's.
