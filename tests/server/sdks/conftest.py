import json

import pytest
from playwright.sync_api import sync_playwright

from stream_bayes import limits
from stream_bayes.errors import UnavailableError
from stream_bayes.server.service import Service
from tests.services import require

CONFIG = """
[sources.web]
url = "http"
time = "timestamp"
write_key = "{key}"
origins = {origins}

[sources.other]
url = "http"
write_key = "another-key"

[sources.tickets]
url = "http"

[rates.orders]
source = "web"
where = "event=Order Completed"
success = "properties.paid"

[classifiers.routing]
source = "tickets"
label = "team"
text = "subject"
"""


@pytest.fixture
def site(serve, monkeypatch, tmp_path):
    """Starts a server with a token, whose source `web` has a write key."""

    def start(origins=("https://shop.example", "https://*.shops.example"), **options):
        token, key = "the-servers-own-token", "wk_0123456789abcdefghij"
        monkeypatch.setenv("STREAM_BAYES_TOKEN", token)
        server = serve(CONFIG.format(key=key, origins=json.dumps(origins)), **options)
        server.token, server.key, server.host = token, key, f"{server.url}/v1/sources/web"
        server.events = lambda: [
            json.loads(record) for _, record in server.worker.inbox.read("web", 0, 10_000)
        ]

        def orders():
            server.headers["Authorization"] = f"Bearer {token}"
            model = server.counted("orders")
            del server.headers["Authorization"]
            stored = b"".join(file.read_bytes() for file in tmp_path.glob("shop.db*"))
            assert key.encode() not in stored and token.encode() not in stored
            return [(row["trials"], row["successes"]) for row in model["rows"]], model["rejected"]

        server.orders = orders
        return server

    return start


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    only_loopback = [
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=only_loopback)


@pytest.fixture
def lost_answer(monkeypatch):
    """The first post with an order is stored, but answered with 503. Gives all such posts."""
    posts, real = [], Service.post

    async def post(service, post):
        is_new = await real(service, post)
        if b"Order Completed" in post.body:
            posts.append(post)
            if len(posts) == 1:
                raise UnavailableError("the commit got no answer")
        return is_new

    monkeypatch.setattr(Service, "post", post)
    return posts


@pytest.fixture
def fall_behind(monkeypatch):
    """Makes a server's backlog too long for one post. Gives a list that is emptied by that post."""

    def start(server):
        backlogs = [limits.INBOX_BACKLOG + 1]
        monkeypatch.setattr(
            server.worker.inbox, "backlog", lambda _: backlogs.pop() if backlogs else 0
        )
        return backlogs

    return start
