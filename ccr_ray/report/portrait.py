"""What the report shows of the chosen model, all of it from validation images."""

from __future__ import annotations

import base64
import io
from collections import Counter
from dataclasses import dataclass

import torch
from PIL import ImageOps
from PIL.Image import Image

from ccr_ray.core.problem import Images, Rows
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.model import Model
from ccr_ray.method.tensors import as_tensor, chunks

_CONCEPTS_A_CLASS = 5
_CONFUSIONS = 15
_EXAMPLES = 6  # right ones, and as many wrong
_THUMBNAIL = 144


@dataclass(frozen=True)
class ClassPortrait:
    images: int
    recall: float
    concepts: list[tuple[int, float]]  # a concept, and its mean contribution on the class's images


@dataclass(frozen=True)
class Example:
    explanation: Explanation
    right: bool
    thumbnail: str | None  # a data URI


@dataclass(frozen=True)
class Portrait:
    classes: list[ClassPortrait]
    confusions: list[tuple[int, int, int]]  # the true class, the predicted one, how often
    examples: list[Example]


def portray(model: Model, val: Rows, outcome: Outcome, images: Images) -> Portrait:
    wrong = ~outcome.correct
    pairs = zip(outcome.labels[wrong].tolist(), outcome.predictions[wrong].tolist(), strict=True)
    return Portrait(
        classes=_classes(model, val, outcome),
        confusions=[(*pair, count) for pair, count in Counter(pairs).most_common(_CONFUSIONS)],
        examples=[
            e for right in (True, False) for e in _examples(model, val, outcome, images, right)
        ],
    )


def _classes(model: Model, val: Rows, outcome: Outcome) -> list[ClassPortrait]:
    count = len(model.classes)
    code_sums = torch.zeros(count, len(model.concepts))
    for part in chunks(len(val)):
        code_sums.index_add_(0, as_tensor(val.y[part]), model.codes(val.x[part]))
    sizes = torch.bincount(outcome.labels, minlength=count)
    contributions = code_sums / sizes.clamp_min(1)[:, None] * model.weights.T
    top = contributions.topk(min(_CONCEPTS_A_CLASS, len(model.concepts)), dim=1)
    columns = (sizes, outcome.recalls(count), top.indices, top.values)
    return [
        ClassPortrait(
            size, recall, [(i, v) for i, v in zip(concepts, values, strict=True) if v > 0]
        )
        for size, recall, concepts, values in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _examples(
    model: Model, val: Rows, outcome: Outcome, images: Images, right: bool
) -> list[Example]:
    """Drawn at random, and not picked for looking good. No class comes twice while others wait."""
    rows = (outcome.correct == right).nonzero()[:, 0]
    shuffled = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))].tolist()
    of_each_class = list({val.y[row]: row for row in shuffled}.values())
    chosen = list(dict.fromkeys(of_each_class + shuffled))[:_EXAMPLES]
    positions = val.positions[chosen].tolist()
    explanations = explain_embeddings(
        model,
        val.x[chosen],
        [images.name(position) for position in positions],
        [model.classes[label] for label in val.y[chosen]],
    )
    return [
        Example(explanation, right, _thumbnail(images.open(position)))
        for explanation, position in zip(explanations, positions, strict=True)
    ]


def _thumbnail(image: Image | None) -> str | None:
    if image is None:
        return None
    content = io.BytesIO()
    ImageOps.pad(image, (_THUMBNAIL, _THUMBNAIL), color="white").save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
