"""Real Chromium. Any console error, uncaught exception or CSP violation fails the test in which it happens."""

import os
import re
import shutil
from contextlib import contextmanager
from copy import copy
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.driver import Console
from tests.support.receiver import Receiver
from tests.support.server import Server

HERE = Path(__file__).parent
PATIENCE_MS = 20_000
# The first is Chromium without its own windows and menus, and takes a third less processor time.
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


# Not for the session: while Playwright runs, no other test in this thread can start an event loop.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip
        stop("the console's browser tests need chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as made:
        yield made


@pytest.fixture
def refusals():
    """Chromium logs each 4xx reply as an error. A test that causes one on purpose adds its status here, or its text."""
    return set()


@contextmanager
def browsing(browser, refusals):
    context = browser.new_context(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Kolkata")
    context.set_default_timeout(PATIENCE_MS)
    errors = []
    context.on("console", lambda message: message.type == "error" and errors.append(message.text))
    context.on("weberror", lambda raised: errors.append(str(raised.error)))
    yield context.new_page()
    context.close()
    expected = [each if isinstance(each, str) else f"status of {each} " for each in refusals]
    assert [text for text in errors if not any(each in text for each in expected)] == []


@pytest.fixture
def page(browser, refusals):
    with browsing(browser, refusals) as opened:
        yield opened


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "page.js").write_text(
        re.search(r"```js\n(.*?)```", (HERE / "../../docs/reference/console.md").read_text(), re.S)[1]
    )
    with Server(folder / "data", "--jobs", "shop:jobs", env={"PYTHONPATH": str(HERE)}, cwd=folder) as started:
        yield started


@pytest.fixture
def console(page, server, receiver):
    return Console(page, server, receiver)


@pytest.fixture
def colleague(console, browser, refusals):
    """Another user of the same tenant, in a browser of their own."""
    other = copy(console)
    with browsing(browser, refusals) as other.page:
        yield other
