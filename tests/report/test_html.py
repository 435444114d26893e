"""The report of a dense model at its stated size, with hostile names, in a real browser."""

import dataclasses
import shlex

import numpy as np
import pytest
from PIL import Image

from ccr_ray.core.concepts import Concepts
from ccr_ray.core.problem import EncoderId
from ccr_ray.method.config import recipe
from ccr_ray.method.explanation import explain_embeddings
from ccr_ray.method.training import start_training
from ccr_ray.method.training_set import TrainingSet
from ccr_ray.sweep.front import pareto_front
from tests import synthetic
from tests.report import reports
from tests.trials import header

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=x onerror=alert(1)><!-- {{ 7*7 }} "
INFO = header(encoder=EncoderId("lite"), data="<b>data")
RECORDS = list(reports.made_up_trials(500))
FRONT = pareto_front(RECORDS, INFO.objectives)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (320, 320, 3), np.uint8))


class Photos:
    def name(self, position):
        return f"{HOSTILE}{position}.png"

    def open(self, position):
        return NOISE  # compresses worst


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    arrays, listed = synthetic.arrays(classes=1000, concepts=5000, sizes=(1000, 500, 10))
    concepts = Concepts(tuple(listed["names"].tolist()), listed["embeddings"])
    problem = reports.problem_of(arrays, concepts, Photos())
    model = dataclasses.replace(
        start_training(
            TrainingSet.of(problem), concepts, recipe(trainer="plain", length=30)
        ).model(),
        encoder=INFO.encoder,
        classes=[f"{HOSTILE}class {c}" for c in range(1000)],
        concepts=[f"{HOSTILE}concept {i} " + "long " * 100 for i in range(5000)],
    )
    folder = tmp_path_factory.mktemp("it's <b>$(big)")
    return reports.write(folder, INFO, RECORDS, FRONT[5], model, problem), model, problem


@pytest.fixture(scope="module")
def opened(dense, page):
    page.goto(dense[0].as_uri())
    return page


def test_it_is_small_and_says_what_it_leaves_out(dense, opened):
    assert dense[0].stat().st_size < 10_000_000
    assert opened.evaluate("document.documentElement.scrollWidth") <= 1366
    assert opened.locator("*").count() < 5000
    assert "not CLIP" in opened.inner_text("#notice")
    assert "not the whole model" in opened.inner_text("#rules > p")
    assert "do not clearly beat random" in opened.inner_text("#verdict")


def test_a_switch_agrees_with_without_where_only_some_concepts_have_one(dense, opened):
    _, model, problem = dense
    card = opened.locator("#errors .case").first
    row = int(card.locator(".source").inner_text().removeprefix(HOSTILE).split(".")[0]) - 1000
    assert card.get_by_role("checkbox").count() == 20
    off = []
    for _ in range(3):
        switch = card.locator("input:checked").first
        number = int(switch.get_attribute("aria-label").removeprefix(HOSTILE).split()[1])
        off.append(model.concepts[number])
        switch.click()
    (why,) = explain_embeddings(model, problem.val.x[[row]], ["image"], without=off)
    name, chance = card.locator(".answer").inner_text().rsplit(" ", 1)
    assert name == why.without.prediction
    assert float(chance[:-1]) == pytest.approx(100 * why.without.probability, abs=0.06)


def test_a_trial_shows_its_parameters_and_a_command(opened):
    assert "concepts per image (log scale)" in opened.text_content("#front svg")
    assert opened.locator("#front .front").count() == len(FRONT)
    dominated = next(r for r in RECORDS if r.state == "complete" and r not in FRONT)
    opened.fill("#trial-table input", f"{dominated.params.lr_head:.4g}")
    opened.locator("#trial-table .link").click()
    assert f"length\t{dominated.params.length}" in opened.inner_text("#detail")
    command = shlex.split(opened.inner_text("#detail pre"))
    assert command[:4] == ["ccr", "select", ".", "--trial"]
    offered = RECORDS[int(command[4])]
    assert offered in FRONT
    assert offered.val.accuracy >= dominated.val.accuracy


def test_names_stay_text(opened):
    opened.fill("#rule-cards input", "class 999")
    assert opened.locator(".rule h3").all_inner_texts() == [f"{HOSTILE}class 999"]
    opened.fill("#concept-tiles input", "concept 4999 ")
    opened.locator("#concept-tiles .tile").click()
    assert opened.inner_text("dialog h2").startswith(f"{HOSTILE}concept 4999")
    reports.close(opened)
    assert opened.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")


def test_the_filter_finds_a_number_as_it_is_shown(opened):
    trial = next(r for r in RECORDS if r.state == "complete")
    shown = f"{trial.val.accuracy:.1%}"
    opened.fill("#trial-table input", shown)
    rows = opened.locator("#trial-table tbody tr").all_inner_texts()
    assert str(trial.number) in [row.split()[0] for row in rows]
    assert all(shown in row for row in rows)


def test_paging_keeps_the_focus_to_the_last_page(opened):
    errors = opened.locator("#error-cards")
    errors.get_by_role("button", name="Next").focus()
    for _ in range(6):
        opened.keyboard.press("Enter")
    last, total = errors.get_by_role("status").inner_text().split()[2::2]
    assert last == total
    assert opened.evaluate("document.activeElement.textContent") == "Next"


def test_a_phone_shows_whole_names_and_legible_labels(opened):
    opened.fill("#rule-cards input", "")
    opened.set_viewport_size({"width": 390, "height": 800})
    opened.wait_for_function("document.querySelector('#front svg').width.baseVal.value < 390")
    assert opened.evaluate("document.documentElement.scrollWidth") == 390
    assert opened.locator(".name").evaluate_all(
        "(names) => names.every((name) => name.scrollWidth <= name.clientWidth)"
    )
    assert reports.cut_off(opened) == []
    assert opened.locator("#front text").first.bounding_box()["height"] >= 12
