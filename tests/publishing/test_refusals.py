"""A message that a destination can never take is set aside and counted, and the rest go on."""

import json
import threading
import time
from contextlib import closing, contextmanager
from email.utils import formatdate

import pytest

from stream_bayes import limits
from stream_bayes.config import load_config
from stream_bayes.engine.reporter import Reporter
from stream_bayes.publishing.messages import DeliveryError
from stream_bayes.publishing.sender import Sender, set_aside_id
from stream_bayes.publishing.settings import PublishSettings
from stream_bayes.store.database import Database
from stream_bayes.store.outbox import Outbox, Record
from stream_bayes.store.rejects import Rejects
from tests.publishing.shop import EXPERIMENT, append, configure, lopsided, publish, records_of
from tests.services import eventually

pytestmark = pytest.mark.slow

CLASSIFIER = '[classifiers.kind]\nlabel = "kind"\ntext = "text"\n'
TICKETS = [{"id": n, "text": "a bill", "kind": "ab"[n % 2] if n < 10 else None} for n in range(30)]


def message(number, key="key", size=0):
    body = {"id": number, "text": "x" * size}
    return Record(f"msg_{number}", key, json.dumps(body).encode())


def kept(database):
    with database.reading() as connection:
        rejects = Rejects(connection, set_aside_id("oncall"))
        return [(json.loads(one.record)["id"], one.reason) for one in rejects]


@pytest.fixture
def sending(tmp_path, store_url, monkeypatch):
    """Queues messages and runs a sender, until all are gone once its block ends."""
    monkeypatch.setenv("LISTEN", "127.0.0.1:0")
    monkeypatch.setattr("stream_bayes.publishing.sender._FIRST_RETRY_SECONDS", 0.01)

    @contextmanager
    def send(url, records, now=1):
        config = load_config(tmp_path / configure(tmp_path, EXPERIMENT, publish(url)))
        with database.writing() as connection:
            Outbox(connection, "oncall").add(records)
        sender = Sender("oncall", Reporter(config, database), lambda: now, follow=False)
        stop = threading.Event()
        (thread := threading.Thread(target=sender.run, args=[stop])).start()
        try:
            yield sender.health
            sender.finishing.set()
            eventually(lambda: not thread.is_alive(), 60)
        finally:
            stop.set()
            thread.join()

    with closing(Database(store_url)) as database:
        send.database = database
        yield send


def answer_by_id(receiver, statuses):
    """Each id's statuses in turn, and then 200."""

    def status_of(body):
        left = statuses.get(json.loads(body)["id"])
        return left.pop(0) if left else 200

    receiver.status_of = status_of


@pytest.mark.parametrize("status", [400, 410, 413])
def test_a_lasting_refusal_is_set_aside_and_a_passing_one_is_not(sending, receiver, status):
    answer_by_id(receiver, {0: [status] * 2, 1: [status] * 99, 3: [status] * 99})
    with sending(receiver.url, [message(n) for n in range(5)]) as health:
        pass
    assert [one.message["id"] for one in receiver.attempts] == [0, 0, 0, 1, 1, 1, 2, 3, 4]
    assert kept(sending.database) == [(n, f"it answers {status}") for n in (1, 3)]
    assert (health.waiting, health.set_aside, health.dropped) == (0, 2, 0)


def test_an_outage_or_a_wrong_login_sets_nothing_aside(sending, receiver):
    answer_by_id(receiver, {0: [401] * 3, 1: [404] * 3, 2: [503] * 3})
    with sending(receiver.url, [message(n) for n in range(3)]) as health:
        pass
    assert ([one["id"] for one in receiver.messages], health.set_aside) == ([0, 1, 2], 0)


def test_what_is_set_aside_expires_and_its_count_stays(sending, receiver):
    receiver.status = 410
    with sending(receiver.url, [message(0)]):
        pass
    assert len(kept(sending.database)) == 1
    with sending(receiver.url, [], now=(limits.REJECT_DAYS + 1) * 86_400 * 10**6) as health:
        pass
    assert (kept(sending.database), health.set_aside) == ([], 1)


def test_a_message_that_is_removed_on_its_way_is_not_kept(sending, receiver):
    def remove_and_refuse(_):
        if len(receiver.attempts) == 2:
            with sending.database.writing() as connection:
                Outbox(connection, "oncall").remove_through(1)
        return 400

    receiver.status_of = remove_and_refuse
    with sending(receiver.url, [message(0)]):
        pass
    assert (len(receiver.attempts), kept(sending.database)) == (3, [])


def test_a_topic_gets_all_that_it_can_take_once_and_in_order(sending, broker):
    topic = broker.topic(configs={"cleanup.policy": "compact", "max.message.bytes": "20000"})
    large = {0: 30_000, 700: 2**21, 701: 20_000, 2_500: 25_000}
    keyless = set(range(3, 3_000, 7))
    records = [
        message(n, "" if n in keyless else f"k{n}", large.get(n, n % 300)) for n in range(3_000)
    ]
    with sending(topic.url, records) as health:
        pass
    refused = {*large, *keyless}
    taken = [one["id"] for _, one in records_of(broker, topic.name)]
    assert taken == [n for n in range(3_000) if n not in refused]
    reasons = dict(kept(sending.database))
    assert {n for n, why in reasons.items() if "no key" in why} == keyless
    assert {n for n, why in reasons.items() if "larger" in why} == set(large)
    assert health.set_aside == len(refused)


def test_a_topic_that_allows_it_takes_a_large_message_and_one_without_a_key(broker):
    topic = broker.topic()
    with closing(PublishSettings(url=topic.url).open()) as destination:
        assert destination.send([message(0, ""), message(1, size=2**21), message(2, "")]) == {}
    assert topic.ends() == {0: 3}


@pytest.mark.parametrize("timeout", [120_000, 300_000])
def test_a_long_request_timeout_publishes(broker, timeout):
    topic = broker.topic()
    settings = PublishSettings(url=topic.url, kafka={"request_timeout_ms": timeout})
    with closing(settings.open()) as destination:
        destination.send([message(0)])
    assert topic.ends() == {0: 1}


def test_a_server_counts_and_says_what_it_sets_aside(tmp_path, product, receiver):
    receiver.status = 410
    append(tmp_path, lopsided("x"))
    table = publish(receiver.url, on=["split", "estimates"])
    server = product("run", configure(tmp_path, EXPERIMENT, table)).ready()

    def all_are_counted():
        ids = {one.message["id"]: one.message["type"] for one in list(receiver.attempts)}
        line = f'outbox_set_aside_total{{destination="oncall"}} {len(ids)}.0'
        return set(ids.values()) == {"split", "estimates"} and line in server.get("/metrics").text

    eventually(all_are_counted)
    assert server.stop() == 0
    assert server.err.count("publish.oncall: a message is set aside, since it answers 410.") == 1


@pytest.mark.parametrize(
    ("configs", "source", "code", "found"),
    [
        ({"cleanup.policy": "compact,delete"}, "", 2, "refuses predictions that have no key"),
        ({"cleanup.policy": "compact"}, 'id = "id"', 0, "its topic exists"),
        ({"max.message.bytes": "100"}, 'id = "id"', 2, "Raise its topic's max.message.bytes"),
        ({}, "", 0, "its topic exists"),
    ],
)
def test_check_finds_what_a_topic_would_refuse(
    tmp_path, cli, monkeypatch, broker, configs, source, code, found
):
    monkeypatch.setenv("LISTEN", "127.0.0.1:0")
    topic = broker.topic(configs=configs)
    append(tmp_path, TICKETS)
    table = publish(topic.url, on=["predictions"])
    outcome = cli("check", configure(tmp_path, source, CLASSIFIER, table), "--json")
    assert found in json.loads(outcome.out)["publish"]["oncall"]["found"]
    assert (outcome.code, topic.ends()) == (code, {0: 0})


def test_check_finds_a_webhook_that_is_gone(receiver):
    receiver.head_status = 410
    with (
        closing(PublishSettings(url=receiver.url).open()) as webhook,
        pytest.raises(DeliveryError, match="gone for good"),
    ):
        webhook.check()


@pytest.mark.parametrize(
    ("wait", "seconds"),
    [
        ("Sun, 06 Nov 1994 08:51:37 GMT", 120),
        ("Sunday, 06-Nov-94 08:51:37 GMT", 120),
        ("Sun Nov  6 08:51:37 1994", 120),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 66 Nov 1994 08:51:37 GMT", 0),
    ],
)
def test_a_date_to_retry_after_is_read_by_the_receivers_clock(receiver, wait, seconds):
    receiver.status = 503
    receiver.answer_headers = {"retry-after": wait, "date": "Sun, 06 Nov 1994 08:49:37 GMT"}
    with (
        closing(PublishSettings(url=receiver.url).open()) as webhook,
        pytest.raises(DeliveryError) as failure,
    ):
        webhook.send([message(0)])
    assert failure.value.retry_after == seconds


def test_the_sender_waits_until_that_date(sending, receiver):
    def busy_at_first(_):
        receiver.answer_headers = {"retry-after": formatdate(time.time() + 3, usegmt=True)}
        return 200 if receiver.attempts else 429

    receiver.status_of = busy_at_first
    with sending(receiver.url, [message(0)]):
        pass
    first, second = receiver.times
    assert second - first > 1.9
