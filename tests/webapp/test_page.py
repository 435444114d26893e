"""`ccr review` as a whole process, in a real browser."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from playwright.sync_api import expect

import ccr_ray
from tests.browser import chromium_page
from tests.evaluation.problems import without_folds
from tests.wardrobe import HOSTILE_CLASS, HOSTILE_PHRASE, wardrobe
from tests.webapp.pages import Client, serving

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return wardrobe(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def browser():
    with chromium_page() as page:
        yield page.context.browser


@pytest.fixture
def new_page(browser):
    """No page may fail in a script, break its policy, or run a name."""
    pages, faults = [], []

    def opened(address, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.goto(address)
        expect(page.locator(".rule-card")).to_have_count(3)
        return page

    yield opened
    for page in pages:
        assert page.evaluate("window.attacked") is None
        page.close()
    assert not faults


@pytest.fixture
def model(base, tmp_path):
    return without_folds(base / "model", tmp_path / "model")


@pytest.fixture
def client(base, model, tmp_path):
    with serving(model, base / "store", tmp_path / "out") as client:
        yield client


def press(page, words):
    page.get_by_role("button", name=words, exact=True).click()


def answers(page, *expected):
    for at, answer in enumerate(expected):
        expect(page.locator(".question").nth(at)).to_have_attribute("data-answer", answer)


def start_answering(page):
    press(page, "Answer")
    expect(page.locator(".question").first).to_be_focused()


def given(page, count):
    expect(page.locator("#answered dd")).to_have_text(str(count))


def test_no_answer_is_lost_to_a_reload_a_full_disk_or_a_kill(base, model, new_page, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "ccr_ray", "review", model, "--data", base / "store"]
    with ExitStack() as stack:

        def start():
            process = subprocess.Popen(
                [*command, "--out", out],
                stdout=subprocess.PIPE,
                text=True,
                # A shell's background jobs ignore Ctrl-C, and their children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, process.stdout.readline().strip()

        process, address = start()
        page = new_page(address)
        start_answering(page)
        page.keyboard.type("ynsyu")
        expect(page.locator("#status")).to_contain_text("Undone")
        given(page, 2)
        answers(page, "yes", "no", "skip", "")
        expect(page.locator(".question").nth(3)).to_be_focused()
        page.reload()
        given(page, 2)
        expect(page.locator(".question").first).to_be_focused()

        # The kernel now refuses to let a file grow, part of the way through the next line.
        Client(address).settled()
        server, journal = psutil.Process(process.pid), (out / "review.jsonl").read_bytes()
        limits = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (len(journal) + 20, limits[1]))
        page.keyboard.type("y")
        expect(page.get_by_role("alert")).to_contain_text(
            "not recorded. Writing to the disk failed"
        )
        answers(page, "")
        assert (out / "review.jsonl").read_bytes() == journal
        server.rlimit(psutil.RLIMIT_FSIZE, (len(journal) + 200, limits[1]))
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("Could not save")
        server.rlimit(psutil.RLIMIT_FSIZE, limits)
        start_answering(page)
        page.keyboard.type("y")
        given(page, 3)
        expect(page.get_by_role("alert")).to_contain_text("Could not save")  # It is still unsaved.
        press(page, "Retrain")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#verdict")).to_be_visible()
        Client(address).settled()
        start_answering(page)
        page.keyboard.type("s")
        answers(page, "skip")

        process.kill()
        process.wait()
        page.keyboard.type("n")
        expect(page.get_by_role("alert")).to_contain_text(
            "not recorded. The server does not respond"
        )
        answers(page, "skip", "")

        process, address = start()
        page = new_page(address)
        given(page, 3)
        press(page, "Save")
        expect(page.locator("#saved pre")).to_contain_text("--concept-labels")
        start_answering(page)
        page.keyboard.type("n")
        given(page, 4)
        Client(address).call("retrain")  # Ctrl-C stops a training too, and the saved model stays.
        os.kill(process.pid, signal.SIGINT)
        assert process.wait(60) == 0
    assert sum(map(len, ccr_ray.load_model(out).taught.values())) == 3


def test_what_is_half_typed_outlasts_the_end_of_measuring(client, new_page):
    def unmeasured(route):
        route.fulfill(json=route.fetch().json() | {"accuracy": None})

    client.settled()
    page = new_page(client.address)
    page.route("**/api/state*", unmeasured)
    expect(page.locator("#accuracy")).to_contain_text("being measured")
    page.locator(".concept").first.click()
    page.get_by_label("Its name").fill("half a na")
    page.unroute_all(behavior="wait")
    expect(page.locator("#accuracy")).to_contain_text("held-out")
    expect(page.locator(".later[aria-busy]")).to_have_count(0)
    expect(page.get_by_label("Its name")).to_have_value("half a na")


def test_two_tabs_share_one_review(client, new_page):
    first, second = new_page(client.address), new_page(client.address)
    for page in (first, second):
        start_answering(page)
    first.keyboard.type("yy")
    answers(second, "yes", "yes")
    second.locator(".question .no").first.click()
    answers(first, "no", "yes")
    given(first, 2)
    for status in ("Undone: No", "Nothing here to undo"):  # The rest are the other tab's answers.
        second.keyboard.type("u")
        expect(second.locator("#status")).to_contain_text(status)
    answers(first, "yes", "yes")
    second.locator("#view h2 .link").click()
    press(second, "Remove")
    expect(second.locator("#status")).to_contain_text("Removed")
    first.keyboard.type("y")
    expect(first.get_by_role("alert")).to_contain_text("no longer one of the concepts")


def test_keys_and_undo_reach_only_the_answer_in_view(client, new_page):
    page = new_page(client.address)
    start_answering(page)
    page.keyboard.press("Enter")
    for key, answer in (("y", "yes"), ("n", "no")):
        page.keyboard.type(key)
        expect(page.locator(".large .question")).to_have_attribute("data-answer", answer)
    page.keyboard.press("Escape")
    page.keyboard.type("y")
    answers(page, "no", "yes", "")
    press(page, "Next round")
    answers(page, "", "")
    page.keyboard.type("u")
    expect(page.locator("#status")).to_contain_text("Nothing here to undo")
    given(page, 2)
    press(page, "Changes")
    expect(page.locator("#given li")).to_contain_text(["Yes for", "No for", "Yes for"])
    page.locator("#given li .link").first.click()
    given(page, 1)


def test_a_full_rule_names_what_it_drops_and_unconfirmed_names_are_marked(base, new_page, tmp_path):
    model = ccr_ray.load_model(base / "model")
    full = model.params.updated({"rule_size": len(model.rules()["trouser"])})
    changes = {"params": full, "names_doubtful": True, "unconfirmed": model.concepts}
    doubted = without_folds(base / "model", tmp_path / "doubted", **changes)
    with serving(doubted, base / "store", tmp_path / "out") as client:
        page = new_page(client.address)
        expect(page.locator("#view")).to_contain_text("names cannot be trusted")
        expect(page.locator(".concept").first).to_contain_text("unconfirmed")
        page.locator(".concept").first.click()
        page.get_by_label("A class", exact=True).select_option("trouser")
        dropped = model.rules()["trouser"][-1][0]
        expect(page.get_by_label("The concept to replace")).to_have_value(dropped)
        press(page, "Put it in this rule")
        expect(page.locator("#status")).to_contain_text(f"in place of “{dropped}”")
        press(page, "Close")
        press(page, "Mistakes")
        page.locator(".matrix td button").last.click()
        expect(page.locator("dialog .tile", has_text="unconfirmed").first).to_be_visible()


def test_concepts_are_added_changed_and_retrained(client, new_page, base, tmp_path):
    page = new_page(client.address)
    expect(page.locator("header")).to_contain_text("A reason is one of")
    expect(page.get_by_role("heading", name=HOSTILE_CLASS)).to_be_visible()
    press(page, "Concepts")
    page.get_by_label("A phrase").fill("long trousers")
    expect(page.locator(".finds .tile").first).to_have_text("trouser")
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_contain_text("long trousers")
    page.get_by_label("Images above the cut").fill("10")
    expect(page.locator(".borderline img")).to_have_count(8)
    press(page, "Use this cut")
    expect(page.locator("dialog")).to_contain_text("Found in 10 of 50 training")
    page.go_back()

    page.get_by_label("The class to look through").select_option("sneaker")
    page.locator(".gallery img[alt*=sneaker]").first.click()
    expect(page.locator(".drawable img")).to_have_js_property("naturalWidth", 900)
    area = page.locator(".drawable").bounding_box()
    page.mouse.move(area["x"] + 0.75 * area["width"], area["y"] + 0.75 * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + 0.25 * area["width"], area["y"] + 0.5 * area["height"])
    page.mouse.up()
    page.get_by_label("The new concept's name").fill("<i>a sole</i>")
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_contain_text("<i>a sole</i>")
    page.get_by_label("A class", exact=True).select_option("sneaker")
    press(page, "Put it in this rule")
    expect(page.get_by_role("alert")).to_contain_text("Answer this concept's questions first")
    for node in page.locator("dialog .question").all():
        shown = "sneaker" in node.locator("img").get_attribute("alt")
        node.locator(".yes" if shown else ".no").click()
    given(page, 8)
    press(page, "Put it in this rule")
    expect(page.locator(".chip")).to_contain_text("sneaker")
    press(page, "Close")

    press(page, HOSTILE_PHRASE)
    page.get_by_label("Its name").fill(f"{HOSTILE_PHRASE}!")
    press(page, "Rename")
    expect(page.locator("dialog h2")).to_contain_text(f"{HOSTILE_PHRASE}!")
    press(page, "Save")
    expect(page.locator("#verdict")).to_contain_text("of 22 held-out images")
    expect(page.locator("#accuracy")).to_contain_text("before:")
    expect(page.locator(".changed-concept", has_text="a sole")).to_contain_text("your 8 answers")
    expect(page.locator("#saved pre")).to_contain_text("@28,56,84,84")
    model = ccr_ray.load_model(tmp_path / "out")
    assert "<i>a sole</i>" in dict(model.rules()["sneaker"])
    assert {f"{HOSTILE_PHRASE}!", "long trousers"} <= set(model.concepts)

    press(page, "Mistakes")
    page.locator(".matrix td button").last.click()
    page.locator("dialog .tile").first.click()
    expect(page.locator(".explained .answer")).to_contain_text("trouser")
    page.get_by_label("Another concept").select_option("shoelaces")
    page.locator(".explained .no").click()
    expect(page.locator("#status")).to_have_text("Recorded: No for “shoelaces”")
    press(page, "Close")
    dropped = page.evaluate_handle(
        """(content) => { const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(content)], "<b>mine.png"));
            return transfer; }""",
        list((base / "images/test/trouser/00.png").read_bytes()),
    )
    page.dispatch_event("header", "drop", {"dataTransfer": dropped})
    expect(page.locator("dialog h2")).to_have_text("<b>mine.png")
    expect(page.locator(".explained .answer")).to_contain_text("trouser")
    expect(page.locator(".explained .highlight")).to_be_visible()


def test_it_works_by_touch_at_a_phones_width(client, new_page):
    page = new_page(client.address, **PHONE)
    client.settled()

    def fits():
        expect(page.locator(".later[aria-busy]")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate("byId('page').scrollWidth <= byId('page').clientWidth")

    for tab in ("Rules", "Concepts", "Mistakes", "Changes", "Answer"):
        page.get_by_role("button", name=tab, exact=True).tap()
        fits()
    page.get_by_role("button", name="Spot check").tap()
    expect(page.locator("#view h2")).to_contain_text("Spot check")
    count = page.locator(".question").count()
    assert count > 2
    for at in range(count):
        button = page.locator(".question .no" if at < 2 else ".question .yes").nth(at)
        assert min(button.bounding_box()["width"], button.bounding_box()["height"]) >= 44
        button.tap()
    expect(page.locator("#true-share")).to_contain_text(f"{count - 2} of {count}checked reasons")
    page.get_by_role("button", name="Rules", exact=True).tap()
    page.locator(".concept").first.tap()
    expect(page.locator(".borderline")).to_be_visible()
    fits()
