"""`ccr review`: a local page on which a person corrects a model."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audit import new_model_folder
from ccr_ray.evaluation.editor import Edited, Editor
from ccr_ray.inputs.edit_arguments import arguments_of
from ccr_ray.inputs.edits import read_skipped, write_answers
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.io.lock import claimed_folder
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.webapp.journal import JOURNAL, Journal
from ccr_ray.webapp.server import host_names, listen, serve
from ccr_ray.webapp.session import Session
from ccr_ray.workflows.edit import refuse_original, save_edited

# The options for reading DATA, which rebuild.sh repeats. The model records the others.
_REPEATED = (
    *("encoder", "precision", "max_rejected", "path_column", "label_column", "split_column"),
    *("group_column", "folder_labels", "encoding", "relevance_key"),
)


@dataclass(frozen=True)
class Reviewed:
    out: str
    answers: int  # given on the page, in this run and in earlier ones
    saved: bool  # whether the model in `out` has all of the work


def review(
    model: Where,
    *,
    data: Where,
    out: Where,
    host: str = "127.0.0.1",
    port: int = 0,
    allow_host: Sequence[str] = (),
    overwrite: bool = False,
    on_ready: Callable[[str], None] = print,
    options: DataOptions | None = None,
) -> Reviewed:
    """Serve the page until interrupted. `on_ready` is given its address. Port 0 is any free one.

    The work is kept in `out`, so the same call continues where an earlier one stopped.
    `allow_host` lists the names under which a proxy or a Kubernetes Service offers the page.
    """
    options, source = options or DataOptions(), model_folder(model)
    refuse_original(model, out)
    if not Location.of(out).local:
        raise InputError("--out must be a local folder, as each answer is written there at once.")
    original, allowed = load_model(source), host_names(allow_host)
    with listen(host, port) as listener, claimed_folder(out) as folder:
        if not (folder / JOURNAL).exists():
            new_model_folder(folder, overwrite=overwrite)
        journal = Journal(folder, original, source)
        problem = problem_for_refit(original, data, options)
        editor = Editor(original, problem, options, read_skipped(source))

        def save(edited: Edited) -> str:
            with replacing(folder) as new:
                command = _rebuilding(edited, source, Location.of(data), new, options)
                save_edited(editor, edited, source, new)
                script = f"#!/bin/sh\n{command}\n".encode(errors="surrogateescape")
                (new / "rebuild.sh").write_bytes(script)
            Path((folder / "rebuild.sh").path).chmod(0o755)
            return command

        session = Session(editor, journal, save)
        serve(session, listener, host, allowed, on_ready)
        return Reviewed(str(folder), session.work.answered, session.is_saved)


def _rebuilding(
    edited: Edited, source: Location, data: Location, folder: Location, options: DataOptions
) -> str:
    """Write answers.csv, and return the `ccr edit` command that makes the same model."""
    arguments: list[tuple[str, ...]] = [("--data", str(data))]
    arguments += [("--out", f"{folder}-rebuilt", "--overwrite"), *arguments_of(edited.edits)]
    if edited.edits.answers:
        write_answers(folder / "answers.csv", edited.edits.answers)
        arguments.append(("--concept-labels", str(folder / "answers.csv")))
    for name in _REPEATED:
        if (value := getattr(options, name)) != getattr(DataOptions, name):
            flag = f"--{name.replace('_', '-')}"
            arguments.append((flag,) if value is True else (flag, str(value)))
    return " \\\n  ".join(map(shlex.join, [("ccr", "edit", str(source)), *arguments]))
