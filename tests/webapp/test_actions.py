"""Whatever the page accepts, `ccr edit` reads back from the saved command as the same edits."""

from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import ccr_ray
from ccr_ray import DataOptions, InputError
from ccr_ray.inputs.edit_arguments import arguments_of, read_edits
from ccr_ray.inputs.edits import renamed, revise
from ccr_ray.webapp.journal import ACTION, work_of

OWN = ["fur", "a tail, long", "x=1", "a: b"]
NAMES = st.sampled_from([*OWN, "Fur", "-e", "new, too", "y=2", "é@1,2"])
RELEASED = ccr_ray.load_model(Path(__file__).parents[1] / "releases/da6bba0/rules")
MODEL = renamed(RELEASED, dict(zip(RELEASED.concepts, OWN, strict=False)))
LABELS = st.sampled_from(MODEL.classes[:2])
BOXES = st.lists(st.just(("a=b@c.png", (1, 2, 3, 4))), max_size=2)


def action(do, **fields):
    return st.fixed_dictionaries({"do": st.just(do), **fields}).map(ACTION.validate_python)


ACTIONS = st.one_of(
    action("add", concept=NAMES, examples=BOXES),
    action("rename", concept=NAMES, name=NAMES),
    action("remove", concept=NAMES),
    action("erase", concept=NAMES),
    action("cut", concept=NAMES, cut=st.none() | st.floats(-1, 1)),
    action("forbid", concept=NAMES, label=LABELS),
    action("rule", label=LABELS, concepts=st.lists(NAMES, min_size=1, max_size=2)),
    action("rule", label=LABELS, concepts=st.just(OWN[:2]), put=NAMES, replaced=st.none() | NAMES),
    action("undo", action=st.integers(0, 5)),
)


@settings(max_examples=200)
@given(st.lists(ACTIONS, min_size=4, max_size=12))
def test_the_arguments_give_back_the_edits(actions):
    journal = []
    for one in actions:
        work = work_of([*journal, one], MODEL.concepts)
        try:
            work_of(journal, MODEL.concepts).check(one, MODEL)
            revise(MODEL, work.edits, {})
        except InputError:
            continue
        journal.append(one)
    edits = work_of(journal, MODEL.concepts).edits
    flags = ("remove", "erase", "reword", "add", "example", "rename", "rule", "forbid", "cut")
    arguments = {flag: [] for flag in flags}
    for flag, value in arguments_of(edits):
        arguments[flag.removeprefix("--")].append(value)
    assert read_edits(MODEL, arguments, DataOptions(), MODEL.classes) == edits


def test_undoing_an_action_leaves_what_came_after_it():
    journal = [
        {"do": "remove", "concept": "fur"},
        {"do": "add", "concept": "wings"},
        {"do": "cut", "concept": "wings", "cut": 0.5},
        {"do": "rename", "concept": "x=1", "name": "x"},
        {"do": "answer", "concept": "x=1", "image": "1.png", "present": True},
        {"do": "answer", "concept": "x=1", "image": "1.png", "present": False},
        *({"do": "undo", "action": place} for place in (1, 5)),
    ]
    edits = work_of(list(map(ACTION.validate_python, journal)), MODEL.concepts).edits
    assert (edits.remove, edits.add, edits.cuts) == (["fur"], [], {})
    assert edits.answers == {"x": {"1.png": True}}
