"""`ccr ask`: the questions whose answers would teach a model most, as a table to fill in."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import announce
from ccr_ray.evaluation.answer_tables import read_skipped, write_answers
from ccr_ray.evaluation.editor import Editor
from ccr_ray.evaluation.questions import choose_questions
from ccr_ray.inputs.edits import Edits, revise
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import writable_folder
from ccr_ray.method.saved import load_model, model_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    out: str
    questions: int
    kept_aside: int  # of those: about validation images, to measure and never to teach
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
        raise InputError(
            f"{file} exists, and may hold answers. Choose another, or pass --overwrite."
        )
    loaded, options = load_model(source), options or DataOptions()
    writable_folder(file.parent)
    editor = Editor(loaded, problem_for_refit(loaded, data, options), options, read_skipped(source))
    as_it_is = revise(loaded, Edits(), editor.skipped)
    waiting = editor.waiting(Edits(), as_it_is)
    teaching, aside = choose_questions(
        editor.pool, editor.checked, as_it_is.answers, count, waiting
    )
    # By concept, which is the quickest to answer, and with no sign of which are kept aside.
    rows = sorted((question.concept, question.image) for question in (*teaching, *aside))
    if not rows:
        raise InputError("There is nothing left to ask about this model and this data.")
    if not loaded.has_rules:
        log.warning("A model without rules learns nothing from answers, so these only measure it.")
    elif len(rows) < count:
        log.warning("Only %d questions are left to ask.", len(rows))
    concepts = list(dict.fromkeys(concept for concept, _ in rows))
    if unnamed := [concept for concept in concepts if not loaded.has_name(concept)]:
        announce(f"The model's report.html shows what {unnamed[0]!r} and other patterns look like.")
    write_answers(file, ((image, concept, None) for concept, image in rows))
    return Asked(str(file), len(rows), len(aside), concepts, loaded.encoder.notice)
