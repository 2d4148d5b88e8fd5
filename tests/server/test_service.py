import threading
from types import SimpleNamespace

import pytest

from stream_bayes import limits
from stream_bayes.errors import UnavailableError
from stream_bayes.server import service
from stream_bayes.sources import inbox
from stream_bayes.store.sqlite import SqliteConnection
from tests.services import eventually

EXAMPLE = {"features": {"subject": "refund"}, "label": "billing"}
QUESTION = {"features": {"subject": "refund"}}


def refuse(*_, **__):
    raise UnavailableError("the store is away")


def learn_one(server):
    server.learn(EXAMPLE).raise_for_status()
    eventually(lambda: server.predict(QUESTION).json()["decision"] == "billing")


def assert_only_predictions_go_on(server, reason):
    for refused in (
        server.learn(EXAMPLE, headers={"Idempotency-Key": "again"}),
        server.predict(QUESTION | {"id": 1}),
        server.post_events("orders", json={"paid": 1}),
        server.get("/v1/report"),
        eventually(lambda: (ready := server.get("/readyz")).is_error and ready),
    ):
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert reason in refused.json()["error"]
    scrape = server.get("/metrics").text
    assert "stream_bayes_store_up 0.0" in scrape
    assert "estimate{" not in scrape
    assert server.get("/v1/health").json()["ready"] is False
    assert server.get("/healthz").status_code == 200
    assert server.predict(QUESTION).json()["decision"] == "billing"


def assert_it_recovers(server):
    eventually(lambda: server.get("/readyz").is_success)
    server.learn(EXAMPLE, headers={"Idempotency-Key": "again"}).raise_for_status()
    assert server.counted("routing")["events"] == 2


def test_while_the_store_is_down_predictions_go_on(server, monkeypatch):
    learn_one(server)
    with monkeypatch.context() as patch:
        patch.setattr(SqliteConnection, "begin", refuse)
        assert_only_predictions_go_on(server, "the store is away")
    assert_it_recovers(server)


def test_a_store_that_hangs_holds_no_caller(server, monkeypatch):
    thawed, begin = threading.Event(), SqliteConnection.begin
    learn_one(server)
    monkeypatch.setattr(service, "_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(SqliteConnection, "begin", lambda *a, **k: thawed.wait() and begin(*a, **k))
    try:
        assert "stream_bayes_store_up 0.0" in server.get("/metrics").text
        assert_only_predictions_go_on(server, "has not answered")
    finally:
        monkeypatch.undo()
        thawed.set()
    assert_it_recovers(server)


def test_readiness_notices_the_store_though_no_source_asks_it(serve, monkeypatch):
    server = serve(counting=False)
    monkeypatch.setattr(SqliteConnection, "begin", refuse)
    eventually(lambda: "the store is away" in server.get("/readyz").text)


def test_a_second_server_on_the_store_knows_everything_from_its_first_answer(serve):
    learn_one(serve())
    assert serve(counting=False).predict(QUESTION).json()["decision"] == "billing"


@pytest.mark.parametrize(("waiting", "rests"), [(1, True), (inbox._RECORDS_PER_BATCH, False)])
def test_posts_get_a_turn_after_a_slow_batch_unless_a_full_one_waits(
    serve, monkeypatch, waiting, rests
):
    server, now, pauses = serve(counting=False), [0], []
    monkeypatch.setattr(
        inbox, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=pauses.append)
    )
    source = next(one.source for one in server.worker.runners if one.name == "orders")
    server.post_events("orders", json=[{}] * (inbox._RECORDS_PER_BATCH + waiting))
    batches = source.poll(dict, 0)
    now[0] += 60
    source.committed(batches)
    (rest,) = source.poll(dict, 0)
    assert (rest.end - rest.start, any(pauses)) == (waiting, rests)


def test_work_that_hangs_is_answered_in_time(server, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(limits, "ANSWER_SECONDS", 0.1)
    monkeypatch.setattr(server.reporter, "report", lambda *_: released.wait(60))
    answer = server.get("/v1/report")
    released.set()
    assert answer.status_code == 503 and "not done after" in answer.json()["error"]
