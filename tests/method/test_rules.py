"""What holds of every model with rules, and how its candidates are chosen."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.core.problem import References, Rows
from ccr_ray.method import training_set
from ccr_ray.method.assessment import assess
from ccr_ray.method.calibration import best_temperature
from ccr_ray.method.config import recipe
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.training import fit
from ccr_ray.method.training_set import TrainingSet
from tests import planted
from tests.synthetic import task, unit

QUICK = {"epochs": 1}


@settings(max_examples=15)
@given(
    size=st.integers(1, 6),
    length=st.integers(1, 12),
    concepts=st.sampled_from([1, 2, 7, 60]),
    classes=st.sampled_from([2, 5]),
    images=st.sampled_from([5, 60]),
)
def test_rules_are_short_and_positive_and_scores_never_negative(
    size, length, concepts, classes, images
):
    data, listed, val = task(concepts=concepts, classes=classes, sizes=(images, 50))
    config = recipe("rules", rule_size=size, length=length, **QUICK)
    model = fit(data, listed, config)
    codes = model.codes(val.x)
    assert model.weights.min() >= 0 <= codes.min()
    assert (model.weights > 0).sum(dim=0).max() <= size
    assert (codes > 0).sum(dim=1).max() <= length
    assert not codes[:, ~model.in_use].any()
    assert (model.concept_vectors - model.anchors).norm(dim=1).max() <= config.radius


def test_a_rare_class_is_found_as_surely_as_a_common_one():
    x, y, _ = planted.images(1500, seed=0, noise=0.25)
    rows = Rows(x, (y == 2) * 1, np.arange(1500))
    data = TrainingSet(
        rows.take(np.flatnonzero((y != 2) | (np.arange(1500) < 30))), ("rest", "fish")
    )
    concepts = Concepts(tuple(planted.PARTS), np.eye(7, planted.DIM, dtype=np.float32))
    outcome = assess(fit(data, concepts, recipe("rules", **QUICK)), rows.take(slice(30, None)))[1]
    assert outcome.recalls().min() > 0.9


@pytest.mark.parametrize("described", [{}, {"cat": ["whiskers"], "bird": ["a beak"]}])
def test_a_rule_has_no_concept_that_its_class_never_shows(described):
    x, y, _ = planted.images(150, seed=0)
    data = TrainingSet(Rows(x, y, np.arange(150)), tuple(planted.CLASSES))
    everything = planted.PARTS + planted.NEVER_SHOWN
    names = (*(name for (name,) in described.values()), *planted.NEVER_SHOWN)
    vectors = np.eye(planted.DIM, dtype=np.float32)[[*map(everything.index, names)]]
    model = fit(data, Concepts(names, vectors), recipe("rules", radius=0, false_alarms=1e-6))
    rules = {label: [name for name, _ in rule] for label, rule in model.rules().items()}
    assert rules == {"cat": [], "bird": [], "fish": []} | described
    assert any("fish, the model finds none" in warning for warning in model.warnings)
    assert (model.logits(x).argmax(dim=1)[y == 2] == 2).all() or not described


def test_a_list_by_class_decides_between_phrases_that_both_fit():
    x, y, _ = planted.images(150, seed=0)
    data, axes = (
        TrainingSet(Rows(x, y, np.arange(150)), tuple(planted.CLASSES)),
        np.eye(planted.DIM),
    )
    vectors = unit(np.vstack([axes[:6], axes[0] + 0.1 * axes[20]])).astype(np.float32)
    concepts = Concepts((*planted.PARTS[:6], "a feline face"), vectors)
    for phrase in ("whiskers", "a feline face"):
        hinted = dataclasses.replace(concepts, constraints=Constraints({"cat": [phrase]}))
        model = fit(data, hinted, recipe("rules", rule_size=1, **QUICK))
        assert [name for name, _ in model.rules()["cat"]] == [phrase]
        key = np.outer(np.array(concepts.names) == phrase, [True, False, False])
        assert assess(model, Rows(x, y, y), References(key))[0].key_was_prior


@pytest.mark.parametrize("true", [0.4, 1.0, 3.0])
def test_the_temperature_that_made_the_labels_is_found(true):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * true * torch.randn(4000, 6, generator=generator)
    labels = torch.multinomial((logits / true).softmax(dim=1), 1, generator=generator)[:, 0]
    found = best_temperature(logits, labels)
    assert found == pytest.approx(true, rel=0.1)
    assert Outcome.of(logits / found, labels).calibration_error < 0.03
    assert Outcome.of(logits / found * 3, labels).calibration_error > 0.1


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = 5 * torch.eye(8)
    temperature = best_temperature(logits, torch.arange(8))
    assert (logits / temperature).softmax(dim=1).max().item() == pytest.approx(9 / 10, abs=0.02)


def test_wide_embeddings_get_the_same_teacher_with_no_square_matrix(monkeypatch):
    def gaussians():
        return task(dim=64, sizes=(40, 5))[0].gaussians

    direct = gaussians()
    monkeypatch.setattr(training_set, "_WIDE", 32)
    through_rows = gaussians()
    torch.testing.assert_close(through_rows.weights, direct.weights, rtol=1e-3, atol=1e-2)
    expected, got = (g.noise.T.cov() for g in (direct, through_rows))
    assert (got - expected).norm() < 0.1 * expected.norm()
