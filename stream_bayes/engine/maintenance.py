"""Keeping a store bounded: old history grows coarser, and old state, rejects and posts go."""

from collections.abc import Set

from stream_bayes.engine.committer import Committer
from stream_bayes.engine.deltas import apply_delta
from stream_bayes.engine.model_batch import KEYS, id_space
from stream_bayes.engine.snapshot import Snapshot
from stream_bayes.models.buckets import WIDTHS, coarser_spans
from stream_bayes.models.keyed import negated, unpack
from stream_bayes.models.operator import Expiring, Replicated, state_lifetime
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.sources import HTTP
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store import catalog
from stream_bayes.store.checkpoints import NO_TIME, Checkpoints
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.rejects import Rejects
from stream_bayes.store.states import States

_STILL_READING = 300 * MICROSECONDS


class Maintenance:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._expired_at: dict[str, int] = {}

    def run(self, behind: Set[str] = frozenset()) -> None:
        """Nothing expires for the models of a source that is `behind`: a backlog isn't late."""
        committer, now = self._committer, self._committer.clock()
        for name, (_, sources) in committer.config.models.items():
            operator = committer.config.operator(name)
            _compact(committer, name)
            if not (lifetime := operator.lateness or state_lifetime(operator)):
                continue
            # Expiring reads every key, so it runs only as often as it can matter.
            due = self._expired_at.get(name, 0) + parse_duration(lifetime) // 100
            if now >= due and behind.isdisjoint(sources) and name not in committer.stopped:
                _expire(committer, name, parse_duration(lifetime))
                self._expired_at[name] = now
        for source, settings in committer.config.sources.items():
            if settings.url == HTTP and not committer.stopped:
                offset_range = committer.offset_ranges(source).get(inbox_partition(source))
                Inbox(committer.database).prune(
                    source, offset_range.min if offset_range else 0, now
                )
        with committer.database.writing() as connection:
            catalog.sweep(connection)


def _expire(committer: Committer, name: str, lifetime: int) -> None:
    """Forget a model's unjoined events and, if it has a `lateness`, its ids."""
    operator, keys_of_sources = (
        committer.config.operator(name),
        committer.registrations[name].sources,
    )
    spaces = [id_space(key) for key in keys_of_sources.values() if operator.lateness]
    horizon = _progress(committer, name) - lifetime
    for space in spaces + [KEYS] * bool(state_lifetime(operator)):
        after = ""
        while keys := _older(committer, name, space, horizon, after):
            with committer.database.writing() as connection:
                gone = States(connection, committer.ids[name], space).delete(keys, horizon)
                if space == KEYS and len(gone) and isinstance(operator, Expiring):
                    tables = operator.expired(unpack(gone))
                    counts = StoredCounts(connection, committer.ids[name])
                    apply_delta(
                        counts, tables, horizon, replicated=isinstance(operator, Replicated)
                    )
            after = keys[-1]


def _compact(committer: Committer, name: str) -> None:
    operator, number, now = committer.config.operator(name), committer.ids[name], committer.clock()
    replicated = isinstance(operator, Replicated)
    with committer.database.writing() as connection:
        counts = StoredCounts(connection, number)
        counts.lock()
        newest = min(Checkpoints(connection, number).max_event_time(), now)
        if isinstance(operator, Replicated) and (
            outdated := operator.outdated(Snapshot(counts, newest))
        ):
            taken_out = {table: negated(rows) for table, rows in outdated.items()}
            apply_delta(counts, taken_out, newest, replicated=replicated)
        if newest != NO_TIME:
            counts.coarsen(coarser_spans(newest), WIDTHS)
        counts.drop_zeros()
        Rejects(connection, number).prune(now)


def _progress(committer: Committer, name: str) -> int:
    """The event time that reading has reached, on other workers' partitions too."""
    now = committer.clock()
    if not committer.config.is_timed(name):
        return now
    with committer.database.reading() as connection:
        stored_checkpoints = Checkpoints(connection, committer.ids[name]).all().values()
    behind = [
        checkpoint.max_event_time
        for checkpoint in stored_checkpoints
        if checkpoint.lag and checkpoint.at > now - _STILL_READING
    ]
    return min(
        [
            *behind,
            now,
            max((checkpoint.max_event_time for checkpoint in stored_checkpoints), default=NO_TIME),
        ]
    )


def _older(committer: Committer, name: str, space: str, horizon: int, after: str) -> list[str]:
    with committer.database.reading() as connection:
        return States(connection, committer.ids[name], space).older_than(horizon, after)
