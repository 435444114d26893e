"""The state of one review: the work so far, the latest model, and the jobs that retrain it."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace

from ccr_ray.core.errors import CCRError, InputError
from ccr_ray.evaluation.editor import Edited, Editor
from ccr_ray.evaluation.questions import Pool
from ccr_ray.evaluation.validation import Validated
from ccr_ray.inputs.edits import Answers, Edits, Example, renamed, revise
from ccr_ray.method.model import Model
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.webapp.images import ShownImages
from ccr_ray.webapp.journal import REMOVED, Action, Answer, Journal, Milestone, Rule, Work, work_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Trained:
    """What the page shows until the next retraining. Its model names concepts by their keys."""

    number: int  # of the models that this server has shown
    work: Work  # that it was trained with
    pool: Pool  # of training images
    checked: Pool  # of validation images
    edited: Edited | None = None
    held_out: Validated | None = None  # None until the original is measured


@functools.lru_cache(maxsize=2)
def rules_of(model: Model) -> dict[str, dict[str, float]]:
    """Each class's concepts of positive weight, the heaviest first."""
    return {name: {k: w for k, w in rule if w > 0} for name, rule in model.rules().items()}


class Session:
    """Requests come on many threads, so these values are replaced and never changed in place."""

    def __init__(self, editor: Editor, journal: Journal, save: Callable[[Edited], str]) -> None:
        self.editor, self.problem, self.journal = editor, editor.problem, journal
        self.images, self.jobs = ShownImages(self.problem), Jobs()
        self._save, self._writing = save, threading.Lock()
        self.work, self.answers, self.waiting = self._checked(journal.actions)
        nothing = work_of([], editor.original.concepts)
        self.trained = Trained(0, nothing, editor.pool, editor.checked)
        # A preview uses only the pool, so that it takes no longer with more data.
        self._preview_data = editor.data
        if len(editor.pool.rows) < len(self.problem.train):
            self._preview_data = TrainingSet.of(replace(self.problem, train=editor.pool.rows))
        self.command: str | None = None  # that rebuilds what this server last saved
        self._saved = self._work_at("saved")
        self._preview = functools.lru_cache(maxsize=8)(self._with_concept)

    @property
    def is_saved(self) -> bool:
        return self._saved is not None and self._saved.edits == self.work.edits

    @property
    def untrained(self) -> int:
        """The number of actions that were taken or undone since the last retraining."""
        return len(self.work.actions.keys() ^ self.trained.work.actions.keys())

    def take(self, action: Action) -> int:
        """Check an action, record it, and only then apply it. Returns its place in the journal."""
        with self._writing:
            # A spot check also asks about the original's reasons, whose concepts may be gone.
            asked = (action.image, action.concept) if isinstance(action, Answer) else None
            if not any(asked == (r.image, r.concept) for r in self.editor.checked.reasons):
                self.work.check(action, self.editor.original)
            if isinstance(action, Rule) and action.put:
                if action.put in self.waiting:
                    raise InputError("Answer this concept's questions first, to set its cut.")
                action = action.model_copy(update={"concepts": self.trained_rule(action.label)})
            checked = self._checked([*self.journal.actions, action])
            self.journal.append(action)
            self.work, self.answers, self.waiting = checked
            if not self.untrained:  # Whatever made the retraining fail has been undone.
                self.jobs.failure = None
            return len(self.journal.actions) - 1

    def trained_rule(self, label: str) -> list[str]:
        """The remaining concepts of the rule that training chose, and not of one that was set."""
        trained, barred = self.trained, self.work.by_key.forbid.get(label, ())
        model = self.editor.original if label in trained.work.by_key.rule else trained.pool.model
        return [
            key for key in rules_of(model)[label] if key in self.work.keys and key not in barred
        ]

    def pool_with(self, key: str, examples: tuple[Example, ...] | None = None) -> Pool:
        """The pool, with a concept that the model may lack. `examples` are for a preview."""
        trained = self.trained
        if examples is None:
            if key not in self.work.keys:
                raise InputError(REMOVED.format(key))
            examples = tuple(self.work.by_key.examples.get(key, ()))
        as_trained = examples == tuple(trained.work.by_key.examples.get(key, ()))
        if as_trained and key in trained.pool.model.concepts:
            return trained.pool
        return self._preview(trained.pool, key, examples)

    def resume(self) -> None:
        """Measure the original model, and repeat the last retraining."""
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
                raise InputError("Nothing has changed yet. Answer questions, or edit a concept.")
            task = "save" if save else "retrain"
            self.jobs.start(task, lambda: self._retrain_and_record(work, upto, save))

    def _retrain_and_record(self, work: Work, upto: int, save: bool) -> None:
        edited = self._retrain(work)
        with self._writing:
            self.journal.append(Milestone(do="retrained", upto=upto))
        if save:
            self._saved = self.command = None
            command = self._save(edited)
            with self._writing:
                self.journal.append(Milestone(do="saved", upto=upto))
            self._saved, self.command = work, command

    def _measure(self) -> None:
        held_out = self.editor.baseline(self.jobs.advance)
        self.trained = replace(self.trained, held_out=held_out)

    def _retrain(self, work: Work) -> Edited:
        if (edited := self.trained.edited) and self.trained.work.edits == work.edits:
            self.trained = replace(self.trained, work=work)
            return edited
        edited = self.editor.apply(work.edits, self.jobs.advance)
        model = renamed(edited.model, {name: key for key, name in work.names.items()})
        pool, checked = (replace(own, model=model) for own in (edited.pool, edited.checked))
        number = self.trained.number + 1
        self.trained = Trained(number, work, pool, checked, edited, edited.validated)
        return edited

    def _with_concept(self, pool: Pool, key: str, examples: tuple[Example, ...]) -> Pool:
        if examples:
            vector, pattern = self.editor.anchors.of_examples(examples)
        else:
            vector, pattern = self.editor.anchors.of_phrases([key])[0], None
        model = renamed(pool.model, {key: ""})  # An earlier concept may have had this key.
        return replace(pool, model=model).with_concept(self._preview_data, key, vector, pattern)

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


@dataclass(frozen=True)
class Job:
    task: str  # measure, retrain or save
    done: float = 0.0


class Jobs:
    """Long work, which runs one job at a time while requests are served."""

    def __init__(self) -> None:
        self.waiting: list[Job] = []  # the first is running
        self.failure: str | None = None  # of the last that failed
        self._worker, self._stopping = ThreadPoolExecutor(1), False

    def start(self, task: str, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except CancelledError:
                pass
            except Exception as error:
                self.failure = f"Could not {task} the model. {failure_of(error)}"
            finally:
                self.waiting.pop(0)

        self.failure = None
        self.waiting.append(Job(task))
        self._worker.submit(run)

    def advance(self, done: float) -> None:
        """Record the running job's progress, or cancel that job if the server is stopping."""
        if self._stopping:
            raise CancelledError
        self.waiting[0] = Job(self.waiting[0].task, done)

    def stop(self) -> None:
        """Stop a training after its current epoch, but let a save finish."""
        self._stopping = True
        self._worker.shutdown(cancel_futures=True)


def failure_of(error: Exception) -> str:
    """A message for the page."""
    if isinstance(error, OSError):
        return f"Writing to the disk failed: {error.strerror or error}. Fix that, and try again."
    if not isinstance(error, CCRError):
        log.error("The review page met an error: %r", error, exc_info=error)
        return f"An unexpected error: {error!r}."
    return str(error)
