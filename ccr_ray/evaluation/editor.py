"""Editing a model, retraining it and judging the result, for `ccr edit` and the review page.

The original was chosen with all the training images, so no cross-validation fold starts from it.
Each fold trains an original of its own, and the edits are repeated on that.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts, Pattern, Taught
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.concepts import ConceptList
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.evaluation import changes
from ccr_ray.evaluation.concept_labels import labels_of_taught
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.questions import CUT_ANSWERS
from ccr_ray.evaluation.spot_check import TruthChange, compare_reasons, reasons_in_order
from ccr_ray.evaluation.validation import (
    Validated,
    folds_for_size,
    folds_of,
    is_suggested,
    validate,
)
from ccr_ray.inputs.anchors import Anchors
from ccr_ray.inputs.candidates import candidates
from ccr_ray.inputs.edits import Answers, Edits, Revision, Skipped, for_fold, renamed, revise
from ccr_ray.inputs.references import load_references, with_labels
from ccr_ray.method import erasure
from ccr_ray.method.assessment import assess
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

OnProgress = Callable[[float], None]  # is given the share of the work that is done
_New = tuple[dict[str, NDArray[np.float32]], dict[str, Pattern]]  # by wording

_MOST_JUDGED = 3000  # They give a change in accuracy to about a point.
_FOR_A_NEW_CLASS = 12  # concepts, where no rule limits them


@dataclass(frozen=True)
class Edited:
    edits: Edits
    model: Model  # calibrated, on the CPU
    problem: Problem  # with its concepts and their labels
    answers: Answers  # all that were ever given for it
    validated: Validated
    pool: Pool
    checked: Pool
    change: changes.Change
    concepts: list[changes.ConceptChange]


class Editor:
    """One model with its data, which may have more classes. What all edits share is done once."""

    def __init__(
        self, original: Model, problem: Problem, options: DataOptions, skipped: Skipped
    ) -> None:
        self.original, self.problem, self.skipped = original, problem, skipped
        self.data = TrainingSet.of(problem)
        self.anchors = Anchors(original, problem, self.data, options.encoder)
        self.new_classes = problem.classes[len(original.classes) :]
        self._options, self._before = options, problem  # DATA with the original's classes alone
        if self.new_classes:
            old, splits = tuple(original.classes), (problem.train, problem.val)
            train, val = (rows.take(np.flatnonzero(rows.y < len(old))) for rows in splits)
            references = load_references(original.concepts, old, options)
            self._before = replace(
                problem, classes=old, train=train, val=val, references=references
            )
        self._baseline: Validated | None = None

    @functools.cached_property
    def pool(self) -> Pool:
        return Pool.to_teach(self.original, self.problem.train, self.problem.images)

    @functools.cached_property
    def checked(self) -> Pool:
        return Pool.to_check(self.original, self._before.val, self.problem.images)

    def baseline(self, on_progress: OnProgress = lambda _: None) -> Validated:
        """The original's held-out predictions."""
        if self._baseline is None:
            original, concepts = self.original, self.original.as_concepts()
            folds = 0 if self.new_classes else folds_for_size(self.problem)
            if folds and original.origin != "model":
                with contextlib.suppress(InputError):  # The vocabulary needs the encoder.
                    concepts = self._candidates(original.origin == "vocabulary")
            problem = replace(self._before, val=self._sampled(self._before.val), concepts=concepts)
            problem, fits = self._labelled(problem, original.taught), _Fits(folds, on_progress)
            original = original.to(self.data.device)
            self._baseline = validate(original, self.data, problem, folds, fits)
        return self._baseline

    def apply(self, edits: Edits, on_progress: OnProgress = lambda _: None) -> Edited:
        original, images = self.original, self.problem.images
        revision, new = revise(original, edits, self.skipped), self._new_concepts(edits)
        start = 0.0 if self._baseline else 0.4
        baseline = self.baseline(lambda done: on_progress(start * done))
        concepts = self._concepts(original, edits, revision, new, self.problem.train)
        if self.new_classes:
            concepts = self._with_new_classes(concepts, edits, revision)
        said, references = concepts.constraints, self.problem.references
        if concepts.names != references.concepts:
            references = load_references(concepts.names, self.problem.classes, self._options)
        problem = replace(self.problem, concepts=concepts, references=references)
        problem = self._labelled(problem, _given(revision.answers))
        waiting = self.waiting(edits, revision)
        if edits.only_renames and not self.new_classes:
            validated, model, note = baseline, renamed(original, edits.rename), ""
        else:
            by_fold, note = self._by_fold(edits, new, problem, waiting)
            fits = _Fits(1 + len(by_fold), lambda done: on_progress(start + (1 - start) * done))
            concepts = _without(problem.concepts, waiting, problem.classes)
            model = fit(self.data, concepts, revision.config, seed=original.seed, on_epoch=fits)
            folds = folds_for_size(problem) if by_fold else 0
            judged = replace(problem, val=self._sampled(problem.val))
            validated = validate(model, self.data, judged, folds, fits, by_fold=by_fold)
            model = with_crops(validated.model.to("cpu"), images)
            # What held for this training alone is not kept for the next.
            kept = replace(
                model.constraints, fixed=revision.constraints.fixed, forbidden=said.forbidden
            )
            # It is still a person's list only if a fold would repeat exactly these edits.
            is_list = by_fold and for_fold(edits, original, original) == edits
            is_list = is_list and original.origin == "list" and not _discovered(model)
            model = replace(model, constraints=kept, origin="list" if is_list else "model")
        model = replace(model, taught=_given(revision.answers))
        pool = Pool.to_teach(model, problem.train, images)
        return Edited(
            *(edits, model, problem, revision.answers, validated, pool),
            checked=Pool.to_check(model, problem.val, images),
            change=changes.change_between(baseline, validated, problem, note),
            concepts=changes.concept_changes(
                self.pool, pool, problem, edits.carried(original), waiting
            ),
        )

    def waiting(self, edits: Edits, revision: Revision) -> list[str]:
        """The concepts from examples that are in no rule yet, and need answers to set a cut."""
        original, said = self.original, revision.constraints
        unused = [
            new
            for old, new in edits.carried(original).items()
            if new in revision.patterns and original.source(old) == "examples"
            if not original.in_use[original.concepts.index(old)]
        ]
        settled = {*said.cuts, *itertools.chain(*said.fixed.values())}

        def answers(name: str) -> int:
            given = revision.answers.get(name, {})
            return sum(given[i] is not None and i in self.anchors.training_rows for i in given)

        drawn = (*unused, *map(edits.final, edits.examples)) if original.has_rules else ()
        return [name for name in drawn if name not in settled and answers(name) < CUT_ANSWERS]

    def true_reasons(self, edited: Edited) -> TruthChange:
        names = self._new_names(edited.edits)
        reasons = reasons_in_order(self.checked)
        before = [replace(r, concept=names[r.concept]) for r in reasons if r.concept in names]
        return compare_reasons(before, reasons_in_order(edited.checked), edited.answers)

    def on_validation(self, edited: Edited) -> tuple[Metrics, Metrics, list[changes.ClassChange]]:
        """Before and after. Both are judged by all the answers, the new ones too."""
        names = self._new_names(edited.edits)
        answers = {old: edited.answers.get(new, {}) for old, new in names.items()}
        references = self._labelled(self._before, _given(answers)).references
        before, was = assess(self.original, self._before.val, references)
        after, now = assess(edited.model, self.problem.val, edited.problem.references)
        return before, after, changes.class_changes(edited.model.classes, was, now)

    def _sampled(self, val: Rows) -> Rows:
        """The same random validation images for every model, so that the work is bounded."""
        drawn = np.random.default_rng(0).permutation(self.problem.val.positions)[:_MOST_JUDGED]
        return val.take(np.flatnonzero(np.isin(val.positions, drawn)))

    def _new_names(self, edits: Edits) -> dict[str, str]:
        """Where each original concept's answers are. A removed one may have lost its name."""
        now = edits.carried(self.original)
        taken = set(now.values())
        return {name: name for name in self.original.concepts if name not in taken} | now

    def _candidates(self, from_vocabulary: bool) -> Concepts:
        """What the original chose from, before it saw an image."""
        own = self.original.as_concepts()
        if from_vocabulary:
            offered = ConceptList(vocabulary(), origin="vocabulary")
            return candidates(offered, self.problem.classes, self.anchors.encoder, own.background)
        found, said = _discovered(self.original), own.constraints
        headings = {c: [n for n in said.written_for[c] if n not in found] for c in said.written_for}
        own = own.take([at for at, name in enumerate(own.names) if name not in found])
        return replace(own, origin="list", constraints=replace(said, written_for=headings))

    def _by_fold(
        self, edits: Edits, new: _New, problem: Problem, waiting: list[str]
    ) -> tuple[list[Concepts], str]:
        """Each fold's edited concepts, or none and a sentence that says why."""
        original, baseline, folds = self.original, self.baseline(), folds_for_size(problem)
        if not folds:
            return [], ""
        patterns, now = _discovered(original), edits.carried(original)
        named = {*edits.answers, *edits.cuts, *itertools.chain(*edits.forbid.values())}
        touched = {*edits.remove, *edits.erase, *edits.reword, *(n for n in now if now[n] in named)}
        causes = {
            "the original does not know every class": self.new_classes,
            "the original model's training cannot be repeated in a fold": not baseline.folds,
            "a rule that you set was chosen with the training images": edits.rule,
            "each fold discovers other patterns than those that you changed": patterns & touched,
            "`ccr suggest` chose the added phrases with the training images": (
                edits.written_for and is_suggested(edits.add)
            ),
        }
        if cause := next((words for words, applies in causes.items() if applies), None):
            return [], f"There is no cross-validation, because {cause}."
        by_fold, parts = [], folds_of(self.data, problem, folds, original.seed)
        for (model, _), (rest, _) in zip(baseline.held_out[1:], parts, strict=True):
            start, own = model.to("cpu"), for_fold(edits, original, model)
            try:
                concepts = self._concepts(start, own, revise(start, own, {}), new, rest.rows)
            except InputError:
                return [], "There is no cross-validation, because the edits fail on fewer images."
            concepts = replace(concepts, labels=problem.concepts.labels)
            by_fold.append(_without(concepts, waiting, problem.classes))
        return by_fold, ""

    def _new_concepts(self, edits: Edits) -> _New:
        original, patterns = self.original, {}
        own = zip(original.concepts, original.text_vectors.numpy(), strict=True)
        # An added phrase means its words, even where a removed pattern had the same name.
        changed = {*edits.reword, *(name for name in edits.add if name in original.patterns)}
        known = {name: vector for name, vector in own if name not in changed} | dict(edits.vectors)
        phrases = [*edits.reword.values(), *edits.add, *edits.erase]
        vectors = {phrase: known[phrase] for phrase in phrases if phrase in known}
        if unknown := [phrase for phrase in phrases if phrase not in known]:
            vectors |= zip(unknown, self.anchors.of_phrases(unknown), strict=True)
        for name, examples in edits.examples.items():
            vectors[name], patterns[name] = self.anchors.of_examples(examples)
        return vectors, patterns

    def _concepts(
        self, start: Model, edits: Edits, revision: Revision, new: _New, train: Rows
    ) -> Concepts:
        vectors = dict(zip(start.concepts, start.text_vectors.numpy(), strict=True)) | new[0]
        erasing = start
        for phrase in edits.erase:
            erasing = erasure.erase(erasing, train, phrase, as_tensor(vectors[phrase]))
        discovers = "discover" in edits.settings and revision.config.discover != 0
        return replace(
            erasing.as_concepts(),
            names=revision.names,
            vectors=np.stack([vectors[wording] for wording in edits.wordings(start)]),
            constraints=revision.constraints,
            patterns=revision.patterns | {edits.final(name): p for name, p in new[1].items()},
            origin="list" if discovers else "model",
        )

    def _with_new_classes(self, concepts: Concepts, edits: Edits, revision: Revision) -> Concepts:
        """The old classes keep their rules. A new class finds its concepts as they did."""
        original, said, now = self.original, concepts.constraints, edits.carried(self.original)
        fixed, headings = dict(said.fixed), dict(said.written_for)
        for label, rule in original.rules().items() if original.has_rules else ():
            kept = [now[name] for name, _ in rule if name in now]
            if kept := [name for name in kept if name not in said.forbidden.get(label, ())]:
                fixed.setdefault(label, kept[: revision.config.rule_size])
        vectors = dict(zip(concepts.names, concepts.vectors, strict=True))
        patterns, phrases = dict(concepts.patterns), set(original.concepts) - set(original.patterns)
        offered = original.origin != "list" and 2 * len(phrases & {*vocabulary()}) >= len(phrases)
        if offered or _discovered(original):
            choice = replace(self._candidates(offered), erasure=concepts.erasure)
            fresh = fit(self.data, choice, revision.config, seed=original.seed).to("cpu")
            free = (
                n for at in itertools.count(1) if (n := f"pattern {at}") not in original.concepts
            )
            for label in self.new_classes:
                for found, _ in fresh.rules()[label][:_FOR_A_NEW_CLASS]:
                    name = now.get(found, found)
                    if found in _discovered(fresh):
                        patterns[name := next(free)] = fresh.patterns[found]
                    elif found in original.concepts and found not in now:
                        continue
                    vectors.setdefault(
                        name, fresh.text_vectors[fresh.concepts.index(found)].numpy()
                    )
                    headings[label] = [*headings.get(label, ()), name]
        return replace(
            concepts,
            names=tuple(vectors),
            vectors=np.stack(list(vectors.values())),
            patterns=patterns,
            constraints=replace(said, fixed=fixed, written_for=headings),
        )

    def _labelled(self, problem: Problem, taught: Taught) -> Problem:
        if not taught:
            return problem
        splits = (self.problem.train, self.problem.val)
        return with_labels(problem, labels_of_taught(taught, splits, problem.images))


class _Fits:
    """An `on_epoch` for several fits in a row."""

    def __init__(self, fits: int, on_progress: OnProgress) -> None:
        self._fits, self._on_progress, self._finished = fits, on_progress, 0

    def __call__(self, done: int, total: int) -> None:
        self._on_progress(min(1, (self._finished + done / total) / self._fits))
        self._finished += done == total


def _discovered(model: Model) -> set[str]:
    return {name for name in model.patterns if model.source(name) == "discovered"}


def _without(concepts: Concepts, waiting: list[str], classes: tuple[str, ...]) -> Concepts:
    """With the `waiting` concepts kept out of every rule."""
    said = concepts.constraints
    forbidden = {name: [*said.forbidden.get(name, ()), *waiting] for name in classes}
    return (
        replace(concepts, constraints=replace(said, forbidden=forbidden)) if waiting else concepts
    )


def _given(answers: Answers) -> Taught:
    """Sorted, so that the order in which they came leaves no trace in the model."""
    given = {c: {i: a for i, a in sorted(answers[c].items()) if a is not None} for c in answers}
    return {concept: given[concept] for concept in sorted(given) if given[concept]}
