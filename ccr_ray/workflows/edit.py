"""`ccr edit`: change a model's concepts or rules, or teach it, and train it again."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.progress import progress
from ccr_ray.data.wording import wording_warnings
from ccr_ray.evaluation.audit import log_warnings, new_model_folder, save_with_audit
from ccr_ray.evaluation.changes import Change, ClassChange, ConceptChange
from ccr_ray.evaluation.concept_labels import read_label_table
from ccr_ray.evaluation.editor import Edited, Editor
from ccr_ray.evaluation.spot_check import TrueReasons
from ccr_ray.inputs.edit_arguments import Pairs, known_names, read_edits
from ccr_ray.inputs.edits import read_skipped, revise, write_answers, write_skipped
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.io.formats import write_json
from ccr_ray.io.lock import claimed_folder
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import replacing
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.report.model_report import report_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EditResult:
    model: str  # the new model's folder
    original: str
    removed: list[str]
    added: list[str]  # from phrases and from examples
    reworded: dict[str, str]
    before: Metrics  # both on validation
    after: Metrics
    classes: list[ClassChange]  # the largest change first
    notice: str | None
    erased: list[str]
    renamed: dict[str, str]
    answers: int  # all that the model now keeps
    change: Change
    true_reasons_before: TrueReasons | None  # from the spot check
    true_reasons_after: TrueReasons | None
    report: str
    concepts: list[ConceptChange]
    new_classes: list[str]
    true_reasons: list[str]  # the two figures and the verdict, in words
    spot_check: str | None  # the file of reasons to check before the two can be compared


def edit(
    model: Where,
    *,
    data: Where,
    out: Where,
    remove: Sequence[str] = (),
    add: Sequence[str] = (),
    reword: Pairs = (),
    add_from: Where | None = None,
    erase: Sequence[str] = (),
    rule: Pairs = (),
    forbid: Pairs = (),
    rename: Pairs = (),
    example: Pairs = (),
    cut: Pairs = (),
    concept_labels: Where | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> EditResult:
    """Retrain with the model's own parameters, seed and splits, so that only the edits differ.

    `reword` and `rename` map old names to new, `rule` and `forbid` a class to concepts, `cut` a
    concept to a score, and `example` a new name to images, each "FILE" or "FILE@X0,Y0,X1,Y1".
    Each may instead list its entries as on the command line. `add_from` is a concept file.
    `data` may have classes that the model lacks, which are then added.
    """
    given = dict(locals())
    options, source = options or DataOptions(), model_folder(model)
    refuse_original(model, out)
    original, skipped = load_model(source), read_skipped(source)
    edits = read_edits(original, given, options)
    revise(original, edits, skipped)  # A bad edit is refused before any image is embedded.
    for warning in wording_warnings([*edits.reword.values(), *edits.add]):
        log.warning("%s", warning)
    names, table = known_names(original, edits), None
    if concept_labels is not None:
        known = list(dict.fromkeys([*names, *original.concepts]))
        table = read_label_table(concept_labels, known, options)

    with claimed_folder(out) as folder:
        new_model_folder(folder, overwrite=overwrite)
        problem = problem_for_refit(original, data, options, new_classes=True)
        edits = read_edits(original, given, options, problem.classes)
        if table is not None:
            edits = replace(edits, answers=table.as_answers(problem, names))
        editor = Editor(original, problem, options, skipped)
        if edits.only_renames and not (edits.rename or editor.new_classes):
            raise InputError("Nothing to edit. `ccr edit --help` lists the changes you can make.")
        with progress("Retraining steps", 100) as advance:
            percent = 0

            def on_progress(done: float) -> None:
                nonlocal percent
                advance(round(100 * done) - percent)
                percent = round(100 * done)

            edited = editor.apply(edits, on_progress)
        with replacing(folder) as new:
            return save_edited(editor, edited, source, new)


def refuse_original(model: Where, out: Where) -> None:
    def real(place: Location) -> object:
        return place.local.resolve() if place.local else place

    if real(Location.of(out)) in map(real, (model_folder(model), Location.of(model))):
        raise InputError(f"--out {Location.of(out)} is the original model. Choose another.")


def save_edited(editor: Editor, edited: Edited, source: Location, folder: Location) -> EditResult:
    model, edits, problem = edited.model, edited.edits, edited.problem
    before, after, classes, truth = editor.on_validation(edited)
    kept, spot_check = edits.kept(editor.original), folder / "spot-check.csv"
    log_warnings(model, after)
    audits = save_with_audit(model, problem.val, folder, problem.references.labels, problem.train)
    write_skipped(folder, edited.answers)
    if truth.pending:  # With this edit's answers, so that the same command can take the file.
        write_answers(spot_check, edits.answers, [(q.image, q.concept) for q in truth.pending])
    confusions = edited.validated.outcome.confusions
    report = report_model(
        folder, model, problem, audits=audits, confusions=confusions, spot_check=truth.after
    )
    result = EditResult(
        model=str(folder),
        original=str(source),
        removed=[name for name in editor.original.concepts if name not in kept],
        added=[*edits.add, *edits.examples],
        reworded=dict(edits.reword),
        before=before,
        after=after,
        classes=classes,
        notice=model.encoder.notice,
        erased=list(edits.erase),
        renamed=dict(edits.rename),
        answers=sum(map(len, model.taught.values())),
        change=edited.change,
        true_reasons_before=truth.before,
        true_reasons_after=truth.after,
        report=str(report),
        concepts=edited.concepts,
        new_classes=list(editor.new_classes),
        true_reasons=truth.words if truth.before or truth.after else [],
        spot_check=str(spot_check) if truth.pending else None,
    )
    write_json(folder / "edit.json", result)
    return result
