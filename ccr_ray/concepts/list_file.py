"""Writes the concept list that `ccr suggest` or a training chose, for a person to edit."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from ccr_ray.data.phrase_lists import list_text
from ccr_ray.io.storage import Location
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)

LIST = "concepts.txt"
# `holds_choice_of` compares whole files, so changing this text would disown existing lists.
_PREAMBLE = """\
# Phrases chosen by ccr-ray, under the classes whose training images show them.
# Edit freely: one phrase a line."""


def list_content(by_class: Mapping[str, Sequence[str]]) -> str:
    return f"{_PREAMBLE}\n\n{list_text(by_class)}\n"


def reasons_file(file: Location) -> Location:
    """The CSV file beside a list, which says why each phrase was kept or dropped."""
    return file.parent / f"{file.name[: len(file.name) - len(file.suffix)]}-reasons.csv"


def record_choice(model: Model, folder: Location, *, replace: bool) -> None:
    """Write the phrases that a training chose. An existing list is replaced only on request."""
    file = folder / LIST
    if file.is_file() and not replace:
        log.warning(
            "%s already exists. It was not used or changed. To train on its phrases, give it as "
            "--concepts.",
            file,
        )
    else:
        file.write_text(_choice_of(model))
        log.info("The chosen phrases are in %s.", file)


def holds_choice_of(model: Model, folder: Location) -> bool:
    """Whether the folder's list is as `record_choice` wrote it."""
    return (folder / LIST).is_file() and (folder / LIST).read_bytes() == _choice_of(model).encode()


def _choice_of(model: Model) -> str:
    if model.params.rule_size is None:
        return list_content(model.constraints.written_for)
    phrases = {
        c: [n for n, _ in rule if n not in model.patterns] for c, rule in model.rules().items()
    }
    return list_content({name: own for name, own in phrases.items() if own})
