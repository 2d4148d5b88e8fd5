"""Keys and units whose events race on two workers, which are killed."""

import json
import random
import signal
from contextlib import closing

import pytest

from stream_bayes.config import load_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.store.database import Database
from tests.faults.deployment import PATIENCE_SECONDS, prelude_of
from tests.faults.test_workers import await_shares
from tests.models.rate import test_things as things
from tests.services import eventually

pytestmark = pytest.mark.slow

CONFIG = """
store = "{store}"
listen = "${{LISTEN}}"
sources.changes = {{ url = "{changes}", envelope = "debezium", {reading} }}
sources.views = {{ url = "{views}", time = "second", {reading} }}

[rates.paid]
source = "changes"
key = "payment"
where = "status!=pending"
success = "status=ok"
by = "shop"

[rates.clicks]
source = "views"
unit = "view"
exposure = "event=view"
success = "event=click"
within = "1h"
by = "ad"
as_of = {as_of}
"""


def test_things_equal_duckdb_on_two_workers_with_kills(
    deployment, broker, product, tmp_path, monkeypatch
):
    changes, views = things.payment_changes(7, 600), things.views_and_clicks(7, 900)
    views = views.filter(views["second"] < things.START + 16_000)
    topics, path = [deployment.topic, broker.topic(2)], tmp_path / "things.toml"
    reading = "kafka = { session_timeout_ms = 2000 }"
    places = {"changes": topics[0].url, "views": topics[1].url, "store": deployment.store}
    path.write_text(CONFIG.format(**places, reading=reading, as_of=views["second"].max()))
    parts = zip(
        things.shuffled(things.as_debezium(changes), 7, 3),
        things.shuffled(views.to_dicts(), 7, 3),
        strict=True,
    )

    def send():
        for topic, events in zip(topics, next(parts), strict=True):
            topic.send(events)

    def follow(*faults):
        return product("run", path, "--json", prelude=prelude_of("small_batches(100)", *faults))

    send()
    for fault in ("die_before_commit(3)", "die_after_commit(2)"):
        assert follow(fault).wait() == -signal.SIGKILL
    workers = [follow(), follow()]
    await_shares(broker, topics[0], [[0], [1]])
    send()
    workers[0].kill()
    send()

    # Some payments that no change has deleted end in a tombstone.
    deleted = set(changes.filter(op="d")["payment"])
    gone = random.Random(7).sample(sorted(set(range(600)) - deleted), 50)
    producer = topics[0].producer()
    for payment in gone:
        producer.produce(topics[0].name, None, json.dumps({"payment": payment}))
    assert producer.flush(PATIENCE_SECONDS) == 0

    monkeypatch.setenv("LISTEN", "")

    def counted():
        with closing(Database(deployment.store)) as database:
            models = Reporter(load_config(path), database).report().models
        return (
            [(r.group["shop"], r.successes, r.trials) for r in models["paid"].rows],
            [(r.group["ad"], r.successes, r.trials, r.waiting) for r in models["clicks"].rows],
            [model.events for model in models.values()],
        )

    sent = [len(changes) + len(gone), len(views)]
    eventually(lambda: counted()[2] == sent, PATIENCE_SECONDS, every=0.5)
    left = changes.filter(~changes["payment"].is_in(gone))
    assert counted() == (
        things.in_duckdb(f"{things.PAID_SQL} GROUP BY 1 ORDER BY 1", tmp_path, left),
        things.in_duckdb(things.CLICKS_SQL, tmp_path, views),
        sent,
    )
