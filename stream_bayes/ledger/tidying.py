"""Keeping a store bounded: old history grows coarser, and old state, rejects and posts go."""

from collections.abc import Set

from stream_bayes.ledger.entry import KEYS, ids_of
from stream_bayes.ledger.ledger import Ledger
from stream_bayes.ledger.posting import post
from stream_bayes.ledger.snapshot import Snapshot
from stream_bayes.models.buckets import WIDTHS, coarser_spans
from stream_bayes.models.keyed import negated, unpack
from stream_bayes.settings import MICROSECONDS, parse_duration
from stream_bayes.sources import HTTP
from stream_bayes.sources.inbox import inbox_partition
from stream_bayes.store import catalog
from stream_bayes.store.counts import StoredCounts
from stream_bayes.store.inbox import Inbox
from stream_bayes.store.positions import NO_TIME, Positions
from stream_bayes.store.rejects import Rejects
from stream_bayes.store.states import States

_STILL_READING = 300 * MICROSECONDS


class Housekeeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._expired_at: dict[str, int] = {}

    def tidy(self, behind: Set[str] = frozenset()) -> None:
        """Nothing expires for the models of a source that is `behind`: a backlog isn't late."""
        ledger, now = self._ledger, self._ledger.clock()
        for name, (model, sources) in ledger.config.models.items():
            _tidy_counts(ledger, name)
            if not (lifetime := model.lateness or model._state_lifetime()):
                continue
            # Expiring reads every key, so it runs only as often as it can matter.
            due = self._expired_at.get(name, 0) + parse_duration(lifetime) // 100
            if now >= due and behind.isdisjoint(sources) and name not in ledger.stopped:
                _expire(ledger, name, parse_duration(lifetime))
                self._expired_at[name] = now
        for source, settings in ledger.config.sources.items():
            if settings.url == HTTP and not ledger.stopped:
                bookmark = ledger.bookmarks(source).get(inbox_partition(source))
                Inbox(ledger.database).prune(source, bookmark.resume if bookmark else 0, now)
        with ledger.database.writing() as connection:
            catalog.sweep(connection)


def _expire(ledger: Ledger, name: str, lifetime: int) -> None:
    """Forget a model's unjoined events and, if it has a `lateness`, its ids."""
    model, keys_of_sources = ledger.config.model(name), ledger.opened[name].sources
    spaces = [ids_of(key) for key in keys_of_sources.values() if model.lateness]
    horizon = _progress(ledger, name) - lifetime
    for space in spaces + [KEYS] * bool(model._state_lifetime()):
        after = ""
        while keys := _older(ledger, name, space, horizon, after):
            with ledger.database.writing() as connection:
                gone = States(connection, ledger.ids[name], space).forget(keys, horizon)
                if space == KEYS and len(gone) and (tables := model._forgotten(unpack(gone))):
                    counts = StoredCounts(connection, ledger.ids[name])
                    post(counts, tables, horizon, mirrored=model._mirror() is not None)
            after = keys[-1]


def _tidy_counts(ledger: Ledger, name: str) -> None:
    model, number, now = ledger.config.model(name), ledger.ids[name], ledger.clock()
    mirrored = model._mirror() is not None
    with ledger.database.writing() as connection:
        counts = StoredCounts(connection, number)
        counts.lock()
        newest = min(Positions(connection, number).newest(), now)
        if outdated := model._outdated(Snapshot(counts, newest)):
            taken_out = {table: negated(rows) for table, rows in outdated.items()}
            post(counts, taken_out, newest, mirrored=mirrored)
        if newest != NO_TIME:
            counts.coarsen(coarser_spans(newest), WIDTHS)
        counts.drop_zeros()
        Rejects(connection, number).prune(now)


def _progress(ledger: Ledger, name: str) -> int:
    """The event time that reading has reached, on other workers' partitions too."""
    now = ledger.clock()
    if not ledger.config.is_timed(name):
        return now
    with ledger.database.reading() as connection:
        places = Positions(connection, ledger.ids[name]).all().values()
    behind = [place.newest for place in places if place.lag and place.at > now - _STILL_READING]
    return min([*behind, now, max((place.newest for place in places), default=NO_TIME)])


def _older(ledger: Ledger, name: str, space: str, horizon: int, after: str) -> list[str]:
    with ledger.database.reading() as connection:
        return States(connection, ledger.ids[name], space).older_than(horizon, after)
