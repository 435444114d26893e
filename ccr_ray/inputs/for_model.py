"""Any DATA as a saved model sees it: in its encoder, with its class numbers and its splits."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import UNLABELLED, Problem, Rows
from ccr_ray.data.concepts import ConceptList
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.data.splits import make_splits
from ccr_ray.embedding.blanks import with_blanks
from ccr_ray.inputs.candidates import class_vectors
from ccr_ray.inputs.loading import EmbeddedData, build_problem, load_rows
from ccr_ray.inputs.pairing import VectorSource, cpu_encoder, encoder_for, shared_encoder
from ccr_ray.inputs.references import load_references
from ccr_ray.inputs.sources import NoImages, Source, classes_of, open_data
from ccr_ray.io.storage import Where
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test", "all")


@dataclass(frozen=True)
class Part:
    """Some of DATA's rows, under the name of their split."""

    split: str
    rows: Rows


def open_for(
    model: Model, data: Where | Sequence[Where], options: DataOptions, *, labelled: bool = False
) -> EmbeddedData:
    grouped = model.split_config.group_folders
    options = dataclasses.replace(options, regions=model.takes_regions, group_folders=grouped)
    return load_rows(data, encoder=model.encoder, dim=model.dim, options=options, labelled=labelled)


def knowing_blanks(model: Model, data: EmbeddedData) -> Model:
    """`model`, able to flag blank frames and noise among the pictures of `data`."""
    spec, fingerprint = data.encoder.spec, data.encoder.fingerprint
    if isinstance(data.images, NoImages) or not (spec and fingerprint):
        return model
    try:
        return with_blanks(model, fingerprint, lambda: data.loaded or cpu_encoder(spec))
    except InputError as error:  # A store is used without its encoder.
        log.warning("Blank frames and noise may not be flagged as unfamiliar. %s", error)
        return model


def model_source(model: Model) -> VectorSource:
    return VectorSource("the model", "model", model.encoder, model.dim)


def as_for(model: Model, options: DataOptions) -> DataOptions:
    """`options` with the encoder and the splits of the model's training."""
    spec = options.encoder or model.encoder.spec
    return dataclasses.replace(options, encoder=spec, **model.split_config.settings)


def check_encoder(model: Model, problem: Problem, options: DataOptions) -> None:
    embedded = VectorSource("the data", "ready", problem.encoder, problem.train.x.shape[1])
    shared_encoder(embedded, model_source(model), options.encoder)


def check_split(split: str | None) -> None:
    if split is not None and split not in SPLITS:
        raise InputError(f"There is no split {split!r}. {suggest(split, SPLITS)}")


def parts_of(
    model: Model, data: EmbeddedData, split: str | None, *, labelled: bool = False
) -> list[Part]:
    """Each split means what it meant in training. The default is `test`, or else all."""
    splits = data.splits
    named = [name for name in ("test", "val") if name in splits]
    if labelled:  # As in training, a test split without labels gives way to val.
        named = [name for name in named if (splits[name].y != UNLABELLED).any()]
    held_out = next(iter(named), None)
    if split == "all" or (split is None and held_out is None):
        return [Part(name, rows) for name, rows in splits.items()]
    if split in (None, "test") and held_out:
        return [Part("test", splits[held_out])]
    if split in ("train", "val") and "train" in splits and (splits["train"].y != UNLABELLED).any():
        settings = model.split_config.settings
        train, val, _ = make_splits(splits, groups=data.groups, classes=data.classes, **settings)
        warn_of_other_val(model, val)
        return [Part(split, val if split == "val" else train)]
    if split not in splits:
        raise InputError(f"The data has no {split} images. It has: {', '.join(splits)}.")
    return [Part(split, splits[split])]


def warn_of_other_val(model: Model, val: Rows) -> None:
    if model.split_config.val_digest not in (None, val.digest()):
        log.warning(
            "This data is not what the model was trained on, so its validation split is another. "
            "If the model learnt from some of these images, its figures on them are too good."
        )


def in_model_classes(model: Model, classes: Sequence[str], rows: Rows) -> Rows:
    """The rows whose label the model knows by name, with the model's number for it."""
    index = {name: number for number, name in enumerate(model.classes)}
    # The last entry is where UNLABELLED, as an index, lands.
    y = np.array([*(index.get(name, UNLABELLED) for name in classes), UNLABELLED])[rows.y]
    known = y != UNLABELLED
    if known.all():
        return dataclasses.replace(rows, y=y)
    strangers = [classes[label] for label in np.unique(rows.y[~known]) if label != UNLABELLED]
    why = f"labels that the model lacks ({some(strangers)})" if strangers else "no labels"
    if not known.any():
        raise InputError(
            f"The images have {why}, and the model's classes are {some(model.classes)}. "
            "`ccr predict` needs no labels."
        )
    log.warning("Left out %d of %d images, which have %s.", (~known).sum(), len(y), why)
    return dataclasses.replace(rows, y=y).take(np.flatnonzero(known))


def problem_of(
    model: Model, data: Where, options: DataOptions, source: Source | None = None
) -> Problem:
    """DATA split as it was for the model's training, with the model's own concepts."""
    as_trained = dataclasses.replace(
        options,
        drop_class_names=False,
        regions=options.regions or model.takes_regions,
        **model.split_config.settings,
    )
    listed = ConceptList(tuple(model.concepts), model.text_vectors.numpy(), model.encoder.spec)
    phrases = model_source(model)
    return build_problem(data, listed, phrases, as_trained, background=False, source=source)


def problem_for_refit(
    model: Model, data: Where, options: DataOptions, *, new_classes: bool = False
) -> Problem:
    """`problem_of` with the model's class numbers. Any `new_classes` of DATA follow its own."""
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
                "The model's answers name these images by row number. Put the rows of "
                f"{some(new)} last in each split, so that the other rows keep their numbers."
            )
    split = dataclasses.replace(split, added_classes=[*split.added_classes, *new])
    grown = dataclasses.replace(model, classes=[*model.classes, *new], split_config=split)
    problem = problem_of(grown, data, options, source)
    if empty := [c for c in new if problem.classes.index(c) not in problem.train.y]:
        raise InputError(f"The new class {empty[0]!r} has no training image. Add some to train.")
    warn_of_other_val(model, _val_without(problem, new))
    names = None if model.class_vectors is None else model.class_vectors.numpy()
    if new and problem.class_vectors is not None:
        names = problem.class_vectors[[problem.classes.index(name) for name in grown.classes]]
    elif new and names is not None and model.encoder.spec:
        names = class_vectors(tuple(grown.classes), encoder_for(model.encoder, options.encoder))
    elif new:
        names = None
    return dataclasses.replace(
        problem,
        classes=tuple(grown.classes),
        train=in_model_classes(grown, problem.classes, problem.train),
        val=in_model_classes(grown, problem.classes, problem.val),
        class_vectors=names,
        references=load_references(model.concepts, grown.classes, options),
    )


def _val_without(problem: Problem, classes: Sequence[str]) -> Rows:
    """The validation rows, numbered as they were before DATA had these classes."""
    labels = np.sort([problem.classes.index(name) for name in classes])
    splits = filter(None, (problem.train, problem.val, problem.test))
    added = np.sort(np.concatenate([rows.positions[np.isin(rows.y, labels)] for rows in splits]))
    val = problem.val.take(np.flatnonzero(~np.isin(problem.val.y, labels)))
    y, positions = labels.searchsorted(val.y), added.searchsorted(val.positions)
    return dataclasses.replace(val, y=val.y - y, positions=val.positions - positions)


def validation_rows(model: Model, data: EmbeddedData) -> Rows:
    """Those that the model was validated on. DATA that could not be trained on is all used."""
    train = data.splits.get("train")
    if train is None or (train.y == UNLABELLED).all():
        return data.splits.get("val") or next(iter(data.splits.values()))
    return parts_of(model, data, "val")[0].rows


def problem_for_report(
    model: Model, data: EmbeddedData, val: Rows, options: DataOptions
) -> Problem | None:
    """What a report on `val` shows. None where the model knows the label of none of them."""
    if not {data.classes[label] for label in np.unique(val.y) if label >= 0} & {*model.classes}:
        log.warning("There is no report, as these images have none of the model's labels.")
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
        data_fingerprint="",
        concepts_fingerprint="",
        references=load_references(model.concepts, model.classes, options),
    )


def joined(parts: list[Part]) -> Rows:
    if len(parts) == 1:
        return parts[0].rows
    columns = zip(*((p.rows.x, p.rows.y, p.rows.positions) for p in parts), strict=True)
    x, y, positions = map(np.concatenate, columns)
    return Rows(x, y, positions, parts[0].rows.regions)
