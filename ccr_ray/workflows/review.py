"""`ccr review`: a local page on which a person corrects a model."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.answer_tables import write_answers
from ccr_ray.evaluation.audited_model import new_model_folder
from ccr_ray.evaluation.editor import Edited, Editor
from ccr_ray.inputs.edit_arguments import arguments_of
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.inputs.skipped import read_skipped
from ccr_ray.io.lock import claimed_folder
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.webapp.journal import JOURNAL, Journal
from ccr_ray.webapp.server import listening, serve
from ccr_ray.webapp.session import Session
from ccr_ray.workflows.edit import refuse_original, save_edited

# The options that decide how DATA is read. The model has the rest.
_REPEATED = (
    *("encoder", "precision", "max_rejected", "path_column", "label_column", "split_column"),
    *("group_column", "encoding", "relevance_key"),
)


@dataclass(frozen=True)
class Reviewed:
    out: str
    answers: int  # given on the page, now and in earlier sittings
    saved: bool  # whether the model in `out` has all of the work


def review(
    model: Where,
    *,
    data: Where,
    out: Where,
    host: str = "127.0.0.1",
    port: int = 0,
    overwrite: bool = False,
    on_ready: Callable[[str], None] = print,
    options: DataOptions | None = None,
) -> Reviewed:
    """Serve the page until interrupted. `on_ready` is given its address. Port 0 is any free one.

    The work is kept in `out`, so the same call goes on where an earlier one stopped.
    """
    options, source = options or DataOptions(), model_folder(model)
    refuse_original(model, out)
    if not Location.of(out).local:
        raise InputError("--out must be a local folder, as each answer is written there at once.")
    original = load_model(source)
    with listening(host, port) as listener, claimed_folder(out) as folder:
        if not (folder / JOURNAL).exists():
            new_model_folder(folder, overwrite=overwrite)
        journal = Journal(folder, original, source)
        problem = problem_for_refit(original, data, options)
        editor = Editor(original, problem, options, read_skipped(source))

        def save(edited: Edited) -> str:
            command = _rebuilding(edited, source, Location.of(data), folder, options)
            with replacing(folder) as new:
                save_edited(editor, edited, source, new)
                (new / "rebuild.sh").write_bytes(f"{command}\n".encode(errors="surrogateescape"))
            return command

        session = Session(editor, journal, save)
        serve(session, listener, host, on_ready)
        return Reviewed(str(folder), session.work.answered, session.is_saved)


def _rebuilding(
    edited: Edited, source: Location, data: Location, folder: Location, options: DataOptions
) -> str:
    """The `ccr edit` that gives the same model, once this has written the answers that it reads."""
    arguments = [("--data", str(data)), ("--out", f"{folder}-rebuilt"), *arguments_of(edited.edits)]
    if answers := edited.edits.answers:
        rows = ((image, c, said) for c in answers for image, said in answers[c].items())
        write_answers(folder / "answers.csv", rows)
        arguments.append(("--concept-labels", str(folder / "answers.csv")))
    for name in _REPEATED:
        if (value := getattr(options, name)) != getattr(DataOptions, name):
            arguments.append((f"--{name.replace('_', '-')}", str(value)))
    return " \\\n  ".join(map(shlex.join, [("ccr", "edit", str(source)), *arguments]))
