"""The concept list of a command that was given none."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ccr_ray.concepts.candidates import load_candidates
from ccr_ray.concepts.list_file import reasons_file, write_list
from ccr_ray.concepts.selection import select_phrases
from ccr_ray.core.options import DataOptions
from ccr_ray.io.storage import Location, Where

log = logging.getLogger(__name__)

_LIST = "concepts.txt"


def concept_list_for(
    data: Where,
    folder: Location,
    options: DataOptions,
    *,
    connect: Callable[[], object] | None = None,
    overwrite: bool = False,
) -> Location:
    """`folder/concepts.txt`, chosen from the built-in vocabulary.

    Unless `overwrite`, a list that is there already stays as it is, so that a sweep resumes with
    the same phrases. The images are embedded into the cached store that `load_problem` reads.
    """
    file = folder / _LIST
    if file.is_file() and not overwrite:
        log.info("Using the concepts in %s.", file)
        return file
    problem, candidates = load_candidates(data, options, connect=connect)
    selection = select_phrases(problem, candidates)
    write_list(selection.by_class, file, selection.decisions)
    log.info("Chose %d concepts, and saved them in %s.", len(selection.phrases), file)
    return file


def chose_concepts(folder: Location) -> bool:
    """Whether the command that wrote `folder` was given no concepts."""
    return reasons_file(folder / _LIST).is_file()
