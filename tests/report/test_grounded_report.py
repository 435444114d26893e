"""The report of one grounded model, in a real browser."""

import dataclasses
import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from ccr_ray.core.concepts import ConceptLabels
from ccr_ray.evaluation.audit import audit_concepts
from ccr_ray.inputs.references import with_labels
from ccr_ray.inputs.sources import NoImages
from ccr_ray.method.assessment import assess
from ccr_ray.method.codes import Activation
from ccr_ray.method.config import recipe
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.interventions import intervention_curve
from ccr_ray.report import gallery
from tests.browser import history_settled
from tests.report import grounded, reports
from tests.report.grounded import CLASSES, CONCEPTS, EMPTY, GRID, SIZE, TEST, VAL

MODEL = grounded.model()
Y, SHOWN, REGIONS = grounded.planted()


@pytest.fixture(scope="module")
def problem():
    said = SHOWN ^ (np.random.default_rng(1).random(SHOWN.shape) < 0.15)
    labels = ConceptLabels(np.arange(len(Y)), tuple(CONCEPTS), said, np.ones_like(said))
    return with_labels(grounded.problem(), labels)


@pytest.fixture(scope="module")
def tested(problem):
    return assess(MODEL, problem.test, problem.references)[0]


@pytest.fixture(scope="module")
def file(problem, tested, tmp_path_factory):
    return reports.of_model(tmp_path_factory.mktemp("grounded"), MODEL, problem, test=tested)


@pytest.fixture
def opened(file, page):
    page.set_viewport_size({"width": 1366, "height": 800})
    page.goto("about:blank")
    page.goto(file.as_uri())
    return page


def outlined(frame):
    """The image's position, and the regions that are outlined on it."""
    corners = frame.locator("rect").evaluate_all(
        "(all) => all.map((box) => [box.x.baseVal.value, box.y.baseVal.value])"
    )
    regions = [round(y / SIZE[1] * 4) * GRID.columns + round(x / SIZE[0] * 4) for x, y in corners]
    return int(frame.locator("img").get_attribute("alt").split(".")[0]), regions


def best(position, concept):
    return np.argsort(-REGIONS[position, :, CONCEPTS.index(concept)])[:2].tolist()


def open_concept(page, name):
    page.locator(".rule").get_by_role("button", name=name, exact=True).first.click()


def test_a_prediction_is_worked_out_from_the_page(opened):
    weights, biases, length, temperature = reports.stated_model(opened)
    limited = 0
    for tile in range(0, 12, 4):
        name, rows = reports.stated_scores(opened, tile)
        odds = {row["concept"]: (row["score"] - row["cut"]) / row["width"] for row in rows}
        past_limit = [*sorted(odds.values(), reverse=True)[length:], 0][0]
        evidence = {concept: max(value - past_limit, 0) for concept, value in odds.items()}
        assert [row["evidence"] for row in rows] == pytest.approx([*evidence.values()], abs=0.002)
        got = reports.probabilities(evidence, weights, biases, temperature)
        expected = MODEL.probabilities(MODEL.logits(REGIONS[[int(name.split(".")[0])]]))[0]
        np.testing.assert_allclose(got, expected, atol=0.005)
        limited += past_limit > 0
    assert limited


def test_the_outline_is_the_regions_that_make_the_score_and_stays_when_enlarged(opened):
    open_concept(opened, "water")
    frames = opened.locator("dialog .after .frame").all()
    assert len(frames) == 8
    for position, regions in map(outlined, frames):
        assert regions == best(position, "water")
    position, regions = outlined(frames[-1])
    frames[-1].click()
    assert outlined(opened.locator("dialog .view")) == (position, regions)
    for button in opened.locator("dialog .where[aria-pressed=false]").element_handles():
        button.click()
        concept = button.get_attribute("aria-label").removeprefix("Show where: ")
        assert outlined(opened.locator("dialog .view"))[1] == best(position, concept)


def test_every_image_with_a_concept_has_a_map(opened):
    bare = opened.locator(".frame:not(:has(.highlight)) img").evaluate_all(
        "(all) => all.map((image) => parseInt(image.alt))"
    )
    assert opened.locator(".frame .highlight").count() > 15
    assert not MODEL.codes(REGIONS[bare]).any()


def test_a_reason_has_its_presence(opened):
    case = opened.locator("#errors .case:has(.presence)").first
    position = int(case.locator(".source").inner_text().split(".")[0])
    line = case.locator("li").first
    concept = CONCEPTS.index(line.locator("input").get_attribute("aria-label"))
    score = np.sort(REGIONS[position, :, concept].astype(float))[-2:].mean()
    expected = 1 / (1 + np.exp((MODEL.cuts[concept].item() - score) / MODEL.widths[concept].item()))
    assert line.locator(".presence").inner_text().strip() == f"{expected:.0%} likely"


def test_patterns_have_crops_and_a_restated_class_is_marked(opened):
    def line(name):
        return opened.locator(".rule li", has_text=name).first

    marks = {name: line(name).locator(".badge").all_inner_texts() for name in CONCEPTS[:6]}
    assert {name: badges for name, badges in marks.items() if badges} == {
        "a tabby cat": ["restates the class"],
        "pattern 1": ["discovered"],
        "pattern 2": ["from examples", "everywhere"],
    }
    assert line("pattern 1").locator("img").evaluate_all(
        "(all) => all.map((i) => i.naturalWidth)"
    ) == [20, 20]
    open_concept(opened, "pattern 1")
    assert "also detect it: “a scratch”" in opened.inner_text("dialog .pattern")
    opened.locator("dialog .tile").first.click()
    assert "This part looks like" in opened.locator("dialog li", has_text="pattern 1").inner_text()
    assert not re.search(r"\b(undefined|null|NaN|false)\b", opened.inner_text("body"))


def test_what_would_read_as_zero_is_not_listed(opened):
    text = opened.inner_text("#rule-cards")
    assert re.findall(r"Bias \S+", text) == ["Bias +0.12."]
    assert "0.00" not in text
    assert "a mast" not in text + opened.inner_text("#concept-tiles")
    assert "under 0.005 are not listed" in opened.text_content("#formula")


def test_an_image_with_no_concept_is_only_a_guess(problem, page, tmp_path):
    alone = dataclasses.replace(problem, val=problem.val.take(problem.val.positions == EMPTY))
    page.goto(reports.of_model(tmp_path, MODEL, alone).as_uri())
    assert "Only a guess: no concept is present" in page.inner_text("#errors .case")


def test_the_header_has_one_sample_and_truth_stands_beside_the_class_alone(tested, opened):
    assert opened.inner_text("#headline small") == f"On {TEST} test images"
    assert opened.locator("#headline dd").all_inner_texts() == [
        *(f"{tested.accuracy:.1%}", f"{tested.ael:.1f}"),
        *(f"{tested.true_reasons:.1%}", f"{tested.named_share:.1%}"),
    ]
    reasons = round(tested.reasons_per_image * TEST)
    true = round(tested.true_reasons * reasons)
    assert re.search(
        rf"On test images, {true} of {reasons} labelled reasons are true "
        rf"\({tested.true_reasons:.1%}\).\s.* would give {tested.true_reasons_by_class:.1%}",
        opened.inner_text("#truth"),
    )
    assert f"{tested.true_concepts_by_class:.1%}" in opened.inner_text("#metrics")


def test_reason_and_cut_are_defined_where_they_first_appear(opened):
    text = opened.inner_text("body")
    for word, definition in (
        ("cut", "threshold, called its cut"),
        ("reasons", "reasons are the found"),
    ):
        assert text.index(word) == text.index(definition) + definition.index(word)


def test_accuracy_is_plotted_against_the_number_of_corrections(problem, opened):
    points = opened.locator("#interventions title").all_text_contents()
    plain = (MODEL.logits(problem.val).argmax(dim=1).numpy() == problem.val.y).mean()
    said = problem.references.labels.shown[problem.val.positions]
    assert points[0] == f"0 corrected: {plain:.1%}"
    curve = intervention_curve(MODEL, problem.val, problem.references.labels)
    assert points == [f"{point.corrected} corrected: {point.accuracy:.1%}" for point in curve]
    assert len(points) == 1 + said.shape[1]
    assert f"{round(curve[-1].accuracy * VAL)} of {VAL} are right" in opened.inner_text(
        "#corrections"
    )


def test_doubtful_names_lead_and_the_marks_are_those_of_the_audit(problem, page, tmp_path):
    model = dataclasses.replace(MODEL, names_doubtful=True, unconfirmed=["water"])
    labels = problem.references.labels
    denied = dataclasses.replace(labels, shown=labels.shown & (np.array(CONCEPTS) != "a sail"))
    page.goto(reports.of_model(tmp_path, model, with_labels(problem, denied)).as_uri())
    assert page.inner_text("body").startswith("The concept names cannot be trusted")
    audits = audit_concepts(model, problem.val, denied, problem.train)
    marks = {audit.concept: [doubt.mark for doubt in audit.doubts] for audit in audits}
    assert ("often wrong" in marks["a sail"], "unconfirmed" in marks["water"]) == (True, True)
    for name in CONCEPTS[:6]:
        tile = page.locator("#concept-tiles .tile", has_text=name)
        assert tile.locator(".badge.warn").all_inner_texts() == marks[name]
    open_concept(page, "water")
    page.locator("dialog .tile").first.click()
    for place in ("dialog li", ".rule li", ".rule .tile strong"):
        lines = page.locator(place, has_text="water").all_inner_texts()
        assert lines
        assert all("unconfirmed" in line for line in lines)


@pytest.mark.parametrize("dense", [False, True])
def test_the_page_gives_each_image_its_explanation(dense, problem, page, tmp_path):
    model = MODEL
    if dense:  # Some scores are below zero, and some weights too.
        signed = MODEL.weights - torch.linspace(0, 0.6, 21).reshape(7, 3)
        pooled = {"cuts": 0 * MODEL.cuts, "grid": None, "params": recipe("default")}
        model = dataclasses.replace(
            MODEL, **pooled, weights=signed, activation=Activation("topk", 7)
        )
    page.goto(reports.of_model(tmp_path, model, problem).as_uri())
    shown = page.evaluate(
        """cases.map((image) => [parseInt(image.name), explain(image)]).map(([row, why]) => [
            row, data.classes[why.best], why.cautions.map((key) => data.cautions[key]),
            Object.fromEntries(why.parts.map((p) => [data.concepts[p.concept], p.role]))])"""
    )
    x = np.concatenate([problem.train.x, problem.val.x]) if dense else REGIONS
    whys = explain_embeddings(model, x, [""] * len(x))
    for row, *said in shown:
        why = whys[row]
        assert said == [why.prediction, why.cautions, {p.name: p.role for p in why.concepts}]
    parts = [part for row, *_ in shown for part in whys[row].concepts]
    assert any(part.role == "absent" and part.contribution > 0 for part in parts) == dense


def test_the_arithmetic_leaves_out_a_concept_that_is_switched_off(opened):
    open_concept(opened, "water")
    opened.locator("dialog .tile").first.click()
    position = int(opened.inner_text("dialog .source").split(".")[0])
    opened.locator("dialog summary").click()
    opened.locator("dialog .totals").wait_for()
    opened.locator("dialog").get_by_label("water", exact=True).click()
    codes = MODEL.codes(REGIONS[[position]])[0].numpy() * (np.array(CONCEPTS) != "water")
    totals = codes @ np.array(grounded.WEIGHTS) + MODEL.bias.numpy()
    for line in opened.locator("dialog .totals tbody tr").all_inner_texts():
        name, terms, total, _ = line.split("\t")
        added = sum(np.prod([*map(reports.number_in, t.split("×"))]) for t in terms.split(" + "))
        expected = pytest.approx(totals[CLASSES.index(name)], abs=0.01)
        assert (added, reports.number_in(total)) == (expected, expected)
    assert opened.locator("dialog .scores tr", has_text="water").inner_text().endswith("\t0.000")


def test_a_few_errors_are_summarised_too(problem, opened):
    guesses = MODEL.logits(problem.val).argmax(dim=1).tolist()
    wrong = [
        (CLASSES[y], CLASSES[g]) for y, g in zip(problem.val.y, guesses, strict=True) if y != g
    ]
    lines = opened.locator("#confusions li").all_inner_texts()
    rows = [re.match(r"(.+) predicted as (.+)\s+(\d+) of", line).groups() for line in lines]
    assert 0 < len(wrong) < 24
    assert {(a, b): int(n) for a, b, n in rows} == {pair: wrong.count(pair) for pair in wrong}


def test_it_warns_of_the_training_and_of_duplicates_and_needs_no_images(problem, page, tmp_path):
    x = problem.test.x.copy()
    x[0] = problem.train.x[0]
    test, images = dataclasses.replace(problem.test, x=x), NoImages((("row", 0),), len(Y))
    copied = dataclasses.replace(problem, test=test, images=images)
    page.goto(reports.of_model(tmp_path, MODEL, copied).as_uri())
    warnings = page.locator("#warnings li").all_inner_texts()
    assert warnings[0] == MODEL.warnings[0].replace("`", "")
    assert warnings[1].startswith("Identical or nearly identical images in train and test")
    assert page.locator(".frame img").count() == 0


def test_the_browsers_back_closes_one_page_at_a_time(opened):
    open_concept(opened, "water")
    opened.locator("dialog .tile").first.click()
    opened.go_back()
    expect(opened.locator("dialog h2")).to_have_text("water")
    opened.go_back()
    expect(opened.locator("dialog")).to_be_hidden()
    open_concept(opened, "a sail")
    opened.locator("dialog .tile").first.click()
    opened.get_by_role("button", name="Close").click()
    expect(opened.locator("dialog")).to_be_hidden()
    history_settled(opened)
    opened.go_back()  # Closing left no step behind.
    assert opened.url == "about:blank"


def test_a_page_closes_with_one_press_after_a_reload(opened):
    open_concept(opened, "water")
    opened.reload()
    open_concept(opened, "a sail")
    reports.close(opened)


def test_a_page_that_opens_as_another_closes_stays_open(opened):
    open_concept(opened, "water")
    opened.evaluate(
        """() => new Promise((arrived) => {
            addEventListener("popstate", arrived);
            closePages();
            openPage(make("h2", {}, "the next"));
        })"""
    )
    assert opened.locator("dialog[open] h2").all_inner_texts() == ["the next"]
    opened.go_back()
    expect(opened.locator("dialog")).to_be_hidden()


def test_no_table_is_cut_off_on_a_phone(opened):
    opened.set_viewport_size({"width": 390, "height": 800})
    opened.evaluate("document.querySelectorAll('details').forEach((all) => { all.open = true; })")
    opened.locator(".totals").first.wait_for()
    assert reports.cut_off(opened) == []
    assert opened.evaluate("document.documentElement.scrollWidth") == 390


def test_large_images_are_fewer(problem, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "_FEWEST_IMAGES", 1)
    monkeypatch.setattr(gallery, "_MOST_PIXELS", 20 * SIZE[0] * SIZE[1])
    assert reports.of_model(tmp_path, MODEL, problem).read_text().count("data:image/webp") == 20
