import os
import shutil
import signal

import pytest
from console_server import TOKEN
from harness import started
from playwright.sync_api import expect, sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need Chromium on the PATH.")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def new_page(browser):
    """Opens tabs that share nothing, reach only loopback, and fail the test if a script of Prowl's throws."""
    pages, errors = [], []

    def open_page():
        pages.append(page := browser.new_page(viewport={"width": 1280, "height": 800}))
        page.set_default_timeout(60_000)
        page.route(lambda url: not url.startswith(("http://127.0.0.1", "blob:", "data:")), lambda route: route.abort())
        page.on("pageerror", lambda error: "#/" in page.url and errors.append(error))
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture(scope="module")
def served(smoke_run, tmp_path_factory):
    """`prowl up` on a copy of the smoke run: the workspace, and each address by name. Ctrl-C must leave nothing."""
    workspace = shutil.copytree(smoke_run[0], tmp_path_factory.mktemp("served") / "workspace")
    command = ("up", "--port", "0", "--console-port", "0")
    with started(workspace, *command, until="Ctrl-C", PROWL_CONSOLE_TOKEN=TOKEN) as (up, lines):
        yield workspace, dict(line.strip().split(": ") for line in lines if ": http" in line)
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
