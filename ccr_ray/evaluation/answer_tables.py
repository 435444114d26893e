"""Questions and their answers as a concept-labels table, with a row for each."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.concept_labels import LabelTable
from ccr_ray.evaluation.image_names import find_images
from ccr_ray.inputs.edits import Answers
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Location

log = logging.getLogger(__name__)


def write_answers(file: Location, rows: Iterable[tuple[str, str, bool | None]]) -> None:
    """Each row is an image, a concept and the answer, if there is one."""
    cells = ((image, concept, "" if said is None else int(said)) for image, concept, said in rows)
    write_csv(file, ("image", "concept", "present"), cells)


def answers_in(table: LabelTable, problem: Problem, names: Mapping[str, str]) -> Answers:
    """Those about training and validation pictures, under the concepts' final `names`."""
    labels = table.on((problem.train, problem.val, problem.test), problem.images)
    usable = labels.only(np.concatenate([problem.train.positions, problem.val.positions]))
    if not len(usable.positions):
        raise InputError(
            f"{table.file} labels only test pictures, which never teach. `ccr ask` writes "
            "questions about training pictures, and `ccr evaluate` takes this table."
        )
    if left_out := len(labels.positions) - len(usable.positions):
        log.info("The labels of %d test pictures are left out.", left_out)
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
