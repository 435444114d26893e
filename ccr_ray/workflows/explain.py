"""Why a saved model decides as it does, for image files or for rows of any DATA."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED
from ccr_ray.inputs.for_model import check_split, joined, open_for, parts_of
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.explanation import Explanation, explain_embeddings, index_of
from ccr_ray.method.saved import load_model

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")
_MOST_PLOTTED = 24


@dataclass(frozen=True)
class Explanations:
    images: list[Explanation]
    plot: str | None
    notice: str | None


def explain(
    model: Where,
    images: Where | Sequence[Where] = (),
    *,
    data: Where | None = None,
    split: str | None = None,
    rows: Sequence[int] = (),
    versus: str | None = None,
    without: Sequence[str] = (),
    plot: Where | None = None,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> Explanations:
    """Explain `images`, or `rows` (from 0) of a split of `data`: by default its test split."""
    files = [images] if isinstance(images, str | os.PathLike | Location) else list(images)
    if bool(files) == (data is not None) or bool(rows) != (data is not None):
        raise InputError("Give image files, or else --data with one or more --row.")
    check_split(split)
    picture = None if plot is None else Location.of(plot)
    if picture and picture.suffix not in _PLOT_FORMATS:
        raise InputError(f"--plot {picture} must end in one of {', '.join(_PLOT_FORMATS)}.")
    if picture and picture.exists() and not overwrite:
        raise InputError(f"{picture} exists. Choose another --plot, or pass --overwrite.")
    if picture and len(files or rows) > _MOST_PLOTTED:
        raise InputError(f"--plot draws at most {_MOST_PLOTTED} images. Give fewer.")
    loaded = load_model(model)
    # A wrong name is refused before any encoder loads.
    for name in without:
        index_of(name, loaded.concepts, "concept")
    if versus is not None:
        index_of(versus, loaded.classes, "class")

    embedded = open_for(loaded, files if data is None else data, options or DataOptions())
    chosen = joined(parts_of(loaded, embedded, split))
    if outside := [row for row in rows if not 0 <= row < len(chosen)]:
        raise InputError(f"There is no row {outside[0]}: these rows are 0 to {len(chosen) - 1}.")
    chosen = chosen.take(np.array(rows)) if rows else chosen
    explanations = explain_embeddings(
        loaded,
        chosen.x,
        [embedded.images.name(position) for position in chosen.positions],
        [None if label == UNLABELLED else embedded.classes[label] for label in chosen.y],
        versus=versus,
        without=without,
    )
    if picture:
        from ccr_ray.report.explanation_plot import draw_explanations

        pictures = [embedded.images.open(position) for position in chosen.positions]
        draw_explanations(picture, explanations, pictures)
    return Explanations(explanations, str(picture) if picture else None, loaded.encoder.notice)
