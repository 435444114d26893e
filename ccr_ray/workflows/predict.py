"""`ccr predict`: a saved model's predictions on any DATA."""

from __future__ import annotations

import io
import itertools
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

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
from ccr_ray.method.explanation import Explanation, check_probability, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)

_FORMATS = (".csv", ".jsonl", ".parquet")


@dataclass(frozen=True)
class Predictions:
    out: str
    rows: int
    notice: str | None
    names_doubtful: bool = False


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
    reasons, `presence` and `source` follow their order, and `unconfirmed` names those of them whose
    names are not evidence.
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
    rows = (
        row | ({"notice": notice} if notice else {})
        for part in parts
        for row in _predictions(loaded.to(best_device()), embedded, part, abstain_below)
    )
    if file.suffix == ".csv":
        first = next(rows)
        write_csv(file, list(first), ([*row.values()] for row in itertools.chain([first], rows)))
    elif file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(list(rows)), content)
        file.write_bytes(content.getvalue())
    return Predictions(
        str(file), sum(len(part.rows) for part in parts), notice, loaded.names_doubtful
    )


def _predictions(
    model: Model, data: EmbeddedData, part: Part, abstain_below: float
) -> Iterator[dict[str, Any]]:
    guesses = 0
    with progress(f"Predicting {part.split}", len(part.rows)) as advance:
        for rows in map(part.rows.take, chunks(len(part.rows))):
            names = [data.images.name(position) for position in rows.positions.tolist()]
            labels = [None if y == UNLABELLED else data.classes[y] for y in rows.y.tolist()]
            for why in explain_embeddings(
                model, rows, names, labels, abstain_below=abstain_below, only_reasons=True
            ):
                guesses += why.no_concept
                yield _row(why, part.split)
            advance(len(rows))
    if guesses:
        log.warning(
            "No concept is present in %d of the %d %s images, so their predictions are only "
            "guesses. The column no_concept marks them.",
            *(guesses, len(part.rows), part.split),
        )


def _row(why: Explanation, split: str) -> dict[str, Any]:
    reasons = why.reasons
    return {
        "image": why.image,
        "split": split,
        "label": why.label,
        "prediction": why.prediction,
        "probability": round(why.probability, 6),
        "concepts": "; ".join(part.name for part in reasons),
        "novelty": why.novelty and round(why.novelty, 6),
        "unfamiliar": why.unfamiliar,
        "bias_decides": why.bias_decides,
        "no_concept": why.no_concept,
        "presence": "; ".join(f"{p.presence:.3f}" for p in reasons if p.presence is not None),
        "source": "; ".join(part.source for part in reasons),
        "unconfirmed": "; ".join(part.name for part in reasons if part.unconfirmed),
    }
