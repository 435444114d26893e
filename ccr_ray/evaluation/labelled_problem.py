"""A problem with concept labels, which are checked before any image is embedded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import Problem
from ccr_ray.data.concepts import ConceptList, read_concepts
from ccr_ray.data.ready import ReadyEmbeddings
from ccr_ray.evaluation.concept_labels import LabelTable, read_label_table
from ccr_ray.inputs import sources
from ccr_ray.inputs.loading import build_problem, load_problem
from ccr_ray.inputs.references import with_labels
from ccr_ray.io.storage import Where


def labelled_problem(
    data: Where,
    concepts: Where | None,
    labels: Where | None,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
) -> Problem:
    """`load_problem` with any labels. Where `concepts` is that same file, it names the concepts."""
    if labels is None:
        return load_problem(data, concepts, options, connect=connect)
    listed = None if concepts in (None, labels) else read_concepts(concepts, options)
    source = sources.open_data(data, replace(options, concept_labels=labels))
    classes = sources.classes_of(source)
    table = read_label_table(labels, listed.names if listed else None, options, classes=classes)
    table.of_source(source)
    if listed is None:
        wordless = isinstance(source, ReadyEmbeddings) and not (source.encoder or options.encoder)
        listed = list_of(
            table.concepts, sources.data_source(source, data).dim if wordless else None
        )
    phrases = sources.concept_source(listed, concepts or labels)
    problem = build_problem(data, listed, phrases, options, connect=connect, source=source)
    return with_table(problem, table)


def list_of(names: Sequence[str], dim: int | None) -> ConceptList:
    """Labelled concepts as a list. `dim` is for embeddings whose encoder is unknown.

    No phrase can be embedded then, so each concept starts from a random direction, as a phrase
    that an encoder does not know would, and its labels define it.
    """
    if dim is None:
        return ConceptList(tuple(names))
    vectors = np.random.default_rng(0).standard_normal((len(names), dim), np.float32)
    return ConceptList(tuple(names), vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def with_table(problem: Problem, table: LabelTable) -> Problem:
    splits = problem.train, problem.val, problem.test
    return with_labels(problem, table.on(splits, problem.images))


def with_label_file(problem: Problem, where: Where | None, options: DataOptions) -> Problem:
    """For a saved model's concepts, which may be only some of those that the table labels."""
    if where is None:
        return problem
    names, classes = problem.concepts.names, problem.classes
    table = read_label_table(where, names, options, ignore_unknown=True, classes=classes)
    return with_table(problem, table)
