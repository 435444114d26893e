"""Converting the arguments of `ccr edit` to `Edits`, and back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.data.concepts import clean_phrase, read_concepts
from ccr_ray.inputs.edits import ByClass, Edits, Example, same_words
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.pairing import shared_encoder
from ccr_ray.inputs.references import phrases_by_class
from ccr_ray.inputs.sources import concept_source
from ccr_ray.io.storage import Where
from ccr_ray.method.explanation import index_of
from ccr_ray.method.model import Model

Pairs = Mapping[str, Any] | Sequence[str]  # a mapping, or its entries as on the command line

_BOX = re.compile(r"(.+)@([-+\d.\s]*,[-+\d.,\s]*)", re.DOTALL)


def read_edits(
    model: Model, given: Mapping[str, Any], options: DataOptions, classes: Sequence[str] = ()
) -> Edits:
    """`given` are the arguments of `ccr_ray.edit` by name. Names match whatever their case.

    The arguments that name a class are read only once the data's `classes` are known.
    """
    given = defaultdict(tuple, {name: value for name, value in given.items() if value})
    known = {same_words(name): name for name in (*model.concepts, *model.erased)}
    erased = {same_words(phrase): clean_phrase(phrase) for phrase in _each(given["erase"])}
    own = {name: name for name in model.concepts}
    edits = Edits(
        remove=list(dict.fromkeys(_named(name, own) for name in _each(given["remove"]))),
        erase=[known.get(words, phrase) for words, phrase in erased.items()],
        reword=_one_each(given["reword"], "--reword", "OLD=NEW", own),
        add=[clean_phrase(phrase) for phrase in _each(given["add"])],
        examples=_examples(given["example"]),
        settings=given["settings"] or {},
    )
    if given["add_from"]:
        edits = _with_list(edits, model, given["add_from"], options, classes)
    wordings = {name: name for name in edits.wordings(model)}
    edits = replace(edits, rename=_one_each(given["rename"], "--rename", "OLD=NEW", wordings))
    names = known_names(model, edits)
    cuts = _one_each(given["cut"], "--cut", "CONCEPT=VALUE", names)
    return replace(
        edits,
        rule=_by_class(given["rule"], "--rule", classes, names) if classes else {},
        forbid=_by_class(given["forbid"], "--forbid", classes, names) if classes else {},
        cuts={name: _cut(name, text) for name, text in cuts.items()},
    )


def known_names(model: Model, edits: Edits) -> dict[str, str]:
    """Map every name of a remaining concept, old or new, to its final name."""
    finals = {wording: edits.final(wording) for wording in edits.wordings(model)}
    return edits.carried(model) | finals | {name: name for name in finals.values()}


def arguments_of(edits: Edits) -> Iterator[tuple[str, str]]:
    """The flags and values that give `edits`, except for the answers, which need a file."""
    yield from (("--remove", name) for name in edits.remove)
    yield from (("--erase", phrase) for phrase in edits.erase)
    yield from (("--reword", f"{old}={new}") for old, new in edits.reword.items())
    yield from (("--add", phrase) for phrase in edits.add)
    for name, examples in edits.examples.items():
        for example in examples:
            box = f"@{','.join(map(str, example.box))}" if example.box else ""
            yield "--example", f"{name}={example.image}{box}"
    yield from (("--rename", f"{old}={new}") for old, new in edits.rename.items())
    for flag, lists in (("--rule", edits.rule), ("--forbid", edits.forbid)):
        yield from ((flag, f"{name}: {phrase}") for name in lists for phrase in lists[name])
    for name, cut in edits.cuts.items():
        yield "--cut", f"{name}={'auto' if cut is None else cut}"
    yield from (("--set", f"{name}={value}") for name, value in edits.settings.items())


def _with_list(
    edits: Edits, model: Model, file: Where, options: DataOptions, classes: Sequence[str]
) -> Edits:
    listed = read_concepts(file, options)
    if listed.vectors is not None:
        shared_encoder(model_source(model), concept_source(listed, file), options.encoder)
        edits = replace(edits, vectors=dict(zip(listed.names, listed.vectors, strict=True)))
    headings = phrases_by_class(listed, classes or model.classes)
    return replace(edits, add=[*edits.add, *listed.names], written_for=headings)


def _examples(given: Pairs) -> dict[str, list[Example]]:
    examples: dict[str, list[Example]] = {}
    spellings: dict[str, str] = {}
    for name, files in _pairs(given, "--example", "NAME=FILE[@X0,Y0,X1,Y1]", ()):
        name = spellings.setdefault(same_words(name), clean_phrase(name))
        for file in files if isinstance(files, list | tuple) else [files]:
            examples.setdefault(name, []).append(_example(str(file).strip()))
    return examples


def _example(text: str) -> Example:
    if not (parts := _BOX.fullmatch(text)):
        return Example(text)
    try:
        left, top, right, bottom = map(float, parts[2].split(","))
    except ValueError:
        left = top = right = bottom = 0
    if left >= right or top >= bottom:
        raise InputError(
            f"--example {text!r}: a box is its left, top, right and bottom in pixels, as in "
            "FILE@10,20,90,120."
        )
    return Example(parts[1], (left, top, right, bottom))


def _cut(name: str, text: str) -> float | None:
    try:
        return None if text.lower() in ("auto", "none") else float(text)
    except ValueError:
        raise InputError(
            f"--cut gives {name!r} the value {text!r}. Give a score, such as 0.05, or auto."
        ) from None


def _one_each(given: Pairs, flag: str, form: str, names: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for written, value in _pairs(given, flag, form, list(names)):
        name, text = _named(written, names), clean_phrase(str(value))
        if found.setdefault(name, text) != text:
            raise InputError(
                f"{flag} is given twice for {name!r}, with {found[name]!r} and {text!r}. Keep one."
            )
    return found


def _by_class(given: Pairs, flag: str, classes: Sequence[str], names: Mapping[str, str]) -> ByClass:
    found: dict[str, list[str]] = {}
    for name, listed in _pairs(given, flag, "CLASS: a, b", classes, sign=":"):
        phrases = _each(listed) if isinstance(given, Mapping) else _between_commas(listed, names)
        if not phrases:
            raise InputError(f"{flag} names no concept for {name}. Write it as 'CLASS: a, b'.")
        own = found.setdefault(classes[index_of(name, classes, "class")], [])
        own[:] = dict.fromkeys([*own, *(_named(phrase, names) for phrase in phrases)])
    return found


def _between_commas(text: str, names: Mapping[str, str]) -> list[str]:
    """Split a list of phrases. A phrase may contain commas, so the longest known one is taken."""
    known = set(map(same_words, names))
    parts, phrases = text.split(","), []
    while parts:
        joined = (clean_phrase(",".join(parts[:end])) for end in range(len(parts), 0, -1))
        phrase = next((p for p in joined if same_words(p) in known), clean_phrase(parts[0]))
        phrases.append(phrase)
        parts = parts[phrase.count(",") + 1 :]
    return [phrase for phrase in phrases if phrase]


def _pairs(
    given: Pairs, flag: str, form: str, names: Sequence[str], sign: str = "="
) -> Iterator[tuple[str, Any]]:
    """Split each entry at `sign`. A name may contain it, so a known name is looked for first."""
    if isinstance(given, Mapping):
        yield from given.items()
        return
    for line in _each(given):
        splits = [(line[:at].strip(), line[at + 1 :]) for at, c in enumerate(line) if c == sign]
        if not splits:
            raise InputError(f"{flag} {line!r} must be written as {form!r}.")
        yield next((split for split in reversed(splits) if split[0] in names), splits[0])


def _named(name: str, names: Mapping[str, str]) -> str:
    return list(names.values())[index_of(name, list(names), "concept")]


def _each(given: Sequence[str]) -> Sequence[str]:
    """A bare string is one entry, and not one for each letter."""
    return [given] if isinstance(given, str) else given
