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
from ccr_ray.inputs.edits import Answers, Edits, Example, renamed, revise
from ccr_ray.method.assessment import HeldOut
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.webapp.actions import Action, Milestone, Work, check_action, work_of
from ccr_ray.webapp.jobs import Jobs
from ccr_ray.webapp.journal import Journal


@dataclass(frozen=True, eq=False)
class Trained:
    """What the page shows until the next retraining. Its models call concepts by their keys."""

    number: int  # of the models that this server has shown
    work: Work  # that it was trained with
    pool: Pool
    reasons: list[Question]  # to check, in their random order
    edited: Edited | None = None
    held_out: HeldOut = ()  # empty until the folds are trained
    outcome: Outcome | None = None


class Session:
    """Requests come on many threads. Each reads values that are replaced whole, never changed."""

    def __init__(self, editor: Editor, journal: Journal, save: Callable[[Edited], str]) -> None:
        self.editor, self.problem, self.journal = editor, editor.problem, journal
        self._save = save
        self._writing = threading.Lock()
        self.work, self.answers = self._checked(journal.actions)
        original = editor.original
        self.trained = Trained(
            0,
            work_of([], original.concepts),
            Pool.of(original, self.problem.train, self.problem.images),
            reasons_in_order(original, self.problem.val, self.problem.images),
        )
        # A new concept is tried on the pool alone, so that it takes no longer with more data.
        self._trial_data = editor.data
        if len(pool := self.trained.pool.rows) < len(self.problem.train):
            self._trial_data = TrainingSet.of(replace(self.problem, train=pool))
        self.jobs = Jobs()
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

    def take(self, action: Action) -> None:
        """Check it, write it down, and only then count it."""
        with self._writing:
            check_action(action, self.work, self.editor.original)
            checked = self._checked([*self.journal.actions, action])
            self.journal.append(action)
            self.work, self.answers = checked
            if not self.untrained:  # Whatever could not be learnt has been undone.
                self.jobs.failure = None

    def pool_with(self, key: str, examples: tuple[Example, ...] | None = None) -> Pool:
        """The pool, with a concept that may be too new for the model, or only being tried out."""
        trained = self.trained
        if examples is None:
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
        baseline = self.editor.baseline(self.jobs.advance)
        folds = [(model.to("cpu"), rows) for model, rows in baseline.held_out[1:]]
        held_out = [(self.editor.original, self.problem.val), *folds]
        self.trained = replace(self.trained, held_out=held_out, outcome=baseline.outcome)

    def _retrain(self, work: Work) -> None:
        if self.trained.edited is not None and self.trained.work.edits == work.edits:
            self.trained = replace(self.trained, work=work)
            return
        edited = self.editor.apply(work.edits, self.jobs.advance)
        # Renaming alone refits nothing, so the folds' models still go by the keys.
        keys = {name: key for key, name in work.names.items()}
        folds_keys = {} if edited.edits.only_renames else keys
        model = renamed(edited.model, keys)
        folds = [(renamed(m.to("cpu"), folds_keys), r) for m, r in edited.validated.held_out[1:]]
        self.trained = Trained(
            self.trained.number + 1,
            work,
            Pool.of(model, self.problem.train, self.problem.images),
            reasons_in_order(model, self.problem.val, self.problem.images),
            edited,
            [(model, self.problem.val), *folds],
            edited.validated.outcome,
        )

    def _with_concept(self, pool: Pool, key: str, examples: tuple[Example, ...]) -> Pool:
        if examples:
            vector, pattern = self.editor.anchors.of_examples(examples)
        else:
            vector, pattern = self.editor.anchors.of_phrases([key])[0], None
        model = renamed(pool.model, {key: ""})  # An earlier concept may have had this key.
        return replace(pool, model=model).with_concept(self._trial_data, key, vector, pattern)

    def _checked(self, journal: list[Action]) -> tuple[Work, Answers]:
        original, skipped = self.editor.original, self.editor.skipped
        work = work_of(journal, original.concepts)
        if work.names:
            revise(original, work.edits, skipped)
        return work, revise(original, work.by_key, skipped).answers

    def _work_at(self, milestone: str) -> Work | None:
        actions = self.journal.actions
        ends = [a.upto for a in actions if isinstance(a, Milestone) and a.do == milestone]
        return work_of(actions[: ends[-1]], self.editor.original.concepts) if ends else None
