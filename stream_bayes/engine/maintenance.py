"""Keeping a store bounded: old history grows coarser, and old state, rejects and posts go."""

from collections.abc import Set
from typing import Any

from stream_bayes.buckets import coarser_spans
from stream_bayes.engine.committer import Committer
from stream_bayes.models.runtime import Runtime
from stream_bayes.settings import parse_duration
from stream_bayes.sources import HTTP
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.rejects import Rejects
from stream_bayes.store.rewriting import Rewrite
from stream_bayes.store.watermarks import Watermarks


class Maintenance:
    """After a conflict with another worker, the next round will do."""

    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._expired_at: dict[str, int] = {}

    def run(self, behind: Set[str] = frozenset()) -> None:
        """Nothing expires for the models of a source that is `behind`: a backlog isn't late."""
        committer, now = self._committer, self._committer.clock()
        for name, runtime in committer.runtimes.items():
            _compact(runtime, now)
            if not (lifetime := runtime.operator.retention) or name in committer.stopped:
                continue
            # Expiring reads every key, so it runs only as often as it can matter.
            due = self._expired_at.get(name, 0) + parse_duration(lifetime) // 100
            if now >= due and behind.isdisjoint(runtime.model.sources):
                _expire(runtime, parse_duration(lifetime), now)
                self._expired_at[name] = now
        for source, settings in committer.config.sources.items():
            # A model that has stopped will need its posts when it starts again.
            is_needed = committer.stopped.keys() & committer.config.models_of(source)
            if settings.url == HTTP and not is_needed:
                offsets = committer.offset_ranges(source).get(inbox_partition(source))
                Inbox(committer.database).prune(source, offsets.min if offsets else 0, now)
        with committer.database.writing() as connection:
            catalog.sweep(connection)


def _expire(runtime: Runtime[Any], lifetime: int, now: int) -> None:
    """Delete what the model keeps of old events and, if it has a `lateness`, their ids."""
    with runtime.database.reading() as connection:
        reached = Checkpoints(connection, runtime.id).progress(now) if runtime.model.timed else now
        reached = Watermarks(connection, runtime.id).reference(reached)
    if runtime.expire(reached - lifetime) and runtime.operator.lateness:
        rewrite = Rewrite(runtime.database, runtime.id)
        for reader in runtime.readers():
            rewrite.expire_ids(reader, reached - lifetime)


def _compact(runtime: Runtime[Any], now: int) -> None:
    with runtime.database.writing() as connection:
        counts = StoredCounts(connection, runtime.id)
        counts.lock()
        newest = min(Checkpoints(connection, runtime.id).max_event_time(), now)
        counts.newest = Watermarks(connection, runtime.id).reference(newest)
        runtime.compact(connection, counts)
        if counts.newest != NO_TIME:
            counts.coarsen(coarser_spans(counts.newest, runtime.operator.fine_buckets(counts)))
        counts.drop_zeros()
        Rejects(connection, runtime.id).prune(now)
