"""`concepts.txt` in `--out`: the phrases that a training chose, for a person to edit."""

from __future__ import annotations

import logging

from ccr_ray.concepts.list_file import list_content
from ccr_ray.io.storage import Location
from ccr_ray.method.model import Model

log = logging.getLogger(__name__)

LIST = "concepts.txt"


def record_choice(model: Model, folder: Location, *, replace: bool) -> None:
    """A list that is there already is never read, and it is replaced only on request."""
    file = folder / LIST
    if file.is_file() and not replace:
        log.warning(
            "%s was there already. It was not used, and it is left as it is. To train on its "
            "phrases, give it as --concepts.",
            file,
        )
    else:
        file.write_text(_content(model))
        log.info("The phrases that were chosen are in %s.", file)


def holds_choice_of(model: Model, folder: Location) -> bool:
    """Whether the list is as `record_choice` left it."""
    return (folder / LIST).is_file() and (folder / LIST).read_bytes() == _content(model).encode()


def _content(model: Model) -> str:
    if model.params.rule_size is None:
        return list_content(model.constraints.written_for)
    phrases = {
        c: [n for n, _ in rule if n not in model.patterns] for c, rule in model.rules().items()
    }
    return list_content({name: own for name, own in phrases.items() if own})
