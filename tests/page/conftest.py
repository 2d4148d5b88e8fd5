from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.shop import Shop
from tests.services import require

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    # While Playwright runs, this thread has an event loop, which other modules' tests can't bear.
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on a console error, a dialog or a request to elsewhere.

    `refused` are parts of the errors that the browser is expected to log.
    """
    errors = []
    with ExitStack() as stack:

        def open_(address, *, refused=(), **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.set_default_timeout(PATIENCE_MS)

            def logged(message):
                if message.type == "error" and not any(why in message.text for why in refused):
                    errors.append(message.text)

            def requested(request):
                own = urlsplit(address)
                allowed = address if own.scheme == "file" else f"http://{own.netloc}/"
                if not request.url.startswith((allowed.partition("#")[0], "data:")):
                    errors.append(request.url)

            page.on("console", logged)
            page.on("request", requested)
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
            page.goto(address)
            return page

        yield open_
    assert errors == []


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as running:
        yield running.ready()


@pytest.fixture
def serve(tmp_path):
    """A server for these models, whose source `events` has times."""
    with ExitStack() as stack:
        source = 'listen = "${LISTEN}"\nsources.events = { url = "http", time = "time" }\n'
        yield lambda models: stack.enter_context(Shop(tmp_path, source + models)).ready()
