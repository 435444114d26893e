"""Changing a model's concepts, and training it again from the stored embeddings."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Concepts, EncoderId
from ccr_ray.data.concepts import read_concepts
from ccr_ray.data.limits import MAX_CONCEPTS
from ccr_ray.data.names import some
from ccr_ray.evaluation.audited_model import new_model_folder, save_with_audit
from ccr_ray.inputs.for_model import in_model_classes, model_source, problem_of, warn_of_other_val
from ccr_ray.inputs.pairing import VectorSource, shared_encoder
from ccr_ray.io.formats import write_json
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.assessment import assess
from ccr_ray.method.explanation import index_of
from ccr_ray.method.metrics import Metrics, Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model, model_folder
from ccr_ray.method.training import Training, run_to_end
from ccr_ray.method.training_set import TrainingSet


@dataclass(frozen=True)
class ClassChange:
    name: str
    images: int
    before: float  # recall on validation
    after: float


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


def edit(
    model: Where,
    *,
    data: Where,
    out: Where,
    remove: Sequence[str] = (),
    add: Sequence[str] = (),
    reword: Mapping[str, str] | Sequence[str] = (),
    add_from: Where | None = None,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> EditResult:
    """Refit with the model's own parameters, seed and splits, so that only the concepts differ.

    `reword` maps old phrases to new, or lists them as "OLD=NEW". `add_from` is a concept file.
    """
    options, source = options or DataOptions(), model_folder(model)
    if not (remove or add or reword or add_from):
        raise InputError("Nothing to edit. Give --remove, --add, --add-from or --reword.")
    if _same(Location.of(out), source) or _same(Location.of(out), Location.of(model)):
        raise InputError(f"--out {Location.of(out)} is the original model. Choose another.")
    original = load_model(source)
    removed = [original.concepts[index_of(n, original.concepts, "concept")] for n in remove]
    reworded = _rewordings(reword, original.concepts)
    if both := [name for name in reworded if name in removed]:
        raise InputError(f"{both[0]!r} is both removed and reworded. Keep one of the two.")
    folder = new_model_folder(out, overwrite=overwrite)
    concepts, added = _edited(original, removed, reworded, add, add_from, options)

    problem = problem_of(original, data, options)
    warn_of_other_val(original, problem.val)
    if set(problem.classes) != set(original.classes):
        odd = sorted(set(problem.classes) ^ set(original.classes))
        raise InputError(f"The data and the model differ in their classes: {some(odd)}.")
    train, val = (
        in_model_classes(original, problem.classes, r) for r in (problem.train, problem.val)
    )
    problem = dataclasses.replace(problem, classes=tuple(original.classes), train=train)
    training = Training(TrainingSet.of(problem), concepts, original.params, seed=original.seed)
    refitted = run_to_end(training)
    (before, was), (after, now) = assess(original, val), assess(refitted, val)
    result = EditResult(
        *(str(folder), str(source), removed, added, reworded, before, after),
        classes=_by_class(original.classes, was, now),
        notice=original.encoder.notice,
    )
    save_with_audit(refitted, val, folder)
    write_json(folder / "edit.json", result)
    return result


def _same(first: Location, second: Location) -> bool:
    if first.local and second.local:
        return first.local.resolve() == second.local.resolve()
    return first == second


def _rewordings(reword: Mapping[str, str] | Sequence[str], names: list[str]) -> dict[str, str]:
    pairs = reword.items() if isinstance(reword, Mapping) else [_halves(r, names) for r in reword]
    return {names[index_of(old, names, "concept")]: " ".join(new.split()) for old, new in pairs}


def _halves(text: str, names: list[str]) -> tuple[str, str]:
    """A phrase may have "=" in it, so the cut is the one that leaves a concept before it."""
    cuts = [(text[:at].strip(), text[at + 1 :]) for at, sign in enumerate(text) if sign == "="]
    if not cuts:
        raise InputError(f"--reword {text!r} must be written as 'OLD=NEW'.")
    return next((cut for cut in reversed(cuts) if cut[0] in names), cuts[0])


def _edited(
    model: Model,
    removed: list[str],
    reworded: dict[str, str],
    add: Sequence[str],
    add_from: Where | None,
    options: DataOptions,
) -> tuple[Concepts, list[str]]:
    vectors = dict(zip(model.concepts, model.text_vectors.numpy(), strict=True))
    added = [" ".join(phrase.split()) for phrase in add]
    phrases = [*added, *reworded.values()]
    if add_from is not None:
        listed = read_concepts(add_from)
        added += listed.names
        if listed.vectors is None:
            phrases += listed.names
        else:
            side = VectorSource(
                str(add_from), "ready", EncoderId(listed.encoder), listed.vectors.shape[1]
            )
            shared_encoder(model_source(model), side, options.encoder)
            vectors |= zip(listed.names, listed.vectors, strict=True)
    names = [reworded.get(name, name) for name in model.concepts if name not in removed] + added
    seen: set[str] = set()
    for name in names:
        if not name or name in seen:
            raise InputError(
                f"The model would have {name!r} twice." if name else "A phrase is empty."
            )
        seen.add(name)
    if not 0 < len(names) <= MAX_CONCEPTS:
        raise InputError(f"A model needs 1 to {MAX_CONCEPTS:,} concepts, not {len(names):,}.")
    if phrases:
        encoder = shared_encoder(
            model_source(model), VectorSource("the new phrases", "text"), options.encoder
        )[1]
        assert encoder is not None
        vectors |= zip(phrases, encoder.encode_texts(phrases), strict=True)
    return Concepts(tuple(names), np.stack([vectors[name] for name in names])), added


def _by_class(classes: list[str], before: Outcome, after: Outcome) -> list[ClassChange]:
    count = len(classes)
    columns = (before.labels.bincount(minlength=count), before.recalls(count), after.recalls(count))
    changes = map(ClassChange, classes, *(column.tolist() for column in columns))
    return sorted((c for c in changes if c.images), key=lambda c: -abs(c.after - c.before))
