"""What a person wants changed in a model, and what that makes of its names, rules and answers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccr_ray.core.concepts import Constraints, Pattern
from ccr_ray.core.errors import InputError
from ccr_ray.core.regions import Box
from ccr_ray.data.concepts import clean_phrase
from ccr_ray.data.limits import MAX_CONCEPTS
from ccr_ray.method.config import TrainConfig
from ccr_ray.method.model import Model

ByClass = Mapping[str, Sequence[str]]  # class -> concepts
Answers = Mapping[str, Mapping[str, bool | None]]  # concept -> image -> present; None: skipped
Skipped = Mapping[str, Sequence[str]]  # concept -> the images that were skipped


@dataclass(frozen=True)
class Example:
    image: str  # a training image's name in DATA, or a file
    box: Box | None = None


@dataclass(frozen=True, kw_only=True)
class Edits:
    """They apply in this order, and each calls a concept what the earlier ones left it called."""

    remove: Sequence[str] = ()
    erase: Sequence[str] = ()
    reword: Mapping[str, str] = field(default_factory=dict)
    add: Sequence[str] = ()
    vectors: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)  # ready, for `add`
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
        """Each concept of `model` that stays, and its wording. What is erased cannot be seen."""
        gone = {*self.remove, *self.erase}
        return {name: self.reword.get(name, name) for name in model.concepts if name not in gone}

    def wordings(self, model: Model) -> list[str]:
        """All the concepts that there will be, before `rename`."""
        return [*self.kept(model).values(), *self.add, *self.examples]

    def carried(self, model: Model) -> dict[str, str]:
        """Each concept of `model` that stays, and its final name."""
        return {name: self.final(wording) for name, wording in self.kept(model).items()}

    def final(self, wording: str) -> str:
        return self.rename.get(wording, wording)


@dataclass(frozen=True)
class Revision:
    """A model's description once the edits are made. Nothing in it needs an encoder."""

    names: tuple[str, ...]
    patterns: dict[str, Pattern]  # those that stay
    constraints: Constraints
    answers: dict[str, dict[str, bool | None]]
    config: TrainConfig


def revise(model: Model, edits: Edits, skipped: Skipped) -> Revision:
    """Refuses edits that contradict each other or the model. `skipped` is the model's own."""
    config = model.params.updated(edits.settings).refuse_unused(edits.settings)
    if config.regions != model.params.regions:
        raise InputError("An edit cannot change `regions`. Train a new model with that recipe.")
    if (edits.rule or edits.forbid or edits.cuts) and not config.rule_size:
        raise InputError(
            "--rule, --forbid and --cut need a model with rules. Train with --recipe grounded or "
            "--recipe rules."
        )
    names = _names(model, edits)
    now = edits.carried(model)
    patterns = _patterns(model, edits, now)
    constraints = _constraints(model, edits, now, config.rule_size or 0)
    return Revision(names, patterns, constraints, _answers(model, edits, now, skipped), config)


def renamed(model: Model, rename: Mapping[str, str]) -> Model:
    """The same model under other names."""
    edits = Edits(rename=rename)
    now = edits.carried(model)
    return replace(
        model,
        concepts=list(now.values()),
        patterns=_patterns(model, edits, now),
        constraints=_constraints(model, edits, now, 0),
        taught={now[name]: said for name, said in model.taught.items() if name in now},
        unconfirmed=[now[name] for name in model.unconfirmed],
    )


def for_fold(edits: Edits, original: Model, model: Model) -> Edits:
    """The same edits for the `model` of a cross-validation fold, which chose its own concepts.

    To remove or forbid what the original does not use changes nothing in it. In a fold it would
    leave just the concepts that were chosen with the fold's own images, so it is not repeated.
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
                spelt = "" if seen[words] == name else f", once as {seen[words]!r}"
                raise InputError(f"The model would have {name!r} twice{spelt}.")
            seen[words] = name
    return names


def _patterns(model: Model, edits: Edits, now: dict[str, str]) -> dict[str, Pattern]:
    return {
        now[name]: replace(pattern, named=True) if name in edits.rename else pattern
        for name, pattern in model.patterns.items()
        if name in now and name not in edits.reword
    }


def _constraints(model: Model, edits: Edits, now: dict[str, str], rule_size: int) -> Constraints:
    """A new rule or ban overrides what an earlier edit said."""
    for name, phrases in edits.rule.items():
        if both := [phrase for phrase in phrases if phrase in edits.forbid.get(name, ())]:
            raise InputError(f"{both[0]!r} is both in the rule of {name} and forbidden for it.")

    def carried(old: ByClass, more: ByClass, less: ByClass) -> dict[str, list[str]]:
        lists = {c: [now[p] for p in old.get(c, ()) if p in now] for c in {**old, **more}}
        return {
            c: [p for p in dict.fromkeys([*lists[c], *more.get(c, ())]) if p not in less.get(c, ())]
            for c in lists
        }

    old = model.constraints
    headings = {name: list(map(edits.final, listed)) for name, listed in edits.written_for.items()}
    fixed = carried(old.fixed, {}, edits.forbid) | {c: list(p) for c, p in edits.rule.items()}
    for name, phrases in fixed.items():
        if 0 < rule_size < len(phrases):
            raise InputError(
                f"The rule of {name} would have {len(phrases)} concepts, and this model's "
                f"`rule_size` is {rule_size}. Give fewer, or --set rule_size={len(phrases)}."
            )
    # A cut is a score of one wording, and means nothing for another.
    cuts = {now[c]: cut for c, cut in old.cuts.items() if c in now and c not in edits.reword}
    moved = {name: cut for name, cut in {**cuts, **edits.cuts}.items() if cut is not None}
    if odd := [name for name, cut in moved.items() if not math.isfinite(cut)]:
        raise InputError(f"The cut of {odd[0]!r} must be a finite number.")
    forbidden = carried(old.forbidden, edits.forbid, edits.rule)
    return Constraints(carried(old.written_for, headings, {}), fixed, forbidden, moved)


def _answers(
    model: Model, edits: Edits, now: dict[str, str], skipped: Skipped
) -> dict[str, dict[str, bool | None]]:
    """Those about a removed phrase are kept, in case it comes back. The latest answer counts."""
    answers: dict[str, dict[str, bool | None]] = {}
    earlier = {
        name: {**dict.fromkeys(skipped.get(name, ())), **model.taught.get(name, {})}
        for name in {**model.taught, **skipped}
    }
    removed = [name for name in earlier if name not in now and model.has_name(name)]
    for name, said in (
        *((edits.final(name) if name in edits.add else name, earlier[name]) for name in removed),
        *((now[name], earlier[name]) for name in now if name in earlier),
        *edits.answers.items(),
    ):
        own = answers.setdefault(name, {})
        own |= {image: a for image, a in said.items() if a is not None or image not in own}
    return answers


def rows_of(answers: Answers) -> list[tuple[str, str, bool | None]]:
    """Each answer as a table has it: the image, the concept, and whether it is present."""
    return [(image, name, said) for name in answers for image, said in answers[name].items()]
