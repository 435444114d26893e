"""One review: the work so far, the model as last retrained, and the retraining under way."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from ccr_ray.core.errors import InputError
from ccr_ray.evaluation.editor import Edited, Editor
from ccr_ray.evaluation.pool import Pool
from ccr_ray.evaluation.spot_check import Question, reasons_in_order
from ccr_ray.evaluation.validation import Validated
from ccr_ray.inputs.edits import Answers, Edits, Example, renamed, revise
from ccr_ray.method.model import Model
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.webapp.actions import Action, Answer, Milestone, Rule, Work, check_action, work_of
from ccr_ray.webapp.images import ShownImages
from ccr_ray.webapp.jobs import Jobs
from ccr_ray.webapp.journal import Journal


@dataclass(frozen=True, eq=False)
class Trained:
    """What the page shows until the next retraining. Its model calls concepts by their keys."""

    number: int  # of the models that this server has shown
    work: Work  # that it was trained with
    pool: Pool  # of training images
    checked: Pool  # of validation images
    reasons: list[Question]  # to check, in their random order
    edited: Edited | None = None
    held_out: Validated | None = None  # None until the original is measured


@functools.lru_cache(maxsize=2)
def rules_of(model: Model) -> dict[str, dict[str, float]]:
    """Each class's concepts of positive weight, the heaviest first."""
    return {name: {k: w for k, w in rule if w > 0} for name, rule in model.rules().items()}


class Session:
    """Requests come on many threads. Each reads values that are replaced whole, never changed."""

    def __init__(self, editor: Editor, journal: Journal, save: Callable[[Edited], str]) -> None:
        self.editor, self.problem, self.journal = editor, editor.problem, journal
        self.images, self.jobs = ShownImages(self.problem), Jobs()
        self._save, self._writing = save, threading.Lock()
        self.work, self.answers, self.waiting = self._checked(journal.actions)
        self.original_reasons = reasons_in_order(editor.checked)
        nothing = work_of([], editor.original.concepts)
        self.trained = Trained(0, nothing, editor.pool, editor.checked, self.original_reasons)
        # A new concept is tried on the pool alone, so that it takes no longer with more data.
        self._trial_data = editor.data
        if len(editor.pool.rows) < len(self.problem.train):
            self._trial_data = TrainingSet.of(replace(self.problem, train=editor.pool.rows))
        self.command: str | None = None  # that rebuilds what this server last saved
        self._saved = self._work_at("saved")
        self._preview = functools.lru_cache(maxsize=8)(self._with_concept)

    @property
    def is_saved(self) -> bool:
        return self._saved is not None and self._saved.edits == self.work.edits

    @property
    def untrained(self) -> int:
        """The actions that were taken or undone since the last retraining."""
        return len(self.work.actions.keys() ^ self.trained.work.actions.keys())

    def take(self, action: Action) -> int:
        """Check it, write it down, and only then count it. This gives its place in the journal."""
        with self._writing:
            # A spot check also asks about the original's reasons, whose concepts may be gone.
            asked = (action.image, action.concept) if isinstance(action, Answer) else None
            if not any(asked == (r.image, r.concept) for r in self.original_reasons):
                check_action(action, self.work, self.editor.original)
            if isinstance(action, Rule) and action.put:
                if action.put in self.waiting:
                    raise InputError("Answer this concept's questions first, to set its cut.")
                action = action.model_copy(update={"concepts": self.trained_rule(action.label)})
            checked = self._checked([*self.journal.actions, action])
            self.journal.append(action)
            self.work, self.answers, self.waiting = checked
            if not self.untrained:  # Whatever could not be learnt has been undone.
                self.jobs.failure = None
            return len(self.journal.actions) - 1

    def trained_rule(self, label: str) -> list[str]:
        """What remains of the rule that training chose. A pin may have been undone since."""
        trained, barred = self.trained, self.work.by_key.forbid.get(label, ())
        model = self.editor.original if label in trained.work.by_key.rule else trained.pool.model
        return [
            key for key in rules_of(model)[label] if key in self.work.keys and key not in barred
        ]

    def pool_with(self, key: str, examples: tuple[Example, ...] | None = None) -> Pool:
        """The pool, with a concept that may be too new for the model, or only being tried out."""
        trained = self.trained
        if examples is None:
            if key not in self.work.keys:
                raise InputError(
                    f"{key!r} was taken out. To have it back, undo that under Changes."
                )
            examples = tuple(self.work.by_key.examples.get(key, ()))
        as_trained = examples == tuple(trained.work.by_key.examples.get(key, ()))
        if as_trained and key in trained.pool.model.concepts:
            return trained.pool
        return self._preview(trained.pool, key, examples)

    def resume(self) -> None:
        """Measure the original, and bring back the model of the last retraining."""
        last = self._work_at("retrained")
        self.jobs.start("measure", self._measure)
        if last is not None:
            self.jobs.start("retrain", lambda: self._retrain(last))

    def retrain(self, *, save: bool) -> None:
        with self._writing:
            work, upto = self.work, len(self.journal.actions)
            if any(job.task != "measure" for job in self.jobs.waiting):
                raise InputError("The model is being retrained already.")
            if work.edits == Edits() and (save or self.trained.edited is None):
                raise InputError(
                    "Nothing has changed yet. Answer some questions, or edit a concept."
                )

            def run() -> None:
                self._retrain(work)
                with self._writing:
                    self.journal.append(Milestone(do="retrained", upto=upto))
                if save:
                    assert self.trained.edited is not None
                    self._saved = self.command = None
                    command = self._save(self.trained.edited)
                    with self._writing:
                        self.journal.append(Milestone(do="saved", upto=upto))
                    self._saved, self.command = work, command

            self.jobs.start("save" if save else "retrain", run)

    def _measure(self) -> None:
        held_out = self.editor.baseline(self.jobs.advance)
        self.trained = replace(self.trained, held_out=held_out)

    def _retrain(self, work: Work) -> None:
        if self.trained.edited is not None and self.trained.work.edits == work.edits:
            self.trained = replace(self.trained, work=work)
            return
        edited = self.editor.apply(work.edits, self.jobs.advance)
        model = renamed(edited.model, {name: key for key, name in work.names.items()})
        pool, checked = (replace(own, model=model) for own in (edited.pool, edited.checked))
        reasons, number = reasons_in_order(checked), self.trained.number + 1
        self.trained = Trained(number, work, pool, checked, reasons, edited, edited.validated)

    def _with_concept(self, pool: Pool, key: str, examples: tuple[Example, ...]) -> Pool:
        if examples:
            vector, pattern = self.editor.anchors.of_examples(examples)
        else:
            vector, pattern = self.editor.anchors.of_phrases([key])[0], None
        model = renamed(pool.model, {key: ""})  # An earlier concept may have had this key.
        return replace(pool, model=model).with_concept(self._trial_data, key, vector, pattern)

    def _checked(self, journal: list[Action]) -> tuple[Work, Answers, list[str]]:
        original, skipped = self.editor.original, self.editor.skipped
        work = work_of(journal, original.concepts)
        if work.names:
            revise(original, work.edits, skipped)
        revision = revise(original, work.by_key, skipped)
        return work, revision.answers, self.editor.waiting(work.by_key, revision)

    def _work_at(self, milestone: str) -> Work | None:
        actions = self.journal.actions
        ends = [a.upto for a in actions if isinstance(a, Milestone) and a.do == milestone]
        return work_of(actions[: ends[-1]], self.editor.original.concepts) if ends else None
