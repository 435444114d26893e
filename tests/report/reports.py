"""Reports of made-up sweeps of real models, written as `ccr tune` writes them."""

import dataclasses
import re

import numpy as np
from playwright.sync_api import expect
from scipy.special import softmax

from ccr_ray.core.problem import EncoderId, Problem, Rows
from ccr_ray.evaluation.control import judge
from ccr_ray.io.storage import Location
from ccr_ray.method.assessment import assess
from ccr_ray.method.metrics import Outcome
from ccr_ray.method.training import Epoch
from ccr_ray.report.model_report import report_model
from ccr_ray.report.sweep_report import report_sweep
from ccr_ray.sweep.choice import Choice
from tests.browser import history_settled
from tests.trials import record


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


def with_metrics(trial, **changes):
    val = dataclasses.replace(trial.val, **changes)
    return dataclasses.replace(trial, curve=(Epoch(1.0, val),))


def problem_of(arrays, concepts, images):
    """The splits of `tests.synthetic.arrays`, whose positions run on from train to test."""
    splits, start = {}, 0
    for split in ("train", "val", "test"):
        y = arrays[f"{split}_y"]
        splits[split] = Rows(arrays[f"{split}_x"], y, start + np.arange(len(y)))
        start += len(y)
    return Problem(
        classes=tuple(arrays["classes"].tolist()),
        concepts=concepts,
        encoder=EncoderId(),
        images=images,
        data_fingerprint="d",
        concepts_fingerprint="c",
        **splits,
    )


def write(folder, info, records, chosen, model, problem):
    outcome = assess(model, problem.val)[1]
    verdict = judge([outcome], [outcome], balanced=False, split="val")
    test = problem.test and assess(model, problem.test)[0]
    best = Choice.of(Location.of(folder), model, chosen, test, True)
    held_out = [outcome, assess(model, problem.train)[1]] if info.folds else [outcome]
    confusions = Outcome.joined(held_out).confusions
    report_sweep(Location.of(folder), info, records, best, model, verdict, confusions, problem)
    return folder / "report.html"


def of_model(folder, model, problem, **given):
    return report_model(Location.of(folder), model, problem, **given).local


def close(page):
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    history_settled(page)


def cut_off(page):
    """The text of the cells that do not lie wholly on the screen."""
    return page.locator("td:visible, th:visible").evaluate_all(
        """(cells) => cells.filter((cell) => cell.getBoundingClientRect().right > innerWidth)
            .map((cell) => cell.textContent)"""
    )


def number_in(text):
    return float(text.replace("−", "-"))


def stated_model(page):
    """The weights, biases, limit on length and temperature, as a reader finds them."""
    weights, biases = [], []
    for card in page.locator(".rule").all():
        names, values = (card.locator(part).all_inner_texts() for part in (".link", ".value"))
        weights.append(dict(zip(names, map(number_in, values), strict=True)))
        bias = re.search(r"Bias (\S+)\. ", card.inner_text())
        biases.append(number_in(bias[1]) if bias else 0)
    page.locator("#formula summary").click()
    return weights, biases, int(page.inner_text("#length")), float(page.inner_text("#temperature"))


def stated_scores(page, tile):
    """An image's name, and the rows of its table of scores."""
    page.locator(".rule .tile").nth(tile).click()
    page.locator("dialog summary").click()
    page.locator("dialog .totals").wait_for()
    headings = page.locator("dialog .scores th").all_inner_texts()
    lines = (line.split("\t") for line in page.locator("dialog .scores tbody tr").all_inner_texts())
    rows = [
        dict(zip(headings, [name, *map(number_in, rest)], strict=True)) for name, *rest in lines
    ]
    name = page.inner_text("dialog .source")
    close(page)
    return name, rows


def probabilities(evidence, weights, biases, temperature):
    totals = [
        bias + sum(value * rule.get(concept, 0) for concept, value in evidence.items())
        for rule, bias in zip(weights, biases, strict=True)
    ]
    return softmax(np.array(totals) / temperature)
