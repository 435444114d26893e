"""`ccr edit`: change a model's concepts or rules, and train it again from the embeddings."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.evaluation.audited_model import new_model_folder, save_with_audit
from ccr_ray.evaluation.class_changes import ClassChange, class_changes
from ccr_ray.evaluation.validation import validate_one
from ccr_ray.inputs.edits import ByClass, read_edits
from ccr_ray.inputs.for_model import problem_for_refit
from ccr_ray.inputs.references import load_references
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location, Where
from ccr_ray.method import erasure
from ccr_ray.method.assessment import assess
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import run_to_end, start_training
from ccr_ray.method.training_set import TrainingSet

_Given = TypeVar("_Given")


@dataclass(frozen=True)
class EditResult:
    model: str  # the new model's folder
    original: str
    removed: list[str]
    added: list[str]
    reworded: dict[str, str]
    before: Metrics  # both on validation
    after: Metrics
    classes: list[ClassChange]  # the largest change first
    notice: str | None
    erased: list[str]


def edit(
    model: Where,
    *,
    data: Where,
    out: Where,
    remove: Sequence[str] = (),
    add: Sequence[str] = (),
    reword: Mapping[str, str] | Sequence[str] = (),
    add_from: Where | None = None,
    erase: Sequence[str] = (),
    rule: ByClass = (),
    forbid: ByClass = (),
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> EditResult:
    """Refit with the model's own parameters, seed and splits, so that only the concepts differ.

    `reword` maps old phrases to new, or lists them as "OLD=NEW". `add_from` is a concept file.
    `rule` and `forbid` map a class to concepts, or list them as "CLASS: a, b".
    """
    options, source = options or DataOptions(), model_folder(model)
    if not (remove or add or reword or add_from or erase or rule or forbid):
        raise InputError(
            "Nothing to edit. Give --remove, --add, --add-from, --reword, --erase, --rule or "
            "--forbid."
        )
    if _same(Location.of(out), source) or _same(Location.of(out), Location.of(model)):
        raise InputError(f"--out {Location.of(out)} is the original model. Choose another.")
    original = load_model(source)
    folder = new_model_folder(out, overwrite=overwrite)
    edits = read_edits(
        original,
        remove=_listed(remove),
        add=_listed(add),
        add_from=add_from,
        reword=_listed(reword),
        erase=_listed(erase),
        rule=_listed(rule),
        forbid=_listed(forbid),
        options=options,
    )
    problem = problem_for_refit(original, data, options)
    before, was = assess(original, problem.val, problem.references)

    erasing = original
    for phrase, vector in edits.erased.items():
        erasing = erasure.erase(erasing, problem.train, phrase, as_tensor(vector))
    problem = dataclasses.replace(
        problem,
        concepts=dataclasses.replace(edits.concepts, erasure=erasing.erasure),
        references=load_references(edits.concepts.names, problem.classes, options),
    )
    images = TrainingSet.of(problem)
    refitted = run_to_end(
        start_training(images, problem.concepts, original.params, seed=original.seed)
    )
    after = validate_one(refitted, images, problem)

    result = EditResult(
        *(str(folder), str(source), edits.removed, edits.added, edits.reworded),
        before=before,
        after=after.metrics,
        classes=class_changes(original.classes, was, after.outcome),
        notice=original.encoder.notice,
        erased=list(edits.erased),
    )
    save_with_audit(after.model, problem.val, folder)
    write_json(folder / "edit.json", result)
    return result


def _listed(given: _Given) -> _Given | list[str]:
    """A bare string is one entry, and not one for each letter."""
    return [given] if isinstance(given, str) else given


def _same(first: Location, second: Location) -> bool:
    if first.local and second.local:
        return first.local.resolve() == second.local.resolve()
    return first == second
