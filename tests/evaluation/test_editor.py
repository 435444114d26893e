"""On images whose labels are random, no way of training or editing may look better than chance."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from ccr_ray import DataOptions
from ccr_ray.evaluation.editor import Editor
from ccr_ray.evaluation.intervals import paired_interval
from ccr_ray.evaluation.validation import validate
from ccr_ray.inputs.edits import Edits, Example
from ccr_ray.inputs.loading import load_problem
from ccr_ray.inputs.pairing import cpu_encoder
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests.evaluation.problems import noise, quick
from tests.synthetic import unit


@functools.cache
def editor_of(route, folder):
    """Of a model that chose from a list, from the vocabulary, or among patterns."""
    problem, config = noise(0, train=60, phrases=3 if route == "patterns" else 1000), quick("rules")
    if route == "vocabulary":
        dim = cpu_encoder("lite").encode_texts(["a"]).shape[1]
        x = unit(np.random.default_rng(0).normal(size=(80, dim)))
        np.savez(folder / "noise.npz", train_x=x, train_y=np.arange(80) % 2, classes=["a", "b"])
        options = DataOptions(encoder="lite", val_fraction=0.25)
        problem = load_problem(folder / "noise.npz", None, options)
    # Cuts so low that chance phrases pass them, which is what would let a leak show.
    config = config.updated({"discover": 3 * (route == "patterns"), "false_alarms": 0.2})
    data = TrainingSet.of(problem)
    model = validate(fit(data, problem.concepts, config), data, problem).model
    editor = Editor(model, replace(problem, concepts=model.as_concepts()), DataOptions(), {})
    assert bool(model.patterns) == (route == "patterns")
    assert editor.baseline().folds == 4
    return editor


def useless_edits(editor):
    """Each passes on what the original chose with all the training images, and no knowledge."""
    model, train = editor.original, editor.problem.train
    rules = {label: [name for name, _ in rule] for label, rule in model.rules().items()}
    unused = [name for name, used in zip(model.concepts, model.in_use, strict=True) if not used]
    examples = np.array([Example(editor.problem.images.name(at)) for at in train.positions])
    drawn = {f"like {c}": list(examples[train.y == n][:15]) for n, c in enumerate(rules)}
    vector = unit(np.random.default_rng(1).normal(size=(1, model.dim))).astype(np.float32)[0]
    return {
        "pin": Edits(rule=rules),
        "remove": Edits(remove=unused, add=["more"], vectors={"more": vector}),
        "forbid": Edits(
            forbid={c: [n for n in model.concepts if n not in rules[c]] for c in rules}
        ),
        "examples": Edits(examples=drawn, cuts=dict.fromkeys(drawn, 0.1)),
    }


@functools.cache
def edited_by(edit, editor):
    return editor.apply(useless_edits(editor)[edit])


def is_chance(validated):
    correct = validated.outcome.correct
    return binomtest(int(correct.sum()), len(correct), alternative="greater").pvalue > 0.005


@pytest.mark.parametrize("edit", ["pin", "remove", "forbid", "examples"])
@pytest.mark.parametrize("route", ["list", "vocabulary", "patterns"])
def test_a_useless_edit_is_never_a_gain_and_random_labels_give_chance(
    route, edit, tmp_path_factory
):
    editor = editor_of(route, tmp_path_factory.getbasetemp())
    edited = edited_by(edit, editor)
    assert edited.change.low <= 0
    assert is_chance(editor.baseline())
    assert is_chance(edited.validated)
    # The next edit of the saved model must not cross-validate what this one fixed.
    assert is_chance(Editor(edited.model, editor.problem, DataOptions(), {}).baseline())


def test_a_large_validation_split_is_sampled_alike_for_both_models(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("ccr_ray.evaluation.editor._MOST_JUDGED", 7)
    known = editor_of("list", tmp_path_factory.getbasetemp())
    editor = Editor(replace(known.original, origin="model"), known.problem, DataOptions(), {})
    edited = editor.apply(useless_edits(editor)["pin"])
    assert edited.change.images == len(edited.validated.positions) == 7
    assert "7 of the 20 validation images" in edited.change.words[2]


def test_the_leak_that_these_tests_guard_against_would_show(tmp_path_factory):
    editor = editor_of("list", tmp_path_factory.getbasetemp())
    pinned = edited_by("pin", editor)
    by_fold = [pinned.problem.concepts] * 4
    assert not is_chance(validate(pinned.model, editor.data, pinned.problem, 4, by_fold=by_fold))


@pytest.mark.parametrize(("images", "up", "down"), [(30, 0.07, 0.07), (400, 0.08, 0.02)])
def test_the_interval_of_a_change_in_accuracy_holds_the_truth(images, up, down):
    draws = np.random.default_rng(0).multinomial(images, [up, down, 1 - up - down], 2000)
    intervals = np.array([paired_interval(fixed, broken, images) for fixed, broken, _ in draws])
    assert 0.94 < ((intervals[:, 0] <= up - down) & (up - down <= intervals[:, 1])).mean() < 0.995
