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

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Rows
from ccr_ray.core.progress import progress
from ccr_ray.inputs.for_model import check_split, explain_rows, open_to_predict, rows_by_split
from ccr_ray.inputs.loading import EmbeddedData
from ccr_ray.io.formats import write_csv
from ccr_ray.io.storage import Where
from ccr_ray.io.writing import new_file
from ccr_ray.method.devices import best_device
from ccr_ray.method.explanation import Explanation, check_probability
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)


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
    reasons, and `presence` and `source` follow the same order. `unconfirmed` lists the reasons that
    may not detect what their names say.
    """
    check_probability(abstain_below)
    check_split(split)
    file = new_file(out, (".csv", ".jsonl", ".parquet"), overwrite=overwrite)
    loaded, embedded = open_to_predict(load_model(model), data, options)
    parts = rows_by_split(loaded, embedded, split)
    rows = _predictions(loaded.to(best_device()), embedded, parts, abstain_below)
    if file.suffix == ".csv":
        first = next(rows)
        write_csv(file, list(first), ([*row.values()] for row in itertools.chain([first], rows)))
    elif file.suffix == ".jsonl":
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(list(rows)), content)
        file.write_bytes(content.getvalue())
    count = sum(map(len, parts.values()))
    return Predictions(str(file), count, loaded.encoder.notice, loaded.names_doubtful)


def _predictions(
    model: Model, data: EmbeddedData, parts: dict[str, Rows], abstain_below: float
) -> Iterator[dict[str, Any]]:
    guesses, count = 0, sum(map(len, parts.values()))
    notice = {"notice": model.encoder.notice} if model.encoder.notice else {}
    with progress("Predicting", count) as advance:
        for split, rows in parts.items():
            for part in map(rows.take, chunks(len(rows))):
                for why in explain_rows(
                    model, data, part, abstain_below=abstain_below, only_reasons=True
                ):
                    guesses += why.no_concept
                    yield _row(why, split) | notice
                advance(len(part))
    if guesses:
        log.warning(
            "No concept is present in %d of the %d images, so their predictions are only guesses. "
            "The column no_concept marks them.",
            *(guesses, count),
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
