"""What the page shows of the review itself: its state, its answers, and what retraining did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ccr_ray.evaluation.spot_check import compare_reasons, true_reasons
from ccr_ray.webapp.actions import Answer
from ccr_ray.webapp.session import Session

View = dict[str, Any]

_A_PAGE, _MOST_UNFOLLOWED = 12, 8


def page_of(items: Sequence[Any], page: int, size: int = _A_PAGE) -> View:
    return {"items": items[page * size :][:size], "total": len(items), "size": size}


def state(session: Session, watched: Sequence[tuple[str, str]]) -> View:
    """Every tab asks again every few seconds. `watched` are the questions that it has in view."""
    # The jobs first: once none is left, what they made is in place.
    jobs = session.jobs.waiting[:]
    work, answers, trained = session.work, session.answers, session.trained
    correct = trained.held_out and trained.held_out.outcome.correct.tolist()
    before = trained.edited and trained.edited.change.before
    return {
        "model": trained.number,
        "job": jobs[0] if jobs else None,
        "busy": any(job.task != "measure" for job in jobs),
        "failure": session.jobs.failure,
        "accuracy": correct and {"right": sum(correct), "images": len(correct), "before": before},
        "trueReasons": true_reasons(trained.reasons, answers),
        "unconfirmed": trained.pool.model.unconfirmed,
        "waiting": session.waiting,
        "answered": work.answered,
        "untrained": session.untrained,
        "saved": session.is_saved,
        "command": session.command,
        "names": list(work.names.items()),
        "changes": [item for item in work.actions.items() if not isinstance(item[1], Answer)],
        "actions": len(work.actions),
        "answers": [answers.get(concept, {}).get(image, "") for concept, image in watched],
    }


def answers(session: Session, page: int) -> View:
    """Those given on the page, the latest first, each with its place in the journal."""
    given = [item for item in session.work.actions.items() if isinstance(item[1], Answer)]
    found = page_of(given[::-1], page)
    listed = [(at, one, session.images.position_of(one.image)) for at, one in found["items"]]
    return found | {"items": listed}


def result(session: Session, page: int) -> View | None:
    """The last retraining against the original model, with a page of the changed concepts."""
    trained = session.trained
    if (edited := trained.edited) is None:
        return None
    keys = {name: key for key, name in trained.work.names.items()}
    found = page_of(edited.concepts, page)
    return found | {
        "items": [
            {
                "key": keys.get(concept.name, concept.name),
                "words": concept.words,
                "notFollowed": concept.not_followed[:_MOST_UNFOLLOWED],
            }
            for concept in found["items"]
        ],
        "change": vars(edited.change) | {"pictures": None},
        "truth": compare_reasons(session.original_reasons, trained.reasons, session.answers).words,
        "warnings": edited.model.warnings,
    }


def changed(session: Session, page: int) -> View:
    """The validation images on which the retrained model itself differs from the original."""
    edited = session.trained.edited
    listed = [one for one in edited.change.pictures if not one.by_fold] if edited else []
    return page_of(listed, page)
