"""The outbox's order, bound and lease, on both stores."""

from contextlib import closing

import pytest

from stream_bayes import limits
from stream_bayes.store.database import IN_MEMORY, Database
from stream_bayes.store.outbox import Announcements, Outbox, Record

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres"])
def connection(request):
    url = IN_MEMORY if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with closing(Database(url)) as database, database.writing() as connection:
        yield connection


def records(*numbers):
    return [Record(f"msg_{number}", "", b"{}") for number in numbers]


def test_a_full_outbox_drops_its_oldest_and_counts_them(connection, monkeypatch):
    monkeypatch.setattr(limits, "OUTBOX_MESSAGES", 3)
    outbox, other = Outbox(connection, "a"), Outbox(connection, "b")
    other.add(records(9))
    outbox.add(records(1, 2))
    _, being_sent = outbox.oldest(1)
    outbox.add(records(3, 4, 5))
    outbox.remove_through(being_sent)
    assert (outbox.oldest(10)[0], outbox.state()[:2]) == (records(3, 4, 5), (3, 2))
    outbox.remove_through(outbox.oldest(2)[1])
    assert (outbox.oldest(10)[0], other.oldest(10)[0]) == (records(5), records(9))
    assert connection.run("SELECT COUNT(*) FROM outbox") == [(2,)]


def test_one_sender_at_a_time(connection):
    outbox = Outbox(connection, "a")
    assert outbox.lease("first", now=0, until=10) == ""
    assert outbox.lease("second", now=9, until=19) is None
    assert outbox.lease("second", now=10, until=20) == "first"
    outbox.release("first")
    assert outbox.lease("first", now=11, until=21) is None
    outbox.release("second")
    assert outbox.lease("first", now=11, until=21) == "second"


def test_the_log_keeps_the_newest_and_a_period_leaves_out_its_end(connection, monkeypatch):
    monkeypatch.setattr(limits, "CHANGES_KEPT", 4)
    log = Announcements(connection)
    for at in range(6):
        log.add(at, "ab"[at % 2], "alarm", b"%d" % at)
    assert log.newest(10) == [b"2", b"3", b"4", b"5"]
    assert log.newest(10, since=3, until=5) == [b"3", b"4"]
    assert (log.newest(1, model="a"), log.newest(10, kind="split")) == ([b"4"], [])


def test_a_lease_that_was_taken_under_a_clock_a_day_ahead_holds_nobody_up(connection):
    outbox, day = Outbox(connection, "a"), 86_400 * 10**6
    outbox.lease("wrong", day, day + 15 * 10**6)
    assert outbox.lease("right", 0, 15 * 10**6) == "wrong"
    assert outbox.lease("third", 1, 15 * 10**6) is None
