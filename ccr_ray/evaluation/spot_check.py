"""How true a model's reasons are, from answers that were kept aside and never teach.

Each pair of a validation picture and a concept has a fixed random place in one order. A model's
first reasons in that order are a random sample of all its reasons. An edited model gives many of
the same reasons, so it inherits their answers, and only its new reasons need asking about.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.problem import Images, Rows
from ccr_ray.evaluation.shares import Share
from ccr_ray.inputs.edits import Answers
from ccr_ray.method.assessment import assess
from ccr_ray.method.model import Model

_MOST_PICTURES = 1000  # Their reasons outnumber what anyone will answer.


@dataclass(frozen=True)
class Question:
    """Does this picture show this concept?"""

    image: str
    position: int
    concept: str


@dataclass(frozen=True)
class TrueReasons:
    share: float  # of the answers, those that say the reason is in the picture
    low: float  # the 95% interval, in which each unanswered reason may go either way
    high: float
    answers: int
    unanswered: int  # reasons of the same sample


def reasons_in_order(model: Model, val: Rows, images: Images) -> list[Question]:
    names = [images.name(position) for position in val.positions.tolist()]
    chosen = sorted(range(len(val)), key=lambda row: _place(names[row]))[:_MOST_PICTURES]
    reasons = assess(model, val.take(np.array(chosen, np.int64)))[1].reasons
    assert reasons is not None
    # By its anchor and not its name, so that renaming a concept does not redraw the sample.
    signs = np.packbits(model.text_vectors.cpu().numpy() > 0, axis=1)
    pairs = [(row, c) for row, own in zip(chosen, reasons.tolist(), strict=True) for c in own]
    pairs = [(row, concept) for row, concept in pairs if concept >= 0]
    pairs.sort(key=lambda pair: _place(names[pair[0]], signs[pair[1]].tobytes()))
    return [Question(names[row], int(val.positions[row]), model.concepts[c]) for row, c in pairs]


def unasked(reasons: list[Question], answers: Answers) -> list[Question]:
    return [reason for reason in reasons if reason.image not in answers.get(reason.concept, ())]


def true_reasons(reasons: list[Question], answers: Answers) -> TrueReasons | None:
    """None until some of the first reasons are answered. Skipped ones are left out."""
    said = [answers.get(r.concept, {}).get(r.image, "unasked") for r in reasons]
    said = [answer for answer in said if answer is not None]
    answered = np.cumsum([answer != "unasked" for answer in said])
    if not answered.any():
        return None
    # The sample ends where its interval should be narrowest, whatever the answers say: about
    # 2/√n wide from chance, and wider by the share that is unanswered.
    sizes = np.arange(1, len(said) + 1)
    widths = np.where(answered > 0, 2 / np.sqrt(sizes) + 1 - answered / sizes, np.inf)
    size = int(widths.argmin()) + 1
    count, true = int(answered[size - 1]), said[:size].count(True)
    if 2 * count < size:  # Answers that someone picked out are no sample.
        return None
    worst, best = Share.of(true / size, size), Share.of((true + size - count) / size, size)
    return TrueReasons(true / count, worst.low, best.high, count, size - count)


def _place(image: str, anchor: bytes = b"") -> bytes:
    return hashlib.blake2b(anchor + image.encode(errors="surrogatepass"), digest_size=8).digest()
