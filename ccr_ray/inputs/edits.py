"""The edits that a person asks for, and their effect on a model's names, rules and answers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Constraints, Pattern
from ccr_ray.core.errors import InputError
from ccr_ray.core.regions import Box
from ccr_ray.data.concepts import clean_phrase
from ccr_ray.data.limits import MAX_CONCEPTS
from ccr_ray.io.formats import read_versioned, write_csv, write_json
from ccr_ray.io.storage import Location
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model

ByClass = Mapping[str, Sequence[str]]  # class -> concepts
Answers = Mapping[str, Mapping[str, bool | None]]  # concept -> image -> present; None: skipped

_SKIPPED, _FORMAT_VERSION = "skipped.json", 1


@dataclass(frozen=True)
class Example:
    image: str  # a training image's name in DATA, or a file
    box: Box | None = None


@dataclass(frozen=True, kw_only=True)
class Edits:
    """The edits apply in this order, so those below `rename` use the new names."""

    remove: Sequence[str] = ()
    erase: Sequence[str] = ()
    reword: Mapping[str, str] = field(default_factory=dict)
    add: Sequence[str] = ()
    vectors: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)  # of some of `add`
    written_for: ByClass = field(default_factory=dict)  # the headings of an added list
    examples: Mapping[str, Sequence[Example]] = field(default_factory=dict)
    rename: Mapping[str, str] = field(default_factory=dict)
    rule: ByClass = field(default_factory=dict)
    forbid: ByClass = field(default_factory=dict)
    cuts: Mapping[str, float | None] = field(default_factory=dict)  # None: training sets it again
    answers: Answers = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def only_renames(self) -> bool:
        return not any(value for name, value in vars(self).items() if name != "rename")

    @property
    def new_names(self) -> set[str]:
        return {*self.reword.values(), *self.add, *self.examples, *self.rename.values()}

    def kept(self, model: Model) -> dict[str, str]:
        """Each remaining concept of `model`, and its wording: its name before `rename`."""
        gone = {*self.remove, *self.erase}
        return {name: self.reword.get(name, name) for name in model.concepts if name not in gone}

    def wordings(self, model: Model) -> list[str]:
        """The wordings of all the concepts that the edited model will have."""
        return [*self.kept(model).values(), *self.add, *self.examples]

    def carried(self, model: Model) -> dict[str, str]:
        """Each remaining concept of `model`, and its final name."""
        return {name: self.final(wording) for name, wording in self.kept(model).items()}

    def final(self, wording: str) -> str:
        return self.rename.get(wording, wording)


@dataclass(frozen=True)
class Revision:
    """What can be known of the edited model without an encoder or a training."""

    names: tuple[str, ...]
    patterns: dict[str, Pattern]  # those that stay
    constraints: Constraints
    answers: Answers
    config: TrainConfig


def revise(model: Model, edits: Edits, skipped: Answers) -> Revision:
    """Apply the edits, and refuse any that contradict each other or the model."""
    config = model.params.updated(edits.settings).refuse_unused(edits.settings)
    if config.regions != model.params.regions:
        raise InputError("An edit cannot change `regions`. Train a new model with that recipe.")
    if (edits.rule or edits.forbid or edits.cuts) and not config.rule_size:
        raise InputError(
            "--rule, --forbid and --cut need a model with rules. Train with --recipe grounded or "
            "--recipe rules."
        )
    names, patterns = _names(model, edits), _patterns(model, edits)
    constraints = _constraints(model, edits, config.rule_size or 0)
    return Revision(names, patterns, constraints, _answers(model, edits, skipped), config)


def renamed(model: Model, rename: Mapping[str, str]) -> Model:
    """The same model under other names."""
    edits = Edits(rename=rename)
    now = edits.carried(model)
    return replace(
        model,
        concepts=list(now.values()),
        patterns=_patterns(model, edits),
        constraints=_constraints(model, edits, 0),
        taught={now[name]: said for name, said in model.taught.items() if name in now},
        unconfirmed=[now[name] for name in model.unconfirmed],
    )


def for_fold(edits: Edits, original: Model, model: Model) -> Edits:
    """The same edits for the `model` of a cross-validation fold, which chose its own concepts.

    Removing or forbidding a concept that the original does not use is not repeated. That would
    leave a fold with only the original's concepts, which were chosen with the fold's images.
    """
    rules = {label: dict(rule) for label, rule in original.rules().items()}
    used, now = {name for rule in rules.values() for name in rule}, edits.carried(original)
    taken = set(map(same_words, edits.new_names))
    gone = {name for name in edits.remove if name in used}
    gone |= {name for name in model.concepts if name not in now and same_words(name) in taken}
    reword = {old: new for old, new in edits.reword.items() if old in model.concepts}
    unused = {c: {new for old, new in now.items() if old not in rules[c]} for c in edits.forbid}
    return replace(
        edits,
        remove=[name for name in dict.fromkeys([*edits.remove, *model.concepts]) if name in gone],
        reword=reword,
        add=[*edits.add, *(new for old, new in edits.reword.items() if old not in reword)],
        rename={old: new for old, new in edits.rename.items() if model.source(old) != "discovered"},
        forbid={c: [n for n in edits.forbid[c] if n not in unused[c]] for c in edits.forbid},
    )


def same_words(phrase: str) -> str:
    """Equal for phrases that differ only in case, spacing or Unicode form."""
    return clean_phrase(phrase).casefold()


def _names(model: Model, edits: Edits) -> tuple[str, ...]:
    if again := [phrase for phrase in model.erased if phrase in edits.erase]:
        raise InputError(f"{again[0]!r} is already erased from this model.")
    if both := [name for name in edits.reword if name not in edits.kept(model)]:
        raise InputError(f"{both[0]!r} is both removed and reworded. Keep one of the two.")
    if odd := [name for name in edits.examples if "=" in name]:
        raise InputError(f"The name of a concept from examples cannot have '=', as {odd[0]!r} has.")
    wordings = edits.wordings(model)
    names = tuple(map(edits.final, wordings))
    if not all((*wordings, *names, *edits.erase)):
        raise InputError("A phrase is empty.")
    if not 0 < len(names) <= MAX_CONCEPTS:
        raise InputError(f"A model needs 1 to {MAX_CONCEPTS:,} concepts, not {len(names):,}.")
    new, erased = edits.new_names, set(map(same_words, (*model.erased, *edits.erase)))
    for listed in (wordings, names):
        seen: dict[str, str] = {}
        for name in listed:
            words = same_words(name)
            if name in new and words in erased:
                raise InputError(
                    f"{name!r} is erased from every image, so no concept could find it. To have "
                    "it back, edit the model from before the erasure."
                )
            if words in seen and new & {name, seen[words]}:
                spelling = "" if seen[words] == name else f", once as {seen[words]!r}"
                raise InputError(f"The model would have {name!r} twice{spelling}.")
            seen[words] = name
    return names


def _patterns(model: Model, edits: Edits) -> dict[str, Pattern]:
    now = edits.carried(model)
    return {
        now[name]: replace(pattern, named=True) if name in edits.rename else pattern
        for name, pattern in model.patterns.items()
        if name in now and name not in edits.reword
    }


def _constraints(model: Model, edits: Edits, rule_size: int) -> Constraints:
    """A new rule or ban overrides an earlier one."""
    for name, phrases in edits.rule.items():
        if both := [phrase for phrase in phrases if phrase in edits.forbid.get(name, ())]:
            raise InputError(f"{both[0]!r} is both in the rule of {name} and forbidden for it.")

    old, now = model.constraints, edits.carried(model)

    def carried(old: ByClass, more: ByClass, less: ByClass) -> dict[str, list[str]]:
        lists = {c: [now[p] for p in old.get(c, ()) if p in now] for c in {**old, **more}}
        return {
            c: [p for p in dict.fromkeys([*lists[c], *more.get(c, ())]) if p not in less.get(c, ())]
            for c in lists
        }

    headings = {name: list(map(edits.final, listed)) for name, listed in edits.written_for.items()}
    fixed = carried(old.fixed, {}, edits.forbid) | {c: list(p) for c, p in edits.rule.items()}
    for name, phrases in fixed.items():
        if 0 < rule_size < len(phrases):
            raise InputError(
                f"The rule of {name} would have {len(phrases)} concepts, and this model's "
                f"`rule_size` is {rule_size}. Give fewer, or --set rule_size={len(phrases)}."
            )
    # A reworded concept has other scores, so it loses its cut.
    cuts = {now[c]: cut for c, cut in old.cuts.items() if c in now and c not in edits.reword}
    moved = {name: cut for name, cut in {**cuts, **edits.cuts}.items() if cut is not None}
    if odd := [name for name, cut in moved.items() if not math.isfinite(cut)]:
        raise InputError(f"The cut of {odd[0]!r} must be a finite number.")
    forbidden = carried(old.forbidden, edits.forbid, edits.rule)
    return Constraints(carried(old.written_for, headings, {}), fixed, forbidden, moved)


def _answers(model: Model, edits: Edits, skipped: Answers) -> Answers:
    """The latest answer counts. Those about a removed phrase are kept, in case it comes back."""
    now, taught = edits.carried(model), model.taught
    earlier = {c: {**skipped.get(c, {}), **taught.get(c, {})} for c in (*taught, *skipped)}
    removed = (name for name in earlier if name not in now and model.has_name(name))
    names = {name: edits.final(name) if name in edits.add else name for name in removed} | now
    carried = [(new, earlier[old]) for old, new in names.items() if old in earlier]
    answers: dict[str, dict[str, bool | None]] = {}
    for name, said in (*carried, *edits.answers.items()):
        own = answers.setdefault(name, {})
        own |= {image: a for image, a in said.items() if a is not None or image not in own}
    return answers


def write_answers(file: Location, answers: Answers, ask: Iterable[tuple[str, str]] = ()) -> None:
    """Write a concept-labels table, which starts with a blank row for each pair in `ask`."""
    rows: list[tuple[str, str, int | None]] = [(image, concept, None) for image, concept in ask]
    for concept, said in answers.items():
        rows += [(image, concept, a if a is None else int(a)) for image, a in said.items()]
    write_csv(file, ("image", "concept", "present"), rows)


def read_skipped(folder: Location) -> Answers:
    """A saved model's unanswered questions. Its answers are in `Model.taught`."""
    if not (folder / _SKIPPED).is_file():
        return {}
    record = read_versioned(folder / _SKIPPED, kind="model", newest=_FORMAT_VERSION)
    return {concept: dict.fromkeys(images) for concept, images in record.get("skipped", {}).items()}


def write_skipped(folder: Location, answers: Answers) -> None:
    images = {c: [image for image in said if said[image] is None] for c, said in answers.items()}
    if skipped := {concept: listed for concept, listed in images.items() if listed}:
        write_json(folder / _SKIPPED, {"format_version": _FORMAT_VERSION, "skipped": skipped})
