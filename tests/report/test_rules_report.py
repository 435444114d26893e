"""The report of a small model of rules, in a real browser."""

import base64
import dataclasses
import json
import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from scipy.stats import binomtest

from ccr_ray.core.problem import EncoderId
from ccr_ray.core.regions import Grid, RegionsInMemory
from ccr_ray.inputs.sources import NoImages
from ccr_ray.method.codes import Activation
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.report import gallery, style, sweep_report
from tests.browser import history_settled
from tests.report import reports
from tests.report.conftest import SIZES
from tests.trials import header, record

TRAIN, VAL, _ = SIZES


@pytest.fixture
def opened(rules, page):
    page.goto(rules.file.as_uri())
    return page


def embeddings(rules):
    """By position."""
    return np.concatenate([rules.problem.train.x, rules.problem.val.x])


def position(name):
    return int(name.split(".")[0])


def overview_in(file):
    return json.loads(re.search(r'id="data">(.*?)</script>', file.read_text())[1])["overview"]


def test_it_opens_with_the_whole_model(rules, opened):
    order = opened.locator("section").evaluate_all("(all) => all.map((section) => section.id)")
    assert order == ["rules", "errors", "certainty", "concepts", "search"]
    assert "This is the whole model" in opened.inner_text("#rules > p")
    cards = opened.locator(".rule").all()
    for card, (name, whole) in zip(cards, rules.model.rules().items(), strict=True):
        rule = [(concept, weight) for concept, weight in whole if weight >= 0.005]
        assert card.locator("h3").inner_text() == name
        assert card.locator(".name").all_inner_texts() == [concept for concept, _ in rule]
        assert card.locator(".value").all_inner_texts() == [f"{w:.2f}" for _, w in rule]
        assert card.locator("img").count() == 4


def test_errors_are_held_out_and_no_test_image_is_opened(rules, opened):
    val = rules.problem.val
    wrong = val.positions[rules.model.logits(val.x).argmax(dim=1).numpy() != val.y].tolist()
    overview = overview_in(rules.file)
    assert wrong
    assert sorted(position(overview["cases"][n]["name"]) for n in overview["errors"]) == wrong
    assert f"wrong on {len(wrong)} of the {VAL} validation" in opened.inner_text("#wrong")
    assert max(rules.problem.images.opened) < TRAIN + VAL
    assert all(p["held_out"] == (position(p["name"]) >= TRAIN) for p in overview["cases"])


def test_each_switch_gives_what_without_gives(rules, opened):
    changes = 0
    for number in (0, 4, 8):
        opened.locator(".rule .tile").nth(number).click()
        case = opened.locator("dialog .case")
        x, off = embeddings(rules)[[position(case.locator(".source").inner_text())]], []
        while (on := case.locator("input:checked")).count():
            off.append(on.first.get_attribute("aria-label"))
            on.first.press("Space")
            assert opened.evaluate("document.activeElement.ariaLabel") == off[-1]
            (why,) = explain_embeddings(rules.model, x, ["image"], without=off)
            name, chance = case.locator(".answer").inner_text().rsplit(" ", 1)
            assert name == why.without.prediction
            assert float(chance[:-1]) == pytest.approx(100 * why.without.probability, abs=0.06)
            changes += name != why.prediction
        assert "Only a guess: no concept is present" in case.inner_text()
        reports.close(opened)
    assert changes


def test_a_concept_page_has_its_highest_images_and_those_at_its_cut(rules, opened):
    model, x = rules.model, embeddings(rules)
    assert len(overview_in(rules.file)["pages"]) == model.in_use.sum()
    opened.locator("#concept-tiles .tile").first.click()
    concept = model.concepts.index(name := opened.inner_text("dialog h2"))
    scores = model.scores(x)[:, concept].numpy()
    present = [row for row in scores.argsort() if model.codes(x)[row, concept]]
    phrase = (model.centred(x) @ model.anchors[concept]).numpy()
    names = opened.locator("dialog img").evaluate_all("(all) => all.map((image) => image.alt)")
    expected = [*(-scores).argsort()[:4], *present[:4], *(-phrase).argsort()[:4]]
    assert list(map(position, names[:12])) == expected
    relying = {label for label, rule in model.rules().items() if name in dict(rule)}
    assert set(opened.locator("dialog .relying strong").all_inner_texts()) == relying
    assert opened.locator("dialog .after .highlight").count() == 8
    assert opened.locator("dialog .before .highlight").count() == 8
    opened.locator("dialog .tile").first.click()
    opened.get_by_role("button", name="Back").click()
    expect(opened.locator("dialog h2")).to_have_text(name)
    history_settled(opened, 1)


@pytest.mark.parametrize("refined", [True, False])
def test_a_map_is_of_its_own_image_and_direction(rules, refined):
    overview = overview_in(rules.file)
    key = "maps" if refined else "maps_before"
    case = next(case for case in reversed(overview["cases"]) if case[key])
    concept, drawn = [*case[key].items()][-1]
    image = rules.problem.images.open(position(case["name"]))
    vectors = rules.model.concept_vectors if refined else rules.model.anchors
    regions = rules.encoder.encode_regions([image])[1][0].astype(float)
    expected = regions @ vectors[int(concept)].numpy()
    cells = np.frombuffer(base64.b64decode(drawn["heat"]), np.uint8)
    best = rules.encoder.grid.box(expected.argmax(), image.size)
    assert drawn["outlines"][0] == pytest.approx(best, abs=0.5)
    assert cells[expected.argmax()] == 255
    assert (np.diff(cells[np.argsort(expected)].astype(int)) >= -1).all()  # rounding


def test_the_few_images_that_are_embedded_for_maps_are_those_at_a_cut(rules, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_MOST_EMBEDDED", 8)
    trial = record(0, 0.8, 3, 0.1)
    file = reports.write(tmp_path, rules.info, [trial], trial, rules.model, rules.problem)
    overview = overview_in(file)
    at_cut = {n for page in overview["pages"] for n, _ in page["strips"].get("at_cut", ())}
    mapped = {number for number, case in enumerate(overview["cases"]) if case["maps"]}
    assert len(mapped) == 8
    assert mapped <= at_cut
    assert "only 8 images have one" in file.read_text()


def test_stored_regions_give_a_pooled_model_every_map_with_no_encoder(rules, tmp_path):
    x = embeddings(rules)
    quarters = np.stack([x, x[::-1], np.roll(x, 1, axis=0), np.roll(x, 2, axis=0)], axis=1)
    regions = RegionsInMemory(Grid(2, 2), np.arange(len(x)), quarters)
    val = dataclasses.replace(rules.problem.val, regions=regions)
    model = dataclasses.replace(rules.model, encoder=EncoderId())
    file = reports.of_model(tmp_path, model, dataclasses.replace(rules.problem, val=val))
    overview = overview_in(file)
    mapped = {(n, int(i)) for n, case in enumerate(overview["cases"]) for i in case["maps"]}
    at_cut = {
        (n, p["concept"]) for p in overview["pages"] for n, _ in p["strips"].get("at_cut", ())
    }
    assert at_cut
    assert at_cut <= mapped


def test_an_older_model_of_rules_is_worked_out_from_the_page(rules, page, tmp_path):
    ones = torch.ones_like(rules.model.widths)
    model = dataclasses.replace(rules.model, widths=ones, activation=Activation("threshold", 1))
    page.goto(reports.of_model(tmp_path, model, rules.problem).as_uri())
    weights, biases, length, temperature = reports.stated_model(page)
    dropped = 0
    for number in range(0, 16, 3):
        name, rows = reports.stated_scores(page, number)
        ranked = sorted(rows, key=lambda row: row["cut"] - row["score"])
        evidence = {row["concept"]: row["score"] for row in ranked[:length]}
        got = reports.probabilities(evidence, weights, biases, temperature)
        expected = model.probabilities(model.logits(embeddings(rules)[[position(name)]]))[0]
        np.testing.assert_allclose(got, expected, atol=0.02)
        dropped += len(rows) > length
    assert dropped


def test_a_tie_is_rounded_as_python_rounds_it(opened):
    shares = [right / images for images in (16, 80, 400, 2000) for right in range(images)]
    assert opened.evaluate("(all) => all.map(percent)", shares) == [f"{s:.1%}" for s in shares]
    assert opened.evaluate("[signed(-0.001), signed(-0.375)]") == ["+0.00", "−0.38"]


def test_each_claim_has_its_sample(opened):
    assert "4-fold cross-validation on train plus validation: 80" in opened.inner_text("#sample")
    low, high = binomtest(64, 80).proportion_ci(method="wilson")
    expected = (
        f"64 of 80 cross-validated images are right\n(80.0%; 95% interval {low:.1%} to {high:.1%})"
    )
    assert expected in opened.inner_text("#accuracy")
    assert "Relevance is overstated" in opened.inner_text("#metrics")
    assert "readability" not in opened.inner_text("#metrics")
    assert "accuracy to 0.1 points." in opened.inner_text("#resolution")
    assert "takes 10 complete trials to tell, and the sweep has 3" in opened.inner_text("#search")


def test_an_objective_that_never_varies_is_neither_listed_nor_plotted(rules, opened, monkeypatch):
    assert "accuracy" in opened.inner_text("#trial-table")
    assert "relevance" not in opened.text_content("#search")
    assert opened.get_attribute("#front svg", "aria-label") == "accuracy against trial"
    figures = []
    monkeypatch.setattr(style, "save", lambda whole, file: figures.append(whole))
    trials = [record(0, 0.8, 3, 0.1), record(1, 0.7, 2, 0.1001), record(2, 0.5, 9, 0, "pruned")]
    sweep_report._draw_front(None, header(), trials, 0)
    assert [panel.get_xlabel() for panel in figures[0].axes] == ["concepts per image"]


def test_a_trial_under_another_point_can_be_opened(rules, page, tmp_path):
    trials = [record(0, 0.8, 3, 0.1), record(1, 0.8, 3, 0.1), record(2, 0.5, 9, 0.2)]
    page.goto(
        reports.write(tmp_path, header(), trials, trials[0], rules.model, rules.problem).as_uri()
    )
    page.locator('[data-trial="2"]').click()
    assert page.inner_text("#detail h3") == "Trial 2"
    page.locator('[data-trial="0"]').click(force=True)
    first = page.inner_text("#detail h3")
    page.locator("#neighbours button").click()
    assert {first, page.inner_text("#detail h3")} == {"Trial 0", "Trial 1"}


def test_it_holds_no_absolute_path(rules):
    assert not re.search(f"/old/place|{re.escape(str(rules.file.parent))}", rules.file.read_text())


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system(scheme, opened):
    opened.emulate_media(color_scheme=scheme)
    colours = opened.evaluate(
        "(({color, backgroundColor}) => [color, backgroundColor])(getComputedStyle(document.body))"
    )
    ink, paper = (int(re.findall(r"\d+", colour)[1]) for colour in colours)
    assert (ink - paper if scheme == "dark" else paper - ink) > 180


@pytest.mark.parametrize("lacking", ["images", "encoder", "weights"])
def test_it_does_without(lacking, rules, page, tmp_path, caplog):
    problem = rules.problem
    if lacking == "images":
        problem = dataclasses.replace(problem, images=NoImages((("train", 0), ("val", TRAIN)), 100))
    spec = rules.encoder.id.spec if lacking == "weights" else f"local-dir:{tmp_path}/gone"
    model = dataclasses.replace(rules.model, encoder=EncoderId(spec, "other weights"))
    names = ("accuracy", "ael", "text_drift", "relevance", "calibration_error")
    space = rules.info.space.model_copy(update={"objectives": names})
    info, trial = dataclasses.replace(rules.info, space=space), record(0, 0.8, 3, 0.1)
    page.goto(reports.write(tmp_path, info, [trial], trial, model, problem).as_uri())
    assert ("no maps" in caplog.text) == (lacking != "images")  # No images, no loading.
    assert (page.locator("img").count() == 0) == (lacking == "images")
    page.get_by_label("Horizontal axis").select_option("relevance")
    assert "No trial has both" in page.inner_text("#front")
    page.locator(".rule .link").first.click()
    page.locator("dialog .tile").first.click()
    assert page.locator("dialog input:checked").count() > 0


def test_one_model_has_a_report_with_no_search(rules, page, tmp_path):
    page.goto(reports.of_model(tmp_path, rules.model, rules.problem).as_uri())
    assert "ccr explain --where" in page.inner_text("#about-maps")  # No encoder is loaded.
    assert page.locator("nav button").all_inner_texts()[-1] == "Concepts"
    assert page.locator(".rule").count() == len(rules.model.classes)
    assert f"{VAL} validation images" in page.inner_text("header")
