"""What every tab shows of the session, and asks for again every few seconds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ccr_ray.evaluation.spot_check import true_reasons
from ccr_ray.webapp.actions import Answer
from ccr_ray.webapp.session import Session


def state_of(session: Session, watched: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """`watched` are the concepts and images whose answers the tab has in view."""
    # The jobs first: once none is left, what they made is in place.
    jobs = session.jobs.waiting[:]
    work, answers, trained = session.work, session.answers, session.trained
    outcome = trained.outcome
    return {
        "model": trained.number,
        "job": jobs[0] if jobs else None,
        "busy": any(job.task != "measure" for job in jobs),
        "failure": session.jobs.failure,
        "accuracy": outcome and {"value": outcome.accuracy, "images": len(outcome.labels)},
        "trueReasons": true_reasons(trained.reasons, answers),
        "answered": work.answered,
        "untrained": session.untrained,
        "saved": session.is_saved,
        "command": session.command,
        "names": list(work.names.items()),
        "changes": [item for item in work.actions.items() if not isinstance(item[1], Answer)],
        "last": next(reversed([*work.actions.items()]), None),
        "answers": [answers.get(concept, {}).get(image, "") for concept, image in watched],
    }
