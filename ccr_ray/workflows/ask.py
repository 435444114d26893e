"""`ccr ask`: the questions whose answers would teach a model most, as a table to fill in."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import announce
from ccr_ray.evaluation.editor import Editor
from ccr_ray.evaluation.questions import choose_questions
from ccr_ray.inputs.edits import Edits, read_skipped, revise, write_answers
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import writable_folder
from ccr_ray.method.saved import load_model, model_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    out: str
    questions: int
    kept_aside: int  # those of the questions that are a spot check on validation images
    concepts: list[str]  # those that are asked about
    notice: str | None


def ask(
    model: Where,
    *,
    data: Where,
    out: Where,
    count: int = 100,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> Asked:
    """Write a CSV of `image`, `concept` and an empty `present`, for `edit` once it is filled in."""
    file, source = Location.of(out), model_folder(model)
    if count < 1:
        raise InputError(f"--count must be 1 or more, not {count}.")
    if file.suffix != ".csv" or file.is_dir():
        raise InputError(f"--out {file} must be a .csv file.")
    if file.exists() and not overwrite:
        raise InputError(f"{file} may hold answers. Choose another --out, or pass --overwrite.")
    loaded, options = load_model(source), options or DataOptions()
    writable_folder(file.parent)
    editor = Editor(loaded, problem_for_refit(loaded, data, options), options, read_skipped(source))
    known = revise(loaded, Edits(), editor.skipped)
    waiting = editor.waiting(Edits(), known)
    teaching, checks = choose_questions(editor.pool, editor.checked, known.answers, count, waiting)
    # Sorted by concept, which is quickest to answer, and hides which rows are the spot check.
    rows = sorted((question.concept, question.image) for question in (*teaching, *checks))
    if not rows:
        raise InputError("Every question about this model and this data has been asked.")
    if not loaded.has_rules:
        log.warning("A model without rules learns nothing from answers, so these only measure it.")
    elif len(rows) < count:
        log.warning("Only %d questions are left to ask.", len(rows))
    concepts = list(dict.fromkeys(concept for concept, _ in rows))
    if unnamed := [concept for concept in concepts if not loaded.has_name(concept)]:
        announce(f"The model's report.html shows what {unnamed[0]!r} and other patterns look like.")
    write_answers(file, {}, [(image, concept) for concept, image in rows])
    return Asked(str(file), len(rows), len(checks), concepts, loaded.encoder.notice)
