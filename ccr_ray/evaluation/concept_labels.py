"""Concept labels: a table's answers, matched first to the concepts and then to the images."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ccr_ray.core.concepts import ConceptLabels, Taught
from ccr_ray.core.errors import InputError, some, suggest
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Images, Problem, Rows
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.data.names import counted
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.data.tables import Sheet
from ccr_ray.embedding.store import Store
from ccr_ray.evaluation import label_formats
from ccr_ray.evaluation.image_names import AMBIGUOUS, find_images
from ccr_ray.evaluation.label_formats import BLANK, MINUS_ONE, NO, UNKNOWN, YES, Column, key
from ccr_ray.inputs import sources
from ccr_ray.inputs.edits import Answers
from ccr_ray.inputs.loading import build_problem, load_problem
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)

_MOST_CELLS = 2**30  # images x concepts, each of which takes a few bytes
_CONTRADICTION = "{}: {!r} is marked both as showing {!r} and as not showing it. Remove one row."


@dataclass(frozen=True)
class LabelTable:
    """A checked table of concept labels, whose images are not yet matched to a data set."""

    file: Location
    images: tuple[str, ...]
    places: tuple[str, ...]  # where the table first names each image
    concepts: tuple[str, ...]
    shown: NDArray[np.bool_]  # images x concepts
    known: NDArray[np.bool_]  # images x concepts
    unanswered: tuple[tuple[str, str], ...] = ()  # the image and concept of rows with no answer
    warnings: tuple[str, ...] = ()

    def on(self, splits: Iterable[Rows | None], images: Images) -> ConceptLabels:
        """The labels of the images in `splits`.

        An unknown image is an error, as it may be misspelt, unless the table has all of DATA too.
        """
        held = [rows for rows in splits if rows]
        positions = find_images(self.images, held, images, self.file.parent)
        everything = np.concatenate([rows.positions for rows in held])
        missing, ambiguous = (positions < 0).sum(), AMBIGUOUS in positions
        if ambiguous or (missing and not np.isin(everything, positions).all()):
            row = positions.argmin()
            fault = "matches more than one image" if ambiguous else "is not in the data set"
            raise InputError(
                f"{self.places[row]}: {self.images[row]!r} {fault} ({missing:,} of the table's "
                f"{len(self.images):,} images were not found). Name images as in "
                f"{images.name(int(everything[0]))!r}, or by their paths from the table's folder, "
                "and remove the rows of other images."
            )
        rows = np.flatnonzero(np.isin(positions, everything))  # Unreadable images are in no split.
        return self.at(rows, positions[rows], images.name)

    def of_source(self, source: sources.Source) -> ConceptLabels:
        """The same as `on`, for DATA that need not be embedded yet."""
        if isinstance(source, ReadyEmbeddings):
            return self.on(source.splits.values(), sources.NoImages.of(source))
        manifest = source.manifest if isinstance(source, Store) else source
        splits = sources.labels_by_split(manifest, np.ones(len(manifest), bool))
        return self.on(splits.values(), sources.ManifestImages(manifest))

    def as_answers(self, problem: Problem, names: Mapping[str, str]) -> Answers:
        """The rows about training and validation images, under the concepts' final `names`."""
        splits, images = [problem.train, problem.val], problem.images
        labels = self.on([*splits, problem.test], images)
        labels = labels.only(np.concatenate([rows.positions for rows in splits]))
        if not len(labels.positions):
            raise InputError(
                f"{self.file} labels only test images, which an edit never uses. `ccr ask` writes "
                "questions about training images, and `ccr evaluate` takes this table."
            )
        answers: dict[str, dict[str, bool | None]] = defaultdict(dict)
        blank = [image for image, _ in self.unanswered]
        positions = find_images(blank, splits, images, self.file.parent).tolist()
        for (_, concept), position in zip(self.unanswered, positions, strict=True):
            if position >= 0:
                answers[names.get(concept, concept)][images.name(position)] = None
        for concept, said in labels.by_name().items():
            answers[names.get(concept, concept)].update(said)
        return dict(answers)

    def at(
        self, rows: NDArray[np.int64], positions: NDArray[np.int64], name: Callable[[int], str]
    ) -> ConceptLabels:
        """The labels of the table's images `rows`, which lie at `positions` and may repeat."""
        merged, image_of = np.unique(positions, return_inverse=True)
        yes, no = np.zeros((2, len(merged), len(self.concepts)), bool)
        np.logical_or.at(yes, image_of, self.shown[rows])
        np.logical_or.at(no, image_of, (self.known & ~self.shown)[rows])
        if (yes & no).any():
            image, concept = np.argwhere(yes & no)[0]
            row = rows[image_of == image][-1]
            about = self.places[row], self.images[row], self.concepts[concept]
            raise InputError(_CONTRADICTION.format(*about))
        used = (yes | no).any(axis=1)
        names = tuple(map(name, merged[used].tolist()))
        return ConceptLabels(merged[used], self.concepts, yes[used], (yes | no)[used], names)


def read_label_table(
    where: Where | Sheet,
    names: Sequence[str] | None,
    options: DataOptions | None = None,
    *,
    ignore_unknown: bool = False,
    classes: Collection[str] = (),
    quiet: bool = False,
) -> LabelTable:
    """Read a table, and check all that can be checked before any image is embedded.

    Without `names`, the table names its own concepts. A concept that is not among `names` is an
    error, or a warning with `ignore_unknown`. Warnings are logged unless `quiet` is set.
    """
    options = options or DataOptions()
    source = where if isinstance(where, Sheet) else Location.of(where)
    read = label_formats.read_columns(source, names or (), classes, options)
    columns, unknown = _matched(read.concepts, names, ignore_unknown)
    image_of, images = pd.factorize(np.array(read.images, object))
    file, concepts = read.table.file, tuple(columns)
    if len(images) * len(concepts) > _MOST_CELLS:
        raise InputError(
            f"{file} has {len(images):,} images and {len(concepts):,} concepts, and their product "
            f"may be at most {_MOST_CELLS:,}. Keep fewer of either."
        )
    # Categories and choices imply their noes, so they do not show what −1 means.
    has_zeros = any(c.marks.eq(NO).any() for c in read.concepts if not c.category)
    yes, no, unsure, asked = np.zeros((4, len(images), len(concepts)), bool)
    for at, concept in enumerate(concepts):
        marks = pd.concat(columns[concept]).replace(MINUS_ONE, UNKNOWN if has_zeros else NO)
        image, said = image_of[marks.index], marks.to_numpy()
        asked[image, at] = True
        for flags, mark in ((yes, YES), (no, NO), (unsure, UNKNOWN)):
            flags[image[said == mark], at] = True
        clashes = marks.index[(said > BLANK) & yes[image, at] & no[image, at]]
        if len(clashes) and not read.has_annotators:
            row = clashes[-1]
            raise InputError(
                _CONTRADICTION.format(read.table.place(row), read.images[row], concept)
            )
    if not (yes != no).any():
        raise InputError(
            f"{file} holds no answers. Beside the image column, give a column for each concept, "
            "with 1 where an image shows it and 0 where it does not."
        )
    known = (yes != no) | (options.blank_means_no & ~(yes | no | unsure))

    notes = []
    if read.unread:
        unread = some(map(repr, read.unread), 10)
        notes.append(f"these columns hold numbers or free text, and are not concepts: {unread}.")
    if unknown:
        notes.append(f"the model lacks these concepts, so their labels are not used: {unknown}.")
    if has_zeros and any(c.marks.eq(MINUS_ONE).any() for c in read.concepts):
        notes.append("the table also has 0 for no, so -1 is read as unknown.")
    if (yes & no).any():
        notes.append(f"annotators disagree on {(yes & no).sum():,} labels, which are left unknown.")
    if not (known & ~yes).any() and not known.all():
        notes.append(
            f"the table never says no, and its {(~known).sum():,} blanks are read as unknown. If "
            "a blank means that the image lacks the concept, pass --blank-means-no."
        )
    warnings = tuple(f"{file.name}: {note}" for note in notes)
    for warning in () if quiet else warnings:
        log.warning("%s", warning)
    places = tuple(map(read.table.place, np.unique(image_of, return_index=True)[1]))
    blanks = np.argwhere(asked & ~known) if read.is_long else ()
    unanswered = tuple((images[image], concepts[at]) for image, at in blanks)
    return LabelTable(
        file, tuple(images), places, concepts, yes & known, known, unanswered, warnings
    )


def labelled_problem(
    data: Where,
    concepts: Where | None,
    labels: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """`load_problem`, with any concept labels. Without a list, their table names the concepts."""
    if labels is None:
        return load_problem(data, concepts, options, connect=connect)
    listed = None if concepts in (None, labels) else read_concepts(concepts, options)
    source = sources.open_data(data, replace(options, concept_labels=labels))
    classes = sources.classes_of(source)
    table = read_label_table(labels, listed.names if listed else None, options, classes=classes)
    table.of_source(source)  # Refuses unknown images before any is embedded.
    if listed is None:
        no_encoder = isinstance(source, ReadyEmbeddings) and not (source.encoder or options.encoder)
        dim = sources.data_source(source, data).dim if no_encoder else None
        listed = list_of(table.concepts, dim)
    phrases = sources.concept_source(listed, concepts or labels)
    problem = build_problem(data, listed, phrases, options, connect=connect, source=source)
    splits = problem.train, problem.val, problem.test
    return with_labels(problem, table.on(splits, problem.images))


def list_of(names: Sequence[str], dim: int | None) -> ConceptList:
    """Labelled concepts as a concept list. Give `dim` for embeddings of an unknown encoder.

    No phrase can be embedded then, so each concept starts from a random direction.
    """
    if dim is None:
        return ConceptList(tuple(names))
    vectors = np.random.default_rng(0).standard_normal((len(names), dim), np.float32)
    return ConceptList(tuple(names), vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def with_label_file(problem: Problem, where: Where | None, options: DataOptions) -> Problem:
    """Add labels for a saved model's concepts. The table may label other concepts too."""
    if where is None:
        return problem
    names, splits = problem.concepts.names, (problem.train, problem.val, problem.test)
    table = read_label_table(where, names, options, ignore_unknown=True, classes=problem.classes)
    return with_labels(problem, table.on(splits, problem.images))


def labels_of_taught(taught: Taught, splits: Sequence[Rows], images: Images) -> ConceptLabels:
    """The answers that a model keeps, for those of their images that DATA still has."""
    names = tuple(dict.fromkeys(name for answers in taught.values() for name in answers))
    row_of = {name: row for row, name in enumerate(names)}
    shown, known = np.zeros((2, len(names), len(taught)), bool)
    for column, answers in enumerate(taught.values()):
        rows = [row_of[name] for name in answers]
        shown[rows, column], known[rows, column] = list(answers.values()), True
    here = Location.of(".")  # The estimator names images by their paths.
    positions = find_images(names, splits, images, here)
    if gone := [name for name, position in zip(names, positions, strict=True) if position < 0]:
        log.warning(
            "The model has answers about %s that the data lacks, which are not used: %s.",
            counted(len(gone), "image"),
            some(gone, 3),
        )
    everything = np.concatenate([rows.positions for rows in splits])
    _, found, _ = np.intersect1d(positions, everything, return_indices=True)
    table = LabelTable(here, names, names, tuple(taught), shown, known)
    return table.at(found, positions[found], images.name)


def _matched(
    columns: Sequence[Column], names: Sequence[str] | None, ignore_unknown: bool
) -> tuple[dict[str, list[pd.Series]], str]:
    """The marks of each labelled concept, in the order of `names`, and any unused columns' names.

    Case and punctuation are ignored. A category also matches by its value alone, if that is unique.
    """
    if names is None:
        first = {column.concept.casefold(): column.concept for column in reversed(columns)}
        names = [first[column.concept.casefold()] for column in columns]
    index = {key(name): name for name in names} | {name.casefold(): name for name in names}
    categories = Counter(key(column.category) for column in columns)
    found: dict[str, list[pd.Series]] = {name: [] for name in names}
    unknown = []
    for column in columns:
        name = index.get(column.concept.casefold()) or index.get(key(column.concept))
        if not name and column.category and categories[key(column.category)] == 1:
            name = index.get(key(column.category))
        if name:
            found[name].append(column.marks)
        else:
            unknown.append(column)
    found = {name: marks for name, marks in found.items() if marks}
    # A published table has other categories, such as the hospital, which a list need not name.
    if wrong := [c for c in unknown if not (found and (ignore_unknown or c.category))]:
        rest = some(repr(column.concept) for column in wrong[1:])
        raise InputError(
            f"{wrong[0].place}: {wrong[0].concept!r} is not one of the concepts. "
            f"{suggest(wrong[0].concept, names)} Correct or remove it."
            + (f" Also unknown: {rest}." if rest else "")
        )
    return found, some(repr(column.concept) for column in unknown)
