"""Metrics against concept labels, and interventions."""

import dataclasses

import numpy as np
import pytest
import torch
from sklearn import metrics as theirs

from ccr_ray.core.problem import References
from ccr_ray.method import truth
from ccr_ray.method.assessment import assess, assess_held_out
from ccr_ray.method.config import recipe
from ccr_ray.method.interventions import corrected_codes, intervention_curve
from ccr_ray.method.training import fit
from tests.planted_regions import THINGS, make_images, phrases

TRAIN, HELD_OUT = make_images(90, 0, noise=0.3), make_images(120, 1, noise=0.3, first=90)
KNOWN = np.random.default_rng(0).random(HELD_OUT.shown.shape) < 0.7
LABELS = HELD_OUT.labels(KNOWN)


@pytest.fixture(scope="module", params=["grounded", "default"])
def model(request):
    return fit(TRAIN.data, phrases(), recipe(request.param, length=3, epochs=2))


def test_each_concepts_figures_are_scikit_learns(model):
    found, f1s = truth.by_concept(model, HELD_OUT.rows, LABELS), []
    scores, listed = model.scores(HELD_OUT.rows).numpy(), model.codes(HELD_OUT.rows).numpy() != 0
    for at, name in enumerate(model.concepts):
        known = KNOWN[:, THINGS.index(name)]
        shown, said = HELD_OUT.shown[known, THINGS.index(name)], listed[known, at]
        assert (found[name].present, found[name].absent) == (shown.sum(), (~shown).sum())
        if shown.any() or said.any():
            f1s.append(theirs.f1_score(shown, said))
        if not shown.any():
            assert (found[name].recall, found[name].auroc) == (None, None)
        elif said.any():
            assert found[name].precision == pytest.approx(theirs.precision_score(shown, said))
            assert found[name].recall == pytest.approx(theirs.recall_score(shown, said))
            auroc = theirs.roc_auc_score(shown, scores[known, at])
            assert found[name].auroc == pytest.approx(auroc)
    metrics, outcome = assess(model, HELD_OUT.rows, References(labels=LABELS))
    assert metrics.concept_f1 == pytest.approx(np.mean(f1s))
    counts = truth.reason_counts(outcome.reasons, model.concepts, HELD_OUT.rows.positions, LABELS)
    assert counts[0].sum() / counts[1].sum() == pytest.approx(metrics.true_reasons)


def test_on_a_large_split_only_the_auroc_comes_from_a_sample(model, monkeypatch):
    whole = truth.by_concept(model, HELD_OUT.rows, LABELS)["a bed"]
    monkeypatch.setattr(truth, "_MOST_SCORES", 60 * len(THINGS))
    sampled = truth.by_concept(model, HELD_OUT.rows, LABELS)["a bed"]
    assert dataclasses.replace(sampled, auroc=whole.auroc) == whole
    assert 0 < abs(sampled.auroc - whole.auroc) < 0.1


def test_models_with_fewer_concepts_than_reasons_are_judged_with_the_rest(model):
    held_out = [(model, HELD_OUT.rows), (model.take([0, 2]), HELD_OUT.rows)]
    if not model.has_rules:
        held_out[1] = fit(TRAIN.data, phrases([0, 2]), model.params), HELD_OUT.rows
    reasons = assess_held_out(held_out)[1].reasons
    assert reasons.shape == (240, 3)
    assert set(reasons[120:].flatten().tolist()) == {-1, 0, 2}


def test_a_correction_changes_only_the_known_concepts(model):
    scores, columns = model.scores(HELD_OUT.rows), list(map(THINGS.index, model.concepts))
    shown, known = torch.tensor(HELD_OUT.shown[:, columns]), torch.tensor(KNOWN[:, columns])
    codes, corrected = model.codes_of(scores), corrected_codes(model, scores, shown, known)
    assert torch.equal(corrected[~known], codes[~known])
    assert torch.equal(corrected[known] > 0, shown[known])
    assert (corrected >= codes)[known & shown].all()


def test_the_curve_runs_from_the_models_accuracy_to_that_with_every_label(model):
    curve = intervention_curve(model, HELD_OUT.rows, HELD_OUT.labels())
    assert [point.corrected for point in curve] == list(range(int(model.in_use.sum()) + 1))
    assert curve[0].accuracy == assess(model, HELD_OUT.rows)[0].accuracy
    shown = torch.tensor(HELD_OUT.shown[:, list(map(THINGS.index, model.concepts))])
    codes = corrected_codes(model, model.scores(HELD_OUT.rows), shown, torch.ones_like(shown))
    best = np.mean(model.head(codes).argmax(dim=1).numpy() == HELD_OUT.rows.y)
    assert curve[0].accuracy < curve[-1].accuracy == best
    assert intervention_curve(model, TRAIN.rows, LABELS) == []


def test_the_least_certain_concept_is_corrected_first():
    model = fit(TRAIN.data, phrases(), recipe("grounded", epochs=1))
    scores, columns = model.scores(HELD_OUT.rows), list(map(THINGS.index, model.concepts))
    doubt = (model.presence_of(scores) - 0.5).abs().masked_fill(~model.in_use, 1)
    first = doubt == doubt.amin(dim=1, keepdim=True)
    codes = corrected_codes(model, scores, torch.tensor(HELD_OUT.shown[:, columns]), first)
    expected = np.mean(model.head(codes).argmax(dim=1).numpy() == HELD_OUT.rows.y)
    assert intervention_curve(model, HELD_OUT.rows, HELD_OUT.labels())[1].accuracy == expected
