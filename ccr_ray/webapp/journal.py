"""The actions on the page, the journal that records them, and the edits that they add up to.

An action names a concept by its key: its name in the original model, or the name that it was added
under. Renaming a concept therefore changes no other action.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from ccr_ray.core.errors import InputError
from ccr_ray.data.concepts import clean_phrase
from ccr_ray.inputs.edits import Edits, Example, same_words
from ccr_ray.io.storage import Location
from ccr_ray.method.model import Model

JOURNAL = "review.jsonl"
REMOVED = "{!r} is no longer one of the concepts. To restore it, undo its removal under Changes."
_FORMAT_VERSION = 2  # Version 1 has no `put` in a rule.

Name = Annotated[str, Field(max_length=300, pattern=r"^[^\x00]*$"), AfterValidator(clean_phrase)]


class _Action(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Answer(_Action):
    do: Literal["answer"]
    concept: str
    image: str
    present: bool | None  # None: skipped


class Add(_Action):
    do: Literal["add"]
    concept: Name
    examples: list[tuple[str, tuple[int, int, int, int]]] = Field([], max_length=50)  # with boxes


class Rename(_Action):
    do: Literal["rename"]
    concept: str
    name: Name


class Cut(_Action):
    do: Literal["cut"]
    concept: str
    cut: float | None


class Drop(_Action):
    do: Literal["remove", "erase"]
    concept: str


class Forbid(_Action):
    do: Literal["forbid"]
    concept: str
    label: str


class Rule(_Action):
    """Pin a class's rule to `concepts`, or with `put` add one concept to it.

    With `put`, `concepts` are those that training chose, and count only if no earlier action pins
    this rule. So undoing an earlier action takes its concept out again.
    """

    do: Literal["rule"]
    label: str
    concepts: list[str]
    put: str | None = None
    replaced: str | None = None


class Undo(_Action):
    do: Literal["undo"]
    action: int  # its place in the journal


class Milestone(_Action):
    """A retraining or a save of the journal's first `upto` actions, which a restart repeats."""

    do: Literal["retrained", "saved"]
    upto: int


Action = Answer | Add | Rename | Cut | Drop | Forbid | Rule | Undo | Milestone
ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="do")])


@dataclass(frozen=True)
class Work:
    """The actions that were not undone, by their places in the journal, and their edits."""

    actions: Mapping[int, Action]
    by_key: Edits  # with no renaming
    names: dict[str, str]  # key -> its new name
    keys: tuple[str, ...]  # of the concepts that remain

    @property
    def answered(self) -> int:
        return sum(a is not None for said in self.by_key.answers.values() for a in said.values())

    def name(self, key: str) -> str:
        return self.names.get(key, key)

    @property
    def edits(self) -> Edits:
        """The edits under the concepts' new names, as `ccr edit` takes them."""
        edits, name = self.by_key, self.name
        # A removed concept's answers are kept, unless another has taken its name.
        taken = set(self.names.values()) - set(self.keys)
        answers = {name(key): said for key, said in edits.answers.items() if key not in taken}
        return replace(
            edits,
            rename=self.names,
            rule={label: list(map(name, keys)) for label, keys in edits.rule.items()},
            forbid={label: list(map(name, keys)) for label, keys in edits.forbid.items()},
            cuts={name(key): cut for key, cut in edits.cuts.items()},
            answers=answers if self.answered else {},
        )

    def check(self, action: Action, original: Model) -> None:
        """Refuse an action on something that is gone. Another tab may have removed it."""
        if isinstance(action, Milestone):
            raise InputError("Only the server records a retraining.")
        if isinstance(action, Undo):
            if action.action not in self.actions:
                raise InputError("That was already undone.")
        elif isinstance(action, Add):
            for key in (*self.keys, *original.concepts, *self.by_key.erase):
                if same_words(key) == same_words(action.concept):
                    has = f"The model has {self.name(key)!r} already."
                    raise InputError(has if key in self.keys else REMOVED.format(key))
        else:
            about = [*action.concepts, action.put] if isinstance(action, Rule) else [action.concept]
            if gone := [key for key in about if key not in (None, *self.keys)]:
                raise InputError(REMOVED.format(gone[0]))
            if action.do == "erase" and about[0] in [*self.by_key.examples]:
                raise InputError("To erase a new concept from examples, review the saved model.")
        if isinstance(action, Rule | Forbid) and action.label not in original.classes:
            raise InputError(f"The model has no class {action.label!r}.")


def work_of(journal: Sequence[Action], concepts: Sequence[str]) -> Work:
    """`concepts` are the original model's. Actions on a concept that is now gone are ignored."""
    undone = {action.action for action in journal if isinstance(action, Undo)}
    standing = {
        place: action
        for place, action in enumerate(journal)
        if place not in undone and not isinstance(action, Undo | Milestone)
    }
    added: dict[str, list[Example]] = {}
    dropped: dict[str, str] = {}
    names: dict[str, str] = {}
    cuts: dict[str, float | None] = {}
    rule: dict[str, list[str]] = {}
    forbid: dict[str, list[str]] = {}
    answers: dict[str, dict[str, bool | None]] = {}
    for action in standing.values():
        match action:
            case Answer():
                answers.setdefault(action.concept, {})[action.image] = action.present
            case Add():
                added[action.concept] = [Example(*example) for example in action.examples]
                dropped.pop(action.concept, None)
            case Rename():
                names[action.concept] = action.name
            case Cut():
                cuts[action.concept] = action.cut
            case Drop():
                dropped[action.concept] = action.do
                added.pop(action.concept, None)
            case Forbid():
                forbid[action.label] = [*forbid.get(action.label, ()), action.concept]
                rule[action.label] = [k for k in rule.get(action.label, ()) if k != action.concept]
            case Rule():
                start = (action.put and rule.get(action.label)) or action.concepts
                given = [action.put] if action.put else start
                rule[action.label] = [key for key in (*start, *given) if key != action.replaced]
                forbid[action.label] = [k for k in forbid.get(action.label, ()) if k not in given]
    own = set(concepts)
    keys = {key: None for key in (*concepts, *added) if key not in dropped}

    def remaining(lists: Mapping[str, list[str]]) -> dict[str, list[str]]:
        kept = {label: [k for k in dict.fromkeys(lists[label]) if k in keys] for label in lists}
        return {label: listed for label, listed in kept.items() if listed}

    edits = Edits(
        remove=[key for key, how in dropped.items() if how == "remove" and key in own],
        erase=[key for key, how in dropped.items() if how == "erase"],
        add=[key for key, examples in added.items() if not examples],
        examples={key: examples for key, examples in added.items() if examples},
        rule=remaining(rule),
        forbid=remaining(forbid),
        cuts={key: cut for key, cut in cuts.items() if key in keys},
        answers={key: said for key, said in answers.items() if key in keys or key in own},
    )
    renames = {key: name for key, name in names.items() if key in keys and name != key}
    return Work(standing, edits, renames, tuple(keys))


class Journal:
    """A line of JSON for each action, on disk before the page shows it. It has one writer."""

    def __init__(self, folder: Location, model: Model, source: Location) -> None:
        self.file, self.source = folder / JOURNAL, source
        digest = hashlib.sha256(json.dumps([model.classes, model.concepts]).encode())
        digest.update(model.weights.numpy().tobytes())
        head = {"format_version": _FORMAT_VERSION, "model": str(source), "of": digest.hexdigest()}
        if not self.file.exists():
            self.file.write_text(json.dumps(head) + "\n")
        # Anything after the last newline is an interrupted write, which was never confirmed.
        lines = self.file.read_bytes().split(b"\n")[:-1]
        self._size = sum(len(line) + 1 for line in lines)
        self.actions: list[Action] = []
        number = 1
        try:
            found = json.loads(lines[0])
            newer, other = found["format_version"] > _FORMAT_VERSION, found["of"] != head["of"]
            for number in range(2, 2 if newer or other else len(lines) + 1):
                self.actions.append(ACTION.validate_python(json.loads(lines[number - 1])))
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.file}, line {number}, is damaged. Restore it, or choose another --out."
            ) from None
        if newer:
            raise InputError(f"{self.file} was written by a newer ccr-ray. Upgrade ccr-ray.")
        if other:
            raise InputError(
                f"{folder} holds the review of another model, {found.get('model')}. Review that "
                "model to continue, or choose another --out."
            )

    def append(self, action: Action) -> None:
        """If this raises an error, the journal is unchanged."""
        line = json.dumps(action.model_dump()).encode() + b"\n"
        # The file is opened each time, so that a deleted folder is noticed.
        with open(self.file.path, "r+b", buffering=0) as file:
            try:
                file.truncate(file.seek(self._size))
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size += len(line)
        self.actions.append(action)
