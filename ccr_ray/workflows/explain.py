"""`ccr explain`: why a saved model gives its predictions for image files or rows of DATA."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Rows
from ccr_ray.core.regions import Grid
from ccr_ray.inputs.for_model import check_split, explain_rows, open_to_predict, rows_by_split
from ccr_ray.inputs.loading import EmbeddedData
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.io.storage import Location, Where
from ccr_ray.io.writing import new_file
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.report.concept_notes import ConceptNote, concept_notes
from ccr_ray.report.highlights import FreshRegions, with_maps

log = logging.getLogger(__name__)

_PLOT_FORMATS = (".png", ".svg", ".pdf", ".jpg")
_MOST_PLOTTED = 24


@dataclass(frozen=True)
class Explanations:
    images: list[Explanation]
    plot: str | None
    notice: str | None
    concept_notes: dict[str, ConceptNote] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # from the model's training
    names_doubtful: bool = False


def explain(
    model: Where,
    images: Where | Sequence[Where] = (),
    *,
    data: Where | None = None,
    split: str | None = None,
    rows: Sequence[int] = (),
    versus: str | None = None,
    without: Sequence[str] = (),
    assume: Sequence[str] = (),
    abstain_below: float = 0.0,
    where: bool = False,
    plot: Where | None = None,
    overwrite: bool = False,
    options: DataOptions | None = None,
) -> Explanations:
    """Explain `images`, which are files or one folder, or else `rows` (from 0) of `data`.

    `split` defaults to all of a folder, and to the test split of `data`. With `where`, each concept
    has a `map` of the image.
    """
    files = [images] if isinstance(images, str | os.PathLike | Location) else list(images)
    if bool(files) == (data is not None) or bool(rows) != (data is not None):
        raise InputError("Give image files or a folder, or else --data with one or more --row.")
    check_split(split)
    if folders := [file for file in files if Location.of(file).is_dir()]:
        if len(files) > 1:
            raise InputError(f"{folders[0]} is a folder. Give one folder, or only files.")
        data, split = folders[0], split or "all"
    file = new_file(plot, _PLOT_FORMATS, overwrite=overwrite, flag="--plot") if plot else None
    loaded = load_model(model)
    asked: dict[str, Any] = {"versus": versus, "without": without, "assume": assume}
    asked["abstain_below"] = abstain_below
    # Explaining no image checks the arguments before any encoder loads.
    explain_embeddings(loaded, np.empty((0, loaded.dim)), [], **asked)

    loaded, embedded = open_to_predict(loaded, files if data is None else data, options)
    parts = rows_by_split(loaded, embedded, split)
    chosen = Rows.joined(parts.values())
    if outside := [row for row in rows if not 0 <= row < len(chosen)]:
        raise InputError(
            f"There is no row {outside[0]} in the {' and '.join(parts)} images, whose rows are 0 "
            f"to {len(chosen) - 1}. Choose another row, or another --split."
        )
    chosen = chosen.take(np.array(rows)) if rows else chosen
    explanations = list(explain_rows(loaded, embedded, chosen, **asked))
    regions = chosen.regions
    if where:
        regions = regions or _fresh_regions(loaded, embedded, chosen)
        explanations = with_maps(explanations, loaded, regions, chosen.positions, embedded.images)
    if file:
        from ccr_ray.report.explanation_plot import draw_explanations

        if len(chosen) > _MOST_PLOTTED:
            log.warning("The plot has the first %d of the %d images.", _MOST_PLOTTED, len(chosen))
        drawn, positions = explanations[:_MOST_PLOTTED], chosen.positions[:_MOST_PLOTTED]
        if regions and not where:  # Stored regions cost nothing to map.
            drawn = with_maps(drawn, loaded, regions, positions, embedded.images)
        opened = map(embedded.images.open, positions)
        draw_explanations(file, loaded, drawn, opened, regions.grid if regions else Grid(1, 1))
    return Explanations(
        explanations,
        str(file) if file else None,
        loaded.encoder.notice,
        concept_notes(loaded, (part.name for why in explanations for part in why.concepts)),
        list(loaded.warnings),
        loaded.names_doubtful,
    )


def _fresh_regions(model: Model, embedded: EmbeddedData, rows: Rows) -> FreshRegions:
    if embedded.images.open(rows.positions[0]) is None:
        raise InputError(
            f"--where needs the image {embedded.images.name(rows.positions[0])}, but the data has "
            "only its embedding. Give the image files."
        )
    return FreshRegions(encoder_for(model.encoder, embedded.encoder.spec), embedded.images)
