"""Making edits to a model, refitting it and judging the result, for the command and the page."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ccr_ray.core.concepts import Concepts, Taught
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.evaluation.changes import Change, ClassChange, change_between, class_changes
from ccr_ray.evaluation.concept_labels import labels_of_taught
from ccr_ray.evaluation.spot_check import TrueReasons, reasons_in_order, true_reasons
from ccr_ray.evaluation.validation import Validated, default_folds, validate
from ccr_ray.inputs.anchors import Anchors
from ccr_ray.inputs.edits import Answers, Edits, Revision, Skipped, renamed, revise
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


@dataclass(frozen=True)
class Edited:
    edits: Edits
    model: Model  # calibrated, on the CPU
    problem: Problem  # with its concepts and their labels
    answers: Answers  # all that were ever given for it
    validated: Validated
    change: Change
    true_before: TrueReasons | None
    true_after: TrueReasons | None


class Editor:
    """One model with its data. Whatever is the same for all edits is computed once."""

    def __init__(
        self, original: Model, problem: Problem, options: DataOptions, skipped: Skipped
    ) -> None:
        self.original, self.problem, self.skipped = original, problem, skipped
        self.data = TrainingSet.of(problem)
        self.anchors = Anchors(original, problem, self.data, options.encoder)
        self._options, self._folds = options, default_folds(problem)
        self._baseline: Validated | None = None

    def baseline(self, on_progress: OnProgress = lambda _: None) -> Validated:
        """The original on validation, and the same concepts and parameters on each fold."""
        if self._baseline is None:
            problem = replace(self.problem, concepts=self.original.as_concepts())
            problem = self._labelled(problem, self.original.taught)
            original = self.original.to(self.data.device)
            on_epoch = _Fits(self._folds, on_progress)
            self._baseline = validate(original, self.data, problem, self._folds, on_epoch)
        return self._baseline

    def apply(self, edits: Edits, on_progress: OnProgress = lambda _: None) -> Edited:
        original = self.original
        revision = revise(original, edits, self.skipped)
        problem = replace(
            self.problem,
            concepts=self._concepts(edits, revision),
            references=load_references(revision.names, self.problem.classes, self._options),
        )
        problem = self._labelled(problem, _given(revision.answers))
        waiting = 0 if self._baseline else self._folds
        start = waiting / (waiting + 1 + self._folds)
        baseline = self.baseline(lambda done: on_progress(start * done))
        if edits.only_renames:
            validated, model = baseline, renamed(original, edits.rename)
        else:
            fits = _Fits(1 + self._folds, lambda done: on_progress(start + (1 - start) * done))
            config, seed = revision.config, original.seed
            model = fit(self.data, problem.concepts, config, seed=seed, on_epoch=fits)
            validated = validate(model, self.data, problem, self._folds, fits)
            model = with_crops(validated.model.to("cpu"), self.problem.images)
        model = replace(model, taught=_given(revision.answers))

        positions = np.concatenate([rows.positions for _, rows in validated.held_out])
        change = change_between(
            baseline.outcome, validated.outcome, positions, problem, self._folds
        )
        return Edited(
            *(edits, model, problem, revision.answers, validated, change),
            true_before=self._true_reasons(original, self._as_before(edits, revision.answers)),
            true_after=self._true_reasons(model, revision.answers),
        )

    def on_validation(self, edited: Edited) -> tuple[Metrics, Metrics, list[ClassChange]]:
        """Before and after. Both are judged by all the answers, the new ones too."""
        answers = self._as_before(edited.edits, edited.answers)
        references = self._labelled(self.problem, _given(answers)).references
        before, was = assess(self.original, self.problem.val, references)
        after, now = assess(edited.model, self.problem.val, edited.problem.references)
        return before, after, class_changes(self.original.classes, was, now)

    def _as_before(self, edits: Edits, answers: Answers) -> Answers:
        """Under the original's names."""
        now = edits.carried(self.original)
        taken = set(now.values())  # A removed concept's name may be another's now.
        names = {name: now.get(name, name) for name in self.original.concepts}
        return {
            old: answers.get(new, {})
            for old, new in names.items()
            if old in now or new not in taken
        }

    def _concepts(self, edits: Edits, revision: Revision) -> Concepts:
        original, patterns = self.original, dict(revision.patterns)
        own = dict(zip(original.concepts, original.text_vectors.numpy(), strict=True))
        vectors = {name: own[name] for name in own if name not in edits.reword}
        # An added phrase means its words, even where a removed pattern had the same name.
        vectors = {
            n: v for n, v in vectors.items() if n not in edits.add or n not in original.patterns
        }
        vectors |= edits.vectors
        phrases = [*edits.reword.values(), *edits.add, *edits.erase]
        if new := [phrase for phrase in phrases if phrase not in vectors]:
            vectors |= zip(new, self.anchors.of_phrases(new), strict=True)
        for name, examples in edits.examples.items():
            vectors[name], patterns[edits.final(name)] = self.anchors.of_examples(examples)
        erasing = original
        for phrase in edits.erase:
            erasing = erasure.erase(erasing, self.problem.train, phrase, as_tensor(vectors[phrase]))
        discovers = "discover" in edits.settings and revision.config.discover != 0
        return replace(
            erasing.as_concepts(),
            names=revision.names,
            vectors=np.stack([vectors[wording] for wording in edits.wordings(original)]),
            constraints=revision.constraints,
            patterns=patterns,
            origin="list" if discovers else "model",
        )

    def _labelled(self, problem: Problem, taught: Taught) -> Problem:
        if not taught:
            return problem
        splits = (problem.train, problem.val)
        return with_labels(problem, labels_of_taught(taught, splits, problem.images))

    def _true_reasons(self, model: Model, answers: Answers) -> TrueReasons | None:
        if not any(answers.values()):
            return None
        return true_reasons(reasons_in_order(model, self.problem.val, self.problem.images), answers)


class _Fits:
    """An `on_epoch` for several fits in a row."""

    def __init__(self, fits: int, on_progress: OnProgress) -> None:
        self._fits, self._on_progress, self._finished = fits, on_progress, 0

    def __call__(self, done: int, total: int) -> None:
        self._on_progress(min(1, (self._finished + done / total) / self._fits))
        self._finished += done == total


def _given(answers: Answers) -> Taught:
    """Sorted, so that the order in which they came leaves no trace in the model."""
    given = {c: {i: a for i, a in sorted(answers[c].items()) if a is not None} for c in answers}
    return {concept: given[concept] for concept in sorted(given) if given[concept]}
