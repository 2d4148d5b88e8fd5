"""The one way to change what a model has stored, while its workers go on.

Read a page without any lock. Then, in one short transaction, lock its keys, check under the model's
lock that nobody else has rewritten the model, and apply. After a conflict it all starts again.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

from stream_bayes.errors import UnavailableError
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import Checkpoints, WriteConflictError
from stream_bayes.store.connection import Connection
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.database import Database
from stream_bayes.store.event_ids import FIRST_DIGEST, EventIds
from stream_bayes.store.event_log import EventLog
from stream_bayes.store.keyed import States
from stream_bayes.waiting import Backoff

_Result = TypeVar("_Result")
_ATTEMPTS, _FIRST_PAUSE, _LONGEST_PAUSE = 100, 0.002, 0.25


def retried(attempt: Callable[[], _Result]) -> _Result:
    """Try again, after a pause, when another worker changed what a transaction had read."""
    backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)
    while backoff.failures < _ATTEMPTS:
        try:
            return attempt()
        except WriteConflictError:
            time.sleep(backoff.failed())
    raise UnavailableError(f"other workers changed the model first, {_ATTEMPTS} times in a row")


def rewritten(database: Database, model: int, work: Callable[["Rewrite"], _Result]) -> _Result:
    return retried(lambda: work(Rewrite(database, model)))


class Rewrite:
    def __init__(self, database: Database, model: int) -> None:
        self.database, self.model = database, model
        with database.reading() as connection:
            self.state = catalog.states(connection).get(model)
            """The `state` of the model's record. None if it has been reset."""
            self._revision = EventLog(connection, model).revision()

    def pages(self, read: Callable[[Connection, str], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """`read` gives the rows after a key, which is their first column, each in a snapshot."""
        after = ""
        while True:
            with self.database.reading() as connection:
                page = read(connection, after)
            if page.is_empty():
                return
            after = page[-1, 0]
            yield page

    def check(self, connection: Connection) -> None:
        """Take the model's lock, once the keys are locked."""
        state = catalog.lock_model(connection, self.model)
        if (state, EventLog(connection, self.model).revision()) != (self.state, self._revision):
            raise WriteConflictError

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that ends with the check."""
        with self.database.writing() as connection:
            yield connection
            self.check(connection)

    def counts(self, connection: Connection, now: int) -> StoredCounts:
        newest = min(Checkpoints(connection, self.model).max_event_time(), now)
        return StoredCounts(connection, self.model, newest)

    def expire_ids(self, reader: int, horizon: int) -> None:
        after = FIRST_DIGEST
        while True:
            with self.database.reading() as connection:
                page = EventIds(connection, reader).older_than(horizon, after)
            if page.is_empty():
                return
            with self.writing() as connection:
                EventIds(connection, reader).forget(page, horizon)
            after = page.row(-1)

    def expire(
        self,
        owner: int,
        space: str,
        horizon: int,
        counted: Callable[[pl.DataFrame], Mapping[str, pl.DataFrame]] | None = None,
    ) -> None:
        """Delete the states from before a time. `counted` gives the counts to add for them."""

        def old_keys(connection: Connection, after: str) -> pl.DataFrame:
            return States(connection, owner, space).older_than(horizon, after)

        for page in self.pages(old_keys):
            with self.writing() as connection:
                gone = States(connection, owner, space).delete(page["key"].to_list(), horizon)
                if counted and len(gone):
                    self.counts(connection, horizon).apply(counted(gone), logged=True)
