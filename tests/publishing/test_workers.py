"""Two workers on one PostgreSQL store and one topic, with kills."""

import json

import pytest
import standardwebhooks
from kafka.admin import ConfigResource

from tests.publishing.shop import (
    EXPERIMENT,
    QUICK,
    SECRET,
    configure,
    lopsided,
    publish,
    records_of,
    states,
    the_rest,
)
from tests.services import eventually

pytestmark = pytest.mark.slow

RATE = '[rates.paid]\nsuccess = "ok"\nby = "provider"\nprior = "flat"\nwhere = "event=pay"\n'


def test_each_change_arrives_in_order_under_one_id(
    tmp_path, product, receiver, broker, postgres_url
):
    topic, out = broker.topic(partitions=2), broker.topic()
    tables = [publish(receiver.url, secret=SECRET), publish(out.url, "log")]
    config = configure(tmp_path, EXPERIMENT, *tables, source=topic.url, store=postgres_url)
    workers = [product("run", config, prelude=QUICK) for _ in range(2)]
    expected = []

    def logged():
        return workers[-1].get("/v1/changes", params={"type": "split"}).json()["changes"]

    def change(test, state, partition):
        topic.send(lopsided(test) if state == "broken" else the_rest(test), partition)
        expected.append(("split", test, state))
        eventually(lambda: len(logged()) >= len(expected))

    def replace_oldest():
        workers.pop(0).kill()
        workers.append(product("run", config, prelude=QUICK))

    change("a", "broken", 0)
    eventually(lambda: receiver.messages)
    receiver.status = 503
    change("b", "broken", 1)
    change("a", "ok", 1)
    replace_oldest()
    change("b", "ok", 0)
    # Both die after the receiver has taken a message, and before either hears that it has.
    receiver.answering.clear()
    receiver.status = 200
    eventually(lambda: len(receiver.messages) == 2)
    replace_oldest()
    replace_oldest()
    receiver.answering.set()
    change("c", "broken", 0)

    eventually(lambda: len(receiver.messages) >= len(expected))
    assert states(logged()) == expected
    assert receiver.messages == logged()
    ids = [one["id"] for one in logged()]
    tried = [one.headers["webhook-id"] for one in receiver.attempts]
    assert tried == sorted(tried, key=ids.index)
    assert [one.status for one in receiver.attempts].count(200) > len(ids)
    for _, headers, body in receiver.attempts:
        assert standardwebhooks.Webhook(SECRET).verify(body, headers)["id"] == headers["webhook-id"]
    eventually(lambda: list({m["id"]: 0 for _, m in records_of(broker, out.name)}) == ids)


def test_a_compacted_topic_ends_with_every_rows_latest_figures(
    tmp_path, product, broker, postgres_url
):
    topic = broker.topic(partitions=2)
    table = publish(f"{topic.url}-live", on=["estimates"], every="0.2s")
    config = configure(tmp_path, RATE, table, source=topic.url, store=postgres_url)
    checked = product("check", config)
    topic.send([{"event": "pay", "provider": name, "ok": True} for name in "abc"])
    workers = [product("run", config, prelude=QUICK) for _ in range(2)]

    def published():
        return records_of(broker, f"{topic.name}-live")

    def is_current(events):
        model = workers[-1].get("/v1/report").json()["models"]["paid"]
        latest = [message["figures"] for _, message in sorted(dict(published()).items())]
        return model["events"] == events and latest == model["rows"]

    eventually(lambda: is_current(3))
    assert json.loads(min(dict(published()))) == {"model": "paid", "group": {"provider": "a"}}
    before = len(published())
    topic.send([{"event": "pay", "provider": "b", "ok": False}])
    eventually(lambda: is_current(4))
    assert [message["group"] for _, message in published()[before:]] == [{"provider": "b"}]
    for worker in workers:
        worker.kill()
    topic.send([{"event": "pay", "provider": "c", "ok": False}])
    workers.append(product("run", config, prelude=QUICK))
    eventually(lambda: is_current(5))

    assert checked.wait() == 0
    assert "Destination oncall: its topic" in checked.out
    with broker.admin() as admin:
        found = admin.describe_configs([ConfigResource("topic", f"{topic.name}-live")])
    assert found["topic"][f"{topic.name}-live"]["cleanup.policy"]["value"] == "compact"


def test_a_broker_that_is_away_is_announced_once_and_so_is_its_return(
    tmp_path, product, receiver, broker, postgres_url
):
    topic, out = broker.topic(partitions=2), broker.topic()
    tables = [publish(receiver.url), publish(out.url, "log")]
    hasty = "kafka = { bootstrap_timeout_ms = 1000, request_timeout_ms = 3000 }"
    config = configure(tmp_path, hasty, RATE, *tables, source=topic.url, store=postgres_url)
    # The two may be seconds apart in noticing either.
    prelude = f"{QUICK}\nannouncer.DOWN_SECONDS, announcer._SEEN_EVERY = 3, 500_000"
    workers = [product("run", config, prelude=prelude) for _ in range(2)]
    for worker in workers:
        worker.ready()
    broker.stop(crash=True)
    try:
        eventually(lambda: any("publish.log: will retry" in one.err for one in workers))
    finally:
        broker.start()
    eventually(lambda: len(records_of(broker, out.name)) >= 2)
    eventually(lambda: len(receiver.messages) >= 2)
    assert states(receiver.messages) == [("source", "events", "down"), ("source", "events", "ok")]
    said = [line for one in workers for line in one.err.splitlines() if "publish.log" in line]
    assert not any(part in line for line in said for part in (broker.address, out.name))
