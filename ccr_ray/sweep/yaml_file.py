"""YAML as people type it. Every value stays text, for its own field to interpret."""

from __future__ import annotations

from typing import Any

import yaml

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.text import read_text, unfenced
from ccr_ray.io.storage import Location

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_ALIASES = 30  # Aliases of aliases multiply, and a small file would stand for a vast one.


def read_yaml(file: Location, options: DataOptions | None = None) -> Any:
    text = read_text(file, encoding=options.encoding if options else None, max_bytes=MAX_BYTES)
    # Word processors and web pages put these where a space or a plain quote was typed.
    text = unfenced(text).translate(str.maketrans("\xa0“”‘’", " \"\"''"))
    try:
        _check_size(text, file)
        documents = [d for d in yaml.load_all(text.expandtabs(2), _Loader) if d]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error)
        raise InputError(f"{file}{place}: {cause}. Fix the YAML there.") from None
    if len(documents) > 1:
        raise InputError(f"{file} holds {len(documents)} YAML documents. Keep one.")
    return documents[0] if documents else None


def _check_size(text: str, file: Location) -> None:
    depth = aliases = 0
    for event in yaml.parse(text.expandtabs(2), _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_DEPTH or aliases > MAX_ALIASES:
            assert event.start_mark
            raise InputError(
                f"{file}, line {event.start_mark.line + 1}: a search space may nest {MAX_DEPTH} "
                f"levels deep and use {MAX_ALIASES} aliases, and this one has more."
            )


class _Loader(yaml.BaseLoader):
    """YAML's own typing reads 1e-4 as text and 010 as eight, and keeps the last of two keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)
