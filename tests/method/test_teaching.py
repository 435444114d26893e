"""Concept labels define a concept, and say whether its name can be trusted."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ccr_ray import recipe
from ccr_ray.core.concepts import ConceptLabels, Constraints
from ccr_ray.core.problem import References
from ccr_ray.method.assessment import assess
from ccr_ray.method.saved import pack
from ccr_ray.method.training import fit
from tests.planted_regions import AXES, DIM, THINGS, TINT, confused_lamp, make_images, phrases
from tests.synthetic import unit

TRAIN, HELD_OUT = make_images(150, seed=0, tint=0.2), make_images(300, seed=1, tint=0.2, first=150)
CONFIG = recipe("grounded", epochs=2, false_alarms=0.002)
LAMP = np.arange(len(THINGS)) == 1


def measured(model):
    return assess(model, HELD_OUT.rows, References(labels=HELD_OUT.labels()))[0]


def unknown_field(labels=None):
    """Every phrase, and every class name, is a direction that no image varies in."""
    rng, data = np.random.default_rng(0), TRAIN.data
    blind = rng.normal(size=(211, DIM)) * (np.arange(DIM) > 30)
    blind[:, -1] *= 5
    own, data.class_vectors, general = np.split(unit(blind).astype(np.float32), [8, 11])
    return data, replace(phrases(labels=labels), vectors=own, background=general)


def test_labels_of_training_images_teach_and_others_do_not():
    def precision(model):
        return HELD_OUT.shown[model.codes(HELD_OUT.rows)[:, 1].numpy() > 0, 1].mean()

    known = np.outer(TRAIN.rows.y == 0, LAMP)
    untaught, taught, unmoved = (
        fit(TRAIN.data, confused_lamp(labels=labels), CONFIG)
        for labels in (None, TRAIN.labels(known), HELD_OUT.labels())
    )
    assert precision(untaught) < 0.75 < 0.9 < precision(taught)
    assert {name: len(answers) for name, answers in taught.taught.items()} == {"a lamp": 50}
    assert torch.equal(unmoved.concept_vectors, untaught.concept_vectors)
    assert unmoved.taught == {}


def test_a_few_answers_are_followed():
    answered = (TRAIN.rows.y == 0) & (np.arange(150) < 36)
    model = fit(TRAIN.data, confused_lamp(labels=TRAIN.labels(np.outer(answered, LAMP))), CONFIG)
    found = model.presence(TRAIN.rows)[:, 1].numpy() > 0.5
    assert (found == TRAIN.shown[:, 1])[answered].all()


@pytest.mark.parametrize("known_field", [True, False])
def test_yeses_alone_do_not_make_a_concept_present_everywhere(known_field):
    labels = TRAIN.labels(TRAIN.shown & LAMP)
    given = (TRAIN.data, phrases(labels=labels)) if known_field else unknown_field(labels)
    found = fit(*given, CONFIG).presence(HELD_OUT.rows)[:, 1].numpy() > 0.5
    assert (found == HELD_OUT.shown[:, 1]).mean() > 0.85  # Everywhere would give 0.2.


def test_a_cut_that_a_person_set_keeps_its_meaning_when_labels_move_the_concept():
    """Half of the lamps pass it. The phrase's scores are far lower than the taught direction's."""
    vectors = AXES[:8].copy()
    vectors[1] = 0.5 * AXES[1] + 0.866 * AXES[50]
    faint = replace(phrases(), vectors=vectors)
    scores = fit(TRAIN.data, faint, CONFIG.updated({"radius": 0})).scores(TRAIN.rows)[:, 1]
    cuts = Constraints(cuts={"a lamp": scores[TRAIN.shown[:, 1]].median().item()})
    taught = fit(TRAIN.data, replace(faint, constraints=cuts, labels=TRAIN.labels(LAMP)), CONFIG)
    after = taught.scores(TRAIN.rows)[:, 1]
    assert (after.mean() - scores.mean()).abs() < 0.3 * scores.std()
    assert TRAIN.shown[taught.presence(TRAIN.rows)[:, 1] > 0.5, 1].all()


def test_labels_replace_a_phrase_that_the_encoder_does_not_know_and_rho_bounds_the_rest():
    model = fit(*unknown_field(TRAIN.labels()), CONFIG)
    metrics = measured(model)
    assert min(metrics.accuracy, metrics.true_reasons) > 0.95
    assert model.anchors[:6].argmax(dim=1).tolist() == list(range(6))
    assert model.anchors[:6, TINT : TINT + 3].abs().max() < model.anchors.diagonal()[:6].min()
    assert metrics.text_drift <= metrics.max_deviation <= CONFIG.radius
    assert (model.names_doubtful, metrics.named_share) == (False, 1)
    assert model.unconfirmed == ["a boat", "a piano"]  # No label says yes to those.


@pytest.mark.parametrize("name", ["grounded", "rules", "default"])
def test_names_are_doubtful_only_where_the_encoder_does_not_know_the_field(name):
    config, known = recipe(name, epochs=1), TRAIN.data
    known.class_vectors = AXES[[0, 2, 5]]
    trusted = fit(known, phrases(), config)
    doubted = pack(fit(*unknown_field(), config)).unpack()
    assert (trusted.names_doubtful, trusted.unconfirmed) == (False, [])
    assert (doubted.names_doubtful, doubted.unconfirmed) == (True, list(THINGS))
    assert not measured(doubted).named_share


def test_a_vocabulary_that_does_not_know_the_field_gives_patterns_alone():
    data, concepts = unknown_field()
    model = fit(data, replace(concepts, origin="vocabulary"), CONFIG)
    assert set(map(model.source, model.concepts)) == {"discovered"}
    assert model.names_doubtful
    assert measured(model).accuracy > 0.9


@pytest.mark.parametrize("name", ["grounded", "default"])
def test_a_concept_whose_labels_are_chance_is_unconfirmed(name):
    shown = TRAIN.shown.copy()
    shown[:, 1] = np.random.default_rng(0).random(150) < 0.5
    labels = ConceptLabels(TRAIN.rows.positions, THINGS, shown, np.ones_like(shown))
    model = fit(TRAIN.data, phrases(labels=labels), recipe(name, epochs=1))
    assert (model.names_doubtful, model.unconfirmed) == (False, ["a lamp"])
