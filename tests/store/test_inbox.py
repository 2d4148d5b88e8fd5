from contextlib import closing

import pytest

from stream_bayes.errors import StoreError, UnavailableError
from stream_bayes.store.database import Database
from stream_bayes.store.inbox import Inbox, KeyReusedError, Post
from stream_bayes.store.sqlite import SqliteConnection


@pytest.fixture
def inbox(store_url):
    with closing(Database(store_url, durable=False)) as database:
        yield Inbox(database)


def post(body, key=None, inbox="a"):
    return Post(inbox, body.split(), key, body)


def test_posts_that_share_a_commit_fare_as_they_would_one_by_one(inbox):
    assert inbox.post([post(b"0", "old")], 0) == [True]
    posts, expected = zip(
        (post(b"1 2", "z"), True),
        (post(b"1 2", "z"), False),
        (post(b"x", "z"), KeyReusedError),
        (post(b"x", "old"), KeyReusedError),
        (post(b"0", "old"), False),
        (post(b"b", "z", inbox="b"), True),
        (post(b"", "empty"), True),
        (post(b"3"), True),
        (post(b"3"), True),
        (post(b"4", "é"), True),
        strict=True,
    )
    outcomes = inbox.post(posts, 0)
    assert tuple(one if isinstance(one, bool) else type(one) for one in outcomes) == expected
    assert inbox.read("a", 0, 99) == list(enumerate(b"0 1 2 3 3 4".split()))
    assert inbox.read("b", 0, 99) == [(0, b"b")]
    assert inbox.post([post(b"1 2", "z"), post(b"", "empty")], 0) == [False, False]


def test_a_post_that_the_store_refuses_fails_alone_and_keeps_no_key(inbox):
    refused = Post("a", [b"x", None], "bad")
    first, failure, last = inbox.post([post(b"1", "k"), refused, post(b"2")], 0)
    assert (first, type(failure), last) == (True, StoreError, True)
    assert inbox.post([post(b"3", "bad")], 0) == [True]
    assert inbox.read("a", 0, 99) == [(0, b"1"), (1, b"2"), (2, b"3")]


def test_a_commit_that_got_no_answer_is_not_tried_again(tmp_path, monkeypatch):
    commit = SqliteConnection.commit

    def unanswered(connection):
        commit(connection)
        raise UnavailableError("no answer")

    with closing(Database(str(tmp_path / "s.db"))) as database:
        inbox = Inbox(database)
        with monkeypatch.context() as patch:
            patch.setattr(SqliteConnection, "commit", unanswered)
            outcomes = inbox.post([post(b"1"), post(b"2")], 0)
        assert [type(one) for one in outcomes] == [UnavailableError] * 2
        assert inbox.end("a") == 2


def test_posts_that_the_store_has_lost_are_no_backlog(store_url):
    with closing(Database(store_url)) as database:
        inbox = Inbox(database)
        inbox.post([Post("s", [b"{}"] * 50)], 0)
        with database.writing() as connection:  # As after a failover.
            connection.run("DELETE FROM inbox WHERE position >= 30")
            connection.run("UPDATE inboxes SET reached = 30")
        assert (inbox.read("s", 30, 100), inbox.backlog("s")) == ([], 0)
