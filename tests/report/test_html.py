"""The report at its stated size, with hostile names, in a real browser."""

import dataclasses
import shlex

import numpy as np
import pytest

from ccr_ray.core.problem import EncoderId
from ccr_ray.evaluation.audit import audit_concepts
from ccr_ray.evaluation.control import judge
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.config import recipe
from ccr_ray.method.training import Training
from ccr_ray.report.html import Report, write_report
from ccr_ray.report.portrait import portray
from ccr_ray.sweep.front import pareto_front
from ccr_ray.sweep.importance import importances
from tests import layouts
from tests.browser import chromium_page
from tests.synthetic import task
from tests.trials import OBJECTIVES, header, record

HOSTILE = "</script><img src=x onerror=alert(1)><!-- {{ 7*7 }} "
FOLDER = "/sweeps/it's <b>$(big)"


class Pictures:
    def name(self, position):
        return f"{HOSTILE}{position}.png"

    def open(self, position):
        return layouts.picture(position, 0)


def made_up_trials(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        length, radius = int(2 ** rng.uniform(1, 6)), rng.uniform(0, 0.3)
        accuracy = 0.8 - 0.6 / length + radius / 5 - rng.exponential(0.05)
        state = rng.choice(["complete", "pruned", "failed"], p=[0.8, 0.15, 0.05]).item()
        rate = 10 ** rng.uniform(-2, -1)
        yield record(
            number, accuracy, length, radius, state, length=length, radius=radius, lr_head=rate
        )


RECORDS = list(made_up_trials(500))
FRONT = pareto_front(RECORDS, OBJECTIVES)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    data, concepts, val = task(classes=1000, concepts=5000, sizes=(2000, 2000))
    model = dataclasses.replace(
        Training(data, concepts, recipe(trainer="plain")).model(),
        classes=[f"{HOSTILE}class {c}" for c in range(1000)],
        concepts=[f"{HOSTILE}concept {i} " + "long " * 100 for i in range(5000)],
    )
    metrics, outcome = assess(model, val)
    report = Report(
        folder=Location.of(FOLDER),
        header=header(encoder=EncoderId("lite"), data=HOSTILE),
        records=RECORDS,
        chosen=FRONT[5],
        model=model,
        test=metrics,
        verdict=judge([outcome], [outcome], balanced=False, split="val"),
        portrait=portray(model, val, outcome, Pictures()),
        audits=audit_concepts(model, val),
    )
    file = tmp_path_factory.mktemp("report") / "report.html"
    write_report(report, Location.of(file))
    return file


@pytest.fixture(scope="module")
def opened(file):
    with chromium_page() as page:
        events = []
        page.on("pageerror", events.append)
        page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(("data:", file.as_uri())) or events.append(r))
        page.goto(file.as_uri())
        yield page
        assert events == []


def test_it_is_small_and_fits_a_laptop(file, opened):
    assert file.stat().st_size < 10_000_000
    assert opened.evaluate("document.documentElement.scrollWidth") <= 1366
    assert opened.locator("*").count() < 5000
    assert "not CLIP" in opened.inner_text("#notice")
    assert "do not clearly beat random" in opened.inner_text("#verdict")


def test_clicking_a_point_shows_its_parameters_and_command(opened):
    assert opened.locator("#front .front").count() == len(FRONT)
    trial = FRONT[-1]
    opened.locator(f'[data-trial="{trial.number}"]').dispatch_event("click")
    command = shlex.split(opened.inner_text("#detail pre"))
    assert command[:5] == ["ccr", "select", FOLDER, "--trial", str(trial.number)]
    assert f"length\t{trial.params.length}" in opened.inner_text("#detail")

    dominated = next(r for r in RECORDS if r.state == "complete" and r not in FRONT)
    opened.locator(f'[data-trial="{dominated.number}"]').dispatch_event("click")
    offered = RECORDS[int(shlex.split(opened.inner_text("#detail pre"))[4])]
    assert offered in FRONT
    assert offered.val.accuracy >= dominated.val.accuracy


def test_names_stay_text_and_tables_filter(opened):
    opened.fill("#audit input", "concept 4999 ")
    assert opened.locator("#audit tbody tr").first.inner_text().startswith(f"{HOSTILE}concept")
    opened.fill("#classes input", "class 999")
    assert opened.locator("#classes tbody tr td").first.inner_text() == f"{HOSTILE}class 999"
    assert opened.locator("img").count() == opened.locator(".example").count() == 12
    assert opened.evaluate("[...document.images].every((image) => image.naturalWidth === 144)")


def test_importances_find_the_parameter_behind_each_objective():
    shares = importances(header().space, RECORDS)
    leaders = {objective: max(each, key=each.get) for objective, each in shares.items()}
    assert leaders == {"accuracy": "length", "ael": "length", "text_drift": "radius"}
