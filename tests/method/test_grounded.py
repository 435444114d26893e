"""The recipe `grounded` on images whose content is known."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, save
from sklearn.metrics import roc_auc_score

from ccr_ray import InputError, recipe
from ccr_ray.core.concepts import Concepts, Constraints
from ccr_ray.core.problem import References
from ccr_ray.method import sample
from ccr_ray.method.additions import anchor_from_examples
from ccr_ray.method.assessment import assess
from ccr_ray.method.codes import presence_code
from ccr_ray.method.rules.patterns import locality
from ccr_ray.method.sample import sample_by_class
from ccr_ray.method.saved import pack
from ccr_ray.method.scoring import best_regions, image_scores
from ccr_ray.method.training import fit, run_to_end, start_training
from ccr_ray.method.truth import class_rates, within_class_auroc
from tests.planted_regions import (
    AXES,
    CLASSES,
    DIM,
    THINGS,
    TINT,
    confused_lamp,
    make_images,
    phrases,
)

TRAIN, HELD_OUT = make_images(150, seed=0), make_images(300, seed=1, first=150)
CONFIG = recipe("grounded", epochs=2, false_alarms=0.002)
NO_PHRASES = Concepts((), np.empty((0, DIM), np.float32), origin="vocabulary")


@pytest.fixture(scope="module")
def model():
    return fit(TRAIN.data, phrases(), CONFIG)


def truth(model, held_out=HELD_OUT):
    return assess(model, held_out.rows, References(labels=held_out.labels()))[0]


def test_each_rule_is_what_its_class_shows_and_its_reasons_are_there(model):
    rules = {name: {concept for concept, _ in rule} for name, rule in model.rules().items()}
    assert rules == {name: {THINGS[t] for t in things} for name, things in CLASSES.items()}
    metrics = truth(model)
    assert min(metrics.accuracy, metrics.true_reasons, metrics.true_concepts) > 0.95
    assert (metrics.named_share, model.warnings) == (1, [])


def test_a_score_is_the_two_best_regions_of_its_map_and_those_are_the_thing(model):
    maps, scores = model.region_scores(HELD_OUT.rows), model.scores(HELD_OUT.rows)
    best = maps.topk(2, dim=1)
    torch.testing.assert_close(best.values.mean(dim=1), scores)
    found = best.indices.transpose(1, 2).sort().values.numpy()[HELD_OUT.shown]
    assert (found == np.sort(HELD_OUT.places)[HELD_OUT.shown]).mean() > 0.99


def test_equal_regions_both_count():
    assert best_regions(torch.tensor([[[3.0], [1.0], [3.0]]])).item() == 3


@given(seed=st.integers(0, 1000), regions=st.sampled_from([1, 2, 3, 16]))
def test_scores_and_their_gradient_are_those_of_the_formula(seed, regions):
    generator = torch.Generator().manual_seed(seed)
    x, directions, slopes, contrasts = (
        torch.randn(shape, generator=generator) for shape in ((5, regions, 8), (4, 8), (5, 4), (4,))
    )
    cosines = x @ directions.requires_grad_().T
    best = cosines.topk(min(2, regions), dim=1).values.mean(dim=1)
    expected = best - contrasts * cosines.mean(dim=1) * (regions > 1)
    scores = image_scores(x, directions, contrasts)
    torch.testing.assert_close(scores, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(s, directions, slopes) for s in (scores, expected))
    )


def test_it_says_that_it_takes_regions(model):
    with pytest.raises(InputError, match="these are pooled"):
        model.logits(HELD_OUT.rows.x)
    with pytest.raises(InputError, match="needs each image's regions"):
        fit(TRAIN.data.with_rows(dataclasses.replace(TRAIN.rows, regions=None)), phrases(), CONFIG)


def test_phrases_that_no_image_shows_change_no_reason_and_hardly_a_cut(model):
    fewer = fit(TRAIN.data, phrases(range(6)), CONFIG)
    assert ((fewer.cuts - model.cuts[:6]).abs() < 0.1 * fewer.widths).all()
    assert torch.equal(fewer.codes(HELD_OUT.rows) > 0, model.codes(HELD_OUT.rows)[:, :6] > 0)


@given(seed=st.integers(0, 1000), length=st.integers(1, 7))
def test_a_code_moves_no_more_than_twice_as_far_as_the_scores(seed, length):
    odds, nudge = torch.randn(2, 50, 6, generator=torch.Generator().manual_seed(seed))
    before, after = (presence_code(o, length) for o in (odds, odds + 0.01 * nudge.sign()))
    assert (after - before).abs().max() <= 0.0201
    assert (before > 0).sum(dim=1).max() <= length


def test_an_image_with_no_concept_gets_no_confident_answer(model):
    blank = np.tile(AXES[-1], (1, 16, 1))
    assert not model.codes(blank).any()
    assert model.probabilities(model.logits(blank)).max() < 0.5


def test_a_given_cut_is_kept_and_decides_what_is_listed(model):
    scores = model.scores(TRAIN.rows)[:, 1]
    higher = scores[TRAIN.shown[:, 1]].median().item()
    moved = fit(TRAIN.data, phrases(constraints=Constraints(cuts={"a lamp": higher})), CONFIG)
    assert moved.cuts[1].item() == pytest.approx(higher)
    listed = (moved.codes(TRAIN.rows)[:, 1] > 0).sum().item()
    assert listed == pytest.approx(TRAIN.shown[:, 1].sum() / 2, abs=6)


def test_refinement_gains_accuracy_and_keeps_the_order_within_a_class():
    """Every region carries the class, and a phrase is only half what it names, as real ones are."""
    train, held_out = (make_images(300, seed, tint=0.5, noise=0.3) for seed in (2, 3))
    rough = dataclasses.replace(phrases(), vectors=(AXES[:8] + AXES[30:38]) / np.float32(2**0.5))
    before, after = (
        truth(
            fit(train.data, rough, recipe("grounded", false_alarms=0.05, radius=radius)), held_out
        )
        for radius in (0, 0.3)
    )
    assert after.text_drift > 0.1
    assert after.accuracy > before.accuracy
    assert after.within_class_auroc >= before.within_class_auroc


def test_the_truth_metrics_are_counts_of_labelled_pairs():
    model = fit(TRAIN.data, confused_lamp(), CONFIG)
    known = np.random.default_rng(0).random(HELD_OUT.shown.shape) < 0.5
    rates = class_rates(TRAIN.labels(), TRAIN.rows, 3)
    references = References(labels=HELD_OUT.labels(known), class_rates=rates)
    metrics = assess(model, HELD_OUT.rows, references)[0]
    codes = model.codes(HELD_OUT.rows)
    reasons = (codes * model.weights.T[model.head(codes).argmax(dim=1)]).numpy() > 0  # at most two
    alone = np.array([TRAIN.shown[TRAIN.rows.y == label].mean(axis=0) for label in HELD_OUT.rows.y])
    assert metrics.true_reasons == pytest.approx(HELD_OUT.shown[reasons & known].mean())
    assert metrics.true_concepts == pytest.approx(
        HELD_OUT.shown[(codes.numpy() > 0) & known].mean()
    )
    assert metrics.true_reasons_by_class == pytest.approx(alone[reasons & known].mean())
    assert metrics.unlabelled_reasons == (reasons & ~known).sum()


def test_within_class_auroc_is_that_of_each_class_weighed_by_its_pairs():
    rng = np.random.default_rng(0)
    y, shown = rng.integers(3, size=200), rng.random(200) < 0.3
    scores = (shown + 5 * y + rng.normal(size=200)).round()
    each = [roc_auc_score(shown[y == k], scores[y == k]) for k in range(3)]
    pairs = [shown[y == k].sum() * (~shown[y == k]).sum() for k in range(3)]
    assert within_class_auroc(scores, shown, y) == pytest.approx(np.average(each, weights=pairs))


def test_patterns_are_found_only_for_the_class_that_words_miss_and_lie_on_its_things():
    train, held_out = (make_images(150, seed, tint=0.3) for seed in (4, 5))
    model = fit(train.data, phrases(range(4), origin="vocabulary"), CONFIG)
    sources = {c: {model.source(name) for name, _ in rule} for c, rule in model.rules().items()}
    assert sources == {"bedroom": {"phrase"}, "kitchen": {"phrase"}, "street": {"discovered"}}
    assert "does not cover street" in model.warnings[0]
    name = model.rules()["street"][0][0]
    assert name in ("pattern 1", "pattern 2")
    assert not model.patterns[name].everywhere
    for crop in model.patterns[name].crops:
        assert crop.region in train.places[crop.position, 4:6]
    metrics = truth(model, held_out)
    assert metrics.accuracy > 0.95
    assert 0.5 < metrics.named_share < 0.85
    assert pack(model).unpack().patterns == model.patterns


def test_no_rule_has_what_cannot_be_seen():
    model = fit(
        TRAIN.data, dataclasses.replace(phrases(), names=("a loud caw", *THINGS[1:])), CONFIG
    )
    assert [name for name, _ in model.rules()["bedroom"]] == ["a lamp"]
    assert "No image can show 'a loud caw'" in model.warnings[0]


def test_a_list_gets_no_pattern_unless_it_is_asked_for():
    assert fit(TRAIN.data, phrases(range(4)), CONFIG).patterns == {}
    asked = fit(TRAIN.data, phrases(range(4)), CONFIG.updated({"discover": 1}))
    assert list(asked.patterns) == ["pattern 1"]
    assert fit(TRAIN.data, asked.as_concepts(), asked.params).concepts == asked.concepts


def test_the_class_in_disguise_is_not_local():
    train = make_images(90, seed=6, tint=0.5).rows
    x = torch.tensor(train.regions.values).float()
    bed, tint = locality(x[train.y == 0], x[train.y != 0], torch.tensor(AXES[[0, TINT]]))
    assert tint < 0.1 < 0.9 < bed


def test_what_fills_an_image_is_shown_as_everywhere():
    train = make_images(90, seed=7, tint=0.5)
    values = train.rows.regions.values
    values[..., : len(THINGS)] = 0
    model = fit(train.data, NO_PHRASES, CONFIG.updated({"discover": 1}))
    assert [pattern.everywhere for pattern in model.patterns.values()] == [True] * 3


@pytest.mark.parametrize("boxed", [True, False])
def test_a_few_examples_give_the_direction_of_what_they_share(boxed):
    rows = np.flatnonzero(TRAIN.shown[:, 0] & ~TRAIN.shown[:, 1])[:4]
    boxes = [np.isin(np.arange(16), TRAIN.places[row, 0]) * 1.0 if boxed else None for row in rows]
    examples = list(zip(TRAIN.rows.regions.values[rows], boxes, strict=True))
    anchor, peaks = anchor_from_examples(TRAIN.data, examples)
    assert anchor[0] > 0.75
    assert all(peak in TRAIN.places[row, 0] for peak, row in zip(peaks, rows, strict=True))


@pytest.mark.parametrize(
    ("concepts", "message"),
    [
        (phrases([0]), "1 concepts for 3 classes"),
        (phrases(range(4)), "images of street, the model finds none"),
        (phrases(constraints=Constraints({"street": ["a bed"]})), "'a bed' under street"),
    ],
)
def test_what_is_wanting_is_reported(concepts, message):
    assert message in " ".join(fit(TRAIN.data, concepts, CONFIG).warnings)


@pytest.mark.parametrize("others", [range(8), [5, 4, 1, 0, 2]])
def test_a_checkpoint_continues_exactly_even_where_other_candidates_were_chosen(others):
    whole, first = (start_training(TRAIN.data, phrases(), CONFIG) for _ in range(2))
    second = start_training(TRAIN.data, phrases(others), CONFIG)
    first.run_epoch()
    second.restore(load(save(first.checkpoint())), first.epochs_done)
    second.run_epoch()
    ours, theirs = second.model(), run_to_end(whole)
    assert ours.concepts == theirs.concepts
    assert torch.equal(ours.logits(HELD_OUT.rows), theirs.logits(HELD_OUT.rows))


def test_a_set_larger_than_the_sample_is_streamed_and_every_label_teaches(monkeypatch):
    class Counted:
        grid, sizes = TRAIN.rows.regions.grid, set()

        def read(self, positions):
            self.sizes.add(len(positions))
            return train.rows.regions.read(positions)

    monkeypatch.setattr(sample, "SAMPLE_SIZE", 90)
    train = make_images(900, seed=8)
    data = train.data.with_rows(dataclasses.replace(train.rows, regions=Counted()))
    known = np.outer(train.rows.y == 0, np.arange(len(THINGS)) == 1)
    known[sample_by_class(train.rows.y, 90)] = False
    model = fit(data, confused_lamp(labels=train.labels(known)), CONFIG)
    assert max(Counted.sizes) <= 90
    assert 890 < model.images_seen <= 900
    assert len(model.taught["a lamp"]) == known.sum()
    assert ((model.codes(HELD_OUT.rows)[:, 1] > 0).numpy() == HELD_OUT.shown[:, 1]).mean() > 0.97


@pytest.mark.parametrize(
    ("name", "losses"),
    [
        ("grounded", [2.4065, 2.3339, 2.2895]),
        ("rules", [2.3358, 2.2605, 2.2236]),
    ],
)
def test_the_stored_loss_curve_is_reproduced(name, losses):
    """A change to these figures is a change to the method."""
    concepts = confused_lamp(labels=TRAIN.labels(np.arange(len(THINGS)) == 1))
    training = start_training(TRAIN.data, concepts, recipe(name, epochs=3), seed=3)
    assert [training.run_epoch() for _ in losses] == pytest.approx(losses, rel=2e-3)


def test_the_budget_of_steps_grows_with_the_cube_root_of_the_images():
    assert [sample.more_steps(40, n) for n in (10, 2_000, 16_000, 2_000_000)] == [40, 40, 80, 400]


def test_a_phrase_learns_to_leave_alone_what_another_describes_better():
    """The phrase for the boat responds to the road. Every second street has a boat."""
    train = make_images(150, seed=9)
    values, boats = train.rows.regions.values, np.arange(150) % 6 == 2
    for row in np.flatnonzero(boats):
        values[row, train.places[row, 6]] = (AXES[6] + AXES[-1]) / 2**0.5
    vectors = AXES[:8].copy()
    vectors[6] = 0.8 * AXES[6] + 0.6 * AXES[5]
    listed = dataclasses.replace(phrases(), vectors=vectors)
    precisions = []
    for concepts in (listed.take([0, 1, 2, 3, 4, 6]), listed):
        model = fit(train.data, concepts, CONFIG)
        found = model.codes(train.rows)[:, model.concepts.index("a boat")] > 0
        precisions.append(boats[found].mean())
    assert precisions[0] < 0.7 < 0.9 < precisions[1]


def test_a_fold_learns_as_if_the_other_images_did_not_exist():
    index = np.arange(0, 150, 2)
    part, alone = TRAIN.data.part(index), TRAIN.data.with_rows(TRAIN.rows.take(index))
    ours, theirs = (fit(data, phrases(origin="vocabulary"), CONFIG) for data in (part, alone))
    torch.testing.assert_close(ours.logits(HELD_OUT.rows), theirs.logits(HELD_OUT.rows))


def test_a_sample_keeps_the_small_classes_whole():
    y = np.repeat([0, 1, 2], [1000, 5, 300])
    assert np.bincount(y[sample_by_class(y, 105)]).tolist() == [50, 5, 50]
    assert set(sample_by_class(y, 50)) <= set(sample_by_class(y, 105))
    assert sample_by_class(np.arange(365), 192).max() > 300  # Not only the first classes.


def test_phrases_that_no_image_clearly_shows_still_make_a_model_but_an_unconfirmed_one():
    faint = dataclasses.replace(phrases(), vectors=0.3 * AXES[:8] - 0.95 * AXES[-1])
    model = fit(TRAIN.data, faint, CONFIG)
    assert (model.names_doubtful, model.unconfirmed) == (True, list(THINGS))
    assert truth(model).accuracy > 0.6
