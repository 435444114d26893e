"""The changes that `ccr edit` is asked for, checked against the model and embedded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.core.errors import InputError
from ccr_ray.core.options import DataOptions
from ccr_ray.core.problem import EncoderId
from ccr_ray.data.concepts import read_concepts
from ccr_ray.data.limits import MAX_CONCEPTS
from ccr_ray.inputs.for_model import model_source
from ccr_ray.inputs.pairing import VectorSource, shared_encoder
from ccr_ray.inputs.references import phrases_by_class
from ccr_ray.io.storage import Where
from ccr_ray.method.explanation import index_of
from ccr_ray.method.model import Model

# Class -> phrases, or lines written as "CLASS: a, b".
ByClass = Mapping[str, Sequence[str]] | Sequence[str]


@dataclass(frozen=True)
class Edits:
    concepts: Concepts  # as they will be
    removed: list[str]
    added: list[str]
    reworded: dict[str, str]
    erased: dict[str, NDArray[np.float32]]  # each phrase with its embedding


def read_edits(
    model: Model,
    *,
    remove: Sequence[str],
    add: Sequence[str],
    add_from: Where | None,
    reword: Mapping[str, str] | Sequence[str],
    erase: Sequence[str],
    rule: ByClass,
    forbid: ByClass,
    options: DataOptions,
) -> Edits:
    if (rule or forbid) and model.cuts is None:
        raise InputError("--rule and --forbid need a model with rules. Train with --recipe rules.")
    known = {_tidy(name).casefold(): name for name in (*model.concepts, *model.erased)}
    erase = [known.get(phrase.casefold(), phrase) for phrase in map(_tidy, erase)]
    added = [_tidy(phrase) for phrase in add]
    removed = [_named(name, model.concepts, "concept") for name in remove]
    # What is erased can no longer be seen, so it stops being a concept.
    removed += [name for name in model.concepts if name in erase and name not in removed]
    if again := [phrase for phrase in model.erased if phrase in erase]:
        raise InputError(f"{again[0]!r} is already erased from this model.")
    reworded = _rewordings(reword, model.concepts)
    if both := [name for name in reworded if name in removed]:
        raise InputError(f"{both[0]!r} is both removed and reworded. Keep one of the two.")

    vectors = dict(zip(model.concepts, model.text_vectors.numpy(), strict=True))
    written_for = {name: list(phrases) for name, phrases in model.constraints.written_for.items()}
    if add_from is not None:
        listed = read_concepts(add_from, options)
        added += listed.names
        for name, phrases in phrases_by_class(listed, model.classes).items():
            written_for.setdefault(name, []).extend(phrases)
        if listed.vectors is not None:
            width = listed.vectors.shape[1]
            source = VectorSource(str(add_from), "ready", EncoderId(listed.encoder), width)
            shared_encoder(model_source(model), source, options.encoder)
            vectors |= zip(listed.names, listed.vectors, strict=True)
    names = [reworded.get(name, name) for name in model.concepts if name not in removed] + added
    _check_list(names, erase)

    def carried(old: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {c: [reworded.get(p, p) for p in old[c] if p not in removed] for c in old}

    constraints = _constraints(
        model,
        Constraints(
            carried(written_for),
            carried(model.constraints.fixed),
            carried(model.constraints.forbidden),
        ),
        _by_class(rule, "--rule", model.classes, names),
        _by_class(forbid, "--forbid", model.classes, names),
    )
    if new := [phrase for phrase in (*names, *erase) if phrase not in vectors]:
        phrases_source = VectorSource("the new phrases", "text")
        encoder = shared_encoder(model_source(model), phrases_source, options.encoder)[1]
        assert encoder is not None
        vectors |= zip(new, encoder.encode_texts(new), strict=True)
    concepts = Concepts(tuple(names), np.stack([vectors[name] for name in names]), constraints)
    return Edits(concepts, removed, added, reworded, {phrase: vectors[phrase] for phrase in erase})


def _constraints(
    model: Model, old: Constraints, fixed: dict[str, list[str]], forbidden: dict[str, list[str]]
) -> Constraints:
    """`old` with new rules and bans, each of which overrides what an earlier edit said."""
    for name, phrases in fixed.items():
        if both := [phrase for phrase in phrases if phrase in forbidden.get(name, ())]:
            raise InputError(f"{both[0]!r} is both in the rule of {name} and forbidden for it.")
        if len(phrases) > (model.params.rule_size or 0):
            raise InputError(
                f"--rule gives {name} {len(phrases)} concepts, and this model's `rule_size` is "
                f"{model.params.rule_size}. Give fewer, or train with a larger one."
            )
    kept = {c: [p for p in old.fixed[c] if p not in forbidden.get(c, ())] for c in old.fixed}
    barred = {
        c: [
            p
            for p in (*old.forbidden.get(c, ()), *forbidden.get(c, ()))
            if p not in fixed.get(c, ())
        ]
        for c in {**old.forbidden, **forbidden}
    }
    return Constraints(old.written_for, kept | fixed, barred)


def _by_class(
    given: ByClass, flag: str, classes: list[str], names: list[str]
) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        pairs = [(name, [p] if isinstance(p, str) else p) for name, p in given.items()]
    else:
        halves = (_halves(line, ":", classes, f"{flag} {line!r}", "CLASS: a, b") for line in given)
        pairs = [(name, _listed(rest, names)) for name, rest in halves]
    found: dict[str, list[str]] = {}
    for name, phrases in pairs:
        if not phrases:
            raise InputError(f"{flag} names no concept for {name}. Write it as 'CLASS: a, b'.")
        own = found.setdefault(_named(name, classes, "class"), [])
        own[:] = dict.fromkeys([*own, *(_named(phrase, names, "concept") for phrase in phrases)])
    return found


def _listed(text: str, names: list[str]) -> list[str]:
    """The phrases between commas. A phrase may have commas itself, so the longest known wins."""
    known = {name.casefold() for name in names}
    parts, phrases = text.split(","), []
    while parts:
        joined = (_tidy(",".join(parts[:end])) for end in range(len(parts), 0, -1))
        phrase = next((p for p in joined if p.casefold() in known), _tidy(parts[0]))
        phrases.append(phrase)
        parts = parts[phrase.count(",") + 1 :]
    return [phrase for phrase in phrases if phrase]


def _rewordings(reword: Mapping[str, str] | Sequence[str], names: list[str]) -> dict[str, str]:
    if isinstance(reword, Mapping):
        pairs = list(reword.items())
    else:
        pairs = [_halves(text, "=", names, f"--reword {text!r}", "OLD=NEW") for text in reword]
    return {_named(old, names, "concept"): _tidy(new) for old, new in pairs}


def _halves(text: str, sign: str, names: list[str], what: str, form: str) -> tuple[str, str]:
    """A name may have `sign` in it, so the cut is the one that leaves a known name before it."""
    cuts = [(text[:at].strip(), text[at + 1 :]) for at, letter in enumerate(text) if letter == sign]
    if not cuts:
        raise InputError(f"{what} must be written as {form!r}.")
    return next((cut for cut in reversed(cuts) if cut[0] in names), cuts[0])


def _check_list(names: list[str], erased: list[str]) -> None:
    if not all((*names, *erased)):
        raise InputError("A phrase is empty.")
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InputError(f"The model would have {name!r} twice.")
        seen.add(name)
    if not 0 < len(names) <= MAX_CONCEPTS:
        raise InputError(f"A model needs 1 to {MAX_CONCEPTS:,} concepts, not {len(names):,}.")


def _named(name: str, names: list[str], kind: str) -> str:
    return names[index_of(name, names, kind)]


def _tidy(phrase: str) -> str:
    return " ".join(phrase.split())
