"""Why a saved model decides as it does, for image files, a folder, or rows of any DATA."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, Images, Rows
from ccr_ray.core.progress import progress
from ccr_ray.core.regions import Grid, Regions
from ccr_ray.inputs.for_model import check_split, joined, knowing_blanks, open_for, parts_of
from ccr_ray.inputs.loading import EmbeddedData
from ccr_ray.inputs.pairing import encoder_for
from ccr_ray.io.storage import Location, Where
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.saved import load_model
from ccr_ray.method.tensors import chunks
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
    # Of the listed concepts about which there is more to say than their `source`.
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
    if folder := _folder_among(files):
        data, split = folder, split or "all"
    plot_file = None if plot is None else _new_plot(plot, len(files or rows), overwrite)
    loaded = load_model(model)
    ask = functools.partial(
        explain_embeddings,
        versus=versus,
        without=without,
        assume=assume,
        abstain_below=abstain_below,
    )
    ask(loaded, np.empty((0, loaded.dim)), [])  # Refuses a mistake before any encoder loads.
    for warning in loaded.warnings:
        log.warning("From the model's training: %s", warning)

    embedded = open_for(loaded, files if data is None else data, options or DataOptions())
    loaded = knowing_blanks(loaded, embedded)
    chosen = joined(parts_of(loaded, embedded, split))
    if outside := [row for row in rows if not 0 <= row < len(chosen)]:
        raise InputError(f"There is no row {outside[0]}: these rows are 0 to {len(chosen) - 1}.")
    chosen = chosen.take(np.array(rows)) if rows else chosen
    names = [embedded.images.name(position) for position in chosen.positions]
    labels = [None if label == UNLABELLED else embedded.classes[label] for label in chosen.y]
    explanations = [
        why
        for part in chunks(len(chosen))
        for why in ask(loaded, chosen.take(part), names[part], labels[part])
    ]
    # Stored regions cost nothing to map, so a plot has their maps even without `where`.
    regions = _regions(loaded, embedded, chosen) if where else chosen.regions
    if where and regions:
        explanations = _mapped(explanations, loaded, regions, chosen, embedded.images)
    if plot_file:
        from ccr_ray.report.explanation_plot import draw_explanations

        if len(chosen) > _MOST_PLOTTED:
            log.warning("The plot has the first %d of the %d images.", _MOST_PLOTTED, len(chosen))
        drawn, first = explanations[:_MOST_PLOTTED], chosen.take(slice(_MOST_PLOTTED))
        if regions and not where:
            drawn = _mapped(drawn, loaded, regions, first, embedded.images)
        opened = map(embedded.images.open, first.positions)
        draw_explanations(plot_file, loaded, drawn, opened, regions.grid if regions else Grid(1, 1))
    return Explanations(
        explanations,
        str(plot_file) if plot_file else None,
        loaded.encoder.notice,
        concept_notes(loaded, (part.name for why in explanations for part in why.concepts)),
        list(loaded.warnings),
        loaded.names_doubtful,
    )


def _folder_among(files: list[Where]) -> Where | None:
    folder = next((file for file in files if Location.of(file).is_dir()), None)
    if folder is not None and len(files) > 1:
        raise InputError(f"{Location.of(folder)} is a folder. Give one folder, or only files.")
    return folder


def _new_plot(plot: Where, images: int, overwrite: bool) -> Location:
    file = Location.of(plot)
    if file.suffix not in _PLOT_FORMATS:
        raise InputError(f"--plot {file} must end in one of {', '.join(_PLOT_FORMATS)}.")
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists. Choose another --plot, or pass --overwrite.")
    if images > _MOST_PLOTTED:
        raise InputError(f"--plot draws at most {_MOST_PLOTTED} images. Give fewer.")
    return file


def _regions(model: Model, embedded: EmbeddedData, rows: Rows) -> Regions:
    if rows.regions is not None:
        return rows.regions
    if embedded.images.open(rows.positions[0]) is None:
        raise InputError(
            f"--where needs the image {embedded.images.name(rows.positions[0])}, and the data has "
            "only its embedding. Give the image files."
        )
    return FreshRegions(encoder_for(model.encoder, embedded.encoder.spec), embedded.images)


def _mapped(
    explanations: list[Explanation], model: Model, regions: Regions, rows: Rows, images: Images
) -> list[Explanation]:
    mapped = []
    with progress("Mapping concepts", len(rows)) as advance:
        for why, position in zip(explanations, rows.positions.tolist(), strict=True):
            image = images.open(position)
            mapped.append(with_maps(why, model, regions, position, image.size if image else (1, 1)))
            advance(1)
    return mapped
