"""Headless Chromium, and a workshop for it to visit."""

import os
import shutil

import pytest
from browser_rig import opened
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
PATIENCE = 30_000  # milliseconds, spent only by a test that fails


# Playwright keeps an event loop running in this thread, so it must end before another file's tests start.
@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"the browser tests need one of these on PATH: {', '.join(BROWSERS)}")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def shop(chromium, tmp_path_factory):
    with opened(tmp_path_factory.mktemp("workshop")) as workshop:
        yield workshop


@pytest.fixture
def page(chromium, shop):
    """A tab on the workshop's link. A script error, or a breach of the page's own policy, fails the test."""
    faults = []
    with chromium.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda event: faults.append(event.error.stack))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        tab = context.new_page()
        tab.goto(shop.link)
        yield tab
    assert faults == []
