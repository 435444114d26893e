"""A real Chromium, from CHROMIUM or the PATH."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


def history_settled(page, depth=0):
    """A page closes at once, and the browser's history follows. Navigating must wait for that."""
    page.wait_for_function("(depth) => (history.state?.pageDepth ?? 0) === depth", arg=depth)


@contextmanager
def chromium_page():
    found = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    program = os.environ.get("CHROMIUM") or next(filter(None, found), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on the PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1366, "height": 800})
        page.set_default_timeout(60_000)
        yield page
        browser.close()
