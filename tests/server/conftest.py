import time
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest

from stream_bayes.config import load_config
from stream_bayes.engine.committer import Committer
from stream_bayes.engine.reporter import Reporter
from stream_bayes.engine.worker import Worker
from stream_bayes.server import Listener
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store.database import Database
from tests.services import eventually

SHOP = """
[sources]
orders.url = "http"
tickets.url = "http"
visits.url = "http"

[rates.payments]
source = "orders"
success = "paid"
by = "provider"

[experiments.shop]
source = "visits"
unit = "user"
experiment = "test"
variant = "arm"
exposure = "event=seen"
control = "a"
goals.purchase = { when = "event=bought" }

[classifiers.routing]
source = "tickets"
label = "team"
text = "subject"
category = "customer.plan"
number = "amount"
key = "ticket"
"""


class Server(httpx.Client):
    """A client of a server in this process."""

    def __init__(self, url, reporter, worker):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)
        self.url, self.reporter, self.worker = url, reporter, worker

    def post_events(self, source, **options):
        return self.post(f"/v1/sources/{source}/events", **options)

    def learn(self, body, **options):
        return self.post("/v1/models/routing/learn", json=body, **options)

    def predict(self, body, **options):
        return self.post("/v1/models/routing/predict", json=body, **options)

    def stored(self):
        """How many records have ever reached an inbox."""
        return sum(map(self.worker.inbox.end, self.reporter.config.sources))

    def counted(self, model):
        """The model's report, once everything posted is counted."""
        for source in self.reporter.config.models[model].sources:
            while self._committed_offset(source) < self.worker.inbox.end(source):
                assert not self.worker.failure
                time.sleep(0.02)
        return self.get("/v1/report").json()["models"][model]

    def _committed_offset(self, source):
        # A model with two inboxes has checkpoints in both, so ask for this one's partition.
        offsets = self.worker.committer.offset_ranges(source).get(inbox_partition(source))
        return offsets.min if offsets else 0


@contextmanager
def _served(folder, toml=SHOP, *, listen="127.0.0.1:0", store=None, counting=True):
    (folder / "shop.toml").write_text(toml)
    config = load_config(folder / "shop.toml")
    with closing(Database(store or config.store, durable=False)) as database:
        worker = Worker(Committer(config, database), follow=True)
        reporter = Reporter(config, database, following=True, committer=worker.committer)
        with (
            closing(Listener(listen)) as listener,
            listener.serving(reporter, worker),
            closing(worker),
            closing(Server(listener.url, reporter, worker)) as server,
        ):
            if counting:
                worker.start()
                eventually(lambda: worker.health().ready)
            yield server


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *toml, **options: stack.enter_context(_served(tmp_path, *toml, **options))


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def populated(tmp_path_factory):
    """One server for a module's tests, with something in every model."""
    examples = [
        ("refund my card", "pro", 0.1, "billing"),
        ("password stolen", "free", 90, "safety"),
    ]
    with _served(tmp_path_factory.mktemp("populated")) as server:
        for subject, plan, amount, team in examples:
            features = {"subject": subject, "customer": {"plan": plan}, "amount": amount}
            server.learn([{"features": features, "label": team}] * 3).raise_for_status()
        orders = [{"provider": name, "paid": True} for name in "abbbccdddd"]
        server.post_events("orders", json=orders).raise_for_status()
        visits = [
            {"event": "seen", "test": test, "arm": "ab"[user % 2], "user": user}
            for test, users in (("large", 10), ("small", 4))
            for user in range(users)
        ]
        server.post_events("visits", json=visits).raise_for_status()
        for model in server.reporter.config.models:
            server.counted(model)
        yield server
