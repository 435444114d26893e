"""Editing a model, retraining it and judging the result, for `ccr edit` and the review page.

The original model has seen all the training images, so no cross-validation fold may start from it.
Each fold trains an original of its own, and the edits are repeated on that.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ccr_ray.core.concepts import Concepts, Taught
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem, Rows
from ccr_ray.data.concepts import ConceptList
from ccr_ray.embedding.encoders.vocabulary import vocabulary
from ccr_ray.evaluation import changes, validation
from ccr_ray.evaluation.concept_labels import labels_of_taught
from ccr_ray.evaluation.questions import CUT_ANSWERS, Pool
from ccr_ray.evaluation.spot_check import TruthChange, compare_reasons
from ccr_ray.evaluation.validation import Validated, folds_for_size, validate
from ccr_ray.inputs.anchors import Anchors, NewConcepts
from ccr_ray.inputs.candidates import candidates
from ccr_ray.inputs.edits import Answers, Edits, Revision, for_fold, renamed, revise
from ccr_ray.inputs.references import load_references, with_labels
from ccr_ray.method import erasure
from ccr_ray.method.assessment import assess
from ccr_ray.method.crops import with_crops
from ccr_ray.method.metrics import Metrics
from ccr_ray.method.model import Model
from ccr_ray.method.sample import sample_by_class
from ccr_ray.method.tensors import as_tensor
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet

OnProgress = Callable[[float], None]  # is given the share of the work that is done

_POOL, _POOL_A_CLASS = 2000, 10  # Questions come from the larger of these numbers of images.
_MOST_CHECKED = 1000  # validation images, whose reasons outnumber what anyone will check
_MOST_JUDGED = 3000  # validation images, which measure a change in accuracy to about a point
_FOR_A_NEW_CLASS = 12  # concepts, where no `rule_size` limits them


@dataclass(frozen=True)
class Edited:
    edits: Edits
    model: Model  # calibrated, on the CPU
    problem: Problem  # with the model's concepts and their labels
    answers: Answers  # all that were ever given for the model
    validated: Validated
    pool: Pool  # of training images
    checked: Pool  # of validation images
    change: changes.Change
    concepts: list[changes.ConceptChange]


class Editor:
    """One model with its data, which may have more classes. Work that edits share is done once."""

    def __init__(
        self, original: Model, problem: Problem, options: DataOptions, skipped: Answers
    ) -> None:
        self.original, self.problem, self.skipped = original, problem, skipped
        self.data = TrainingSet.of(problem)
        self.anchors = Anchors(original, problem, self.data, options.encoder)
        self.new_classes = problem.classes[len(original.classes) :]
        self._options, self._judged = options, _at_random(problem.val, _MOST_JUDGED)
        self._before = problem  # without the new classes
        if self.new_classes:
            old, train, val = tuple(original.classes), problem.train, problem.val
            self._before = replace(
                problem,
                classes=old,
                train=self._of_old_classes(train),
                val=self._of_old_classes(val),
                references=load_references(original.concepts, old, options),
            )
        self._baseline: Validated | None = None

    @functools.cached_property
    def pool(self) -> Pool:
        return self._pool(self.original)

    @functools.cached_property
    def checked(self) -> Pool:
        return self._checked(self.original, self._before.val)

    def baseline(self, on_progress: OnProgress = lambda _: None) -> Validated:
        """The original model's held-out predictions."""
        if self._baseline is None:
            original, concepts = self.original, self.original.as_concepts()
            folds = 0 if self.new_classes else folds_for_size(self.problem)
            if folds and original.origin != "model":
                with contextlib.suppress(InputError):  # The vocabulary needs the encoder.
                    concepts = self._candidates(original.origin == "vocabulary")
            val = self._of_old_classes(self._judged)
            problem = replace(self._before, val=val, concepts=concepts)
            problem, on_epoch = self._labelled(problem, original.taught), _over(folds, on_progress)
            original = original.to(self.data.device)
            self._baseline = validate(original, self.data, problem, folds, on_epoch)
        return self._baseline

    def apply(self, edits: Edits, on_progress: OnProgress = lambda _: None) -> Edited:
        original, start = self.original, 0.0 if self._baseline else 0.4
        revision, new = revise(original, edits, self.skipped), self.anchors.of_edits(edits)
        baseline = self.baseline(lambda done: on_progress(start * done))
        concepts = _concepts(original, edits, revision, new, self.problem.train)
        if self.new_classes:
            concepts = self._with_new_classes(concepts, edits, revision)
        references, taught = self.problem.references, _taught(revision.answers)
        if concepts.names != references.concepts:
            references = load_references(concepts.names, self.problem.classes, self._options)
        problem = replace(self.problem, concepts=concepts, references=references)
        problem, waiting = self._labelled(problem, taught), self.waiting(edits, revision)
        if edits.only_renames and not self.new_classes:
            validated, model, note = baseline, renamed(original, edits.rename), ""
        else:
            by_fold, note = self._by_fold(edits, new, problem)
            on_epoch = _over(1 + len(by_fold), lambda done: on_progress(start + (1 - start) * done))
            whole, *by_fold = (self._without(own, waiting) for own in (problem.concepts, *by_fold))
            model = fit(self.data, whole, revision.config, seed=original.seed, on_epoch=on_epoch)
            judged = replace(problem, val=self._judged)
            folds = folds_for_size(problem) if by_fold else 0
            validated = validate(model, self.data, judged, folds, on_epoch, by_fold=by_fold)
            model = with_crops(validated.model.to("cpu"), problem.images)
            # The rules and bans that were added for this training alone are not saved.
            fixed, forbidden = revision.constraints.fixed, revision.constraints.forbidden
            constraints = replace(model.constraints, fixed=fixed, forbidden=forbidden)
            # Later edits can be cross-validated only if a fold would repeat these exactly.
            is_list = by_fold and for_fold(edits, original, original) == edits
            is_list = is_list and original.origin == "list" and not _discovered(model)
            model = replace(model, constraints=constraints, origin="list" if is_list else "model")
        model = replace(model, taught=taught)
        pool, checked = self._pool(model), self._checked(model, problem.val)
        change = changes.change_between(baseline, validated, problem, note)
        moved = changes.concept_changes(self.pool, pool, problem, edits.carried(original), waiting)
        return Edited(
            edits, model, problem, revision.answers, validated, pool, checked, change, moved
        )

    def waiting(self, edits: Edits, revision: Revision) -> list[str]:
        """The concepts from examples that need more answers before they can enter a rule."""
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

    def on_validation(
        self, edited: Edited
    ) -> tuple[Metrics, Metrics, list[changes.ClassChange], TruthChange]:
        """Compare the original with the edited model. Both are judged by all the answers."""
        names = edited.edits.carried(self.original)
        # A removed concept's answers are still under its name, unless another concept took that.
        taken = set(names.values())
        names = {name: name for name in self.original.concepts if name not in taken} | names
        answers = {old: edited.answers.get(new, {}) for old, new in names.items()}
        references = self._labelled(self._before, _taught(answers)).references
        before, was = assess(self.original, self._before.val, references)
        after, now = assess(edited.model, self.problem.val, edited.problem.references)
        reasons = [reason for reason in self.checked.reasons if reason.concept in names]
        reasons = [replace(reason, concept=names[reason.concept]) for reason in reasons]
        truth = compare_reasons(reasons, edited.checked.reasons, edited.answers)
        return before, after, changes.class_changes(edited.model.classes, was, now), truth

    def _pool(self, model: Model) -> Pool:
        train, size = self.problem.train, max(_POOL, _POOL_A_CLASS * len(model.classes))
        return Pool.of(model, train.take(sample_by_class(train.y, size)), self.problem.images)

    def _checked(self, model: Model, val: Rows) -> Pool:
        return Pool.of(model, _at_random(val, _MOST_CHECKED), self.problem.images)

    def _of_old_classes(self, rows: Rows) -> Rows:
        return rows.take(np.flatnonzero(rows.y < len(self.original.classes)))

    def _labelled(self, problem: Problem, taught: Taught) -> Problem:
        splits = (self.problem.train, self.problem.val)
        labels = labels_of_taught(taught, splits, problem.images) if taught else None
        return with_labels(problem, labels)

    def _without(self, concepts: Concepts, waiting: list[str]) -> Concepts:
        """Keep the `waiting` concepts out of every rule."""
        said = concepts.constraints
        bans = {name: [*said.forbidden.get(name, ()), *waiting] for name in self.problem.classes}
        return replace(concepts, constraints=replace(said, forbidden=bans)) if waiting else concepts

    def _candidates(self, from_vocabulary: bool) -> Concepts:
        """The concepts that the original model chose from, before it saw any image."""
        own = self.original.as_concepts()
        if from_vocabulary:
            offered = ConceptList(vocabulary(), origin="vocabulary")
            return candidates(offered, self.problem.classes, self.anchors.encoder, own.background)
        found, said = _discovered(self.original), own.constraints
        headings = {c: [n for n in said.written_for[c] if n not in found] for c in said.written_for}
        own = own.take([at for at, name in enumerate(own.names) if name not in found])
        return replace(own, origin="list", constraints=replace(said, written_for=headings))

    def _by_fold(
        self, edits: Edits, new: NewConcepts, problem: Problem
    ) -> tuple[list[Concepts], str]:
        """Each fold's edited concepts. If the folds cannot repeat the edits, none, and why not."""
        original, baseline, folds = self.original, self.baseline(), folds_for_size(problem)
        patterns, now = _discovered(original), edits.carried(original)
        named = {*edits.answers, *edits.cuts, *itertools.chain(*edits.forbid.values())}
        touched = {*edits.remove, *edits.erase, *edits.reword, *(n for n in now if now[n] in named)}
        causes = {
            "the original model lacks the new classes": self.new_classes,
            "the original model's training cannot be repeated in a fold": not baseline.folds,
            "a rule that you set was chosen with the training images": edits.rule,
            "you changed a pattern, and each fold discovers its own": patterns & touched,
            "`ccr suggest` chose the added phrases with the training images": (
                edits.written_for and validation.is_suggested(edits.add)
            ),
        }
        if cause := next((words for words, applies in causes.items() if applies), None):
            return [], f"There is no cross-validation, because {cause}." if folds else ""
        by_fold, parts = [], validation.folds_of(self.data, problem, folds, original.seed)
        for (model, _), (rest, _) in zip(baseline.held_out[1:], parts, strict=True):
            start, own = model.to("cpu"), for_fold(edits, original, model)
            try:
                concepts = _concepts(start, own, revise(start, own, {}), new, rest.rows)
            except InputError:
                return [], "There is no cross-validation, because the edits fail on fewer images."
            by_fold.append(replace(concepts, labels=problem.concepts.labels))
        return by_fold, ""

    def _with_new_classes(self, concepts: Concepts, edits: Edits, revision: Revision) -> Concepts:
        """Fix the old classes' rules, and find the new classes' concepts as theirs were found."""
        original, said, now = self.original, concepts.constraints, edits.carried(self.original)
        fixed, headings = dict(said.fixed), dict(said.written_for)
        for label, rule in original.rules().items() if original.has_rules else ():
            kept = [now[name] for name, _ in rule if name in now]
            if kept := [name for name in kept if name not in said.forbidden.get(label, ())]:
                fixed.setdefault(label, kept[: revision.config.rule_size])
        vectors = dict(zip(concepts.names, concepts.vectors, strict=True))
        patterns, phrases = dict(concepts.patterns), set(original.concepts) - set(original.patterns)
        built_in = original.origin != "list" and 2 * len(phrases & {*vocabulary()}) >= len(phrases)
        if built_in or _discovered(original):
            choice = replace(self._candidates(built_in), erasure=concepts.erasure)
            fresh = fit(self.data, choice, revision.config, seed=original.seed).to("cpu")
            found = dict(zip(fresh.concepts, fresh.text_vectors.numpy(), strict=True))
            numbered = (f"pattern {number}" for number in itertools.count(1))
            for label in self.new_classes:
                for chosen, _ in fresh.rules()[label][:_FOR_A_NEW_CLASS]:
                    name = now.get(chosen, chosen)
                    if chosen in _discovered(fresh):
                        name = next(free for free in numbered if free not in original.concepts)
                        patterns[name] = fresh.patterns[chosen]
                    elif chosen in original.concepts and chosen not in now:  # It was removed.
                        continue
                    vectors.setdefault(name, found[chosen])
                    headings[label] = [*headings.get(label, ()), name]
        return replace(
            concepts,
            names=tuple(vectors),
            vectors=np.stack(list(vectors.values())),
            patterns=patterns,
            constraints=replace(said, fixed=fixed, written_for=headings),
        )


def _concepts(
    start: Model, edits: Edits, revision: Revision, new: NewConcepts, train: Rows
) -> Concepts:
    """The concepts of the model `start` after the edits, to train again."""
    vectors = dict(zip(start.concepts, start.text_vectors.numpy(), strict=True)) | new.vectors
    erased = start
    for phrase in edits.erase:
        erased = erasure.erase(erased, train, phrase, as_tensor(vectors[phrase]))
    discovers = "discover" in edits.settings and revision.config.discover != 0
    return replace(
        erased.as_concepts(),
        names=revision.names,
        vectors=np.stack([vectors[wording] for wording in edits.wordings(start)]),
        constraints=revision.constraints,
        patterns=revision.patterns | {edits.final(name): p for name, p in new.patterns.items()},
        origin="list" if discovers else "model",
    )


def _over(trainings: int, on_progress: OnProgress) -> Callable[[int, int], None]:
    """An `on_epoch` that reports the progress of several trainings in a row."""
    finished = 0

    def on_epoch(done: int, total: int) -> None:
        nonlocal finished
        on_progress(min(1, (finished + done / total) / trainings))
        finished += done == total

    return on_epoch


def _at_random(rows: Rows, most: int) -> Rows:
    """A sample that ignores the classes, and is the same for every model."""
    return rows.take(sample_by_class(np.zeros_like(rows.y), most))


def _discovered(model: Model) -> set[str]:
    return {name for name in model.patterns if model.source(name) == "discovered"}


def _taught(answers: Answers) -> Taught:
    """The yeses and noes, sorted so that their order cannot affect the model."""
    given = {c: {i: a for i, a in sorted(answers[c].items()) if a is not None} for c in answers}
    return {concept: given[concept] for concept in sorted(given) if given[concept]}
