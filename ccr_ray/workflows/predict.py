"""`ccr predict`: a saved model's predictions on any DATA."""

from __future__ import annotations

import io
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from torch import Tensor

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.core.progress import progress
from ccr_ray.inputs.for_model import Part, check_split, knowing_blanks, open_for, parts_of
from ccr_ray.inputs.loading import EmbeddedData
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import writable_folder
from ccr_ray.method.devices import best_device
from ccr_ray.method.explanation import check_probability
from ccr_ray.method.metrics import reasons_of
from ccr_ray.method.model import Model
from ccr_ray.method.novelty import familiarity
from ccr_ray.method.saved import load_model
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)

_COLUMNS = (
    "image",
    "split",
    "label",
    "prediction",
    "probability",
    "concepts",
    "novelty",
    "unfamiliar",
    "bias_decides",
    "no_concept",
    "presence",
    "source",
)
_FORMATS = (".csv", ".jsonl", ".parquet")


@dataclass(frozen=True)
class Predictions:
    out: str
    rows: int
    notice: str | None


def predict(
    model: Where,
    data: Where,
    *,
    out: Where,
    split: str = "all",
    abstain_below: float = 0.0,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> Predictions:
    """Write a row for each image, as CSV, JSON Lines or Parquet according to `out`'s extension.

    The prediction is empty where its probability is under `abstain_below`. `concepts` lists the
    reasons, and `presence` and `source` follow their order.
    """
    check_probability(abstain_below)
    check_split(split)
    file = Location.of(out)
    if file.suffix not in _FORMATS:
        raise InputError(f"--out {file} must end in one of {', '.join(_FORMATS)}.")
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists. Choose another --out, or pass --overwrite.")
    writable_folder(file.parent)
    loaded = load_model(model)
    for warning in loaded.warnings:
        log.warning("From the model's training: %s", warning)
    embedded = open_for(loaded, data, options or DataOptions())
    loaded = knowing_blanks(loaded, embedded)
    parts, notice = parts_of(loaded, embedded, split), loaded.encoder.notice
    columns = [*_COLUMNS, *["notice"] * bool(notice)]
    rows = (
        (*row, *[notice] * bool(notice))
        for part in parts
        for row in _predictions(loaded.to(best_device()), embedded, part, abstain_below)
    )
    if file.suffix == ".csv":
        write_csv(file, columns, rows)
    elif file.suffix == ".jsonl":
        file.write_text(
            "".join(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows)
        )
    else:
        content = io.BytesIO()
        pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=columns), content)
        file.write_bytes(content.getvalue())
    return Predictions(str(file), sum(len(part.rows) for part in parts), notice)


def _predictions(
    model: Model, data: EmbeddedData, part: Part, abstain_below: float
) -> Iterator[tuple[Any, ...]]:
    guesses = 0
    with progress(f"Predicting {part.split}", len(part.rows)) as advance:
        for chunk in chunks(len(part.rows)):
            rows = part.rows.take(chunk)
            scores = model.scores(rows)
            codes = model.codes_of(scores)
            probabilities, chosen = model.probabilities(model.head(codes)).max(dim=1)
            empty = ~codes.any(dim=1)
            columns = (
                rows.positions,
                rows.y,
                chosen,
                probabilities,
                model.bias_decides(codes),
                empty,
            )
            for at, label, answer, chance, by_bias, guess, reasons, novelty, unfamiliar in zip(
                *(column.tolist() for column in columns),
                _reasons(model, scores, codes * model.weights.T[chosen]),
                *familiarity(model, rows),
                strict=True,
            ):
                yield (
                    *(data.images.name(at), part.split),
                    None if label == UNLABELLED else data.classes[label],
                    model.classes[answer] if chance >= abstain_below else None,
                    *(round(chance, 6), reasons.names),
                    *(novelty and round(novelty, 6), unfamiliar, by_bias, guess),
                    *(reasons.presences, reasons.sources),
                )
            guesses += int(empty.sum())
            advance(len(rows))
    if guesses:
        log.warning(
            "No concept is present in %d of the %d %s images, so their predictions are only "
            "guesses. The column no_concept marks them.",
            *(guesses, len(part.rows), part.split),
        )


class _Reasons(NamedTuple):
    """One image's cells."""

    names: str
    presences: str
    sources: str


def _reasons(model: Model, scores: Tensor, contributions: Tensor) -> Iterator[_Reasons]:
    reasons = reasons_of(contributions)
    presences: list[list[float]] = [[]] * len(reasons)
    if model.has_presence:
        presences = model.presence_of(scores).gather(1, reasons.clamp_min(0)).tolist()
    for numbers, chances in zip(reasons.tolist(), presences, strict=True):
        names = [model.concepts[number] for number in numbers if number >= 0]
        yield _Reasons(
            "; ".join(names),
            "; ".join(f"{chance:.3f}" for chance in chances[: len(names)]),
            "; ".join(map(model.source, names)),
        )
