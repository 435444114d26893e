"""Opens DATA for a saved model: with the model's encoder, class numbers and splits."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, EncoderId, Problem, Rows
from ccr_ray.data.concepts import ConceptList
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.data.splits import make_splits
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.inputs.candidates import class_vectors
from ccr_ray.inputs.loading import EmbeddedData, build_problem, load_problem, load_rows
from ccr_ray.inputs.pairing import VectorSource, cpu_encoder, encoder_for, shared_encoder
from ccr_ray.inputs.references import load_references
from ccr_ray.inputs.sources import NoImages, Source, classes_of, open_data
from ccr_ray.io.storage import Where
from ccr_ray.method.explanation import Explanation, explain_embeddings
from ccr_ray.method.model import Model
from ccr_ray.method.sketches import are_among, are_in_order
from ccr_ray.method.tensors import chunks

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test", "all")


def model_source(model: Model) -> VectorSource:
    return VectorSource("the model", "model", model.encoder, model.dim)


def open_for(
    model: Model, data: Where | Sequence[Where], options: DataOptions, *, labelled: bool = False
) -> EmbeddedData:
    grouped = model.split_config.group_folders
    options = replace(options, regions=model.takes_regions, group_folders=grouped)
    return load_rows(data, encoder=model.encoder, dim=model.dim, options=options, labelled=labelled)


def open_to_predict(
    model: Model, data: Where | Sequence[Where], options: DataOptions | None
) -> tuple[Model, EmbeddedData]:
    """`open_for`, and the model made ready to flag blank frames and noise among the images."""
    for warning in model.warnings:
        log.warning("From the model's training: %s", warning)
    found = open_for(model, data, options or DataOptions())
    spec, fingerprint = found.encoder.spec, found.encoder.fingerprint
    try:
        if spec and fingerprint and not isinstance(found.images, NoImages):
            model = with_blanks(model, fingerprint, lambda: found.loaded or cpu_encoder(spec))
    except InputError as error:  # A store is used without its encoder.
        log.warning("Blank frames and noise may not be flagged as unfamiliar. %s", error)
    return model, found


def explain_rows(
    model: Model, data: EmbeddedData, rows: Rows, **asked: Any
) -> Iterator[Explanation]:
    """`explain_embeddings` for any number of DATA's rows, with their names and labels."""
    for part in map(rows.take, chunks(len(rows))):
        names = [data.images.name(position) for position in part.positions.tolist()]
        labels = [None if y == UNLABELLED else data.classes[y] for y in part.y.tolist()]
        yield from explain_embeddings(model, part, names, labels, **asked)


def check_split(split: str | None) -> None:
    if split is not None and split not in SPLITS:
        raise InputError(f"There is no split {split!r}. {suggest(split, SPLITS)}")


def rows_by_split(
    model: Model, data: EmbeddedData, split: str | None, *, labelled: bool = False
) -> dict[str, Rows]:
    """The rows that `split` meant in training. The default is the test split, or else all rows."""
    splits = data.splits
    # As in training, val is the test split where DATA has no other.
    held_out = [splits[name] for name in ("test", "val") if name in splits]
    held_out = [rows for rows in held_out if rows.has_labels or not labelled]
    if split == "all" or (split is None and not held_out):
        return splits
    if split in (None, "test") and held_out:
        return {"test": held_out[0]}
    if split in ("train", "val") and "train" in splits and splits["train"].has_labels:
        train, val = _split_as_trained(model, data)
        _warn_of_other_val(model, val)
        return {split: val if split == "val" else train}
    if split not in splits:
        raise InputError(f"The data has no {split} images. It has: {', '.join(splits)}.")
    return {split: splits[split]}


def validation_rows(model: Model, data: EmbeddedData) -> Rows:
    """The model's validation rows. If DATA has no labelled train split, all rows are used."""
    if "train" in data.splits and data.splits["train"].has_labels:
        return rows_by_split(model, data, "val")["val"]
    return data.splits.get("val") or next(iter(data.splits.values()))


def unseen_rows(model: Model, data: EmbeddedData) -> tuple[str, Rows]:
    """The test split, or else all of DATA, without the model's training images. And its name."""
    parts = rows_by_split(model, data, None, labelled=True)
    name, whole = "test" if [*parts] == ["test"] else "all", Rows.joined(parts.values())
    with contextlib.suppress(InputError):  # DATA that cannot be split was not trained on.
        train, val = _split_as_trained(model, data)
        if is_own_data(model, train, val, data.encoder):
            return (name, whole) if name == "test" else ("val", val)
    rows = without_training_images(model, whole, data.encoder)
    return name if len(rows) == len(whole) else "unseen", rows


def is_own_data(model: Model, train: Rows, val: Rows, encoder: EncoderId) -> bool:
    """Whether these are the splits that the model was trained with."""
    if val.digest() != model.split_config.val_digest:
        return False
    # Other data with as many images in each class has the same digest.
    if model.training_sketches is not None and are_in_order(train.x, model.training_sketches):
        return True
    learned = _learned_from(model, train, encoder)
    return learned is None or bool(learned.mean() > 0.5)


def without_training_images(model: Model, rows: Rows, encoder: EncoderId) -> Rows:
    """Remove the model's training images from the rows of other data, embedded by `encoder`."""
    learned = _learned_from(model, rows, encoder)
    if learned is None:
        log.warning(
            "Cannot check whether the model was trained on these images, because it is from an "
            "earlier version or they were embedded in another precision. If it was, the figures "
            "are too good."
        )
        return rows
    if learned.all():
        raise InputError(
            f"The model learned from all {len(rows):,} of these images, so they cannot test it. "
            "Give other images, or score these anyway with `ccr evaluate --split all`."
        )
    if learned.any():
        log.warning("Left out %d images that the model learned from.", learned.sum())
    return rows.take(np.flatnonzero(~learned))


def in_model_classes(model: Model, classes: Sequence[str], rows: Rows) -> Rows:
    """The rows whose class the model knows by name, with the model's class numbers."""
    index = {name: number for number, name in enumerate(model.classes)}
    # UNLABELLED is -1, so it selects the last entry.
    y = np.array([*(index.get(name, UNLABELLED) for name in classes), UNLABELLED])[rows.y]
    known = y != UNLABELLED
    if known.all():
        return replace(rows, y=y)
    unknown = [classes[label] for label in np.unique(rows.y[~known]) if label != UNLABELLED]
    why = f"labels that the model lacks ({some(unknown)})" if unknown else "no labels"
    if not known.any():
        raise InputError(
            f"The images have {why}. The model's classes are {some(model.classes)}. To classify "
            "images without labels, use `ccr predict`."
        )
    log.warning("Left out %d of %d images, which have %s.", (~known).sum(), len(y), why)
    return replace(rows, y=y).take(np.flatnonzero(known))


def as_trained(model: Model, options: DataOptions) -> DataOptions:
    """`options` with the encoder and the split settings of the model's training."""
    spec = options.encoder or model.encoder.spec
    return replace(options, encoder=spec, **model.split_config.settings)


def check_same_data(model: Model, problem: Problem, options: DataOptions) -> None:
    """Refuse a problem with another encoder or other classes, and warn of other splits."""
    embedded = VectorSource("the data", "ready", problem.encoder, problem.train.x.shape[1])
    shared_encoder(embedded, model_source(model), options.encoder)
    if odd := sorted(set(problem.classes) ^ set(model.classes)):
        raise InputError(
            f"The data and --model differ in these classes: {some(odd)}. Give the data that the "
            "model was trained on."
        )
    _warn_of_other_val(model, problem.val)


def problem_of(
    model: Model, data: Where, options: DataOptions, source: Source | None = None
) -> Problem:
    """DATA split as it was for the model's training, with the model's own concepts."""
    regions, settings = options.regions or model.takes_regions, model.split_config.settings
    options = replace(options, drop_class_names=False, regions=regions, **settings)
    listed = ConceptList(tuple(model.concepts), model.text_vectors.numpy(), model.encoder.spec)
    phrases = model_source(model)
    return build_problem(data, listed, phrases, options, background=False, source=source)


def problem_beside(
    model: Model,
    data: Where,
    concepts: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """For methods to compare with `model`: its encoder, its splits and, by default, its phrases."""
    options = as_trained(model, options)
    if concepts is not None:
        problem = load_problem(data, concepts, options, connect=connect)
    else:
        phrases = [at for at, name in enumerate(model.concepts) if name not in model.patterns]
        own = model.as_concepts().take(phrases or range(len(model.concepts)))
        listed = ConceptList(own.names, own.vectors, model.encoder.spec)
        problem = build_problem(data, listed, model_source(model), options, connect=connect)
        if problem.class_vectors is None and model.class_vectors is not None:
            problem = replace(problem, class_vectors=model.class_vectors.numpy())
    check_same_data(model, problem, options)
    if list(problem.classes) != model.classes:
        raise InputError("The data orders its classes differently from --model. Give its own data.")
    return problem


def problem_for_refit(
    model: Model, data: Where, options: DataOptions, *, new_classes: bool = False
) -> Problem:
    """`problem_of` with the model's class numbers. Any `new_classes` of DATA come after them."""
    source, split = open_data(data, options), model.split_config
    if missing := [name for name in model.classes if name not in classes_of(source)]:
        raise InputError(f"The data lacks classes of the model: {some(missing)}.")
    new = [name for name in classes_of(source) if name not in model.classes]
    if new and not new_classes:
        raise InputError(
            f"The data has classes that the model lacks: {some(new)}. Add them with `ccr edit`."
        )
    if model.taught and isinstance(source, ReadyEmbeddings):
        labels = [source.classes.index(name) for name in new]
        if any(np.diff(1 * np.isin(r.y, labels)).min(initial=0) for r in source.splits.values()):
            raise InputError(
                "The model's concept labels name these images by row number. Put the rows of "
                f"{some(new)} last in each split, so that the other rows keep their numbers."
            )
    split = replace(split, added_classes=[*split.added_classes, *new])
    grown = replace(model, classes=[*model.classes, *new], split_config=split)
    problem = problem_of(grown, data, options, source)
    if empty := [c for c in new if problem.classes.index(c) not in problem.train.y]:
        raise InputError(f"The new class {empty[0]!r} has no training image. Add some to train.")
    _warn_of_other_val(model, _val_without(problem, new))
    names = None if model.class_vectors is None or new else model.class_vectors.numpy()
    if new and problem.class_vectors is not None:
        names = problem.class_vectors[[problem.classes.index(name) for name in grown.classes]]
    elif new and model.class_vectors is not None and model.encoder.spec:
        names = class_vectors(tuple(grown.classes), encoder_for(model.encoder, options.encoder))
    return replace(
        problem,
        classes=tuple(grown.classes),
        train=in_model_classes(grown, problem.classes, problem.train),
        val=in_model_classes(grown, problem.classes, problem.val),
        class_vectors=names,
        references=load_references(model.concepts, grown.classes, options),
    )


def problem_for_report(
    model: Model, data: EmbeddedData, val: Rows, options: DataOptions
) -> Problem | None:
    """The problem that a report on `val` shows, or None if `val` has none of its classes."""
    if not {data.classes[label] for label in np.unique(val.y) if label >= 0} & {*model.classes}:
        log.warning("No report is written, because no image has one of the model's labels.")
        return None
    train = data.splits.get("train", val)
    train = train.take(np.flatnonzero(~np.isin(train.positions, val.positions) & (train.y >= 0)))
    return Problem(
        classes=tuple(model.classes),
        train=in_model_classes(model, data.classes, train),
        val=in_model_classes(model, data.classes, val),
        test=None,
        concepts=model.as_concepts(),
        encoder=data.encoder,
        images=data.images,
        references=load_references(model.concepts, model.classes, options),
    )


def _split_as_trained(model: Model, data: EmbeddedData) -> tuple[Rows, Rows]:
    settings = model.split_config.settings
    return make_splits(data.splits, groups=data.groups, classes=data.classes, **settings)[:2]


def _warn_of_other_val(model: Model, val: Rows) -> None:
    if model.split_config.val_digest not in (None, val.digest()):
        log.warning(
            "This data differs from the model's training data, so its validation split differs "
            "too. If the model was trained on some of these images, the figures are too good."
        )


def _val_without(problem: Problem, classes: Sequence[str]) -> Rows:
    """The validation rows, numbered as they were before DATA had these classes."""
    labels = np.sort([problem.classes.index(name) for name in classes])
    splits = filter(None, (problem.train, problem.val, problem.test))
    added = np.sort(np.concatenate([rows.positions[np.isin(rows.y, labels)] for rows in splits]))
    val = problem.val.take(np.flatnonzero(~np.isin(problem.val.y, labels)))
    y, positions = labels.searchsorted(val.y), added.searchsorted(val.positions)
    return replace(val, y=val.y - y, positions=val.positions - positions)


def _learned_from(model: Model, rows: Rows, encoder: EncoderId) -> NDArray[np.bool_] | None:
    """Whether each row is a training image of the model, or None if that cannot be checked."""
    precisions = {model.encoder.precision, encoder.precision} - {None}
    if model.training_sketches is None or len(precisions) > 1:
        return None
    return are_among(rows.x, model.training_sketches, next(iter(precisions), None))
